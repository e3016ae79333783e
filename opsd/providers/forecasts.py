"""Choosing the run that an hour may use, and making one small GRIB file of the messages that it needs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from datetime import UTC, datetime, timedelta
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

from opsd.contract.forecasts import forecast_name, identify_forecast
from opsd.digests import fingerprint
from opsd.errors import BadInputError, OpsdError
from opsd.formats.grib.fields import MAX_STEP, Field, Message, lacking, steps_around
from opsd.providers.budget import Budget
from opsd.providers.gfs import HOURS_BETWEEN_RUNS, Gfs
from opsd.providers.hourly import BadFileError, File
from opsd.settings.base import HourlySettings, Location, SatelliteSettings
from opsd.storage.sources import Entry, Source, kept_copy
from opsd.times import HOUR, ceil_hour, floor_hour, format_time, hours

# A run is out this long after its time. GFS's first steps take 3 h 40 min.
USUAL_DELAY = timedelta(hours=4)
MAX_LEAD = timedelta(hours=36)
_RUNS_OFFERED = 3
_REMEMBERED = timedelta(days=3)
# Each file's messages, and the time at which it was written.
Contents = Mapping[Path, tuple[Sequence[Message], datetime]]
# Some messages, and the file of each.
Pieces = Mapping[Message, Path]


def usable_runs(released: Mapping[datetime, datetime], hour: datetime, deadline: datetime) -> list[datetime]:
    """The runs that were out by the deadline, newest first. The run of the hour itself is its label.

    Where every file is younger than the deadline, as in a copy of an archive, the usual delay decides.
    """
    earlier = sorted((run for run in released if hour - MAX_LEAD <= run < hour), reverse=True)
    in_time = [run for run in earlier if released[run] <= deadline]
    return in_time or [run for run in earlier if run + USUAL_DELAY <= deadline]


class GfsForecasts:
    def __init__(
        self, location: Location, fields: Sequence[Field], settings: HourlySettings, budget: Budget
    ) -> None:
        self._gfs, self._settings = Gfs(location, fields, budget), settings
        self.key = _key(location, fields, settings)
        self.hour_bytes = self._gfs.step_bytes * len(self._times(datetime.fromtimestamp(0, UTC)))

    def is_complete(self, hour: datetime, held: Collection[str]) -> bool:
        return bool(held)

    def fetch(self, hour: datetime, held: Collection[str]) -> Iterator[File]:
        deadline = self._settings.deadline(hour)
        runs = [run for run in hours(hour - MAX_LEAD, hour) if run.hour % HOURS_BETWEEN_RUNS == 0]
        due = [run for run in reversed(runs) if run + USUAL_DELAY <= min(deadline, hour + HOUR / 2)]
        released = {run: when for run in due if (when := self._released(run, hour))}
        usable = usable_runs(released, hour, deadline)
        problems = [] if due[0] in usable else [f"GFS's run of {format_time(due[0])} is late or partial"]
        for run in usable:
            try:
                steps = [self._gfs.messages(run, (time - run) // HOUR) for time in self._times(hour)]
            except BadFileError as error:
                problems.append(str(error))
                continue
            yield forecast_name("gfs", run, hour), b"".join(message for step in steps for message in step)
            if problems:
                raise BadFileError(f"{problems[0]}; the run of {format_time(run)} stands in")
            return
        raise BadFileError(f"{problems[0]}, and no earlier run can stand in")

    def _times(self, hour: datetime) -> list[datetime]:
        moment = self._settings.scan_time(hour)
        return sorted({floor_hour(moment), ceil_hour(moment)})

    def _released(self, run: datetime, hour: datetime) -> datetime | None:
        return self._gfs.released(run, (self._times(hour)[-1] - run) // HOUR)


class OwnForecasts:
    """A service's own GRIB, in files of any name and division. They take nothing from the budget."""

    hour_bytes = 0.0

    def __init__(
        self, location: Location, fields: Sequence[Field], settings: HourlySettings, downloads: Path
    ) -> None:
        self._location, self._fields, self._settings = location, fields, settings
        self._source, self._downloads = Source(location, downloads), downloads
        self._scanned: dict[Entry, tuple[Path, list[Message] | str]] = {}
        # By hour, a digest of the files that its extracts were last taken from.
        self._origins: dict[datetime, str] = {}
        self.key = _key(location, fields, settings)

    def is_complete(self, hour: datetime, held: Collection[str]) -> bool:
        return False

    def fetch(self, hour: datetime, held: Collection[str]) -> Iterator[File]:
        oldest = hour - MAX_LEAD
        # A `{time:...}` pattern may name the run, or the time that a step is valid for.
        listed = self._source.entries(list(hours(oldest, hour + MAX_STEP)))
        entries = sorted(entry for entry in listed if entry.modified >= oldest.timestamp())
        self._scan(entries, oldest)
        contents, problems = {}, []
        for entry in entries:
            path, messages = self._scanned[entry]
            if isinstance(messages, str):
                problems.append(f"{entry.name}: {messages}")
            else:
                contents[path] = messages, datetime.fromtimestamp(entry.modified, UTC)
        if used := [granule.start for granule in map(identify_forecast, held) if granule]:
            # A late run must not get in once the site has deleted those that were in time.
            contents = {
                path: (messages, written)
                for path, (messages, written) in contents.items()
                if written <= self._settings.deadline(hour) or all(one.run <= max(used) for one in messages)
            }
        # Only reading a run shows whether its values are sound, so the runs before it stand by.
        extracts = dict(islice(extract(contents, self._fields, hour, self._settings), _RUNS_OFFERED))
        if not (extracts or held):
            raise BadFileError(problems[-1] if problems else why_none(contents, self._fields))
        paths = {path for pieces in extracts.values() for path in pieces.values()}
        origin = fingerprint(list(extracts), [entry for entry in entries if self._scanned[entry][0] in paths])
        if extracts and origin != self._origins.get(hour):
            yield from self._renew(extracts, held)
            self._origins = {time: one for time, one in self._origins.items() if time > oldest - _REMEMBERED}
            self._origins[hour] = origin

    def _renew(self, extracts: Mapping[str, Pieces], held: Collection[str]) -> Iterator[File]:
        """An extract follows its source files, when they are corrected or removed."""
        folder = self._downloads / self.key
        for name in set(held) - extracts.keys():
            (folder / name).unlink(missing_ok=True)
        for name, pieces in extracts.items():
            data, path = _joined(pieces), folder / name
            if not (path.exists() and path.read_bytes() == data):
                yield name, data

    def _scan(self, entries: Iterable[Entry], oldest: datetime) -> None:
        """In a process of its own, since the daemon's parent must outlive any file."""
        horizon = (oldest - _REMEMBERED).timestamp()
        known = self._scanned.items()
        self._scanned = {one: found for one, found in known if one.modified > horizon and found[0].exists()}
        new = [entry for entry in entries if entry not in self._scanned]
        if not new:
            return
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            for entry in new:
                path = kept_copy(entry, self._location, self._downloads)
                try:
                    self._scanned[entry] = path, pool.submit(scan_if_grib, path).result()
                except (BadInputError, OSError) as error:
                    self._scanned[entry] = path, str(error)
                except BrokenProcessPool:
                    self._scanned[entry] = path, "ecCodes crashed on it"
                    raise BadFileError(f"{entry.name}: ecCodes crashed on it") from None


