"""Dates and timestamps written as text, day first or month first.

Finds the parts of dates and times in text, and puts them together as ISO 8601.
"""

import re
import zoneinfo
from collections.abc import Sequence
from datetime import date, datetime
from functools import cache

import polars as pl

from dataset_platform.config.models.source import DEFAULT_LATEST_YEAR, Format
from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.inference.numbers import cast_number
from dataset_platform.conform.inference.value_parser import TypeRequirements
from dataset_platform.readers.cells import null_unless
from dataset_platform.readers.type_hints import TypeHint, timestamp_hint
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import DATE, TIMESTAMP, TIMESTAMP_TZ, ColumnType, decimal_type

_CLOCK = r"[0-9]{2}:[0-9]{2}:[0-5][0-9]"
_ISO = rf"^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}(?:[T ]{_CLOCK}(?:\.[0-9]{{1,6}})?)?$"
_PADDED = rf"^[0-9]{{2}}(?:/[0-9]{{2}}/|\.[0-9]{{2}}\.|-[0-9]{{2}}-)[0-9]{{4}}(?: {_CLOCK})?$"
_USUAL_DAYS = {"dmy": ("%d/%m/%Y", "%d.%m.%Y"), "mdy": ("%m/%d/%Y",)}
_PLAIN = pl.Struct({"local": pl.Datetime("us"), "offset": pl.Int32, "timed": pl.Boolean})
_EPOCH_DECIMALS = {"epoch_seconds": 6, "epoch_milliseconds": 3}
_SERIAL_OF_1970 = 25_569
MAX_YEARS_AHEAD = 20
"""Further ahead, a two-digit year may as well be one of the last century, as in a date of birth."""


class TimestampParser:
    """The plain form is a struct: the `local` time, its `offset` in seconds, and whether it was `timed`."""

    def __init__(self, expected: ColumnSpec) -> None:
        self._expected, self._settings = expected, expected.settings
        self.conventions: Sequence[str] = ("dmy", "mdy")
        if expected.format or self._settings.locale:
            self.conventions = ("format" if expected.format else date_order(self._settings.locale),)

    def read(self, text: pl.Series, conventions: Sequence[str]) -> dict[str, pl.Series]:
        if self._expected.format:
            return {"format": self._in_format(text, self._expected.format)}
        if text.str.contains(_ISO).all():
            return dict.fromkeys(conventions, _from_iso(text))
        if "ymd" not in conventions and text.str.contains(_PADDED).all():
            return {convention: _from_iso(_padded_as_iso(text, convention)) for convention in conventions}
        parts = text.str.extract_groups(_ANY_TIMESTAMP).struct.unnest()
        if parts["a"].null_count() == parts["packed"].null_count() == len(text):
            return dict.fromkeys(conventions, pl.Series(dtype=_PLAIN).clear(len(text)))
        is_expected = self._expected.type is not None
        return {c: _assembled(parts, day_of_any(c, self._settings, is_expected)) for c in conventions}

    def read_native(self, text: pl.Series) -> pl.Series:
        return _from_iso(null_unless(text, text.str.contains(_ISO)))

    def usual(
        self,
        text: pl.Series,
        conventions: Sequence[str],
        column_type: ColumnType,
        traits: TypeRequirements,
        are_native: bool,
    ) -> TypeHint | None:
        if self._expected.format:
            return None
        first = str(text.first(ignore_nulls=True))
        days = ["%Y-%m-%d", *(_USUAL_DAYS.get(conventions[0], ()) if len(conventions) == 1 and not are_native else ())]
        clock = "" if column_type == DATE else f"{'T' if 'T' in first else ' '}%H:%M:%S"
        if clock and text.str.contains(r":[0-9]{2}\.").any():
            clock += "%.f"
        if column_type == TIMESTAMP_TZ:
            clock += "Z" if text.str.ends_with("Z").all() else "%#z"  # the first is parsed far more quickly
        ways = (timestamp_hint(dtype_of(column_type), day + clock) for day in days)
        return next((way for way in ways if way.matches(first)), None)

    def _in_format(self, text: pl.Series, pattern: str) -> pl.Series:
        if pattern in _EPOCH_DECIMALS:
            counts = cast_number(
                null_unless(text, text.str.contains(r"^-?[0-9.]+$")), decimal_type(18, _EPOCH_DECIMALS[pattern])
            )
            local = _in_range(counts.to_physical().cast(pl.Int64).cast(pl.Datetime("us")))
            return timestamp_parts(local, 0 if self._expected.type == TIMESTAMP_TZ else None, True)
        if pattern == "excel_serial":
            days = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            days = null_unless(days, days.is_between(61, 2_958_466))  # before March 1900, Excel's calendar is wrong
            milliseconds = ((days - _SERIAL_OF_1970) * 86_400_000).round().cast(pl.Int64)
            return timestamp_parts(_in_range((milliseconds * 1000).cast(pl.Datetime("us"))), None, True)
        day = iso_day(pl.col("year"), pl.col("month"), pl.col("day"), self._settings)
        return _assembled(parts_in_format(text, pattern), day)

    def first_with_unclear_century(self, plain: pl.Series, text: pl.Series) -> int | None:
        """The position of the first value whose two-digit year only `latest_year` can place."""
        pattern = self._expected.format
        if self._settings.latest_year or (pattern and "%y" not in pattern):
            return None
        years = plain.struct.field("local").dt.year()
        is_far_ahead = years > date.today().year + MAX_YEARS_AHEAD
        if not is_far_ahead.any():
            return None
        has_full_year = pl.select(pl.lit(text).str.contains(pl.lit(years).cast(pl.String), literal=True)).to_series()
        is_unclear = is_far_ahead & ~has_full_year
        return int(is_unclear.arg_true()[0]) if is_unclear.any() else None

    def traits(self, plain: pl.Series, text: pl.Series) -> TypeRequirements:
        offset = plain.struct.field("offset")
        return {"timed": plain.struct.field("timed").any(), "offset": offset.null_count() < len(offset)}

    def narrowest(self, traits: TypeRequirements) -> ColumnType | None:
        return TIMESTAMP_TZ if traits["offset"] else TIMESTAMP if traits["timed"] else DATE

    def cast(self, plain: pl.Series, column_type: ColumnType) -> pl.Series:
        return cast_timestamp(plain, column_type, self._settings.timezone)


