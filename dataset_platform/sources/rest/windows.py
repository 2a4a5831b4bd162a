"""Splits a pull into the ranges of time of `source.window`, and drops the records that two of them share."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from dataset_platform.config.models.rest import Window
from dataset_platform.errors import SourceError
from dataset_platform.readers.json.codec import JSON_DECODER
from dataset_platform.sources.pulls.options import ExtractOptions
from dataset_platform.sources.rest.templates import PlaceholderValue

_UNITS_PER_SECOND = {"unix": 1, "unix_ms": 1000}
_DAY = timedelta(days=1)


def window_bounds(window: Window, options: ExtractOptions, timezone: str) -> Iterator[dict[str, PlaceholderValue]]:
    """{start} and {end} of each window, from the cursor's position or the first start until now."""
    zone = ZoneInfo(timezone)
    first = datetime.fromisoformat(window.start)
    start = first if first.tzinfo else first.replace(tzinfo=zone)
    if options.since and (since := _as_time(options.since.value, window, zone)):
        since -= _zone_margin(options.since.value, window)
        start = since if options.is_range else max(start, since)
    last = datetime.now(UTC)
    if options.until is not None and (until := _as_time(options.until, window, zone)):
        until += _zone_margin(options.until, window)
        is_day = not isinstance(options.until, datetime | int)
        last = min(last, until + _DAY - timedelta(seconds=1) if is_day else until)

    if window.has_dates:  # arithmetic on local days, whatever their length
        start = datetime.combine(start.astimezone(zone).date(), time(), zone)
        stop = datetime.combine(last.astimezone(zone).date() + _DAY, time(), zone)
    else:
        start = start.astimezone(UTC).replace(microsecond=0)
        stop = last.astimezone(UTC).replace(microsecond=0) + timedelta(seconds=1)
    while start < stop:
        next_start = min(start + window.step, stop)
        end = next_start - _DAY if window.has_dates and window.inclusive else next_start
        yield {"start": _written(start, window, zone), "end": _written(end, window, zone)}
        start = next_start


def _zone_margin(value: int | date | datetime, window: Window) -> timedelta:
    """The API may count days in another time zone, so a point in time may be on its previous or next day."""
    return _DAY if window.has_dates and isinstance(value, datetime) and value.tzinfo else timedelta()


def _as_time(value: int | date | datetime, window: Window, zone: ZoneInfo) -> datetime | None:
    """A cursor value as a time. A number is one only if the windows are written as numbers too."""
    if isinstance(value, datetime):
        return value if value.tzinfo else value.replace(tzinfo=zone)
    if isinstance(value, date):
        return datetime.combine(value, time(), zone)
    per_second = _UNITS_PER_SECOND.get(window.format or "")
    if per_second is None or not 0 <= value / per_second <= datetime.now(UTC).timestamp():
        return None
    return datetime.fromtimestamp(value // per_second, UTC)


def _written(bound: datetime, window: Window, zone: ZoneInfo) -> PlaceholderValue:
    if window.format in _UNITS_PER_SECOND:
        return int(bound.timestamp()) * _UNITS_PER_SECOND[window.format]
    if window.format:
        return bound.astimezone(UTC if window.format.endswith("%SZ") else zone).strftime(window.format)
    if window.has_dates:
        return bound.date().isoformat()
    if datetime.fromisoformat(window.start).tzinfo is None:
        return bound.astimezone(zone).replace(tzinfo=None).isoformat()
    return bound.isoformat().replace("+00:00", "Z")


class WindowOverlap:
    """A window ends where the next one starts, so an API that includes both bounds gives the records there twice."""

    def __init__(self, window: Window, *, has_key: bool) -> None:
        self._is_possible = window.inclusive is None or (window.inclusive and not window.has_dates)
        self._is_certain = has_key or bool(window.inclusive)
        self._previous = Counter[int]()
        self._current = Counter[int]()

    def start_window(self, *, follows_previous: bool) -> None:
        self._previous = self._current if follows_previous else Counter()
        self._current = Counter()

    def is_repeated(self, record: str) -> bool:
        """Whether the previous window gave this record. Fails if it could also be another record that is equal."""
        if not self._is_possible:
            return False
        identity = hash(record)
        self._current[identity] += 1
        if self._current[identity] > self._previous[identity]:
            return False
        if not self._is_certain and "id" not in map(str.lower, JSON_DECODER.decode(record)):
            raise SourceError(
                "Two windows in a row gave an equal record, which may be one record on their border, or two. "
                "Set source.window.inclusive: true if the API includes {end} in the range, and false if not."
            )
        return True
