"""Values of every type as text and as JSON, without loss. Null stays null."""

import json
from collections.abc import Iterable

import polars as pl

from dataset_platform.schema.types import ColumnType

_MOMENTS = {"date": "%Y-%m-%d", "timestamp": "%Y-%m-%dT%H:%M:%S%.f", "timestamp_tz": "%Y-%m-%dT%H:%M:%S%.fZ"}


def as_text(values: pl.Expr, column_type: ColumnType) -> pl.Expr:
    if column_type.is_nested:
        return as_json(values, column_type)
    if column_type.is_temporal:
        return values.dt.to_string(_MOMENTS[column_type.kind])
    return values.bin.encode("base64") if column_type.kind == "binary" else values.cast(pl.String)


def as_json(values: pl.Expr, column_type: ColumnType) -> pl.Expr:
    """Decimals are strings, so that no reader rounds them. So are NaN and infinity, which JSON lacks."""
    match column_type.kind:
        case "integer" | "long" | "boolean":
            return values.cast(pl.String)
        case "float" | "double":
            digits = values.cast(pl.String)
            return pl.when(values.is_finite()).then(digits).otherwise(enclose('"', spell_infinity(digits), '"'))
        case "array":
            return _listed("[", values, as_json(pl.element(), column_type.children[0]).fill_null("null"), "]")
        case "map":
            key = _json_string(as_text(pl.element().struct[0], column_type.children[0]))
            value = as_json(pl.element().struct[1], column_type.children[1]).fill_null("null")
            return _listed("{", values.map.entries(), pl.concat_str(key, value, separator=":"), "}")
        case "struct":
            # Polars would read a stored name such as * as a pattern, even if the field is asked for by its place.
            plain = values.struct.rename_fields([f"f{n}" for n in range(len(column_type.children))])
            fields = ((name, plain.struct[n], child) for n, (name, child) in enumerate(column_type.fields.items()))
            return pl.when(values.is_not_null()).then(json_object(fields))
        case "string" | "unknown":
            return _json_string(values)
    return enclose('"', as_text(values, column_type), '"')


def json_object(fields: Iterable[tuple[str, pl.Expr, ColumnType]]) -> pl.Expr:
    parts: list[pl.Expr] = []
    for name, values, column_type in fields:
        key = f"{',' if parts else '{'}{json.dumps(name, ensure_ascii=False)}:"
        parts += [pl.lit(key), as_json(values, column_type).fill_null("null")]
    return pl.concat_str(*parts, pl.lit("}"))


def spell_infinity(digits: pl.Expr) -> pl.Expr:
    return digits.str.replace("inf", "Infinity", literal=True)


def enclose(before: str, text: pl.Expr, after: str) -> pl.Expr:
    return pl.concat_str(pl.lit(before), text, pl.lit(after))


def join_rows(rows: pl.DataFrame, text: pl.Expr, separator: str = "") -> bytes:
    return str(rows.lazy().select(text.str.join(separator)).collect().item()).encode()


def _listed(opening: str, lists: pl.Expr, item: pl.Expr, closing: str) -> pl.Expr:
    return enclose(opening, lists.list.eval(item).list.join(","), closing)


def _json_string(text: pl.Expr) -> pl.Expr:
    encoded = pl.struct(v=text).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
    return pl.when(text.is_not_null()).then(encoded)
