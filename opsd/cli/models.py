"""The model registry."""

import sys
from datetime import UTC, datetime
from pathlib import Path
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
)
from opsd.errors import OpsdError

if TYPE_CHECKING:
    from opsd.config import Config
    from opsd.registry.bundle import Bundle
    from opsd.registry.registry import Registry

app = typer.Typer()
models = typer.Typer(no_args_is_help=True, help="List, activate, roll back and move models.")
app.add_typer(models, name="models")
ModelArgument = Annotated[str, typer.Argument(metavar="ID", help="A model's id, or the start of it.")]


@models.command("list")
def list_models(
    pipeline: Annotated[str | None, typer.Argument(metavar="[PIPELINE]")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Every model, oldest first."""
    from opsd.pipelines import find_pipeline

    registry = _registry(load(config))
    wanted = pipeline and find_pipeline(pipeline).name
    rows = [_describe(registry, b) for b in registry.bundles() if wanted in (None, b.manifest.pipeline)]
    if as_json:
        print_json(rows)
    elif rows:
        columns = ("id", "state", "gate", "kind", "valid_for", "trained_to")
        print_table([name.replace("_", " ") for name in columns], ([row[c] for c in columns] for row in rows))
    else:
        print(
            runnable("There are no models. `opsd run` adopts the bundled ones; see also `opsd train --help`.")
        )


@models.command()
def show(model: ModelArgument, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """A model's card, its gate's verdict and its history. Checks its files."""
    registry = _registry(load(config))
    bundle = registry.get(model)
    bundle.verify()
    facts, verdict = _describe(registry, bundle), registry.verdict(bundle.id)
    history = [event.model_dump() for event in registry.history() if event.model == bundle.id]
    if as_json:
        more = {"verdict": verdict and verdict.summary(), "history": history}
        print_json(facts | more | {"manifest": bundle.manifest.model_dump(mode="json")})
        return
    print(f"{bundle.id}: {facts['state']}, in {printable(str(bundle.path))}")
    if (card := bundle.path / "README.md").exists():
        print("", *map(printable, card.read_text("utf-8", "replace").splitlines()), sep="\n")
    if verdict:
        print(f"\nThe gate {verdict.describe()}.")
        print_gate(verdict)
    if facts["report"]:
        print(f"\nReport: {printable(str(facts['report']))}")
    if history:
        print()
        columns = ("time", "action", "by", "overrode")
        print_table(columns, ([event[column] for column in columns] for event in history))


@models.command()
def activate(
    model: ModelArgument,
    override: Annotated[
        bool, typer.Option("--override", help="Activate whatever the gate says. Products record this.")
    ] = False,
    station: Annotated[
        str | None, typer.Option(metavar="NAME", help="The station that judges a model for any station.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Let a model serve, without a restart. Slots that waited for it are then filled."""
    from opsd.operations.client import submit
    from opsd.operations.commands import Activate
    from opsd.pipelines import load_verified

    site = load(config)
    registry = _registry(site)
    bundle = registry.get(model)
    load_verified(bundle)
    if not override and bundle.manifest.stand_in and registry.changes_surface(bundle):
        raise OpsdError(
            f"{bundle.id} estimates the surface {bundle.manifest.surface}, so the gate cannot compare it "
            f"with the active models; `opsd models activate {bundle.id} --override` changes the series to it"
        )
    if not (override or registry.is_judged(bundle) or registry.serves_in_full(bundle)):
        _judge(site, registry, bundle, station)
    print(printable(submit(site, Activate(model=bundle.id, override=override))))
    print_outlook(site, bundle.manifest.pipeline)


@models.command()
def rollback(pipeline: PipelineArgument, station: StationOption = None, config: ConfigOption = None) -> None:
    """Undo the latest activation. Published products stay until they are reprocessed."""
    from opsd.operations.client import submit
    from opsd.operations.commands import Rollback
    from opsd.pipelines import find_pipeline

    site = load(config)
    if unserved := _unserved_after_rollback(site, pipeline, station):
        print(f"After this rollback, no model serves {', '.join(unserved)} this month.", file=sys.stderr)
        if sys.stdin.isatty():
            typer.confirm("Roll back all the same?", abort=True, err=True)
    print(printable(submit(site, Rollback(pipeline=find_pipeline(pipeline).name, station=station))))
    registry = _registry(site)
    left = [
        bundle
        for bundle in registry.active(pipeline)
        if registry.state_of(bundle) == "active"
        and (not station or bundle.manifest.validity.station in (None, station))
    ]
    for bundle in left:
        print(f"{bundle.id} is active for {printable(bundle.manifest.validity.describe())}")
    if not left:
        undo = f"`opsd models activate {registry.history()[-1].model} --override` brings it back"
        print(f"{printable(station or pipeline)} now has no model; {undo}")
    print_outlook(site, pipeline)


@models.command()
def dismiss(model: ModelArgument, config: ConfigOption = None) -> None:
    """Decline a waiting candidate, which ends its alert. It can still be activated."""
    registry = _registry(load(config))
    bundle = registry.get(model)
    if bundle not in registry.candidates().values():
        raise OpsdError(f"{bundle.id} is not waiting; `opsd models list` shows which models are")
    registry.dismiss(bundle)
    print(f"{bundle.id} no longer waits")


@models.command()
def export(
    model: ModelArgument,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: ID.zip.")] = None,
    config: ConfigOption = None,
) -> None:
    """Write a model as one file."""
    from opsd.registry.transfer import export_bundle

    bundle = _registry(load(config)).get(model)
    path = out or Path()
    path = path / f"{bundle.id}.zip" if path.is_dir() else path
    export_bundle(bundle, path)
    print(printable(str(path)))


@models.command("import")
def import_model(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="An exported file, or a bundle's folder.")],
    config: ConfigOption = None,
) -> None:
    """Register a model from elsewhere, after checking that it loads. It is not activated."""
    from opsd.pipelines import load_verified
    from opsd.registry.bundle import open_bundle
    from opsd.registry.transfer import unpacked

    registry = _registry(load(config))
    with unpacked(path) as folder:
        load_verified(open_bundle(folder))
        bundle = registry.add(folder)
    print(runnable(f"{bundle.id} is registered; `opsd models activate {bundle.id}` puts it before the gate"))


