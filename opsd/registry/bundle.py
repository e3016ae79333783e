"""An immutable model bundle: a folder of weights with a manifest that holds their digests."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from opsd.config.base import Table
from opsd.errors import OpsdError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
BUNDLED = Path(__file__).parent / "bundled"


class BadBundleError(OpsdError):
    """A bundle is damaged or does not fit, so it never serves."""


class Traits(Table):
    """The facts about a scene that decide which models may serve it."""

    month: int
    simulated: bool = False
    satellite: str | None = None
    longitude: float | None = None
    grid: str | None = None
    station: str | None = None


class Validity(Table):
    """What a model has earned the right to serve. None sets no condition."""

    simulated: bool = False
    months: tuple[int, ...] = tuple(range(1, 13))
    satellite: str | None = None
    longitude: float | None = None
    grid: str | None = None
    station: str | None = None

    def covers(self, traits: Traits) -> bool:
        conditions = self.model_dump(exclude={"months"}, exclude_none=True)
        return traits.month in self.months and all(getattr(traits, k) == v for k, v in conditions.items())


class Manifest(Table):
    format_version: int = FORMAT_VERSION
    pipeline: str
    kind: str
    validity: Validity
    seed: int = 0
    trained_from: datetime | None = None
    trained_to: datetime | None = None
    data: str = ""
    # The pipeline's own record: feature order, normalisation, calibration.
    details: dict[str, Any] = Field(default_factory=dict)
    scores: dict[str, Any] = Field(default_factory=dict)
    files: dict[str, str] = Field(default_factory=dict)


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest
    digest: str

    @property
    def id(self) -> str:
        return f"{self.manifest.pipeline}-{self.digest[:12]}"

    def verify(self) -> None:
        """Raise unless every file is the one that the manifest names."""
        for name, digest in self.manifest.files.items():
            file = self.path / name
            if Path(name).name != name or not file.is_file() or _digest(file) != digest:
                raise BadBundleError(f"model {self.id}: {name} is missing or damaged; import it again")


def open_bundle(path: Path) -> Bundle:
    """Read a manifest. The weights are checked by `Bundle.verify`, before they are loaded."""
    try:
        text = (path / MANIFEST).read_bytes()
        manifest = Manifest.model_validate_json(text)
    except (OSError, ValidationError) as error:
        raise BadBundleError(f"{path} is not a model bundle: {error}") from None
    if manifest.format_version > FORMAT_VERSION:
        raise BadBundleError(f"{path} has bundle format {manifest.format_version}; upgrade opsd to use it")
    return Bundle(path, manifest, hashlib.sha256(text).hexdigest())


def seal_bundle(path: Path, manifest: Manifest) -> Bundle:
    """Make a bundle of the files in a flat folder."""
    files = {file.name: _digest(file) for file in sorted(path.iterdir()) if file.name != MANIFEST}
    (path / MANIFEST).write_text(manifest.model_copy(update={"files": files}).model_dump_json(indent=1))
    return open_bundle(path)


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
