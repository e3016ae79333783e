"""A configuration's providers: their downloads, their shared budget, and what a day takes from it."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial

from opsd.config import Config
from opsd.formats.grib.fields import AT_POINTS, Field
from opsd.pipelines import PIPELINES
from opsd.providers import references
from opsd.providers.budget import Budget
from opsd.providers.forecasts import GfsForecasts, OwnForecasts
from opsd.providers.gk2a import Kma, NoaaGk2a
from opsd.providers.hourly import Fetcher, HourlyDownloads
from opsd.series import Series
from opsd.settings.base import HourlySettings, Location, PointSettings, SatelliteSettings
from opsd.storage.store import open_store
from opsd.times import HOUR, floor_hour

Now = Callable[[], datetime]
_IMAGERY: dict[str, type[NoaaGk2a | Kma]] = {"noaa-gk2a": NoaaGk2a, "kma": Kma}


class Providers:
    """Making one contacts nobody."""

    def __init__(self, config: Config, now: Now) -> None:
        self._config = config
        self._downloads = config.state_dir / "downloads"
        self._series = {
            series: settings
            for series, settings in config.series().items()
            if isinstance(settings, SatelliteSettings)
        }
        self.budget = Budget(config.state_dir / "providers", config.daily_download_gigabytes * 1e9, now)
        self.budget.live_bytes = 24 * self.input_bytes()

    def downloads(self, series: Series, position: int) -> HourlyDownloads | None:
        """For a position among the series' feeds; None if it is an ordinary source."""
        fetcher = self._fetcher(series, position) if series in self._series else None
        return HourlyDownloads(fetcher, self._downloads, self.budget) if fetcher else None

    def input_bytes(self, only: Series | None = None) -> float:
        """What an hour's granules and forecasts take. Files that two pipelines share count once."""
        sizes: dict[str, float] = {}
        for series, settings in self._series.items():
            for position in range(len(settings.feeds) if only in (None, series) else 0):
                if fetcher := self._fetcher(series, position):
                    sizes[fetcher.key] = max(sizes.get(fetcher.key, 0), fetcher.hour_bytes)
        for series in self._config.series() if only is None else ():
            sizes |= {fetcher.key: fetcher.hour_bytes for fetcher in self._point_fetchers(series)}
        return sum(sizes.values())

    def reference_bytes(self, only: Series | None = None) -> float:
        """What an hour's references take, on average."""
        return sum(
            references.hour_bytes(provider, PIPELINES[series.pipeline].grib_fields, settings.box, self.budget)
            for series, settings in self._series.items()
            for provider in settings.references
            if provider.provider and only in (None, series)
        )

    def fetch_references(
        self, series: Series, provider: Location, slots: Sequence[datetime]
    ) -> Iterator[str]:
        """Bring what one provider has for these slots into the store, and give each new file's name."""
        settings, fields = self._series[series], PIPELINES[series.pipeline].grib_fields
        moments = [settings.scan_time(slot) for slot in slots]
        store, prefix = open_store(self._config.store_location), self._prefix(series, provider)
        return references.fetch_references(
            provider, fields, settings.box, moments, store, prefix, self.budget
        )

    def extend_point_series(self, series: Series) -> None:
        """Keep a station's forecast up to date for the open hours. Other series have none."""
        settings = self._config.settings(*series)
        if isinstance(settings, PointSettings) and settings.forecasts:
            from opsd.providers.points import extend

            feeds = [
                HourlyDownloads(one, self._downloads, self.budget) for one in self._point_fetchers(series)
            ]
            newest = floor_hour(self.budget.now())
            hours = [newest - age * HOUR for age in range(self._config.catch_up_hours + 1)]
            extend(open_store(self._config.store_location), series, settings, feeds, hours)

    def stored_references(self, series: Series, provider: Location) -> Location | None:
        """Where in the store a provider's files are, once there are any."""
        store, prefix = self._config.store_location, self._prefix(series, provider)
        if next(open_store(store).list(prefix), None) is None:
            return None
        return store.model_copy(update={"url": f"{store.url.rstrip('/')}/{prefix}"})

    def _prefix(self, series: Series, provider: Location) -> str:
        box = "_".join(f"{edge:g}" for edge in self._series[series].box)
        return f"references/{series.pipeline}/{provider.provider}/{box}/"

    def _fetcher(self, series: Series, position: int) -> Fetcher | None:
        settings, pipeline = self._series[series], PIPELINES[series.pipeline]
        location = settings.feeds[position]
        if position < len(settings.sources):
            wanted = partial(pipeline.intake.slot_of, settings=settings)
            return _IMAGERY[location.provider](location, wanted, self.budget) if location.provider else None
        return self._forecasts(location, pipeline.grib_fields, settings)

    def _point_fetchers(self, series: Series) -> list[Fetcher]:
        settings = self._config.settings(*series)
        locations = settings.forecasts if isinstance(settings, PointSettings) else ()
        return [self._forecasts(location, list(AT_POINTS), HourlySettings()) for location in locations]

    def _forecasts(self, location: Location, fields: Sequence[Field], timing: HourlySettings) -> Fetcher:
        if location.provider:
            return GfsForecasts(location, fields, timing, self.budget)
        return OwnForecasts(location, fields, timing, self._downloads)
