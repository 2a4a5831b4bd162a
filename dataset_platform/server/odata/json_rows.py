"""Rows as OData's JSON, written column by column."""

import json
from collections.abc import Iterable, Mapping
from urllib.parse import quote

import polars as pl

from dataset_platform.schema.types import ColumnType
from dataset_platform.schema.value_text import enclose
from dataset_platform.server.odata import edm

_NOT_FINITE = {"NaN": '"NaN"', "inf": '"INF"', "-inf": '"-INF"'}
_IN_URL = {chr(code): quote(chr(code), safe="") for code in range(128)} | {"'": "''"}


def entity_json(entities: edm.EntitySet, selected: Iterable[edm.Property], url: str | None, ieee754: bool) -> pl.Expr:
    """With `ieee754`, Int64 and Decimal are strings. With the set's `url`, a row without its key gets an id."""
    values = {each.name: _json(pl.col(each.column), each.type, ieee754) for each in selected}
    if url and any(each.name not in values for each in entities.key):
        values = {"@odata.id": _string(_entity_id(entities, url))} | values
    return _object(values)


def _json(value: pl.Expr, column_type: ColumnType, ieee754: bool) -> pl.Expr:
    """Never null."""
    kind = column_type.kind
    if edm.is_collection(column_type):
        item = pl.element()
        if kind == "map":
            value = value.map.entries()
        elif edm.is_collection(column_type.children[0]):
            item = pl.struct(value=item)
        items = value.list.eval(_json(item, edm.item_type(column_type), ieee754)).list.join(",")
        return enclose("[", items.fill_null(""), "]")  # a collection cannot be null in OData
    if kind == "struct":
        members = edm.members(column_type).items()
        text = _object(
            {name: _json(edm.member_of(value, column_type, name), child, ieee754) for name, child in members}
        )
        return pl.when(value.is_not_null()).then(text).otherwise(pl.lit("null"))
    if kind in ("string", "unknown"):
        return _string(value)
    text = _text(value, column_type)
    if kind in ("float", "double"):
        text = text.replace(_NOT_FINITE)
    elif kind == "binary" or column_type.is_temporal or (ieee754 and kind in ("long", "decimal")):
        text = enclose('"', text, '"')
    return text.fill_null("null")


def _text(value: pl.Expr, column_type: ColumnType) -> pl.Expr:
    if column_type.kind == "binary":
        return value.bin.encode("base64").str.replace_many(["+", "/"], ["-", "_"])
    if column_type.kind in ("timestamp", "timestamp_tz"):
        return value.dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
    return value.cast(pl.String)


def _string(value: pl.Expr) -> pl.Expr:
    return pl.struct(v=value).struct.json_encode().str.strip_prefix('{"v":').str.strip_suffix("}")


def _object(values: Mapping[str, pl.Expr]) -> pl.Expr:
    parts = []
    for place, (name, value) in enumerate(values.items()):
        parts += [pl.lit(f"{',' if place else '{'}{json.dumps(name, ensure_ascii=False)}:"), value]
    return pl.concat_str(*parts, pl.lit("}"))


def _entity_id(entities: edm.EntitySet, url: str) -> pl.Expr:
    parts = []
    for each in entities.key:
        text = _text(pl.col(each.column), each.type).str.replace_many(_IN_URL)
        marks = "'" if each.type.kind == "string" else ""
        parts.append(enclose(f"{each.name}={marks}" if len(entities.key) > 1 else marks, text, marks))
    return enclose(f"{url}(", pl.concat_str(parts, separator=","), ")")
