"""Parses dates and timestamps written as text, day first or month first.

A regular expression splits the text into named groups. The groups are put together as ISO 8601, which Polars parses.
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

MAX_YEARS_AHEAD = 20
"""Further ahead, a two-digit year may as well be one of the last century, as in a date of birth."""

_CLOCK = r"[0-9]{2}:[0-9]{2}:[0-5][0-9]"
_ISO = rf"^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}(?:[T ]{_CLOCK}(?:\.[0-9]{{1,6}})?)?$"
_ZERO_PADDED = rf"^[0-9]{{2}}(?:/[0-9]{{2}}/|\.[0-9]{{2}}\.|-[0-9]{{2}}-)[0-9]{{4}}(?: {_CLOCK})?$"
_WORD = r"\p{L}[\p{L}\p{M}]+"
_GAP = r"\.?(?: de | of |[-/. ]|, ?)|[年月년월] ?"
_OFFSET = r"(?<offset>Z|UTC|GMT|(?:UTC|GMT)?[-+](?:0[0-9]|1[0-4])(?::?[0-5][0-9])?)"
_AM_PM = r"(?<am_pm>[ap])\.?m\.?"
_ANY_TIMESTAMP = (
    r"(?i)^(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?,? )?"
    rf"(?:(?<first>[0-9]{{1,4}}|{_WORD})(?:st|nd|rd|th|er)?(?<gap>{_GAP})"
    rf"(?<middle>[0-9]{{1,2}}|{_WORD})(?:st|nd|rd|th)?(?<gap2>{_GAP})"
    r"(?<last>[0-9]{1,4})(?:[日일]|\s?[гр]\.)?|(?<packed>[0-9]{8}))"
    r"(?:(?:T|,? +)(?<hour>[0-9]{1,2}?):?(?<minute>[0-9]{2})(?::?(?<second>[0-5][0-9])(?:[.,](?<fraction>[0-9]+))?)?"
    rf"(?:\s?{_AM_PM})?(?: ?{_OFFSET})?(?:(?: ?\[| )(?<zone>UTC|[a-z]+/[\w/+-]+)\]?)?)?$"
)
"""An optional weekday; a date in three parts of unknown order, or packed as 20250131; and an optional time."""
_STRFTIME_PATTERNS = {
    "Y": "(?<year>[0-9]{4})",
    "y": "(?<year>[0-9]{2})",
    **dict.fromkeys("bB", rf"(?<month>{_WORD})\.?"),
    **dict.fromkeys("aA", rf"{_WORD}\.?"),
    "S": "(?<second>[0-5][0-9])",
    "M": "(?<minute>[0-9]{2})",
    "f": "(?<fraction>[0-9]+)",
    "p": _AM_PM,
    "z": _OFFSET,
    "%": "%",
}
_ONE_OR_TWO_DIGIT_GROUPS = {"m": "month", "d": "day", "H": "hour", "I": "hour"}
_OPTIONAL_GROUPS = ("day", "hour", "minute", "second", "fraction", "am_pm", "offset", "zone")
_HINTED_DATE_FORMATS = {"dmy": ("%d/%m/%Y", "%d.%m.%Y"), "mdy": ("%m/%d/%Y",)}
_NORMALIZED = pl.Struct({"local": pl.Datetime("us"), "offset": pl.Int32, "has_time": pl.Boolean})
_EPOCH_DECIMALS = {"epoch_seconds": 6, "epoch_milliseconds": 3}
_EXCEL_SERIAL_OF_1970 = 25_569


class TimestampParser:
    """The `ValueParser` for dates and timestamps. The normalized form is the struct of `timestamp_parts`."""

    def __init__(self, spec: ColumnSpec) -> None:
        self._spec = spec
        self._settings = spec.settings
        self.conventions: Sequence[str] = ("dmy", "mdy")
        if spec.format:
            self.conventions = ("format",)
        elif spec.settings.locale:
            self.conventions = (_date_order(spec.settings.locale),)

    def parse(self, text: pl.Series, conventions: Sequence[str]) -> dict[str, pl.Series]:
        if self._spec.format:
            return {"format": self._parse_with_format(text, self._spec.format)}
        if text.str.contains(_ISO).all():
            return dict.fromkeys(conventions, _from_iso(text))
        if "ymd" not in conventions and text.str.contains(_ZERO_PADDED).all():
            return {convention: _from_iso(_zero_padded_to_iso(text, convention)) for convention in conventions}
        groups = text.str.extract_groups(_ANY_TIMESTAMP).struct.unnest()
        if not groups["first"].count() and not groups["packed"].count():
            return dict.fromkeys(conventions, pl.Series(dtype=_NORMALIZED).clear(len(text)))
        expects_dates = self._spec.type is not None
        return {
            convention: _from_groups(groups, _date_in_order(convention, self._settings, expects_dates=expects_dates))
            for convention in conventions
        }

    def parse_native(self, text: pl.Series) -> pl.Series:
        return _from_iso(null_unless(text, text.str.contains(_ISO)))

    def requirements(self, normalized: pl.Series, text: pl.Series) -> TypeRequirements:
        offset = normalized.struct.field("offset")
        return {"has_time": normalized.struct.field("has_time").any(), "has_offset": offset.count() > 0}

    def narrowest_type(self, requirements: TypeRequirements) -> ColumnType | None:
        if requirements["has_offset"]:
            return TIMESTAMP_TZ
        return TIMESTAMP if requirements["has_time"] else DATE

    def cast(self, normalized: pl.Series, column_type: ColumnType) -> pl.Series:
        return cast_timestamp(normalized, column_type, self._settings.timezone)

    def type_hint(
        self,
        text: pl.Series,
        conventions: Sequence[str],
        column_type: ColumnType,
        requirements: TypeRequirements,
        *,
        are_native: bool,
    ) -> TypeHint | None:
        if self._spec.format:
            return None
        example = str(text.first(ignore_nulls=True))
        date_formats = ["%Y-%m-%d"]
        if len(conventions) == 1 and not are_native:
            date_formats += _HINTED_DATE_FORMATS.get(conventions[0], ())
        time_format = ""
        if column_type != DATE:
            time_format = "T%H:%M:%S" if "T" in example else " %H:%M:%S"
            if text.str.contains(r":[0-9]{2}\.").any():
                time_format += "%.f"
        if column_type == TIMESTAMP_TZ:
            time_format += "Z" if text.str.ends_with("Z").all() else "%#z"  # a literal Z is parsed far faster
        hints = (timestamp_hint(dtype_of(column_type), date_format + time_format) for date_format in date_formats)
        return next((hint for hint in hints if hint.matches(example)), None)

    def first_with_unclear_century(self, normalized: pl.Series, text: pl.Series) -> int | None:
        """The position of the first value whose two-digit year only `latest_year` can place."""
        pattern = self._spec.format
        if self._settings.latest_year or (pattern and "%y" not in pattern):
            return None
        years = normalized.struct.field("local").dt.year()
        is_far_ahead = years > date.today().year + MAX_YEARS_AHEAD
        if not is_far_ahead.any():
            return None
        has_full_year = pl.select(pl.lit(text).str.contains(pl.lit(years).cast(pl.String), literal=True)).to_series()
        is_unclear = is_far_ahead & ~has_full_year
        return int(is_unclear.arg_true()[0]) if is_unclear.any() else None

    def _parse_with_format(self, text: pl.Series, column_format: str) -> pl.Series:
        if column_format in _EPOCH_DECIMALS:
            numbers = null_unless(text, text.str.contains(r"^-?[0-9.]+$"))
            microseconds = cast_number(numbers, decimal_type(18, _EPOCH_DECIMALS[column_format])).to_physical()
            local = _within_calendar(microseconds.cast(pl.Int64).cast(pl.Datetime("us")))
            return timestamp_parts(local, offset=0 if self._spec.type == TIMESTAMP_TZ else None)
        if column_format == "excel_serial":
            days = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            days = null_unless(days, days.is_between(61, 2_958_466))  # before March 1900, Excel's calendar is wrong
            milliseconds = ((days - _EXCEL_SERIAL_OF_1970) * 86_400_000).round().cast(pl.Int64)
            return timestamp_parts(_within_calendar((milliseconds * 1000).cast(pl.Datetime("us"))))
        iso_date = _iso_date(pl.col("year"), pl.col("month"), pl.col("day"), self._settings)
        return _from_groups(_strftime_groups(text, column_format), iso_date)


def timestamp_parts(
    local: pl.Series, *, offset: pl.Series | int | None = None, has_time: pl.Series | bool = True
) -> pl.Series:
    """A struct of the local time, its UTC offset in seconds if it has one, and whether a time of day was written."""
    fields = pl.struct(local=local, offset=pl.lit(offset).cast(pl.Int32), has_time=pl.lit(has_time))
    return pl.select(pl.when(local.is_not_null()).then(fields)).to_series()


def cast_timestamp(parts: pl.Series, column_type: ColumnType, timezone: str) -> pl.Series:
    """Null where a time of day or an offset would be lost, or where daylight saving skips or repeats the hour."""
    local = pl.col("local")
    offset = pl.col("offset")
    if column_type == TIMESTAMP_TZ:
        by_offset = (local - pl.duration(seconds=offset)).dt.replace_time_zone("UTC")
        by_zone = local.dt.replace_time_zone(timezone, ambiguous="null", non_existent="null")
        utc = pl.coalesce(by_offset, by_zone.dt.convert_time_zone("UTC"))
        cast = pl.when(utc.dt.year().is_between(1, 9999)).then(utc)
    elif column_type == TIMESTAMP:
        cast = pl.when(offset.is_null()).then(local)
    else:
        is_midnight = local.dt.date().cast(pl.Datetime("us")) == local
        cast = pl.when(offset.is_null() & is_midnight).then(local.dt.date())
    return parts.struct.unnest().select(cast).to_series()


def _from_iso(text: pl.Series) -> pl.Series:
    has_time = text.str.len_bytes() > len("2025-01-31")
    if not has_time.any():
        midnights = text.str.to_date("%Y-%m-%d", strict=False).cast(pl.Datetime("us"))
        return timestamp_parts(_within_calendar(midnights), has_time=False)
    if not has_time.all():
        text = pl.select(pl.when(has_time).then(text).otherwise(text + " 00:00:00")).to_series()
    return timestamp_parts(_parse_local(text.str.replace("T", " ", literal=True)), has_time=has_time)


def _from_groups(groups: pl.DataFrame, iso_date: pl.Expr) -> pl.Series:
    local = _parse_local(groups.select(iso_date + _iso_time()).to_series())
    offset = _offset_seconds(groups, local)
    local = null_unless(local, offset.is_not_null() | groups["zone"].is_null())
    return timestamp_parts(local, offset=offset, has_time=groups["hour"].is_not_null())


def _parse_local(iso: pl.Series) -> pl.Series:
    has_fractions = (iso.str.len_bytes() > len("2025-01-31 10:00:00")).any()
    pattern = "%Y-%m-%d %H:%M:%S%.f" if has_fractions else "%Y-%m-%d %H:%M:%S"
    return _within_calendar(iso.str.to_datetime(pattern, time_unit="us", strict=False, cache=False))


def _within_calendar(local: pl.Series) -> pl.Series:
    """Null outside the years 1 to 9999."""
    is_within = local.is_between(datetime.min, datetime.max)
    return local if is_within.all() else null_unless(local, is_within)


def _zero_padded_to_iso(text: pl.Series, convention: str) -> pl.Series:
    day = text.str.slice(0 if convention == "dmy" else 3, 2)
    month = text.str.slice(3 if convention == "dmy" else 0, 2)
    parts = (text.str.slice(6, 4), pl.lit("-"), month, pl.lit("-"), day, text.str.slice(10))
    return pl.select(pl.concat_str(parts)).to_series()


def _strftime_groups(text: pl.Series, date_format: str) -> pl.DataFrame:
    """Split text by a strftime format. Where two numbers touch, each must have all of its digits."""
    tokens = re.findall(r"%.|.", date_format)
    pattern = ""
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        code = token[1:]
        if code in _ONE_OR_TWO_DIGIT_GROUPS:
            touches_number = any(re.fullmatch("%[YymdHIMSf]", neighbour) for neighbour in (before, after))
            digits = "[0-9]{2}" if touches_number else "[0-9]{1,2}"
            pattern += f"(?<{_ONE_OR_TWO_DIGIT_GROUPS[code]}>{digits})"
        elif code:
            pattern += _STRFTIME_PATTERNS[code]
        else:
            pattern += " +" if token == " " else pl.escape_regex(token)
    groups = text.str.extract_groups(f"(?i)^{pattern}$").struct.unnest()
    absent = [name for name in _OPTIONAL_GROUPS if name not in groups.columns]
    return groups.with_columns(pl.lit("1" if name == "day" else None, pl.String).alias(name) for name in absent)


def _date_in_order(convention: str, settings: Format, *, expects_dates: bool) -> pl.Expr:
    """The ISO date from the groups of _ANY_TIMESTAMP. Text that may be a code counts only if dates are expected."""
    first, middle, last, gap, packed = map(pl.col, ("first", "middle", "last", "gap", "packed"))
    first_is_word = first.str.contains(r"^\p{L}")
    middle_is_word = middle.str.contains(r"^\p{L}")
    has_month_name = first_is_word | middle_is_word
    has_time = pl.col("hour").is_not_null()

    year_first = (first.str.len_bytes() == 4) & ~first_is_word
    if convention == "ymd":
        year_first |= ~has_month_name
    month_first = first_is_word | (~middle_is_word & (convention == "mdy"))
    year = pl.when(year_first).then(first).otherwise(last)
    month = pl.when(~year_first & month_first).then(first).otherwise(middle)
    day = pl.when(year_first).then(last).when(month_first).then(middle).otherwise(first)

    has_full_year = year.str.len_bytes() == 4
    is_date = has_month_name | ((gap == pl.col("gap2")) & gap.is_in(["-", "/", ".", ". "]))
    is_date |= year_first & gap.str.contains("[年년]")
    if not settings.locale:  # 25-01-31 may as well have its year first
        is_date &= has_full_year | has_month_name | (gap != "-")
    if not expects_dates:  # 1.2.10 is a version
        is_zero_padded = (first.str.len_bytes() == 2) & (middle.str.len_bytes() == 2)
        is_date &= has_full_year | has_month_name | is_zero_padded | (gap == "/") | has_time
    unpacked = pl.concat_str(packed.str.slice(0, 4), packed.str.slice(4, 2), packed.str.slice(6), separator="-")
    separated = pl.when(is_date).then(_iso_date(year, month, day, settings))
    return pl.coalesce(separated, pl.when(has_time | expects_dates).then(unpacked))


def _iso_date(year: pl.Expr, month: pl.Expr, day: pl.Expr, settings: Format) -> pl.Expr:
    setting = settings.latest_year or DEFAULT_LATEST_YEAR
    latest_year = int(setting) if len(setting) >= 4 else date.today().year + int(setting)
    with_century = (latest_year - (latest_year - year.cast(pl.Int32, strict=False)) % 100).cast(pl.String)
    year = pl.when(year.str.len_bytes() == 2).then(with_century).when(year.str.len_bytes() == 4).then(year)
    month = month.str.to_lowercase().replace(_month_numbers(settings.locale))
    return pl.concat_str(year, month.str.zfill(2), day.str.zfill(2), separator="-")


def _iso_time() -> pl.Expr:
    """The time of day from the groups, with a space before it. Null if it is finer than a microsecond."""
    hour = pl.col("hour").cast(pl.Int32).fill_null(0)
    am_pm = pl.col("am_pm").str.to_lowercase()
    hour = pl.when(am_pm.is_null()).then(hour).when(hour.is_between(1, 12)).then(hour % 12 + (am_pm == "p") * 12)
    fraction = pl.col("fraction").fill_null("").str.strip_chars_end("0")
    fraction = pl.when(fraction == "").then(fraction).when(fraction.str.len_bytes() <= 6).then("." + fraction)
    minute = pl.col("minute").fill_null("00")
    second = pl.col("second").fill_null("00")
    return pl.format(" {}:{}:{}{}", hour.cast(pl.String).str.zfill(2), minute, second, fraction)


def _offset_seconds(groups: pl.DataFrame, local: pl.Series) -> pl.Series:
    """The written offset, else that of the named zone. Null without either, or if the time is ambiguous in the zone."""
    digits = pl.col("offset").str.replace_all("[^0-9]", "").str.pad_end(4, "0").cast(pl.Int32)
    sign = pl.when(pl.col("offset").str.contains("-")).then(-1).otherwise(1)
    offsets = [(digits // 100 * 3600 + digits % 100 * 60) * sign]
    if groups["zone"].count():
        for zone in set(groups["zone"].drop_nulls().unique()) & _time_zones():
            zoned = local.dt.replace_time_zone(zone, ambiguous="null", non_existent="null")
            seconds = (local - zoned.dt.convert_time_zone("UTC").dt.replace_time_zone(None)).dt.total_seconds()
            offsets.append(pl.when(pl.col("zone") == zone).then(seconds.cast(pl.Int32)))
    return groups.select(pl.coalesce(offsets)).to_series()


@cache
def _date_order(locale: str) -> str:
    from babel.dates import get_date_format

    pattern = get_date_format("short", locale).pattern.lower()
    order = "".join(sorted("dmy", key=pattern.find))
    return order if order in ("dmy", "mdy") else "ymd"


@cache
def _time_zones() -> set[str]:
    return {zone for zone in zoneinfo.available_timezones() if "/" in zone} | {"UTC"}


@cache
def _month_numbers(locale: str | None) -> dict[str, str]:
    """By name: the locale's months, and the English ones, which programs write everywhere."""
    months = "january february march april may june july august september october november december"
    english = {name[:length]: str(number) for number, name in enumerate(months.split(), 1) for length in (3, None)}
    english["sept"] = "9"
    if not locale:  # Babel takes 50 ms to load
        return english
    from babel.dates import get_month_names

    return english | {
        name.lower().rstrip("."): str(number)
        for context in ("format", "stand-alone")
        for width in ("wide", "abbreviated")
        for number, name in get_month_names(width, context, locale).items()
    }
