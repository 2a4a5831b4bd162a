"""Parses numbers written as text, with a decimal point or a decimal comma."""

import re
from collections.abc import Sequence

import polars as pl

from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.inference.units import PERCENT, divide_by_hundred, split_units
from dataset_platform.conform.inference.value_parser import TypeRequirements
from dataset_platform.readers.cells import null_unless
from dataset_platform.readers.type_hints import FLOAT64_DIGITS, TypeHint, number_hint
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import DOUBLE, INTEGER, LONG, MAX_PRECISION, ColumnType, decimal_type

_INTEGER = "-?(?:0|[1-9][0-9]*)"
_SPACES = " \u00a0\u202f\u2009"
_GROUP_SEPARATORS = {"point": f",'’{_SPACES}", "comma": f".'’{_SPACES}"}
_DECIMAL_SEPARATOR = {"point": ".", "comma": ","}
_NOT_FINITE = "NaN|nan|-?(?:inf|Inf|Infinity)"
_MAY_BE_NUMBER = f"^(?:[^A-Za-z:]+(?:[eE][^A-Za-z]+)?|{_NOT_FINITE})$"
"""A quick test that every number in every convention passes."""
_FROM_FULL_WIDTH = {chr(ord(character) + 0xFEE0): character for character in "0123456789.,+-"}
_GROUPED_CODE = r"^(?:[0-9]{3}(?:[ .][0-9]{3}){2,}|[0-9]{1,3}(?:\.[12][0-9]{2}){3})$"
"""Phone numbers and IP addresses that look like numbers with thousands separators."""
_EXACT_DIGITS = {"float": 6, "double": FLOAT64_DIGITS}


