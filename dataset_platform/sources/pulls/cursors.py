"""Arithmetic on cursor values, whatever their type.

A value becomes a point on one line: a number as it is, and a date or time as seconds since 1970. Points are floats.
Their rounding keeps the order, and can only make a pull start a little earlier.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from dataset_platform.errors import Advice, ConfigError, SourceError
from dataset_platform.store.ledger.state import CursorKind, CursorState
from dataset_platform.text import quoted

DEFAULT_LOOK_BACK_SECONDS = 600
DEFAULT_LOOK_BACK_STEPS = 1000
"""For a cursor that is a number. One that may be a time also looks back by the default seconds, if that is further."""
SAFE_TIME_POINTS = (-3e10, 2e11)
"""From about the year 1020 to 8300. Arithmetic on a time between them cannot overflow."""
_MICROSECOND = 1e-6
_DAY_SECONDS = 86_400
_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": _DAY_SECONDS, "": 0}
_EPOCH = datetime(1970, 1, 1)
_EARLIEST_POINT = int((datetime.min - _EPOCH).total_seconds()) + 2 * _DAY_SECONDS
"""The earliest point that is a valid datetime in every time zone."""
_NUMBER = r"^-?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?$"
_ISO_TIMESTAMP = (
    r"^(?P<day>[0-9]{4}-[0-9]{2}-[0-9]{2})(?:[T ](?P<hour>[0-9]{2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9.]+))?"
    r" ?(?P<zone>Z|UTC|(?P<sign>[+-])(?P<hours>[0-9]{2}):?(?P<minutes>[0-9]{2})?)?)?$"
)
_EPOCH_UNITS_PER_SECOND = (1, 10**3, 10**6, 10**9)
_PLAUSIBLE_YEARS = range(2000, 2100)
_DIGIT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%f"}
"""Times that are written as one number, by their count of digits."""
_KINDS_BY_DETAIL: list[CursorKind] = ["date", "time", "instant"]
_FIX = "A cursor must be a number, a date or a timestamp; as text, in ISO form. Change source.cursor."


def to_points(values: pl.Series, *, is_lenient: bool = False) -> tuple[pl.Series, CursorKind | None]:
    """The values as points, and their kind, which is None if all are null.

    With `is_lenient`, text that is no timestamp becomes null, and is left for the load to report.
    """
    if values.dtype == pl.String:
        values = values.str.strip_chars().replace("", None)
    if values.null_count() == len(values):
        return pl.Series(dtype=pl.Float64).clear(len(values)), None
    if values.dtype.is_numeric():
        return _finite_or_null(values.cast(pl.Float64)), "number"
    if values.dtype == pl.Date:
        return values.to_physical().cast(pl.Float64) * _DAY_SECONDS, "date"
    if isinstance(values.dtype, pl.Datetime):
        return values.dt.epoch("us") / 1e6, "instant" if values.dtype.time_zone else "time"
    if values.dtype != pl.String:
        raise SourceError(f"The cursor has type {values.dtype}. {_FIX}")
    if values.str.contains(_NUMBER).all():
        return _finite_or_null(values.cast(pl.Float64)), "number"
    return _iso_text_to_points(values, is_lenient=is_lenient)


def range_points(first: str | None, last: str | None, cursor: CursorState, timezone: str) -> tuple[float, float]:
    """The lowest and the highest point of a range that a user wrote. It has both ends, and None leaves one open."""
    low = -math.inf if first is None else _bound_point(first, cursor, timezone, is_end=False)
    high = math.inf if last is None else _bound_point(last, cursor, timezone, is_end=True)
    if low > high:
        raise ConfigError("The range ends before it starts.")
    tolerance = 0 if cursor.kind == "number" else _MICROSECOND / 2  # for the rounding of points
    return low - tolerance, high + tolerance


def value_at(point: int, kind: CursorKind) -> int | date | datetime:
    """The cursor value of a point."""
    if kind == "number":
        return point
    timestamp = _EPOCH + timedelta(seconds=point)
    if kind == "date":
        return timestamp.date()
    return timestamp.replace(tzinfo=UTC) if kind == "instant" else timestamp


def common_kind(first: CursorKind | None, second: CursorKind | None) -> CursorKind | None:
    """The kind that holds the values of both."""
    if first is None or second is None or first == second:
        return first or second
    if "number" in (first, second):
        raise SourceError("The cursor has both numbers and times.", advice=[Advice("full", "If its type has changed")])
    return max(first, second, key=_KINDS_BY_DETAIL.index)


def current_point(kind: CursorKind | None, timezone: str) -> float:
    """The present. A cursor does not follow a row into the future, where it would skip every row until then."""
    if kind in (None, "number"):
        return math.inf
    now = datetime.now(UTC if kind == "instant" else ZoneInfo(timezone))
    return (now.replace(tzinfo=None) - _EPOCH).total_seconds()


def next_start(greatest: float, kind: CursorKind, look_back: str | None, pull_seconds: float) -> int:
    """Where the next pull starts: `look_back` before the greatest point so far.

    Rows that changed while the pull ran may have been passed already, so its duration is subtracted too.
    """
    amount, unit = re.findall(r"(\d+) ?(\w?)", look_back)[0] if look_back else (None, "")
    seconds = int(amount) * _SECONDS_BY_UNIT[unit] if amount else DEFAULT_LOOK_BACK_SECONDS
    if kind != "number":
        if amount and int(amount) and not unit:
            raise ConfigError("source.look_back must be a time such as 10m, since the cursor is one.")
        start = max(math.floor(greatest - seconds - pull_seconds), _EARLIEST_POINT)
        return start - start % _DAY_SECONDS if kind == "date" else start
    starts = list(_numbers_before(greatest, seconds + pull_seconds)) if seconds else []
    if not (amount and seconds):
        starts.append(greatest - int(amount or DEFAULT_LOOK_BACK_STEPS))
    if not starts:
        raise ConfigError("source.look_back must be a plain number, since the cursor is a number that is no time.")
    rounding_error = 2 * math.ulp(greatest) if abs(greatest) > 2**52 else 0
    return math.floor(min(starts) - rounding_error)


def _bound_point(text: str, cursor: CursorState, timezone: str, *, is_end: bool) -> float:
    """One end of a range, on the cursor's line. A time may also bound a number that is one."""
    point, own_kind = _parse_bound(text)
    if own_kind == "number" and cursor.kind == "number":
        return point
    if own_kind == "number":
        wanted = "dates or timestamps, such as 2025-01-31"
        raise ConfigError(f"The ends of the range must be {wanted}, as the cursor's values are.")
    if cursor.kind != "number":
        return _time_point(point, own_kind, cursor.kind, timezone, is_end=is_end)
    greatest = cursor.greatest or 0
    point = min(max(point, SAFE_TIME_POINTS[0]), SAFE_TIME_POINTS[1])
    if digit_format := _digit_format(greatest):  # first: as seconds since 1970, 2025013109 would be in the future
        timestamp = _EPOCH + timedelta(seconds=_time_point(point, own_kind, "time", timezone, is_end=is_end))
        return float(timestamp.strftime(digit_format)[: len(str(int(greatest)))])
    if per_second := _epoch_unit(greatest):
        microseconds = round(_time_point(point, own_kind, "instant", timezone, is_end=is_end) * 10**6)
        return microseconds * per_second / 10**6
    raise ConfigError("The ends of the range must be numbers, as the cursor's values are.")


