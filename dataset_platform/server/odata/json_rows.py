"""Polars expressions that write rows as OData's JSON, column by column."""

import json
from collections.abc import Iterable, Mapping
from urllib.parse import quote

import polars as pl

from dataset_platform.schema.types import ColumnType
from dataset_platform.schema.value_text import enclose
from dataset_platform.server.odata import edm

_NOT_FINITE = {"NaN": '"NaN"', "inf": '"INF"', "-inf": '"-INF"'}
_URL_ESCAPES = {chr(code): quote(chr(code), safe="") for code in range(128)} | {"'": "''"}


def entity_json(
    entities: edm.EntitySet, selected: Iterable[edm.Property], url: str | None, *, ieee754: bool
) -> pl.Expr:
    """Each row as a JSON object. With `ieee754`, Int64 and Decimal values are strings.

    With the entity set's `url`, a row whose key is not selected gets an `@odata.id`.
    """
    values = {prop.name: _json_value(pl.col(prop.column), prop.type, ieee754) for prop in selected}
    if url and any(prop.name not in values for prop in entities.key):
        values = {"@odata.id": _json_string(_entity_id(entities, url))} | values
    return _json_object(values)


def _json_value(value: pl.Expr, column_type: ColumnType, ieee754: bool) -> pl.Expr:
    """A value as JSON text. The result is never null: a null becomes the text `null`."""
    kind = column_type.kind
    if edm.is_collection(column_type):
        item = pl.element()
        if kind == "map":
            value = value.map.entries()
        elif edm.is_collection(column_type.children[0]):
            item = pl.struct(value=item)
        items = value.list.eval(_json_value(item, edm.item_type(column_type), ieee754)).list.join(",")
        return enclose("[", items.fill_null(""), "]")  # a collection cannot be null in OData
    if kind == "struct":
        members = edm.members(column_type).items()
        text = _json_object(
            {name: _json_value(edm.member_of(value, column_type, name), child, ieee754) for name, child in members}
        )
        return pl.when(value.is_not_null()).then(text).otherwise(pl.lit("null"))
    if kind in ("string", "unknown"):
        return _json_string(value)
    text = _plain_text(value, column_type)
    if kind in ("float", "double"):
        text = text.replace(_NOT_FINITE)
    elif kind == "binary" or column_type.is_temporal or (ieee754 and kind in ("long", "decimal")):
        text = enclose('"', text, '"')
    return text.fill_null("null")


def _plain_text(value: pl.Expr, column_type: ColumnType) -> pl.Expr:
    if column_type.kind == "binary":
        return value.bin.encode("base64").str.replace_many(["+", "/"], ["-", "_"])
    if column_type.kind in ("timestamp", "timestamp_tz"):
        return value.dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
    return value.cast(pl.String)


def _json_string(value: pl.Expr) -> pl.Expr:
    """Polars encodes only structs as JSON, so the value is wrapped in one and cut out again."""
    return pl.struct(v=value).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")


def _json_object(values: Mapping[str, pl.Expr]) -> pl.Expr:
    parts: list[pl.Expr] = []
    for name, value in values.items():
        separator = "," if parts else "{"
        parts += [pl.lit(f"{separator}{json.dumps(name, ensure_ascii=False)}:"), value]
    return pl.concat_str(*parts, pl.lit("}"))


def _entity_id(entities: edm.EntitySet, url: str) -> pl.Expr:
    """A row's URL, such as orders(7) or lines(order=7,item='a')."""
    parts = []
    for prop in entities.key:
        text = _plain_text(pl.col(prop.column), prop.type).str.replace_many(_URL_ESCAPES)
        quote_mark = "'" if prop.type.kind == "string" else ""
        prefix = f"{prop.name}=" if len(entities.key) > 1 else ""
        parts.append(enclose(prefix + quote_mark, text, quote_mark))
    return enclose(f"{url}(", pl.concat_str(parts, separator=","), ")")