def timestamp_parts(local: pl.Series, offset: pl.Series | int | None, timed: pl.Series | bool) -> pl.Series:
    fields = pl.struct(local=local, offset=pl.lit(offset).cast(pl.Int32), timed=pl.lit(timed))
    return pl.select(pl.when(local.is_not_null()).then(fields)).to_series()


def cast_timestamp(plain: pl.Series, column_type: ColumnType, timezone: str) -> pl.Series:
    """Null where a time of day or an offset would be lost, or where clocks skip or repeat the hour."""
    local, offset = pl.col("local"), pl.col("offset")
    if column_type == TIMESTAMP_TZ:
        zoned = local.dt.replace_time_zone(timezone, ambiguous="null", non_existent="null").dt.convert_time_zone("UTC")
        moment = pl.coalesce((local - pl.duration(seconds=offset)).dt.replace_time_zone("UTC"), zoned)
        fitted = pl.when(moment.dt.year().is_between(1, 9999)).then(moment)
    elif column_type == TIMESTAMP:
        fitted = pl.when(offset.is_null()).then(local)
    else:
        fitted = pl.when(offset.is_null() & (local.dt.date().cast(pl.Datetime("us")) == local)).then(local.dt.date())
    return plain.struct.unnest().select(fitted).to_series()


def _from_iso(text: pl.Series) -> pl.Series:
    timed = text.str.len_bytes() > 10
    if not timed.any():
        return timestamp_parts(
            _in_range(text.str.to_date("%Y-%m-%d", strict=False).cast(pl.Datetime("us"))), None, False
        )
    if not timed.all():
        text = pl.select(pl.when(timed).then(text).otherwise(text + " 00:00:00")).to_series()
    return timestamp_parts(_local(text.str.replace("T", " ", literal=True)), None, timed)


def _local(iso: pl.Series) -> pl.Series:
    pattern = "%Y-%m-%d %H:%M:%S%.f" if (iso.str.len_bytes() > 19).any() else "%Y-%m-%d %H:%M:%S"
    return _in_range(iso.str.to_datetime(pattern, time_unit="us", strict=False, cache=False))


def _in_range(local: pl.Series) -> pl.Series:
    sound = local.is_between(datetime.min, datetime.max)
    return local if sound.all() else null_unless(local, sound)


