"""An immutable model bundle: a folder of weights with a manifest that holds their digests."""

import hashlib
import re
from calendar import month_abbr
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, Field, model_validator

from opsd.errors import OpsdError
from opsd.registry.records import Record, parse_record
from opsd.registry.site_scores import SiteScores
from opsd.settings.base import Month, Section

MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 16 << 20
FILE_NAME = re.compile(r"\w[\w.+-]{0,127}", re.ASCII)
_FORMAT_1_SURFACES = {"MERRA-2 TROPPV": "TROPPV", "ERA5 2-PVU surface": "2 PVU"}
BUNDLED = Path(__file__).parent / "bundled"
# By station ("" if none), the first and last slot of each run of consecutive samples.
Runs = dict[str, tuple[tuple[AwareDatetime, AwareDatetime], ...]]


class BadBundleError(OpsdError):
    """A bundle is damaged or does not fit, so it never serves."""


class Traits(Section):
    """The facts about a scene that decide which models may serve it."""

    month: int
    simulated: bool = False
    satellite: str | None = None
    longitude: float | None = None
    grid: str | None = None
    station: str | None = None
    # What a model would refine, if that is not the satellite's own retrieval.
    first_guess: str | None = None
    forecast: bool = False


class Validity(Section):
    """What a model has earned the right to serve. None sets no condition."""

    simulated: bool | None = False
    months: tuple[Month, ...] = tuple(range(1, 13))
    satellite: str | None = None
    longitude: float | None = None
    grid: str | None = None
    station: str | None = None
    # For a satellite's model this one must always match, even if it is None.
    first_guess: str | None = None
    # True if it needs a forecast.
    forecast: bool | None = None

    @property
    def conditions(self) -> dict[str, Any]:
        given = {name: value for name, value in self if name != "months" and value is not None}
        return given | ({"first_guess": self.first_guess} if self.satellite else {})

    def covers(self, traits: Traits) -> bool:
        return traits.month in self.months and self.suits(traits)

    def suits(self, traits: Traits) -> bool:
        """Whether all but the month is right."""
        return all(getattr(traits, name) == value for name, value in self.conditions.items())

    def describe(self) -> str:
        position = None if self.longitude is None else f"at {self.longitude:g}E"
        months = " ".join(month_abbr[month] for month in self.months) if len(self.months) < 12 else "all year"
        if not self.conditions:
            return f"any imager and box; {months}"
        subject = self.satellite or self.station or "stations"
        parts = (
            "simulated" if self.simulated else "real",
            subject,
            position,
            "with a forecast" if self.forecast else None,
        )
        return f"{' '.join(filter(None, parts))}; {months}"


