"""Values of every type as text and as JSON, without loss. Null stays null."""

import json
from collections.abc import Iterable

import polars as pl

from dataset_platform.schema.types import ColumnType

_TEMPORAL_FORMATS = {"date": "%Y-%m-%d", "timestamp": "%Y-%m-%dT%H:%M:%S%.f", "timestamp_tz": "%Y-%m-%dT%H:%M:%S%.fZ"}


def as_text(values: pl.Expr, column_type: ColumnType) -> pl.Expr:
    """Dates and times become ISO 8601, binary values Base64, and nested values JSON."""
    if column_type.is_nested:
        return as_json(values, column_type)
    if column_type.is_temporal:
        return values.dt.to_string(_TEMPORAL_FORMATS[column_type.kind])
    return values.bin.encode("base64") if column_type.kind == "binary" else values.cast(pl.String)


def as_json(values: pl.Expr, column_type: ColumnType) -> pl.Expr:
    """JSON text. Decimals become strings, so that no reader rounds them. So do NaN and infinity, which JSON lacks."""
    match column_type.kind:
        case "integer" | "long" | "boolean":
            return values.cast(pl.String)
        case "float" | "double":
            digits = values.cast(pl.String)
            return pl.when(values.is_finite()).then(digits).otherwise(enclose('"', spell_infinity(digits), '"'))
        case "array":
            return _json_list("[", values, as_json(pl.element(), column_type.children[0]).fill_null("null"), "]")
        case "map":
            key = _json_string(as_text(pl.element().struct[0], column_type.children[0]))
            value = as_json(pl.element().struct[1], column_type.children[1]).fill_null("null")
            return _json_list("{", values.map.entries(), pl.concat_str(key, value, separator=":"), "}")
        case "struct":
            # Polars would read a stored name such as * as a pattern, even if the field is asked for by its place.
            renamed = values.struct.rename_fields([f"f{index}" for index in range(len(column_type.children))])
            fields = [
                (name, renamed.struct[index], field_type)
                for index, (name, field_type) in enumerate(column_type.fields.items())
            ]
            return pl.when(values.is_not_null()).then(json_object(fields))
        case "string" | "unknown":
            return _json_string(values)
    return enclose('"', as_text(values, column_type), '"')


def json_object(fields: Iterable[tuple[str, pl.Expr, ColumnType]]) -> pl.Expr:
    """The text of a JSON object. Each field is a name, its values and their type."""
    parts: list[pl.Expr] = []
    for name, values, column_type in fields:
        opening = "," if parts else "{"
        key = f"{opening}{json.dumps(name, ensure_ascii=False)}:"
        parts += [pl.lit(key), as_json(values, column_type).fill_null("null")]
    return pl.concat_str(*parts, pl.lit("}"))


def spell_infinity(digits: pl.Expr) -> pl.Expr:
    """Floats as text, with `inf` spelled as JavaScript and PostgreSQL do."""
    return digits.str.replace("inf", "Infinity", literal=True)


def enclose(before: str, text: pl.Expr, after: str) -> pl.Expr:
    return pl.concat_str(pl.lit(before), text, pl.lit(after))


def join_rows(rows: pl.DataFrame, text: pl.Expr, separator: str = "") -> bytes:
    """Evaluates `text` for each row, and joins the results into UTF-8 bytes."""
    return str(rows.lazy().select(text.str.join(separator)).collect().item()).encode()


def _json_list(opening: str, lists: pl.Expr, item: pl.Expr, closing: str) -> pl.Expr:
    return enclose(opening, lists.list.eval(item).list.join(","), closing)


def _json_string(text: pl.Expr) -> pl.Expr:
    """Polars can encode only structs as JSON, so the text goes through one."""
    encoded = pl.struct(v=text).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")
    return pl.when(text.is_not_null()).then(encoded)
