"""Finds the parts of dates and times in text, and puts them together as ISO 8601."""

import re
import zoneinfo
from datetime import date
from functools import cache

import polars as pl

from dataset_platform.config.source import DEFAULT_LATEST_YEAR, Format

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