class Manifest(Record):
    format_version: int = 2
    # It becomes part of the bundle's name, and so of paths and keys.
    pipeline: str = Field(pattern=r"^[a-z][a-z_]{0,31}$")
    kind: str
    validity: Validity
    # What it estimates, where a pipeline has a choice. Models of two surfaces are never compared.
    surface: str | None = None
    # How many months either side of its own it serves, flagged, when no model is valid for them.
    reach_months: int = 0
    # Whether it has yet to meet a site's references, and so serves only until the site has its own model.
    stand_in: bool = False
    seed: int = 0
    trained_from: datetime | None = None
    trained_to: datetime | None = None
    # The samples that were not held out, and those among them that validated.
    seen: Runs = Field(default_factory=dict)
    validated: Runs = Field(default_factory=dict)
    data: str = ""
    # The pipeline's own record: feature order, normalisation, calibration.
    details: dict[str, Any] = Field(default_factory=dict)
    scores: dict[str, Any] = Field(default_factory=dict)
    files: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: Any) -> Any:
        """There a model with a choice of surface named it only by its `label`."""
        if not (isinstance(fields, dict) and fields.get("format_version") == 1):
            return fields
        details = fields.get("details")
        if not (isinstance(details, dict) and "label" in details):
            return fields
        return {"surface": _FORMAT_1_SURFACES.get(str(details["label"])), "reach_months": 1} | fields

    @property
    def months_reached(self) -> set[int]:
        """Its own months, and those within its reach."""
        steps = range(-self.reach_months, self.reach_months + 1)
        return {(month + step - 1) % 12 + 1 for month in self.validity.months for step in steps}

    def can_serve(self, traits: Traits) -> bool:
        return traits.month in self.months_reached and self.validity.suits(traits)

    def was_trained_for(self, traits: Traits) -> bool:
        """A model of the imagery alone may serve a scene with a forecast, but makes no use of that."""
        uses_all = bool(self.validity.forecast) == traits.forecast
        return self.validity.covers(traits) and uses_all and not self.stand_in

    def has_seen(self, slot: datetime, station: str = "") -> bool:
        return any(first <= slot <= last for first, last in self.seen.get(station, ()))

    def was_validated_on(self, slot: datetime, station: str = "") -> bool:
        return any(first <= slot <= last for first, last in self.validated.get(station, ()))


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest
    digest: str
    # What it has earned at the site. They change, and are no part of the bundle.
    scores: SiteScores | None = field(default=None, compare=False)

    @property
    def id(self) -> str:
        return f"{self.manifest.pipeline}-{self.digest[:12]}"

    def verify(self) -> None:
        """Raise unless every file is the one that the manifest names."""
        for name, digest in self.manifest.files.items():
            file = self.path / name
            if not FILE_NAME.fullmatch(name) or not file.is_file() or _digest(file) != digest:
                raise BadBundleError(f"model {self.id}: {name} is missing or damaged; import it again")

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Whatever goes wrong in the block means that the bundle cannot serve."""
        try:
            yield
        except Exception as error:  # safetensors, torch and the forest each have their own kinds
            cause = f"it lacks or does not know {error}" if isinstance(error, KeyError) else str(error)
            cause = " ".join(cause.split())[:300] or type(error).__name__
            raise BadBundleError(
                f"model {self.id} cannot be loaded ({cause}); train it again, or import another"
            ) from error


def is_same_surface(one: str | None, other: str | None) -> bool:
    """One that is not known goes with any."""
    return one is None or other is None or one == other


def surface_in_use(models: Iterable[Bundle], simulated: bool | None) -> str | None:
    """That of the most recently activated model for this kind of input, or with None for either kind."""
    for model in models:
        if simulated is None or model.manifest.validity.simulated in (None, simulated):
            return model.manifest.surface
    return None


def choose_model(models: Sequence[Bundle], traits: Traits) -> Bundle | None:
    """Of models with the most recently activated first, the one that serves a scene.

    That is the first that is valid for it; else one that reaches its month; else a stand-in. Nobody chose the
    last two for this month, so they never bring another surface into a series.
    """
    own = list(takewhile(lambda model: not model.manifest.stand_in, models))
    if valid := [model for model in own if model.manifest.validity.covers(traits)]:
        return next((model for model in valid if model.manifest.was_trained_for(traits)), valid[0])
    surface = surface_in_use(models, traits.simulated)
    fitting = (model for model in models[: len(own) + 1] if is_same_surface(model.manifest.surface, surface))
    return next((model for model in fitting if model.manifest.can_serve(traits)), None)


def open_bundle(path: Path) -> Bundle:
    """Read a manifest. The weights are checked by `Bundle.verify`, before they are loaded."""
    try:
        if (path / MANIFEST).stat().st_size > MAX_MANIFEST_BYTES:
            raise BadBundleError(f"{path}: {MANIFEST} is over the limit of {MAX_MANIFEST_BYTES >> 20} MiB")
        text = (path / MANIFEST).read_bytes()
    except OSError as error:
        raise BadBundleError(f"{path} is not a model bundle: {MANIFEST}: {error.strerror}") from None
    try:
        return Bundle(path, parse_record(Manifest, text), hashlib.sha256(text).hexdigest())
    except ValueError as error:
        raise BadBundleError(f"{path} is not a usable model bundle: {MANIFEST} {error}") from None


def seal_bundle(path: Path, manifest: Manifest) -> Bundle:
    """Make a bundle of the files in a flat folder."""
    files = {file.name: _digest(file) for file in sorted(path.iterdir()) if file.name != MANIFEST}
    (path / MANIFEST).write_text(manifest.model_copy(update={"files": files}).model_dump_json(indent=1))
    return open_bundle(path)


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
