"""Training and evaluating models."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opsd.cli.console import (
    ConfigOption,
    JsonOption,
    PipelineArgument,
    StationOption,
    load,
    print_gate,
    print_json,
    print_table,
    printable,
    progress_bar,
    runnable,
    time_range,
    wrapped,
)
from opsd.cli.models import print_outlook
from opsd.errors import NotReadyError, OpsdError, UsageError
from opsd.series import Series
from opsd.times import format_time

if TYPE_CHECKING:
    from opsd.config import Config
    from opsd.contract.training import Sample, TrainingJob
    from opsd.training.report import Evaluation
    from opsd.training.samples import Inventory

app = typer.Typer()
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="An option of the pipeline; repeatable."),
]
StartOption = Annotated[
    str | None, typer.Option("--from", metavar="TIME", help="ISO 8601, UTC. Default: all archived scenes.")
]
EndOption = Annotated[str | None, typer.Option("--to", metavar="TIME", help="ISO 8601, UTC; exclusive.")]
SeedOption = Annotated[
    int, typer.Option(metavar="N", min=0, max=2**31 - 1, help="The same seed and data give the same model.")
]
DaskOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Spread the fits over a Dask cluster.")
]
_GAPS_SHOWN = 3
_QUEUE_SECONDS = 60


@app.command()
def train(
    pipeline: PipelineArgument,
    start: StartOption = None,
    end: EndOption = None,
    station: StationOption = None,
    activate: Annotated[
        bool, typer.Option("--activate", help="Activate the model if the gate passes it.")
    ] = False,
    month: Annotated[
        list[int] | None,
        typer.Option(metavar="N", min=1, max=12, help="Serve only this month, 1 to 12; repeatable."),
    ] = None,
    pairs: SetOption = None,
    seed: SeedOption = 0,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write the report here.")] = None,
    dask: DaskOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a model on the site's archive, judge it on held-out data, and register it.

    Run the same command again to resume after a kill. The exit status is 1 if the gate refuses the model.
    """
    from opsd.operations import client
    from opsd.operations.commands import Activate
    from opsd.registry.registry import Registry
    from opsd.training.build import shortfall
    from opsd.training.samples import Inventory
    from opsd.training.workflow import locked_work_dir, train_candidate

    site = load(config)
    first, last = _range(start, end)
    series = _series_of(site, pipeline, station)
    with (
        _job(site, series, pairs, seed, dask) as job_in,
        locked_work_dir(site.state_dir, series.name.replace("/", "-"), "manual") as folder,
    ):
        job = job_in(folder)
        inventory = _filled(site, series, first, last, job) if start and end else Inventory(site, series)
        if not inventory.traits and not (start and end):
            raise OpsdError("no scene is archived; give --from and --to to prepare them from the sources")
        first = first if start else min(inventory.traits)
        last = last if end else inventory.pipeline.calendar.following(max(inventory.traits))
        samples = _in_range(inventory, first, last)
        _say_what_is_there(inventory, samples, first, last)
        samples = _with_usual_inputs(inventory, samples)
        if lack := shortfall(inventory.pipeline, samples):
            raise OpsdError(f"{lack}; widen the range or add what is lacking")
        registry = Registry(site.state_dir / "models")
        evaluation = train_candidate(inventory, samples, registry, job, datetime.now(UTC), month or ())

    model = evaluation.bundle.id
    page = _write(evaluation, out) if out else registry.report_path(model)
    objection = registry.objection(evaluation.bundle)
    reply = client.submit(site, Activate(model=model)) if activate and not objection else None
    _show(evaluation, page, as_json, activated=reply is not None)
    if not as_json:
        if not objection:
            advice = f"{model} has passed the gate; `opsd models activate {model}` lets it serve"
            print(reply or runnable(advice))
        print_outlook(site, pipeline)
    if objection:
        raise OpsdError(f"the gate refuses {model}: {objection}. It is registered, but does not serve")


