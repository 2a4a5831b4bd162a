"""Currency marks and percent signs, which a declared number may have: `-$3.00`, `2,50 €`, `CHF 12.50` and `12%`."""

import polars as pl

from dataset_platform.readers.cells import null_unless

PERCENT = "%"
CURRENCY_SIGN = r"(?:[A-Z]{0,3}[\p{Sc}--¢]|kr\.?|zł|Kč|Ft|lei|S?Fr\.|TL|Rs\.?|Rp|RM|лв\.?|грн\.?|円|元|원)"
_CURRENCY = f"(?:{CURRENCY_SIGN}|[A-Z]{{3}})"
_SPACE = "[ \u00a0\u202f\u2009]*"
_WITH_UNIT = (
    f"^(?<sign>[-−+(]?){_SPACE}(?<before>{_CURRENCY}|%)?{_SPACE}(?<number>[-−+(.,]*[0-9](?:.*[0-9])?[-–).,]*)"
    f"{_SPACE}(?<after>{_CURRENCY}|%)?(?<end>[-)]?)$"
)
_KEY_SUFFIX = ".(unit)"
_MAY_HAVE_UNIT = "[^-+0-9.,()eE ]"
_CODE_OF_SIGN = {
    **dict.fromkeys(("$", "US$", "USD$"), "USD"),
    **dict.fromkeys(("¥", "￥", "円"), "JPY"),
    **dict.fromkeys(("Fr.", "SFr."), "CHF"),
    **dict.fromkeys(("C$", "CA$"), "CAD"),
    **dict.fromkeys(("A$", "AU$"), "AUD"),
    **{"€": "EUR", "£": "GBP", "₹": "INR", "R$": "BRL", "zł": "PLN", "Kč": "CZK", "Ft": "HUF", "kr.": "kr"},
}
"""Marks that name the same currency."""


def unit_key(column: str) -> str:
    """The name under which a column's unit is kept among the inferred formats."""
    return f"{column}{_KEY_SUFFIX}"


def is_unit_key(name: str) -> bool:
    return name.endswith(_KEY_SUFFIX)


def split_units(text: pl.Series) -> tuple[pl.Series, pl.Series | None]:
    """The text without its units, and each value's currency or PERCENT. None if no value has one."""
    if not text.str.contains(_MAY_HAVE_UNIT).any():
        return text, None
    groups = text.str.extract_groups(_WITH_UNIT).struct.unnest()
    before = groups["before"].replace(_CODE_OF_SIGN)
    after = groups["after"].replace(_CODE_OF_SIGN)
    names_its_dollar = (groups["before"] == "$") & after.str.ends_with("D")  # $5.00 CAD
    units = null_unless(after.fill_null(before), ((before == after) | names_its_dollar).fill_null(True))
    if unknown_codes := _unknown_codes(units):
        units = null_unless(units, ~units.is_in(unknown_codes))
    if not units.count():
        return text, None
    numbers = groups["sign"] + groups["number"] + groups["end"]
    return numbers.zip_with(units.is_not_null(), text), units


def divide_by_hundred(normalized: pl.Series) -> pl.Series:
    """Move the decimal point in the text, so that nothing is rounded. Null for a number with an exponent."""
    groups = normalized.str.extract_groups(r"^(?<sign>-?)(?<whole>[0-9]*)\.?(?<fraction>[0-9]*)$").struct.unnest()
    whole = groups["whole"].str.zfill(3)
    return groups["sign"] + whole.str.head(-2) + "." + whole.str.tail(2) + groups["fraction"]


def _unknown_codes(units: pl.Series) -> list[str]:
    """The units of three letters that are no currency, such as PCS."""
    distinct = units.drop_nulls().unique()
    codes = set(distinct.filter(distinct.str.contains("^[A-Z]{3}$"))) - set(_CODE_OF_SIGN.values())
    if not codes:
        return []
    from babel.numbers import list_currencies

    return sorted(codes - list_currencies())
