"""Values as the XML of a sheet's cells. One that Excel would change becomes text instead."""

import sys
from collections.abc import Mapping
from datetime import datetime

import polars as pl

from dataset_platform.delivery.exports.text import as_text, enclose, spell_infinity
from dataset_platform.schema.types import ColumnType

DIGITS = 15
GREATEST = 9.99999999999999e307
FIRST_DAY = datetime(1900, 3, 1)
"""Excel has no earlier year, and takes 1900 for a leap year."""
_DAY_ZERO = datetime(1899, 12, 30)
_NOT_IN_XML = [chr(code) for code in (*range(32), 0xFFFE, 0xFFFF) if chr(code) not in "\t\n\r"]


def number_formats(column_type: ColumnType) -> list[str]:
    """A timestamp has a second one, for fractions of a second."""
    match column_type.kind:
        case "integer" | "long" | "decimal":
            return [f"0.{'0' * column_type.scale}".rstrip(".")] if column_type.scale <= 30 else []
        case "date":
            return ["yyyy-mm-dd"]
        case "timestamp" | "timestamp_tz":
            zone = '" UTC"' if column_type.kind == "timestamp_tz" else ""
            return [f"yyyy-mm-dd hh:mm:ss{zone}", f"yyyy-mm-dd hh:mm:ss.000{zone}"]
    return []


def cell(values: pl.Expr, column_type: ColumnType, styles: Mapping[str, int]) -> pl.Expr:
    """What follows the cell's address in its element."""
    text = as_text(values, column_type)
    style, *finer = [styles[each] for each in number_formats(column_type)] or [0]
    if column_type.kind == "boolean":
        return enclose(' t="b"><v>', values.cast(pl.Int8).cast(pl.String), "</v></c>")
    if column_type.kind in ("float", "double"):
        fits = (values == 0) | values.cast(pl.Float64).abs().is_between(sys.float_info.min, GREATEST)
        return pl.when(fits).then(_number(text, style)).otherwise(_string(spell_infinity(text)))
    if column_type.is_number:
        digits = text.str.strip_chars_end("0") if column_type.scale else text
        count = digits.str.replace(".", "", literal=True).str.strip_chars_start("-0").str.len_bytes()
        return pl.when(count <= DIGITS).then(_number(text, style)).otherwise(_string(text))
    if column_type.is_temporal:
        moment = values.cast(pl.Datetime("us")).dt.replace_time_zone(None)
        days = ((moment - _DAY_ZERO).dt.total_milliseconds() / 86_400_000).cast(pl.String)
        number = pl.when(moment.dt.microsecond() == 0).then(_number(days, style))
        fits = (moment >= FIRST_DAY) & (moment.dt.microsecond() % 1000 == 0)
        return (
            pl.when(fits).then(number.otherwise(_number(days, finer[0] if finer else style))).otherwise(_string(text))
        )
    return text_cell(text)


def text_cell(text: pl.Expr, style: int = 0) -> pl.Expr:
    text = text.str.replace_many(["&", "<", ">", "\r"], ["&amp;", "&lt;", "&gt;", "&#13;"])
    # Text that looks like the escape _x0001_ has its underscore escaped. Twice, since two may share one.
    lookalike = rf"_(x[0-9A-Fa-f]{{4}}[_<{''.join(_NOT_IN_XML)}])"
    text = text.str.replace_all(lookalike, "<${1}").str.replace_all(lookalike, "<${1}")
    escapes = {"<": "_x005F_"} | {character: f"_x{ord(character):04X}_" for character in _NOT_IN_XML}
    return _string(text.str.replace_many(escapes), style)


def _number(digits: pl.Expr, style: int) -> pl.Expr:
    return enclose(f' s="{style}"><v>', digits, "</v></c>")


def _string(text: pl.Expr, style: int = 0) -> pl.Expr:
    styled = f' s="{style}"' if style else ""
    return enclose(f'{styled} t="inlineStr"><is><t xml:space="preserve">', text, "</t></is></c>")
