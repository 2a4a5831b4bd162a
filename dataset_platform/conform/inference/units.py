"""Currency marks and percent signs, which a declared number may have: `-$3.00`, `2,50 €`, `CHF 12.50` and `12%`."""

import polars as pl

from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.errors import Finding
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


class UnitEvidence:
    """The units that one column's values have had so far, and whether they fit together."""

    def __init__(self, spec: ColumnSpec) -> None:
        self.spec = spec
        self._units: dict[str, tuple[int, str]] = {}
        """By currency or percent sign, the line and text of its first value."""
        self._exceeds_one_without_unit = False

    def inferred_formats(self) -> dict[str, str]:
        return {unit_key(self.spec.name): unit for unit in self._units}

    def note_units(self, units: pl.Series, numbers: pl.Series, text: pl.Series, lines: pl.Series) -> None:
        """Only the units of valid `numbers` count."""
        values = pl.DataFrame({"unit": units, "line": lines, "text": text}).filter(numbers.is_not_null())
        for unit, line, first_text in values.drop_nulls().unique("unit", keep="first", maintain_order=True).rows():
            self._units.setdefault(unit, (line, first_text))

    def note_plain_numbers(self, values: pl.Series) -> None:
        if self.spec.declared and values.dtype.is_numeric() and not self._exceeds_one_without_unit:
            self._exceeds_one_without_unit = _exceeds_one(values).any()

    def mixed_scales(self) -> Finding | None:
        """The finding for percentages beside a number such as 15, which may mean 15% too."""
        spec = self.spec
        had_percentages = PERCENT in spec.inferred_formats.get(unit_key(spec.name), ())
        if spec.keeps_earlier_format or not (had_percentages or PERCENT in self._units):
            return None
        if spec.value_kind == "cells" and PERCENT not in self._units:  # a sheet stores 150% as 1.5
            return None
        is_mixed = self._exceeds_one_without_unit
        if not is_mixed and not had_percentages:
            is_mixed = any(2 * _exceeds_one(part).sum() > part.count() for part in spec.stored_values(spec.name))
        if not is_mixed:
            return None
        line, text = self._units.get(PERCENT, (None, None))
        reason = "mixes percentages with numbers above 1 that have no percent sign, in this file or with earlier ones"
        fix = (
            f'Write them alike. To load 12% as 12, set {spec.setting}.prepare: [{{replace: "%"}}], '
            "and reload any earlier percentages."
        )
        return Finding(reason, line, spec.name, text, fix)

    def mixed_units(self) -> Finding | None:
        """The finding for a second currency, or for a percentage among amounts."""
        earlier = self.spec.inferred_formats.get(unit_key(self.spec.name), ())
        units = list(dict.fromkeys([*earlier[:1], *self._units]))
        if len(units) < 2 or self.spec.keeps_earlier_format:
            return None
        line, text = self._units[units[1]]
        reason = f"is in {units[1]}, but earlier {'files' if earlier else 'values'} are in {units[0]}"
        fix = f"Load each currency into its own column or dataset, or declare {self.spec.setting}.type: string."
        return Finding(reason, line, self.spec.name, text, fix)


def _exceeds_one(numbers: pl.Series) -> pl.Series:
    return numbers.cast(pl.Float64).abs() > 1


def _unknown_codes(units: pl.Series) -> list[str]:
    """The units of three letters that are no currency, such as PCS."""
    distinct = units.drop_nulls().unique()
    codes = set(distinct.filter(distinct.str.contains("^[A-Z]{3}$"))) - set(_CODE_OF_SIGN.values())
    if not codes:
        return []
    from babel.numbers import list_currencies

    return sorted(codes - list_currencies())
