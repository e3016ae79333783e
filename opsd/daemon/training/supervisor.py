"""The parent's side of the model life cycle: it starts the learner, and reads what that found.

No array library may be imported from here.
"""

import multiprocessing
import time
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import structlog

from opsd.config import Config
from opsd.daemon.instance import Clock, Series
from opsd.registry.registry import Registry
from opsd.times import parse_time
from opsd.training.status import TrainingStatus, read_statuses, statuses_path, write_statuses

log = structlog.get_logger()
# The learner rewrites its status at every step, and no step takes this long.
STUCK_SECONDS = 6 * 3600
_LONGEST_PAUSE_SECONDS = 24 * 3600


class Learning:
    def __init__(self, config: Config, registry: Registry, clock: Clock) -> None:
        self._config, self._registry, self._clock = config, registry, clock
        self._process: BaseProcess | None = None
        self._history = registry.history()
        self._next_pass = 0.0
        self._deaths = 0
        self._heard = (0, 0.0)

    @property
    def busy(self) -> bool:
        if self._process and not self._process.is_alive():
            self._reap(self._process)
        return self._process is not None

    def tick(self) -> None:
        """Start a pass if one is due. Returns at once."""
        if self.busy:
            self._end_if_stuck()
        elif time.monotonic() >= self._next_pass or self._history != self._registry.history():
            self._start()

    def reconfigure(self, config: Config) -> None:
        """A pass under way is cut short if its settings have changed. Training resumes in the next."""
        if (config.training, config.series()) != (self._config.training, self._config.series()):
            self.close()
        self._config, self._next_pass = config, 0

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._process.close()
            self._process = None

    def _start(self) -> None:
        from opsd.daemon.training.process import main

        self._history = self._registry.history()
        self._next_pass = time.monotonic() + 60 * self._config.training.poll_minutes
        # A station's own measurements are its reference.
        series = [one for one, settings in self._config.series().items() if one[1] or settings.references]
        if not series:
            statuses_path(self._config.state_dir).unlink(missing_ok=True)
            return
        process = multiprocessing.get_context("spawn").Process(
            target=main, args=(self._config, series, self._clock.now()), name="opsd-learner"
        )
        process.start()
        self._process, self._heard = process, (0, time.monotonic())

    def _reap(self, process: BaseProcess) -> None:
        status = process.exitcode
        self.close()
        self._deaths = self._deaths + 1 if status else 0
        # What kills it once, such as a lack of memory, is likely to do so again.
        pause = min(
            60 * self._config.training.poll_minutes * 2 ** min(self._deaths, 20), _LONGEST_PAUSE_SECONDS
        )
        if status:
            self._next_pass = time.monotonic() + pause
            log.error("learner_died", status=status, pause_seconds=pause)
            note = {"error": f"the learner died with status {status}; it may lack memory", "basis": ""}
            with suppress(OSError):
                standings = read_statuses(self._config.state_dir)
                write_statuses(
                    self._config.state_dir, {k: s.model_copy(update=note) for k, s in standings.items()}
                )

    def _end_if_stuck(self) -> None:
        with suppress(OSError):
            if (written := statuses_path(self._config.state_dir).stat().st_mtime_ns) != self._heard[0]:
                self._heard = (written, time.monotonic())
        if self._process and time.monotonic() - self._heard[1] > STUCK_SECONDS:
            self._process.kill()


def read_learning(state_dir: Path) -> list[dict[str, Any]]:
    """JSON for each pipeline and station that learns. Which candidate waits is read from the registry."""
    registry, standings = Registry(state_dir / "models"), read_statuses(state_dir)
    waiting = registry.candidates()
    series: list[Series] = sorted({*standings, *waiting})
    report = []
    for one in series:
        standing = standings.get(one) or TrainingStatus(pipeline=one[0], station=one[1])
        entry: dict[str, Any] = standing.model_dump(mode="json", exclude={"basis", "attempt"}) | {
            "candidate": None,
            "report": None,
        }
        if candidate := waiting.get(one):
            page = registry.report_path(candidate.id)
            summary = (
                f"{candidate.id} has passed the gate, and waits for `opsd models activate {candidate.id}`"
            )
            entry |= {"state": "waiting", "summary": summary, "candidate": candidate.id}
            entry["report"] = str(page) if page.exists() else None
        elif standing.state == "waiting":
            entry |= {"state": "serving", "summary": "the candidate no longer waits"}
        entry["summary"] = "; ".join(filter(None, (standing.error, entry["summary"])))
        for skill in entry["skill"].values():
            skill["ratio"] = skill["rmse"] / skill["baseline_rmse"] if skill["baseline_rmse"] else None
        report.append(entry)
    return report


def collect(state_dir: Path) -> Iterator[Any]:
    """The same as metric families."""
    from prometheus_client.core import GaugeMetricFamily

    entries = read_learning(state_dir)
    for name, (meaning, value_of) in _GAUGES.items():
        family = GaugeMetricFamily(name, meaning, labels=("pipeline", "station"))
        for entry in entries:
            if (value := value_of(entry)) is not None:
                number = parse_time(value).timestamp() if isinstance(value, str) else value
                family.add_metric((entry["pipeline"], entry["station"]), number)
        yield family
    for name, (meaning, key) in _SKILL_GAUGES.items():
        family = GaugeMetricFamily(name, meaning, labels=("pipeline", "station", "variable"))
        for entry in entries:
            for variable, skill in entry["skill"].items():
                if skill[key] is not None:
                    family.add_metric((entry["pipeline"], entry["station"], variable), skill[key])
        yield family


_GAUGES: dict[str, tuple[str, Any]] = {
    "opsd_model_candidate_waiting": (
        "1 while a candidate that has passed the gate waits for activation.",
        lambda entry: entry["candidate"] is not None,
    ),
    "opsd_training_samples": ("Scenes with a reference.", lambda entry: entry["samples_found"]),
    "opsd_training_samples_needed": (
        "Samples that the next training needs.",
        lambda entry: entry["samples_needed"],
    ),
    "opsd_training_running": ("1 while the daemon trains.", lambda entry: entry["state"] == "training"),
    "opsd_training_trouble": (
        "1 if training failed or was refused by the gate, or references or products cannot be read.",
        lambda entry: bool(entry["error"]) or entry["state"] in ("failed", "refused"),
    ),
    "opsd_reference_newest_timestamp_seconds": (
        "The newest slot that has a reference.",
        lambda entry: entry["newest_reference"],
    ),
    "opsd_model_skill_samples": (
        "Published slots in the rolling skill.",
        lambda entry: entry["skill_samples"],
    ),
    "opsd_model_skill_timestamp_seconds": (
        "The newest slot in the rolling skill.",
        lambda entry: entry["skill_until"],
    ),
}
_SKILL_GAUGES = {
    "opsd_model_skill_ratio": (
        "Rolling RMSE of published products over the baseline's; below 1 is better.",
        "ratio",
    ),
    "opsd_model_rmse": ("Rolling RMSE of published products, in the variable's units.", "rmse"),
    "opsd_model_bias": ("Rolling mean of published minus reference, in the variable's units.", "bias"),
}