@app.command()
def evaluate(
    pipeline: PipelineArgument,
    start: StartOption = None,
    end: EndOption = None,
    station: StationOption = None,
    model: Annotated[str | None, typer.Option(metavar="ID", help="Default: the active model.")] = None,
    pairs: SetOption = None,
    seed: SeedOption = 0,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the JSON and the page go.")] = Path(),
    dask: DaskOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a model on archived scenes that it has not seen, beside the paper's models."""
    from opsd.registry.registry import Registry
    from opsd.training.samples import Inventory
    from opsd.training.workflow import default_model, evaluate_bundle

    site = load(config)
    series = _series_of(site, pipeline, station)
    first, last = _range(start, end)
    with _job(site, series, pairs, seed, dask) as job_in, TemporaryDirectory() as scratch:
        job = job_in(Path(scratch))
        out.mkdir(parents=True, exist_ok=True)
        inventory = _filled(site, series, first, last, job) if start and end else Inventory(site, series)
        registry = Registry(site.state_dir / "models")
        samples = _in_range(inventory, first, last)
        if not samples:
            scenes = sum(first <= slot < last for slot in inventory.traits)
            remedy = (
                "check `references`" if scenes else "give --from and --to to prepare them from the sources"
            )
            raise OpsdError(f"there are {scenes} scenes and none has a reference; {remedy}")
        bundle = registry.get(model) if model else default_model(inventory, registry, samples)
        if bundle.manifest.pipeline != pipeline:
            raise UsageError(f"{bundle.id} is not a model of {pipeline}")
        evaluation = evaluate_bundle(inventory, bundle, job, samples if start or end else None)
    _show(evaluation, _write(evaluation, out), as_json)


def _range(start: str | None, end: str | None) -> tuple[datetime, datetime]:
    return time_range(start or "1800-01-01", end or "2999-01-01")


def _series_of(site: "Config", pipeline: str, station: str | None) -> Series:
    from opsd.pipelines import find_pipeline

    series = site.one_series(pipeline, station)
    if find_pipeline(pipeline).references and not site.settings(*series).references:
        raise UsageError(f"[{pipeline}] has no `references`; docs/models.md says which files to order")
    return series


@contextmanager
def _job(
    site: "Config", series: Series, pairs: list[str] | None, seed: int, dask: str | None
) -> Iterator[Callable[[Path], "TrainingJob"]]:
    """Gives the job for a work folder. `--set` overrides the configuration's options."""
    import logging

    from opsd.contract.training import TrainingJob
    from opsd.monitoring.logs import configure_logging
    from opsd.pipelines import find_pipeline
    from opsd.training.workflow import check_options

    configure_logging(logging.WARNING)
    options = site.training.options.get(series.pipeline, {}) | dict(map(_pair, pairs or ()))
    check_options(find_pipeline(series.pipeline), options)
    with ExitStack() as stack:
        spread: Any = map
        if dask:
            from opsd.daemon.worker.cluster import dask_map

            spread = stack.enter_context(dask_map(dask))
        progress = stack.enter_context(progress_bar())
        yield lambda folder: TrainingJob(site.settings(*series), folder, seed, options, progress, spread)


def _filled(
    site: "Config", series: "Series", first: datetime, last: datetime, job: "TrainingJob"
) -> "Inventory":
    """Prepare the scenes that a range lacks and fetch its references, after saying how much that is."""
    from opsd.daemon.instance import SYSTEM_CLOCK
    from opsd.operations import client
    from opsd.training.samples import Inventory

    if amount := Inventory(site, series, SYSTEM_CLOCK.now).download_advice(first, last):
        print(amount, file=sys.stderr)
    client.ensure_scenes(site, series, first, last, job.progress)
    inventory = Inventory(site, series, SYSTEM_CLOCK.now)
    while True:
        troubles = inventory.fetch_references(first, last)
        for error in troubles:
            print(printable(str(error)), file=sys.stderr)
        if not any(isinstance(error, NotReadyError) for error in troubles):
            return inventory
        time.sleep(_QUEUE_SECONDS)


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--set takes KEY=VALUE, not {text!r}")
    return key.strip(), value.strip()


def _in_range(inventory: "Inventory", first: datetime, last: datetime) -> list["Sample"]:
    first = inventory.pipeline.calendar.first(first)
    return [sample for sample in inventory.samples if first <= sample.slot < last]


def _with_usual_inputs(inventory: "Inventory", samples: list["Sample"]) -> list["Sample"]:
    """A model takes a forecast or does not, and a failing feed leaves hours of the other kind."""
    kinds = [inventory.traits[sample.slot].forecast for sample in samples]
    usual = kinds.count(True) > kinds.count(False)
    if others := len(kinds) - kinds.count(usual):
        print(
            f"  {others} {'lack' if usual else 'rest on'} a forecast, unlike the rest, and are left out",
            file=sys.stderr,
        )
    return [sample for sample, kind in zip(samples, kinds, strict=True) if kind == usual]


def _say_what_is_there(
    inventory: "Inventory", samples: Sequence["Sample"], first: datetime, last: datetime
) -> None:
    from opsd.training.build import samples_needed

    calendar = inventory.pipeline.calendar
    wanted = list(filter(inventory.settings.in_season, calendar.slots(first, last)))
    unit = "hours in season" if calendar.is_subdaily else f"{calendar.unit}s"
    matched = {sample.slot for sample in samples}
    needed = samples_needed(inventory.pipeline, samples)
    lines = [f"{inventory.name}: {len(wanted)} {unit}, {len(samples)} usable, about {needed} needed"]
    lacks: dict[str, list[list[datetime]]] = {}
    for lack, run in groupby(
        wanted, lambda s: "" if s in matched else "reference" if s in inventory.traits else "scene"
    ):
        lacks.setdefault(lack, []).append(list(run))
    for lack, runs in lacks.items():
        spans = [
            " to ".join(map(format_time, dict.fromkeys((run[0], run[-1])))) for run in runs[:_GAPS_SHOWN]
        ]
        more = f" and {len(runs) - _GAPS_SHOWN} more runs" if len(runs) > _GAPS_SHOWN else ""
        lines += [f"  {sum(map(len, runs))} lack a {lack}: {', '.join(spans)}{more}"] if lack else []
    print(*lines, sep="\n", file=sys.stderr)


def _write(evaluation: "Evaluation", out: Path) -> Path:
    page = out / f"{'-'.join(filter(None, (evaluation.bundle.id, evaluation.station)))}.html"
    evaluation.write(page)
    return page


def _show(evaluation: "Evaluation", page: Path, as_json: bool, **more: Any) -> None:
    from opsd.training.report import GATE_NOTE, format_cell

    summary = evaluation.summary()
    if as_json:
        print_json(summary | {"report": page} | more)
        return
    main = evaluation.report.tables[0]
    label = ", SIMULATED data" if summary["simulated"] else ""
    print(f"{summary['model']} on {summary['samples']} unseen samples{label}. Bias is {summary['bias']}.")
    print(f"\n{main.title}")
    print_table(main.columns, [[format_cell(cell) for cell in row] for row in main.rows], keys=2)
    print(*wrapped(printable(runnable(main.note))), sep="\n")
    if evaluation.verdict:
        print("\nGate")
        print_gate(evaluation.verdict)
        print(*wrapped(GATE_NOTE), sep="\n")
    print(f"\nReport: {printable(str(page))}, and JSON beside it")