def _padded_as_iso(text: pl.Series, convention: str) -> pl.Series:
    day, month = (text.str.slice(start, 2) for start in ((0, 3) if convention == "dmy" else (3, 0)))
    parts = (text.str.slice(6, 4), pl.lit("-"), month, pl.lit("-"), day, text.str.slice(10))
    return pl.select(pl.concat_str(parts)).to_series()


def _assembled(parts: pl.DataFrame, day: pl.Expr) -> pl.Series:
    local = _local(parts.select(day + iso_clock()).to_series())
    offset = offset_seconds(parts, local)
    local = null_unless(local, offset.is_not_null() | parts["zone"].is_null())
    return timestamp_parts(local, offset, parts["hour"].is_not_null())


_WORD = r"\p{L}[\p{L}\p{M}]+"
_GAP = r"\.?(?: de | of |[-/. ]|, ?)|[年月년월] ?"
_OFFSET = r"(?<offset>Z|UTC|GMT|(?:UTC|GMT)?[-+](?:0[0-9]|1[0-4])(?::?[0-5][0-9])?)"
_HALF = r"(?<half>[ap])\.?m\.?"
_ANY_TIMESTAMP = (
    r"(?i)^(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?,? )?"
    rf"(?:(?<a>[0-9]{{1,4}}|{_WORD})(?:st|nd|rd|th|er)?(?<gap>{_GAP})"
    rf"(?<b>[0-9]{{1,2}}|{_WORD})(?:st|nd|rd|th)?(?<gap2>{_GAP})(?<c>[0-9]{{1,4}})(?:[日일]|\s?[гр]\.)?|(?<packed>[0-9]{{8}}))"
    r"(?:(?:T|,? +)(?<hour>[0-9]{1,2}?):?(?<minute>[0-9]{2})(?::?(?<second>[0-5][0-9])(?:[.,](?<fraction>[0-9]+))?)?"
    rf"(?:\s?{_HALF})?(?: ?{_OFFSET})?(?:(?: ?\[| )(?<zone>UTC|[a-z]+/[\w/+-]+)\]?)?)?$"
)
_CODES = {
    "Y": "(?<year>[0-9]{4})",
    "y": "(?<year>[0-9]{2})",
    **dict.fromkeys("bB", rf"(?<month>{_WORD})\.?"),
    **dict.fromkeys("aA", rf"{_WORD}\.?"),
    "S": "(?<second>[0-5][0-9])",
    "M": "(?<minute>[0-9]{2})",
    "f": "(?<fraction>[0-9]+)",
    "p": _HALF,
    "z": _OFFSET,
    "%": "%",
}
_SHORT_CODES = {"m": "month", "d": "day", "H": "hour", "I": "hour"}
_PARTS = ("day", "hour", "minute", "second", "fraction", "half", "offset", "zone")


def parts_in_format(text: pl.Series, pattern: str) -> pl.DataFrame:
    """`pattern` is in the manner of strftime. Where two figures touch, each must have all its digits."""
    tokens = re.findall(r"%.|.", pattern)
    pieces = []
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if token[1:] in _SHORT_CODES:
            touches = any(re.fullmatch("%[YymdHIMSf]", neighbour) for neighbour in (before, after))
            pieces.append(f"(?<{_SHORT_CODES[token[1]]}>[0-9]{{{2 if touches else '1,2'}}})")
        else:
            pieces.append(_CODES[token[1]] if token[1:] else " +" if token == " " else pl.escape_regex(token))
    parts = text.str.extract_groups(f"(?i)^{''.join(pieces)}$").struct.unnest()
    absent = [name for name in _PARTS if name not in parts.columns]
    return parts.with_columns(pl.lit("1" if name == "day" else None, pl.String).alias(name) for name in absent)