@models.command()
def restore(config: ConfigOption = None) -> None:
    """Fetch missing and damaged models from the store's copy."""
    from opsd.storage.store import open_store

    site = load(config)
    registry = _registry(site)
    registry.restore_bundles(open_store(site.store_location))
    print(f"{len(registry.bundles())} models are registered")


def print_outlook(site: "Config", pipeline: str) -> None:
    """Say which model will serve this month and the next."""
    from opsd.training.outlook import describe_outlook

    for line in describe_outlook(site, pipeline, datetime.now(UTC)):
        print(printable(runnable(line)))


def _unserved_after_rollback(site: "Config", pipeline: str, station: str | None) -> list[str]:
    """The names of the series whose newest input has a model now, and would have none."""
    from opsd.daemon.instance import Instance
    from opsd.ledger import slots
    from opsd.registry.bundle import Traits, choose_model

    unserved = []
    with Instance.open(site) as instance:
        active = instance.registry.active(pipeline)
        leaving = next((one for one in active if station in (None, one.manifest.validity.station)), None)
        for series in (series for series in site.series() if series.pipeline == pipeline):
            newest = slots.newest_product(instance.ledger, series)
            if newest and newest.product:
                traits = Traits.model_validate_json(newest.product.traits)
                traits = traits.model_copy(update={"month": instance.clock.now().month})
                models = instance.models(series)
                staying = [model for model in models if model != leaving]
                if choose_model(models, traits) and not choose_model(staying, traits):
                    unserved.append(series.name)
    return unserved


def _registry(site: "Config") -> "Registry":
    from opsd.registry.registry import Registry

    return Registry(site.state_dir / "models")


def _describe(registry: "Registry", bundle: "Bundle") -> dict[str, Any]:
    manifest, verdict, page = bundle.manifest, registry.verdict(bundle.id), registry.report_path(bundle.id)
    gate = verdict and ("passed" if verdict.passed else "refused")
    return {
        "id": bundle.id,
        "pipeline": manifest.pipeline,
        "state": registry.state_of(bundle),
        "gate": "overridden" if registry.overridden(bundle.id) else gate,
        "kind": manifest.kind,
        "valid_for": manifest.validity.describe(),
        "trained_from": manifest.trained_from,
        "trained_to": manifest.trained_to,
        "report": page if page.exists() else None,
    }


def _judge(site: "Config", registry: "Registry", bundle: "Bundle", station: str | None) -> None:
    import logging

    from opsd.contract.training import TrainingJob
    from opsd.monitoring.logs import configure_logging
    from opsd.training.samples import Inventory
    from opsd.training.workflow import judge_bundle

    configure_logging(logging.WARNING)
    series = site.one_series(bundle.manifest.pipeline, bundle.manifest.validity.station or station)
    inventory = Inventory(site, series)
    with progress_bar() as progress:
        job = TrainingJob(inventory.settings, site.state_dir, progress=progress)
        print_gate(judge_bundle(inventory, bundle, registry, job, datetime.now(UTC)))
