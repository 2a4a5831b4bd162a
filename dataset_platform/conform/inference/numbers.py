"""Numbers written as text, with a decimal point or a decimal comma."""

import re
from collections.abc import Sequence

import polars as pl

from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.inference.value_parser import TypeRequirements, max_byte_length
from dataset_platform.readers.cells import null_unless
from dataset_platform.readers.type_hints import FLOAT64_DIGITS, TypeHint, number_hint
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import DOUBLE, INTEGER, LONG, MAX_PRECISION, ColumnType, decimal_type

_WHOLE = "-?(?:0|[1-9][0-9]*)"
_SPACES = " \u00a0\u202f\u2009"
_GROUP_SIGNS = {"point": f",'’{_SPACES}", "comma": f".'’{_SPACES}"}
_DECIMAL_SIGN = {"point": ".", "comma": ","}
_NOT_FINITE = "NaN|nan|-?(?:inf|Inf|Infinity)"
_FIGURES = f"^(?:[^A-Za-z:]+(?:[eE][^A-Za-z]+)?|{_NOT_FINITE})$"
"""Whatever is a number in any convention, and more."""
_FULL_WIDTH = {chr(ord(sign) + 0xFEE0): sign for sign in "0123456789.,+-"}
_GROUPED_CODE = r"^(?:[0-9]{3}(?:[ .][0-9]{3}){2,}|[0-9]{1,3}(?:\.[12][0-9]{2}){3})$"
_SAFE_DIGITS = {"float": 6, "double": FLOAT64_DIGITS}


