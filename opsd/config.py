"""The whole configuration file."""

import os
import tomllib
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator

from opsd.errors import UsageError
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.settings.base import Location, PipelineSettings, Section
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
    workers: int = Field(default=2, ge=1, le=256)
    run_timeout_seconds: float = Field(default=600, gt=0)
    simulated: bool = False
    bundled_models: bool = True
    webhook: str | None = Field(default=None, pattern=r"^(https?://|\{secret:\w+\}$)")
    store: Location | None = None
    retention: Retention = Retention()
    training: TrainingSettings = TrainingSettings()
    tropopause: TropopauseSettings | None = None
    profiles: ProfileSettings | None = None
    stations: dict[str, StationSettings] = Field(default_factory=dict)

    @field_validator("stations", mode="before")
    @classmethod
    def _name_stations(cls, tables: Any) -> Any:
        if not isinstance(tables, dict):
            return tables
        return {name: {**t, "name": name} if isinstance(t, dict) else t for name, t in tables.items()}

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

    def series(self) -> dict[tuple[str, str], PipelineSettings]:
        """Settings of all that runs, by pipeline and station; satellite pipelines have station ""."""
        tables = {(name, ""): table for name, table in self if isinstance(table, PipelineSettings)}
        return tables | {("stations", name): table for name, table in self.stations.items()}

    def settings(self, pipeline: str, station: str = "") -> Any:
        try:
            return self.series()[pipeline, station]
        except KeyError:
            table = f"{pipeline}.{station}" if station else pipeline
            raise UsageError(f"the configuration has no [{table}] table; add one") from None


def find_config(path: Path | None) -> Path:
    return path or Path(os.environ.get("OPSD_CONFIG") or DEFAULT_PATH)


def load_config(path: Path | None = None) -> Config:
    """Read and check a configuration. Relative paths in it start at the file's folder."""
    path = find_config(path)
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return Config.model_validate(_anchored(document, path.absolute().parent))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}; pass --config or set OPSD_CONFIG") from None
    except ValidationError as error:
        problems = "; ".join(_describe(problem) for problem in error.errors())
        raise UsageError(f"{path}: {problems}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None


def _anchored(value: Any, folder: Path, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _anchored(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, folder, key) for item in value]
    is_path = key in ("state_dir", "store", "url", "sources", "references")
    if is_path and isinstance(value, str) and value and "://" not in value:
        return str(folder / value)
    return value


def _describe(problem: Any) -> str:
    key = ".".join(str(part) for part in problem["loc"])
    wording = {"extra_forbidden": "unknown key", "missing": "is required"}
    return f"{key}: {wording.get(problem['type'], problem['msg'].removeprefix('Value error, '))}"