def _time_point(point: float, own_kind: CursorKind, kind: CursorKind | None, timezone: str, *, is_end: bool) -> float:
    """The point of a time of `own_kind`, among times of another kind. A date stands for its whole day."""
    if own_kind == "date" and is_end:
        point += _DAY_SECONDS - _MICROSECOND
    if (own_kind == "instant") != (kind == "instant") and SAFE_TIME_POINTS[0] < point < SAFE_TIME_POINTS[1]:
        zone = ZoneInfo(timezone)
        timestamp = _EPOCH + timedelta(seconds=point)
        if kind == "instant":
            point -= (timestamp.replace(tzinfo=zone, fold=is_end).utcoffset() or timedelta()).total_seconds()
        else:
            point += (timestamp.replace(tzinfo=UTC).astimezone(zone).utcoffset() or timedelta()).total_seconds()
    return point


def _parse_bound(text: str) -> tuple[float, CursorKind]:
    """The point and the kind of one end of a range, as a user wrote it."""
    with suppress(SourceError, ValueError):
        points, kind = to_points(pl.Series([text], dtype=pl.String))
        if kind and points.count():
            if kind != "number":
                datetime.fromisoformat(text.strip().removesuffix("UTC").strip())  # 25:00 is no time
            return points.item(), kind
    raise ConfigError(f"{quoted(text)} is no number, date or timestamp. Write 42, 2025-01-31 or 2025-01-31T09:50:00Z.")


def _numbers_before(number: float, seconds: float) -> Iterator[float]:
    """The number so many seconds earlier, for each way in which it may be a time: since 1970, or as in 20250131."""
    if per_second := _epoch_unit(number):
        yield number - seconds * per_second
    if digit_format := _digit_format(number):
        digits = str(int(number))
        with suppress(ValueError, OverflowError):
            timestamp = datetime.strptime(digits, digit_format) - timedelta(seconds=seconds)
            yield int(timestamp.strftime(digit_format)[: len(digits)])


def _epoch_unit(number: float) -> int | None:
    """The units per second in which the number is a plausible time since 1970."""
    for per_second in _EPOCH_UNITS_PER_SECOND:
        if math.floor(_EPOCH.year + number / per_second / _DAY_SECONDS / 365.25) in _PLAUSIBLE_YEARS:
            return per_second
    return None


def _digit_format(number: float) -> str | None:
    """The format in which the number's digits are a plausible time."""
    digits = str(int(number))
    if digit_format := _DIGIT_FORMATS.get(len(digits)):
        with suppress(ValueError):
            if datetime.strptime(digits, digit_format).year in _PLAUSIBLE_YEARS:
                return digit_format
    return None


def _finite_or_null(points: pl.Series) -> pl.Series:
    return pl.select(pl.when(points.is_finite()).then(points)).to_series()


def _iso_text_to_points(text: pl.Series, *, is_lenient: bool) -> tuple[pl.Series, CursorKind]:
    parts = text.str.extract_groups(_ISO_TIMESTAMP).struct.unnest()

    def seconds(**units: int) -> pl.Expr:
        return pl.sum_horizontal(pl.col(name).cast(pl.Float64, strict=False) * unit for name, unit in units.items())

    day = pl.col("day").str.to_date("%Y-%m-%d", strict=False).to_physical().cast(pl.Float64) * _DAY_SECONDS
    offset = seconds(hours=3600, minutes=60) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    points = parts.select(day + seconds(hour=3600, minute=60, second=1) - offset).to_series()
    invalid = text.filter(points.is_null() & text.is_not_null())
    if len(invalid) and not is_lenient:
        not_numbers = invalid.filter(~invalid.str.contains(_NUMBER))
        example = not_numbers[0] if len(not_numbers) else invalid[0]
        raise SourceError(f"The cursor has other values. {_FIX}", quoted(example))
    if parts["zone"].count():
        return points, "instant"
    return points, "time" if parts["hour"].count() else "date"
