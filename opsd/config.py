"""The whole configuration file."""

import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from types import GenericAlias
from typing import Any

from pydantic import Field, PrivateAttr, TypeAdapter, ValidationError, field_validator

from opsd.contract.pipeline import Pipeline
from opsd.errors import UsageError
from opsd.pipelines import PIPELINES, find_pipeline
from opsd.series import Series
from opsd.settings.base import Location, PipelineSettings, Publisher, Section
from opsd.settings.training import TrainingSettings

DEFAULT_PATH = Path("/etc/opsd/opsd.toml")


class Retention(Section):
    cache_days: float = Field(default=1, gt=0)
    download_gigabytes: float = Field(default=20, gt=0)
    run_history_days: float = Field(default=90, gt=0)
    scene_days: float | None = Field(default=None, gt=0)
    product_days: float | None = Field(default=None, gt=0)


class Config(Section):
    state_dir: Path = Path("/var/lib/opsd")
    listen: str = Field(default="127.0.0.1:9464", pattern=r"^.+:\d{1,5}$")
    poll_seconds: float = Field(default=30, gt=0)
    settle_seconds: float = Field(default=30, ge=0)
    catch_up_hours: int = Field(default=48, ge=1, le=24 * 366)
    daily_download_gigabytes: float = Field(default=15, gt=0)
    workers: int = Field(default=2, ge=1, le=256)
    run_timeout_seconds: float = Field(default=600, gt=0)
    simulated: bool = False
    bundled_models: bool = True
    webhook: str | None = Field(default=None, pattern=r"^(https?://|\{secret:\w+\}$)")
    store: Location | None = None
    publisher: Publisher = Publisher()
    retention: Retention = Retention()
    training: TrainingSettings = TrainingSettings()
    # The pipelines' tables, which each pipeline's own settings check.
    _series: dict[Series, PipelineSettings] = PrivateAttr(default_factory=dict)

    @field_validator("listen")
    @classmethod
    def _check_port(cls, listen: str) -> str:
        if int(listen.rpartition(":")[2]) > 65535:
            raise ValueError("the port must be at most 65535")
        return listen

    @field_validator("store")
    @classmethod
    def _check_store(cls, store: Location | None) -> Location | None:
        if store and store.is_web:
            raise ValueError("must be a folder or an s3:// URL; an S3 server's address goes in endpoint_url")
        return store

    @property
    def store_location(self) -> Location:
        return self.store or Location(url=str(self.state_dir / "store"))

    def series(self) -> dict[Series, PipelineSettings]:
        """The settings of all that runs."""
        return self._series

    def pipelines(self) -> list[Pipeline[Any]]:
        return [PIPELINES[name] for name in dict.fromkeys(series.pipeline for series in self._series)]

    def settings(self, pipeline: str, station: str = "") -> PipelineSettings:
        series = Series(pipeline, station)
        if series not in self._series:
            raise UsageError(f"the configuration has no [{series.name.replace('/', '.')}] table; add one")
        return self._series[series]

    def series_of(self, pipeline: str, station: str | None = None) -> list[Series]:
        """Those that a command means: all of a pipeline's, or one station's."""
        if not find_pipeline(pipeline).has_stations and station is not None:
            raise UsageError(f"{pipeline} has no stations; leave out --station")
        chosen = [one for one in self._series if one.pipeline == pipeline and station in (None, one.station)]
        if not chosen and station is None and PIPELINES[pipeline].has_stations:
            raise UsageError(f"a station is needed, and none is configured; add a [{pipeline}.NAME] table")
        if not chosen:
            self.settings(pipeline, station or "")
        return chosen

    def one_series(self, pipeline: str, station: str | None = None) -> Series:
        chosen = self.series_of(pipeline, station)
        if len(chosen) > 1:
            raise UsageError(f"give --station, one of: {', '.join(series.station for series in chosen)}")
        return chosen[0]


def find_config(path: Path | None) -> Path:
    return path or Path(os.environ.get("OPSD_CONFIG") or DEFAULT_PATH)


def load_config(path: Path | None = None) -> Config:
    """Read and check a configuration. Relative paths in it start at the file's folder."""
    path = find_config(path)
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}; pass --config or set OPSD_CONFIG") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None

    document = _anchored(document, path.absolute().parent)
    tables = {name: document.pop(name) for name in PIPELINES if name in document}
    problems: list[str] = []
    try:
        config = Config.model_validate(document)
    except ValidationError as error:
        config = Config()
        problems += _problems(error)
    for name, table in tables.items():
        try:
            config.series().update(_read_series(PIPELINES[name], table))
        except ValidationError as error:
            problems += _problems(error, name)
    if problems:
        raise UsageError(f"{path}: {'; '.join(problems)}")
    return config


def _read_series(pipeline: Pipeline[Any], table: Any) -> dict[Series, PipelineSettings]:
    if pipeline.has_stations:
        stations = TypeAdapter(dict[str, dict[str, Any]]).validate_python(table)
        named = {name: station | {"name": name} for name, station in stations.items()}
        by_name: Any = GenericAlias(dict, (str, pipeline.settings))
        found = list(TypeAdapter(by_name).validate_python(named).values())
    else:
        found = [pipeline.settings.model_validate(table)]
    return {pipeline.series(settings): settings for settings in found}


def _anchored(value: Any, folder: Path, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _anchored(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, folder, key) for item in value]
    is_path = key in ("state_dir", "store", "url", "sources", "forecasts", "references")
    if is_path and isinstance(value, str) and value and "://" not in value:
        return str(folder / value)
    return value


def _problems(error: ValidationError, *within: str) -> Iterator[str]:
    wording = {"extra_forbidden": "unknown key", "missing": "is required"}
    for problem in error.errors():
        key = ".".join(map(str, (*within, *problem["loc"])))
        yield f"{key}: {wording.get(problem['type'], problem['msg'].removeprefix('Value error, '))}"