class NumberParser:
    """The `ValueParser` for numbers. The normalized form is text such as `-1234.5` or `1.5e-7`.

    `007`, `+336` and `0E8` are codes, not numbers. Only a `padded` integer drops leading zeros or a plus sign.
    Only a declared number may have a currency or a percent sign.
    """

    def __init__(self, spec: ColumnSpec) -> None:
        self._is_integer = spec.type in (INTEGER, LONG)
        self._is_declared = spec.declared or spec.numeric
        self._is_padded = spec.numeric or spec.format == "padded" or (spec.declared and not self._is_integer)
        self._takes_units = spec.declared or spec.value_kind == "stored"
        self._is_from_sheet = spec.value_kind == "cells"
        self._keeps_shown_zeros = self._is_from_sheet and spec.type is None
        self._group_separators = _group_separators(spec.settings.locale)
        self.conventions: Sequence[str] = tuple(self._group_separators)

    def parse(self, text: pl.Series, conventions: Sequence[str]) -> dict[str, pl.Series]:
        if len(conventions) > 1 and text.str.contains(f"^{_INTEGER}$").all():
            return dict.fromkeys(conventions, text)
        text, units = split_units(text) if self._takes_units else (text, None)
        if not text.str.contains(_MAY_BE_NUMBER).any():
            return dict.fromkeys(conventions, text.clear(len(text)))
        normalized = {convention: self._normalize(text, convention) for convention in conventions}
        if units is None or not (is_percentage := units.eq_missing(PERCENT)).any():
            return normalized
        return {name: divide_by_hundred(values).zip_with(is_percentage, values) for name, values in normalized.items()}

    def units(self, text: pl.Series) -> pl.Series | None:
        """Each value's currency or percent sign. None if no value has one."""
        return split_units(text)[1] if self._takes_units else None

    def parse_native(self, text: pl.Series) -> pl.Series:
        if self._keeps_shown_zeros:  # 420 shown as 00420 is a code, unless the column is already a number
            text = null_unless(text, ~text.str.contains("^0[0-9]"))
        return null_unless(text, text.str.contains(rf"^(?:-?[0-9.]+(?:[eE][-+]?[0-9]+)?|{_NOT_FINITE})$"))

    def requirements(self, normalized: pl.Series, text: pl.Series) -> TypeRequirements:
        """The entries are counts of digits (`whole_digits`, `scale`), or flags.

        amounts: some value is surely a number, and not a code or a word such as NaN.
        trailing_minus: some value has its minus sign at its end, or as parentheses.
        not_long, exponent, not_finite: some value does not fit a long, has an exponent, is NaN or infinite.
        too_precise: a double would change some value.
        """
        length = _max_length(normalized)
        requirements = {"whole_digits": length, "amounts": 1}
        if normalized is not text and not normalized.equals(text):
            parsed_text = null_unless(text, normalized.is_not_null())
            requirements["amounts"] = int((~parsed_text.str.contains(_GROUPED_CODE)).any())
            requirements["trailing_minus"] = parsed_text.str.contains(r"[-)]$").any()
        if normalized.cast(pl.Int64, strict=False).null_count() > normalized.null_count():
            has_letters = normalized.str.contains("[a-zA-Z]").any()
            whole_digits, scale = _digit_counts(normalized)
            requirements |= {"whole_digits": whole_digits, "scale": scale, "not_long": 1}
            requirements["exponent"] = has_letters and normalized.str.contains("[eE]").any()
            requirements["not_finite"] = has_letters and normalized.str.contains("[nN]").any()
            if has_letters and not normalized.str.contains("[0-9]").any():
                requirements["amounts"] = 0
        if length > FLOAT64_DIGITS or requirements.get("exponent"):
            requirements["too_precise"] = cast_number(normalized, DOUBLE).null_count() > normalized.null_count()
        return requirements

    def narrowest_type(self, requirements: TypeRequirements) -> ColumnType | None:
        if not requirements["amounts"]:
            return None
        if requirements.get("trailing_minus") and not requirements.get("scale"):  # 2011- may be a code
            return None
        if not requirements.get("not_long"):
            return LONG
        needs_float = requirements["exponent"] or requirements["not_finite"]
        if not requirements["scale"] and not needs_float:  # an integer too big for a long is an identifier
            return None
        if not requirements.get("too_precise"):
            return DOUBLE
        if needs_float or requirements["whole_digits"] + requirements["scale"] > MAX_PRECISION:
            return None
        return decimal_type(MAX_PRECISION, requirements["scale"])

    def cast(self, normalized: pl.Series, column_type: ColumnType) -> pl.Series:
        values = cast_number(normalized, column_type)
        if not self._is_from_sheet or values.null_count() == normalized.null_count():
            return values
        # A sheet computes in binary and shows 15 digits: the 0.30000000000000004 behind 0.3 is noise.
        is_noisy = values.is_null() & normalized.str.contains(r"\.[0-9]*(?:00000|99999)[0-9]{1,3}$")
        is_noisy &= _significant_digits(normalized).str.len_bytes().is_between(16, 17)
        as_shown = [f"{float(text):.15g}" for text in normalized.filter(is_noisy)]
        if not as_shown:
            return values
        return cast_number(normalized.clone().scatter(is_noisy.arg_true(), as_shown), column_type)

    def type_hint(
        self,
        text: pl.Series,
        conventions: Sequence[str],
        column_type: ColumnType,
        requirements: TypeRequirements,
        *,
        are_native: bool,
    ) -> TypeHint | None:
        separator = "." if are_native else _DECIMAL_SEPARATOR[conventions[0]]
        if column_type in (INTEGER, LONG):
            precision = 9 if column_type == INTEGER else FLOAT64_DIGITS
            scale = 0
        elif column_type == DOUBLE:
            precision = FLOAT64_DIGITS
            if requirements:
                scale = requirements.get("scale", 0)
            else:
                scale = _max_length(text.str.extract(f"[{separator}]([0-9]+)$"))
        elif column_type.kind == "decimal" and not requirements:  # more digits might turn an inferred decimal into text
            precision = column_type.precision
            scale = column_type.scale
        else:
            return None
        if precision <= scale:
            return None
        is_separator_known = are_native or len(conventions) == 1
        return number_hint(dtype_of(column_type), precision - scale, scale if is_separator_known else 0, separator)

    def _normalize(self, text: pl.Series, convention: str) -> pl.Series:
        is_simple = text.str.contains(f"^{_INTEGER}(?:[{_DECIMAL_SEPARATOR[convention]}][0-9]+)?$")
        if not is_simple.all():
            text = text.str.replace_many(_FROM_FULL_WIDTH)
            if self._is_declared:  # the dash of the price `5,-` is no minus sign
                text = text.str.replace(f"[{_DECIMAL_SEPARATOR[convention]}][-–]{{1,2}}$", "")
            text = null_unless(text, text.str.contains(self._pattern(convention)))
            if text.null_count() < len(text):
                is_negative = text.str.contains(r"^[-−(]|-$")
                text = text.str.replace_all(f"^[-−+(]|[-)]$|[{self._group_separators[convention]}]", "")
                text = pl.select(pl.when(is_negative).then("-" + pl.lit(text)).otherwise(text)).to_series()
        return text.str.replace(",", ".", literal=True) if convention == "comma" else text

    def _pattern(self, convention: str) -> str:
        """Matches every notation that the column accepts. A declared type accepts more than an inferred one."""
        point = re.escape(_DECIMAL_SEPARATOR[convention])
        grouped = [f"[1-9][0-9]{{0,2}}(?:[{separator}][0-9]{{3}})+" for separator in self._group_separators[convention]]
        if convention == "point":
            grouped.append("[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")  # lakhs and crores
        ungrouped = "[0-9]+" if self._is_padded else "0|[1-9][0-9]*"
        whole = f"(?:{ungrouped}|{'|'.join(grouped)})"
        fraction = f"(?:{whole}?{point}[0-9]+)"
        if self._is_declared:
            number = f"(?:{fraction}|{whole}{point}?)"
            sign = "[-−+]?" if self._is_padded else "[-−]?"
            return rf"^(?:{sign}{number}(?:[eE][-+]?[0-9]{{1,3}})?|\({number}\)|{number}-|{_NOT_FINITE})$"
        amount = fraction if self._is_integer else f"(?:{fraction}|{whole})"
        scientific = f"[-−+]?{fraction}[eE][-+]?[0-9]{{1,3}}|-?[1-9][eE][-+][0-9]{{1,3}}"
        return rf"^(?:[-−]?{whole}|[-−+]?{fraction}|{scientific}|\({amount}\)|{amount}-|{_NOT_FINITE})$"