class NumberParser:
    """The plain form is text such as `-1234.5` or `1.5e-7`.

    `007`, `+336` and `0E8` are codes. A whole number loses its zeros or plus sign only if it is `padded`.
    """

    def __init__(self, expected: ColumnSpec) -> None:
        locale, is_whole = expected.settings.locale, expected.type in (INTEGER, LONG)
        self._is_whole = is_whole
        self._declared = expected.declared or expected.numeric
        self._padded = expected.numeric or expected.format == "padded" or (expected.declared and not is_whole)
        self._from_sheet = expected.value_kind == "cells"
        self._groups = dict(_GROUP_SIGNS)
        if locale:
            from babel.numbers import get_decimal_symbol

            convention = "comma" if get_decimal_symbol(locale) == "," else "point"
            self._groups = {convention: _GROUP_SIGNS[convention]}
            if convention == "comma" and _groups_by_space(locale):
                self._groups[convention] = _SPACES  # there `1.234` is more likely a stray decimal point
        self.conventions: Sequence[str] = tuple(self._groups)

    def read(self, text: pl.Series, conventions: Sequence[str]) -> dict[str, pl.Series]:
        if len(conventions) > 1 and text.str.contains(f"^{_WHOLE}$").all():
            return dict.fromkeys(conventions, text)
        if not text.str.contains(_FIGURES).any():
            return dict.fromkeys(conventions, text.clear(len(text)))
        return {convention: self._read(text, convention) for convention in conventions}

    def read_native(self, text: pl.Series) -> pl.Series:
        return null_unless(text, text.str.contains(rf"^(?:-?[0-9.]+(?:[eE][-+]?[0-9]+)?|{_NOT_FINITE})$"))

    def usual(
        self,
        text: pl.Series,
        conventions: Sequence[str],
        column_type: ColumnType,
        traits: TypeRequirements,
        are_native: bool,
    ) -> TypeHint | None:
        sign = "." if are_native else _DECIMAL_SIGN[conventions[0]]
        if column_type in (INTEGER, LONG):
            digits, scale = 9 if column_type == INTEGER else FLOAT64_DIGITS, 0
        elif column_type == DOUBLE:
            digits = FLOAT64_DIGITS
            scale = traits.get("scale", 0) if traits else max_byte_length(text.str.extract(f"[{sign}]([0-9]+)$"))
        elif column_type.kind == "decimal" and not traits:  # more digits might make an inferred one text
            digits, scale = column_type.precision, column_type.scale
        else:
            return None
        if digits <= scale:
            return None
        has_fractions = are_native or len(conventions) == 1
        return number_hint(dtype_of(column_type), digits - scale, scale if has_fractions else 0, sign)

    def _read(self, text: pl.Series, convention: str) -> pl.Series:
        sign = _DECIMAL_SIGN[convention]
        if not text.str.contains(f"^{_WHOLE}(?:[{sign}][0-9]+)?$").all():
            text = text.str.replace_many(_FULL_WIDTH)
            text = null_unless(text, text.str.contains(self._pattern(convention)))
            if text.null_count() < len(text):
                negative = text.str.contains(r"^[-−(]|-$")
                text = text.str.replace_all(f"^[-−+(]|[-)]$|[{self._groups[convention]}]", "")
                text = pl.select(pl.when(negative).then("-" + pl.lit(text)).otherwise(text)).to_series()
        return text.str.replace(",", ".", literal=True) if convention == "comma" else text

    def _pattern(self, convention: str) -> str:
        point = re.escape(_DECIMAL_SIGN[convention])
        grouped = [f"[1-9][0-9]{{0,2}}(?:[{sign}][0-9]{{3}})+" for sign in self._groups[convention]]
        if convention == "point":
            grouped.append("[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}")  # lakhs and crores
        whole = f"(?:{'[0-9]+' if self._padded else '0|[1-9][0-9]*'}|{'|'.join(grouped)})"
        fraction = f"(?:{whole}?{point}[0-9]+)"
        if self._declared:
            number = f"(?:{fraction}|{whole}{point}?)"
            sign = "[-−+]?" if self._padded else "[-−]?"
            return rf"^(?:{sign}{number}(?:[eE][-+]?[0-9]{{1,3}})?|\({number}\)|{number}-|{_NOT_FINITE})$"
        amount = fraction if self._is_whole else f"(?:{fraction}|{whole})"
        scientific = f"[-−+]?{fraction}[eE][-+]?[0-9]{{1,3}}|-?[1-9][eE][-+][0-9]{{1,3}}"
        return rf"^(?:[-−]?{whole}|[-−+]?{fraction}|{scientific}|\({amount}\)|{amount}-|{_NOT_FINITE})$"

    def traits(self, plain: pl.Series, text: pl.Series) -> TypeRequirements:
        size = max_byte_length(plain)
        traits = {"whole_digits": size, "amounts": 1}
        if plain is not text and not plain.equals(text):
            # Telephone numbers and IP addresses are grouped too, but none of them is ever shorter.
            others = ~null_unless(text, plain.is_not_null()).str.contains(_GROUPED_CODE)
            traits["amounts"] = int(others.any())
            traits["odd_minus"] = null_unless(text, plain.is_not_null()).str.contains(r"[-)]$").any()
        if plain.cast(pl.Int64, strict=False).null_count() > plain.null_count():
            point = plain.str.find(".", literal=True)
            has_letters = plain.str.contains("[a-zA-Z]").any()
            exponent = has_letters and plain.str.contains("[eE]").any()
            lengths = pl.DataFrame({"size": plain.str.len_bytes(), "point": point, "minus": plain.str.starts_with("-")})
            whole, scale = lengths.select(
                (pl.coalesce("point", "size") - pl.col("minus").cast(pl.UInt32)).max().alias("whole"),
                (pl.col("size") - pl.col("point") - 1).max().fill_null(0),
            ).row(0)
            traits |= {"whole_digits": whole, "scale": scale, "exponent": exponent, "not_long": 1}
            traits["not_finite"] = has_letters and plain.str.contains("[nN]").any()
            traits["amounts"] &= not has_letters or plain.str.contains("[0-9]").any()
        if size > _SAFE_DIGITS["double"] or traits.get("exponent"):
            traits["too_fine"] = cast_number(plain, DOUBLE).null_count() > plain.null_count()
        return traits

    def narrowest(self, traits: TypeRequirements) -> ColumnType | None:
        if not traits["amounts"] or (traits.get("odd_minus") and not traits.get("scale")):  # 2011- may be a code
            return None
        if not traits.get("not_long"):
            return LONG
        if not traits["scale"] and not traits["exponent"] and not traits["not_finite"]:
            return None  # a whole number that long is a reference
        if not traits.get("too_fine"):
            return DOUBLE
        if traits["exponent"] or traits["not_finite"] or traits["whole_digits"] + traits["scale"] > MAX_PRECISION:
            return None
        return decimal_type(MAX_PRECISION, traits["scale"])

    def cast(self, plain: pl.Series, column_type: ColumnType) -> pl.Series:
        values = cast_number(plain, column_type)
        if self._from_sheet and values.null_count() > plain.null_count():
            # A sheet computes in binary and shows 15 digits: the 0.30000000000000004 behind 0.3 is noise.
            noisy = values.is_null() & plain.str.contains(r"\.[0-9]*(?:00000|99999)[0-9]{1,3}$")
            noisy &= _digits(plain).str.len_bytes().is_between(16, 17)
            shown = [f"{float(text):.15g}" for text in plain.filter(noisy)]
            return cast_number(plain.clone().scatter(noisy.arg_true(), shown), column_type) if shown else values
        return values


def cast_number(plain: pl.Series, column_type: ColumnType) -> pl.Series:
    """Null where the type would lose a digit."""
    dtype = dtype_of(column_type)
    values = plain.cast(dtype, strict=False)
    if dtype.is_integer():
        if values.null_count() == plain.null_count():
            return values
        return cast_number(plain, decimal_type(MAX_PRECISION, 0)).cast(dtype, strict=False)
    if dtype.is_float():
        doubtful = (plain.str.len_bytes() > _SAFE_DIGITS[column_type.kind]) | plain.str.contains("[0-9][eE]")
        doubtful = doubtful & ~plain.str.ends_with("Infinity") if doubtful.any() else doubtful
    else:
        doubtful = plain.str.contains(rf"\.[0-9]{{{column_type.scale + 1}}}|[eE]")
    if not doubtful.any():
        return values
    return null_unless(values, ~doubtful | (_digits(plain) == _digits(values.cast(pl.String))))


def _digits(plain: pl.Series) -> pl.Series:
    return plain.str.replace(r"[eE].*", "").str.replace(".", "", literal=True).str.strip_chars("-0")


def _groups_by_space(locale: str) -> bool:
    from babel.numbers import get_group_symbol

    return get_group_symbol(locale) in _SPACES
