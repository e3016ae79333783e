"""Bundles with no real weights, for tests of what is done with them."""

from datetime import UTC, datetime
from pathlib import Path
from tempfile import mkdtemp

from opsd.registry.bundle import Manifest, Validity, seal_bundle
from opsd.registry.records import write_record
from opsd.registry.verdict import Contest, Verdict


def make_bundle(parent, weights="weights", pipeline="tropopause", surface=None, **validity):
    folder = Path(mkdtemp(dir=parent))
    (folder / "weights.txt").write_text(weights)
    kind = {"surface": surface, "reach_months": 1} if surface else {}
    return seal_bundle(
        folder, Manifest(pipeline=pipeline, kind="test", validity=Validity(**validity), **kind)
    )


def add_candidate(registry, weights="weights", objection=None, **manifest):
    """Add a bundle, with the verdict that the gate would have written."""
    bundle = registry.add(make_bundle(registry.folder.parent, weights, **manifest).path)
    verdict = Verdict(
        judged=datetime(2025, 1, 1, tzinfo=UTC),
        baseline=Contest(rival="the baseline", samples=9, objection=objection),
        models=tuple(Contest(rival=rival.id, samples=9) for rival in registry.rivals(bundle)),
    )
    write_record(verdict, registry.verdict_path(bundle.id))
    return bundle


def damage(file):
    file.chmod(0o644)
    file.write_text("damaged")
