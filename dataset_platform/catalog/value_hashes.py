"""Hashes of a column's values, which are equal for equal values even if the column has changed its type."""

from collections.abc import Sequence

import polars as pl

from dataset_platform.schema.types import STRING, ColumnType
from dataset_platform.schema.value_text import as_text

_NUMBER_PARTS = r"^(?<sign>-?)(?<whole>[0-9]+)\.?(?<fraction>[0-9]*)(?:[eE](?<exponent>[-+]?[0-9]+))?$"


def value_hash(values: pl.Expr, own: ColumnType | None, other: ColumnType | None, timezone: str) -> pl.Expr:
    """Hash values of the type `own`, to be compared with values of the type `other`. Null stays null.

    Numbers are compared by value, and NaN equals NaN. A date is midnight, and a time without a zone is in `timezone`.
    A struct's missing field is null, and the order of a map does not count. Unrelated types are compared as text.
    """
    own = own or STRING
    other = other or STRING
    if own.is_nested and own.kind == other.kind:
        comparable = _nested_text(values, own, other, timezone)
    elif own == other:
        comparable = values
    elif own.is_number and other.is_number:
        comparable = _number_text(values)
    elif own.kind == "timestamp_tz" and other.is_temporal:
        comparable = values.dt.convert_time_zone(timezone).dt.replace_time_zone(None)
    elif own.is_temporal and other.is_temporal:
        comparable = values.cast(pl.Datetime("us"))
    else:
        comparable = as_text(values, own)
    return pl.when(values.is_not_null()).then(comparable.hash())


def hash_together(hashes: Sequence[pl.Expr]) -> pl.Expr:
    """One hash of several, in their order."""
    if not hashes:
        return pl.repeat(0, pl.len(), dtype=pl.UInt64)
    return pl.struct(part.alias(str(place)) for place, part in enumerate(hashes)).hash()


def _nested_text(values: pl.Expr, own: ColumnType, other: ColumnType, timezone: str) -> pl.Expr:
    """The hashes of the parts, as one text."""

    def part(child: pl.Expr, own_type: ColumnType, other_type: ColumnType | None) -> pl.Expr:
        return value_hash(child, own_type, other_type, timezone).cast(pl.String).fill_null("null")

    if own.kind == "array":
        return values.list.eval(part(pl.element(), own.children[0], other.children[0])).list.join(",")
    if own.kind == "map":
        pair = (part(pl.element().struct[side], own.children[side], other.children[side]) for side in (0, 1))
        return values.map.entries().list.eval(pl.concat_str(pair, separator=":")).list.sort().list.join(",")
    # Polars would read a stored name such as * as a pattern, even if the field is asked for by its place.
    renamed = values.struct.rename_fields([f"f{place}" for place in range(len(own.children))])
    parts = {
        name: part(renamed.struct[place], field_type, other.fields.get(name))
        for place, (name, field_type) in enumerate(own.fields.items())
    }
    return pl.concat_str((parts.get(name, pl.lit("null")) for name in sorted(own.fields | other.fields)), separator=",")


def _number_text(numbers: pl.Expr) -> pl.Expr:
    """The significant digits and the place of the point, so that 100, 100.00 and 1e2 have one spelling."""
    text = numbers.cast(pl.String)
    parts = text.str.extract_groups(_NUMBER_PARTS).struct
    digits = (pl.field("whole") + pl.field("fraction")).str.strip_chars_start("0")
    exponent = pl.field("exponent").cast(pl.Int64).fill_null(0)
    point = digits.str.len_bytes().cast(pl.Int64) - pl.field("fraction").str.len_bytes() + exponent
    spelled = pl.concat_str(pl.field("sign"), digits.str.strip_chars_end("0"), pl.lit("e"), point)
    normalized = parts.with_fields(normalized=pl.when(digits == "").then(pl.lit("0")).otherwise(spelled))
    return normalized.struct.field("normalized").fill_null(text)  # NaN and infinity