def cast_number(normalized: pl.Series, column_type: ColumnType) -> pl.Series:
    """Cast normalized numbers to a type. Null where the type would lose a digit."""
    dtype = dtype_of(column_type)
    values = normalized.cast(dtype, strict=False)
    if dtype.is_integer():
        if values.null_count() == normalized.null_count():
            return values
        return cast_number(normalized, decimal_type(MAX_PRECISION, 0)).cast(dtype, strict=False)  # 12.0 fits too
    if dtype.is_float():
        is_long = normalized.str.len_bytes() > _EXACT_DIGITS[column_type.kind]
        may_be_rounded = is_long | normalized.str.contains("[0-9][eE]")
        if may_be_rounded.any():
            may_be_rounded &= ~normalized.str.ends_with("Infinity")
    else:
        may_be_rounded = normalized.str.contains(rf"\.[0-9]{{{column_type.scale + 1}}}|[eE]")
    if not may_be_rounded.any():
        return values
    keeps_digits = _significant_digits(normalized) == _significant_digits(values.cast(pl.String))
    return null_unless(values, ~may_be_rounded | keeps_digits)


def _group_separators(locale: str | None) -> dict[str, str]:
    """By convention, the thousands separators. A locale leaves only its own convention."""
    if not locale:
        return _GROUP_SEPARATORS
    from babel.numbers import get_decimal_symbol, get_group_symbol

    convention = "comma" if get_decimal_symbol(locale) == "," else "point"
    if convention == "comma" and get_group_symbol(locale) in _SPACES:
        return {convention: _SPACES}  # there, `1.234` is more likely a decimal point by mistake
    return {convention: _GROUP_SEPARATORS[convention]}


def _digit_counts(normalized: pl.Series) -> tuple[int, int]:
    """The most digits before the decimal point, and the most after it."""
    positions = pl.DataFrame(
        {
            "length": normalized.str.len_bytes(),
            "point": normalized.str.find(".", literal=True),
            "minus": normalized.str.starts_with("-"),
        }
    )
    whole_digits, scale = positions.select(
        whole_digits=(pl.coalesce("point", "length") - pl.col("minus").cast(pl.UInt32)).max(),
        scale=(pl.col("length") - pl.col("point") - 1).max().fill_null(0),
    ).row(0)
    return whole_digits, scale


def _significant_digits(normalized: pl.Series) -> pl.Series:
    return normalized.str.replace(r"[eE].*", "").str.replace(".", "", literal=True).str.strip_chars("-0")


def _max_length(text: pl.Series) -> int:
    length = text.str.len_bytes().max()
    return length if isinstance(length, int) else 0