def day_of_any(convention: str, settings: Format, expected: bool) -> pl.Expr:
    """From the groups of ANY_MOMENT. Where dates are `expected`, forms that could as well be codes count too."""
    a, b, c, gap, packed = map(pl.col, ("a", "b", "c", "gap", "packed"))
    a_is_word, b_is_word = (part.str.contains(r"^\p{L}") for part in (a, b))
    has_words, has_time = a_is_word | b_is_word, pl.col("hour").is_not_null()
    year_first = (a.str.len_bytes() == 4) & ~a_is_word
    if convention == "ymd":
        year_first |= ~has_words
    month_first = a_is_word | (~b_is_word & (convention == "mdy"))
    year = pl.when(year_first).then(a).otherwise(c)
    month = pl.when(~year_first & month_first).then(a).otherwise(b)
    day = pl.when(year_first).then(c).when(month_first).then(b).otherwise(a)

    sound = has_words | ((gap == pl.col("gap2")) & gap.is_in(["-", "/", ".", ". "]))
    sound |= year_first & gap.str.contains("[年년]")
    if not settings.locale:  # 25-01-31 may as well have its year first
        sound &= (year.str.len_bytes() == 4) | has_words | (gap != "-")
    if not expected:  # 1.2.10 is a version
        all_padded = (a.str.len_bytes() == 2) & (b.str.len_bytes() == 2)
        sound &= (year.str.len_bytes() == 4) | has_words | all_padded | (gap == "/") | has_time
    unpacked = pl.concat_str(packed.str.slice(0, 4), packed.str.slice(4, 2), packed.str.slice(6), separator="-")
    spelled = pl.when(sound).then(iso_day(year, month, day, settings))
    return pl.coalesce(spelled, pl.when(has_time | expected).then(unpacked))


def iso_day(year: pl.Expr, month: pl.Expr, day: pl.Expr, settings: Format) -> pl.Expr:
    latest = settings.latest_year or DEFAULT_LATEST_YEAR
    last = int(latest) if len(latest) >= 4 else date.today().year + int(latest)
    in_window = (last - (last - year.cast(pl.Int32, strict=False)) % 100).cast(pl.String)
    year = pl.when(year.str.len_bytes() == 2).then(in_window).when(year.str.len_bytes() == 4).then(year)
    month = month.str.to_lowercase().replace(_months(settings.locale))
    return pl.concat_str(year, month.str.zfill(2), day.str.zfill(2), separator="-")


def iso_clock() -> pl.Expr:
    """With the space before it. Null for a fraction finer than a microsecond."""
    hour, half = pl.col("hour").cast(pl.Int32).fill_null(0), pl.col("half").str.to_lowercase()
    hour = pl.when(half.is_null()).then(hour).when(hour.is_between(1, 12)).then(hour % 12 + (half == "p") * 12)
    fraction = pl.col("fraction").fill_null("").str.strip_chars_end("0")
    fraction = pl.when(fraction == "").then(fraction).when(fraction.str.len_bytes() <= 6).then("." + fraction)
    minute, second = (pl.col(part).fill_null("00") for part in ("minute", "second"))
    return pl.format(" {}:{}:{}{}", hour.cast(pl.String).str.zfill(2), minute, second, fraction)


def offset_seconds(parts: pl.DataFrame, local: pl.Series) -> pl.Series:
    """A written offset, else that of a named zone. Null if neither is there, or the zone leaves it open."""
    digits = pl.col("offset").str.replace_all("[^0-9]", "").str.pad_end(4, "0").cast(pl.Int32)
    sign = pl.when(pl.col("offset").str.contains("-")).then(-1).otherwise(1)
    offsets = [(digits // 100 * 3600 + digits % 100 * 60) * sign]
    for zone in set(parts["zone"].drop_nulls().unique()) & _zones() if parts["zone"].count() else ():
        zoned = local.dt.replace_time_zone(zone, ambiguous="null", non_existent="null")
        seconds = (local - zoned.dt.convert_time_zone("UTC").dt.replace_time_zone(None)).dt.total_seconds()
        offsets.append(pl.when(pl.col("zone") == zone).then(seconds.cast(pl.Int32)))
    return parts.select(pl.coalesce(offsets)).to_series()


@cache
def date_order(locale: str) -> str:
    from babel.dates import get_date_format

    pattern = get_date_format("short", locale).pattern.lower()
    order = "".join(sorted("dmy", key=pattern.find))
    return order if order in ("dmy", "mdy") else "ymd"


@cache
def _zones() -> set[str]:
    return {zone for zone in zoneinfo.available_timezones() if "/" in zone} | {"UTC"}


@cache
def _months(locale: str | None) -> dict[str, str]:
    """Month numbers by name: the locale's, and English ones, which programs write everywhere."""
    from babel.dates import get_month_names

    return {"sept": "9"} | {
        name.lower().rstrip("."): str(number)
        for language in filter(None, ["en", locale])
        for context in ("format", "stand-alone")
        for width in ("wide", "abbreviated")
        for number, name in get_month_names(width, context, language).items()
    }
