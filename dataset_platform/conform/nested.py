"""Puts arrays, structs and maps together from their parts, and gives stored ones a wider type."""

from collections.abc import Mapping

import polars as pl

from dataset_platform.readers.cells import where
from dataset_platform.readers.shapes import TEXT_FIELD
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import UNKNOWN, ColumnType, struct_type


def arrays(elements: pl.Series, lengths: pl.Series) -> pl.Series:
    """A null length makes a null array."""
    import pyarrow as pa

    offsets = pl.concat([pl.Series([0]), lengths.cast(pl.Int64).fill_null(0).cum_sum().alias("")])
    values, mask = elements.rechunk().to_arrow(), lengths.is_null().rechunk().to_arrow()
    return pl.Series(pa.LargeListArray.from_arrays(offsets.rechunk().to_arrow(), values, mask=mask))


def structs(fields: Mapping[str, pl.Series], present: pl.Series) -> pl.Series:
    return where(pl.DataFrame(dict(fields)).to_struct(), present)


def maps(keys: pl.Series, values: pl.Series, lengths: pl.Series) -> pl.Series:
    entries = pl.DataFrame({"key": keys, "value": values}).to_struct()
    return arrays(entries, lengths).cast(pl.Map(keys.dtype, values.dtype))


def joined(stored: ColumnType, new: ColumnType) -> ColumnType:
    """The stored type, with the new one's fields added and its unknown places filled."""
    if stored == UNKNOWN:
        return new
    if stored.kind != new.kind or not stored.is_nested:
        return stored
    if stored.kind == "struct":
        fields, lower = stored.fields, {name.lower() for name in stored.field_names}
        fields |= {name: joined(fields[name], child) for name, child in new.fields.items() if name in fields}
        return struct_type([*fields.items(), *(item for item in new.fields.items() if item[0].lower() not in lower)])
    return ColumnType(stored.kind, children=tuple(map(joined, stored.children, new.children)))


def reshaped(values: pl.Series, old: ColumnType, new: ColumnType, *, wraps: bool = False) -> pl.Series:
    """The values in the new type's nesting; their leaves keep their types. Raises ValueError if they do not go in.

    With `wraps`, a single value may become an array of one, or the text of a struct, as XML needs.
    """
    if old == new or not (old.is_nested or new.is_nested or old == UNKNOWN):
        return values
    if old == UNKNOWN:
        return pl.Series(dtype=dtype_of(new)).clear(len(values))
    if old.kind == new.kind == "struct" and old.fields.keys() <= new.fields.keys():
        own, known = values.struct.unnest(), old.fields
        parts = {
            name: reshaped(own[name] if name in known else values, known.get(name, UNKNOWN), child, wraps=wraps)
            for name, child in new.fields.items()
        }
        return structs(parts, values.is_not_null())
    if old.kind == new.kind != "struct":
        entries = pl.select(pl.lit(values).map.entries()).to_series() if old.kind == "map" else values
        lengths = entries.list.len()
        elements = entries.filter(lengths > 0).explode()
        leaves = elements.struct.unnest().get_columns() if old.kind == "map" else [elements]
        *keys, items = (reshaped(*each, wraps=wraps) for each in zip(leaves, old.children, new.children, strict=True))
        return maps(keys[0], items, lengths) if keys else arrays(items, lengths)
    if wraps and new.kind == "array":
        lengths = where(values.is_not_null().cast(pl.Int64), values.is_not_null())
        return arrays(reshaped(values.drop_nulls(), old, new.children[0], wraps=True), lengths)
    if wraps and new.kind == "struct" and not old.is_nested:
        wrapped = structs({TEXT_FIELD: values}, values.is_not_null())
        return reshaped(wrapped, struct_type([(TEXT_FIELD, old)]), new, wraps=True)
    raise ValueError(f"{old} does not go into {new}")
