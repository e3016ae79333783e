"""One pass of the low-priority process: look at references, score what was published, train what is due."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

import structlog

from opsd import __version__
from opsd.config import Config
from opsd.contract.training import Sample, TrainingJob
from opsd.daemon.worker.pool import die_with_parent
from opsd.digests import fingerprint
from opsd.errors import NotReadyError, OpsdError, StoreError, describe
from opsd.monitoring.logs import configure_logging
from opsd.operations import spool
from opsd.operations.commands import Activate
from opsd.providers.budget import BudgetSpentError
from opsd.registry.bundle import Bundle, choose_model
from opsd.registry.registry import Registry
from opsd.series import Series
from opsd.training.samples import Inventory
from opsd.training.status import Attempt, TrainingStatus, read_statuses, write_statuses

log = structlog.get_logger()
_SAVE_SECONDS = 2


def main(config: Config, series: list[Series], now: datetime) -> None:
    die_with_parent()
    os.nice(config.training.nice)
    # A terminal signals the whole group, but it is the parent that decides when this process ends.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    os.environ.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // 2, 1)))
    configure_logging()
    Learner(config, series, now).run()


class Learner:
    def __init__(self, config: Config, series: list[Series], now: datetime) -> None:
        self._config, self._now = config, now
        self._registry = Registry(config.state_dir / "models")
        known = read_statuses(config.state_dir)
        self._statuses = {
            one: known.get(one) or TrainingStatus(pipeline=one.pipeline, station=one.station)
            for one in series
        }
        self._saved = 0.0
        self._started = time.monotonic()

    def _clock(self) -> datetime:
        return self._now + timedelta(seconds=time.monotonic() - self._started)

    def run(self) -> None:
        """Every series is looked at before any is trained, which can take hours."""
        due: list[tuple[Series, Inventory, Sequence[Sample], Attempt]] = []
        for series in self._statuses:
            with self._guard(series):
                inventory = Inventory(self._config, series, self._clock)
                troubles = inventory.fetch_references()
                if plan := self._look(series, inventory):
                    due.append((series, inventory, *plan))
                # A queue and a spent budget only delay.
                for error in troubles:
                    if not isinstance(error, NotReadyError | BudgetSpentError):
                        raise error
                inventory.providers.extend_point_series(series)
        for series, inventory, samples, attempt in due:
            with self._guard(series):
                self._train(series, inventory, samples, attempt)
        self._save()

    def _look(self, series: Series, inventory: Inventory) -> tuple[Sequence[Sample], Attempt] | None:
        waiting = self._registry.waiting(*series)
        stamps = sorted((entry.url, entry.stamp) for _, entry in inventory.references)
        models = self._registry.history(), waiting and waiting.id
        settings = self._config.training, self._now.date(), __version__
        basis = fingerprint(inventory.digest(), list(inventory.products.values()), stamps, models, settings)
        if basis == self._statuses[series].basis:
            self._update(series, checked=self._now)
            return None

        from opsd.training.policy import decide

        self._update(series, basis="", error=None)
        newest = max((sample.slot for sample in inventory.samples), default=None)
        decision = decide(
            inventory.pipeline,
            inventory.traits,
            inventory.samples,
            lambda traits: choose_model(inventory.usable(self._registry.active(series.pipeline)), traits),
            self._statuses[series].attempt,
            self._config.training,
            self._now,
        )
        self._update(
            series,
            state="waiting" if waiting else decision.state,
            summary=decision.summary,
            samples_found=decision.found,
            samples_needed=decision.needed,
            newest_reference=newest,
            checked=self._now,
        )
        with self._guard(series):
            self._verify(series, inventory)
        if waiting:
            self._offer(inventory, waiting)
        elif decision.attempt:
            return decision.samples, decision.attempt
        if not self._statuses[series].error:
            self._update(series, basis=basis)
        return None

    def _verify(self, series: Series, inventory: Inventory) -> None:
        from opsd.training.verification import verify

        path = self._config.state_dir / "learning" / "skill" / f"{inventory.name}.json"
        days, today = self._config.training.skill_days, self._now.date()
        window = verify(inventory, self._registry, path, days, today, self._progress(series))
        until = max(window.slots, default=None)
        self._update(series, skill=window.skill(), skill_samples=len(window.slots), skill_until=until)

    def _train(
        self, series: Series, inventory: Inventory, samples: Sequence[Sample], attempt: Attempt
    ) -> None:
        from opsd.training.workflow import BusyError, check_options, locked_work_dir, train_candidate

        state_dir, options = self._config.state_dir, self._config.training.options.get(series.pipeline, {})
        try:
            with locked_work_dir(state_dir, inventory.name, "manual"):
                self._update(series, attempt=attempt)
        except BusyError:
            self._update(series, summary="a manual training is at work")
            return
        self._save()
        log.info("training_started", series=inventory.name, samples=len(samples), pid=os.getpid())
        try:
            check_options(inventory.pipeline, options)
            with locked_work_dir(state_dir, inventory.name, "automatic") as folder:
                job = TrainingJob(
                    inventory.settings, folder, options=options, progress=self._progress(series, shown=True)
                )
                result = train_candidate(inventory, samples, self._registry, job, self._now, attempt.months)
        except StoreError:
            raise
        except Exception as error:
            reason = f"training failed: {error}"
            failed = attempt.model_copy(update={"outcome": "failed", "reason": reason, "started": self._now})
            self._update(series, state="failed", summary="training failed", attempt=failed)
            raise
        model, verdict = result.bundle.id, self._registry.verdict(result.bundle.id)
        passed = bool(verdict and verdict.passed)
        reason = f"{model} is trained, and the gate {verdict and verdict.describe()}"
        done = attempt.model_copy(
            update={"outcome": "passed" if passed else "refused", "model": model, "reason": reason}
        )
        self._update(series, state="waiting" if passed else "refused", summary=reason, attempt=done)
        self._save()
        log.info("training_finished", model=model, passed=passed, cause=reason)
        if passed:
            self._offer(inventory, result.bundle)

    def _offer(self, inventory: Inventory, model: Bundle) -> None:
        surface = model.manifest.surface
        is_asked_for = surface == inventory.pipeline.chosen_surface(inventory.settings)
        if self._registry.changes_surface(model) and not is_asked_for:
            change = f"{model.id} would change the product's surface to {surface}"
            self._update(inventory.series, summary=f"{change}; `opsd models activate {model.id}` does that")
        elif self._config.training.activate:
            spool.drop(self._config.state_dir, Activate(model=model.id))

    def _progress(self, series: Series, shown: bool = False) -> Callable[[str, int, int], None]:
        def report(stage: str, done: int, total: int) -> None:
            self._update(series, **({"summary": f"{stage}: {done} of {total}"} if shown else {}))

        return report

    def _update(self, series: Series, **changes: Any) -> None:
        self._statuses[series] = self._statuses[series].model_copy(update=changes)
        if time.monotonic() - self._saved > _SAVE_SECONDS:
            self._save()

    def _save(self) -> None:
        """Writing the status also tells the parent that this process is not stuck."""
        write_statuses(self._config.state_dir, self._statuses)
        self._saved = time.monotonic()

    @contextmanager
    def _guard(self, series: Series) -> Iterator[None]:
        """One series' trouble is recorded, and stops no other."""
        try:
            yield
        except Exception as error:
            is_ours = isinstance(error, OpsdError)
            cause = describe(error)
            log.error(
                "learning_failed",
                pipeline=series.pipeline,
                station=series.station,
                cause=cause,
                exc_info=not is_ours,
            )
            self._update(series, error=cause, basis="")
