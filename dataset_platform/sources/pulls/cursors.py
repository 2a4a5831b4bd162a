"""A cursor's values as points on one line: numbers as they are, and times as seconds since 1970.

Points are floats. Their rounding keeps the order, and can only make a pull start a little earlier.
"""

import math
import re
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from dataset_platform.errors import ConfigError, SourceError
from dataset_platform.store.ledger.state import CursorKind
from dataset_platform.text import quoted

DEFAULT_SECONDS = 600
DEFAULT_STEPS = 1000
_EPOCH = datetime(1970, 1, 1)
_NUMBER = r"^-?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?$"
_ISO = (
    r"^(?P<day>[0-9]{4}-[0-9]{2}-[0-9]{2})(?:[T ](?P<hour>[0-9]{2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9.]+))?"
    r" ?(?P<zone>Z|UTC|(?P<sign>[+-])(?P<hours>[0-9]{2}):?(?P<minutes>[0-9]{2})?)?)?$"
)
_BY_DETAIL: list[CursorKind] = ["date", "time", "instant"]
_FIX = "A cursor must be a number, a date or a timestamp; as text, in ISO form. Change source.cursor."


def points_of(values: pl.Series, is_lenient: bool = False) -> tuple[pl.Series, CursorKind | None]:
    """The kind is None if there is no value. `is_lenient` leaves text that is no time for the load to blame."""
    if values.dtype == pl.String:
        values = values.str.strip_chars().replace("", None)
    if values.null_count() == len(values):
        return pl.Series(dtype=pl.Float64).clear(len(values)), None
    if values.dtype.is_numeric():
        return _finite(values.cast(pl.Float64)), "number"
    if values.dtype == pl.Date:
        return values.to_physical().cast(pl.Float64) * 86_400, "date"
    if isinstance(values.dtype, pl.Datetime):
        return values.dt.epoch("us") / 1e6, "instant" if values.dtype.time_zone else "time"
    if values.dtype != pl.String:
        raise SourceError(f"The cursor has type {values.dtype}. {_FIX}")
    if values.str.contains(_NUMBER).all():
        return _finite(values.cast(pl.Float64)), "number"
    return _from_iso(values, is_lenient)


def one_kind(first: CursorKind | None, second: CursorKind | None) -> CursorKind | None:
    if first is None or second is None or first == second:
        return first or second
    if "number" in (first, second):
        raise SourceError("The cursor has both numbers and times. If its type has changed, use refresh --full.")
    return max(first, second, key=_BY_DETAIL.index)


def present(kind: CursorKind | None, timezone: str) -> float:
    """A cursor does not follow a row into the future, where it would pass over every row until then."""
    if kind in (None, "number"):
        return math.inf
    now = datetime.now(UTC if kind == "instant" else ZoneInfo(timezone))
    return (now.replace(tzinfo=None) - _EPOCH).total_seconds()


def start_behind(greatest: float, kind: CursorKind, look_back: str | None, seconds_taken: float) -> int:
    """Rows that changed while the pull ran may have been passed already, so its duration counts too."""
    amount, unit = re.findall(r"(\d+) ?(\w?)", look_back)[0] if look_back else (None, "")
    if amount and int(amount) and bool(unit) == (kind == "number"):
        wanted = "a plain number, since the cursor is one" if unit else "a time such as 10m, since the cursor is one"
        raise ConfigError(f"source.look_back must be {wanted}.")
    if kind == "number":
        return math.floor(
            greatest - int(amount or DEFAULT_STEPS) - (2 * math.ulp(greatest) if abs(greatest) > 2**52 else 0)
        )
    seconds = int(amount) * {"s": 1, "m": 60, "h": 3600, "d": 86_400, "": 0}[unit] if amount else DEFAULT_SECONDS
    start = max(
        math.floor(greatest - seconds - seconds_taken), int((datetime.min - _EPOCH).total_seconds()) + 2 * 86_400
    )
    return start - start % 86_400 if kind == "date" else start


def value_at(point: int, kind: CursorKind) -> int | date | datetime:
    if kind == "number":
        return point
    moment = _EPOCH + timedelta(seconds=point)
    return moment.date() if kind == "date" else moment.replace(tzinfo=UTC if kind == "instant" else None)


def _finite(points: pl.Series) -> pl.Series:
    return pl.select(pl.when(points.is_finite()).then(points)).to_series()


def _from_iso(text: pl.Series, is_lenient: bool) -> tuple[pl.Series, CursorKind]:
    parts = text.str.extract_groups(_ISO).struct.unnest()

    def seconds(**units: int) -> pl.Expr:
        return pl.sum_horizontal(pl.col(name).cast(pl.Float64, strict=False) * unit for name, unit in units.items())

    day = pl.col("day").str.to_date("%Y-%m-%d", strict=False).to_physical().cast(pl.Float64) * 86_400
    offset = seconds(hours=3600, minutes=60) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    points = parts.select(day + seconds(hour=3600, minute=60, second=1) - offset).to_series()
    if (odd := points.is_null() & text.is_not_null()).any() and not is_lenient:
        strangers = text.filter(odd & ~text.str.contains(_NUMBER))
        raise SourceError(f"The cursor has other values. {_FIX}", quoted(pl.concat([strangers, text.filter(odd)])[0]))
    return points, "instant" if parts["zone"].count() else "time" if parts["hour"].count() else "date"