def scan_if_grib(path: Path) -> list[Message]:
    from opsd.formats.grib.messages import scan

    return scan(path) if is_grib(path) else []


def is_grib(path: Path) -> bool:
    with path.open("rb") as stream:
        # A bulletin's heading may come first.
        return b"GRIB" in stream.read(64)


def extract_files(
    paths: Sequence[Path],
    fields: Sequence[Field],
    wanted: Collection[datetime],
    settings: HourlySettings,
    folder: Path,
) -> list[Path]:
    """Write the forecast of each wanted hour into a folder; with none wanted, that of each step."""
    contents = {}
    for path in paths:
        try:
            contents[path] = scan_if_grib(path), datetime.fromtimestamp(path.stat().st_mtime, UTC)
        except BadInputError as error:
            raise OpsdError(f"{path}: {error}") from None
    steps = {floor_hour(message.valid) for messages, _ in contents.values() for message in messages}
    files = {hour: next(extract(contents, fields, hour, settings), None) for hour in sorted(wanted or steps)}
    unserved = [f"{format_time(hour)}: " for hour, file in files.items() if file is None]
    if (wanted and unserved) or len(unserved) == len(files):
        raise OpsdError("".join([*unserved[:1], why_none(contents, fields)]))
    for name, pieces in filter(None, files.values()):
        (folder / name).write_bytes(_joined(pieces))
    return sorted(folder.iterdir())


def extract(
    contents: Contents, fields: Sequence[Field], hour: datetime, settings: HourlySettings
) -> Iterator[tuple[str, Pieces]]:
    """The hour's messages from each run that it may use, the newest first. Other regions' are left out."""
    box = settings.box if isinstance(settings, SatelliteSettings) else (-90, 90, 0, 360)
    runs: dict[datetime, dict[Message, Path]] = defaultdict(dict)
    for path, (messages, _) in contents.items():
        for message in messages:
            if message.field in fields and message.overlaps(*box):
                runs[message.run][message] = path
    needed = {}
    for run, paths in runs.items():
        if steps := steps_around(settings.scan_time(hour), fields, list(paths)):
            needed[run] = {message: path for message, path in paths.items() if message.valid in steps}
    released = {run: max(contents[path][1] for path in paths.values()) for run, paths in needed.items()}
    for rank, run in enumerate(usable_runs(released, hour, settings.deadline(hour))):
        yield forecast_name("grib", run, hour, rank), needed[run]


def why_none(contents: Contents, fields: Sequence[Field]) -> str:
    messages = [message for messages, _ in contents.values() for message in messages]
    if contents and (absent := lacking(fields, messages)):
        return f"the GRIB files lack {absent[0]}, or some of its levels"
    return (
        "no GRIB file of the box has a run of the 36 hours before the hour that was out by its deadline "
        "(4 hours after the run, if the files are dated later), "
        "with a step at the hour or two around it at most 6 hours apart"
    )


def _joined(pieces: Pieces) -> bytes:
    data = []
    for message, path in pieces.items():
        with path.open("rb") as stream:
            stream.seek(message.offset)
            data.append(stream.read(message.length))
    return b"".join(data)


def _key(location: Location, fields: Sequence[Field], settings: HourlySettings) -> str:
    minute = settings.scan_time(datetime.fromtimestamp(0, UTC)).minute
    names = [field.name for field in fields]
    return f"forecasts-{fingerprint(location.url, location.endpoint_url, names, minute)[:12]}"
