"""Puts arrays, structs and maps together from their parts, and gives stored ones a wider type."""

from collections.abc import Mapping

import polars as pl

from dataset_platform.readers.cells import null_unless
from dataset_platform.readers.shapes import TEXT_FIELD
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import UNKNOWN, ColumnType, struct_type


def build_arrays(elements: pl.Series, lengths: pl.Series) -> pl.Series:
    """A null length makes a null array."""
    import pyarrow as pa

    offsets = pl.concat([pl.Series([0]), lengths.cast(pl.Int64).fill_null(0).cum_sum().alias("")])
    values, mask = elements.rechunk().to_arrow(), lengths.is_null().rechunk().to_arrow()
    return pl.Series(pa.LargeListArray.from_arrays(offsets.rechunk().to_arrow(), values, mask=mask))


def build_structs(fields: Mapping[str, pl.Series], present: pl.Series) -> pl.Series:
    return null_unless(pl.DataFrame(dict(fields)).to_struct(), present)


def build_maps(keys: pl.Series, values: pl.Series, lengths: pl.Series) -> pl.Series:
    entries = pl.DataFrame({"key": keys, "value": values}).to_struct()
    return build_arrays(entries, lengths).cast(pl.Map(keys.dtype, values.dtype))


def merge_nested_types(stored: ColumnType, new: ColumnType) -> ColumnType:
    """The stored type, with the new one's fields added and its unknown places filled."""
    if stored == UNKNOWN:
        return new
    if stored.kind != new.kind or not stored.is_nested:
        return stored
    if stored.kind == "struct":
        fields, lower = stored.fields, {name.lower() for name in stored.field_names}
        fields |= {
            name: merge_nested_types(fields[name], child) for name, child in new.fields.items() if name in fields
        }
        return struct_type([*fields.items(), *(item for item in new.fields.items() if item[0].lower() not in lower)])
    return ColumnType(stored.kind, children=tuple(map(merge_nested_types, stored.children, new.children)))


def reshape_nested(values: pl.Series, old: ColumnType, new: ColumnType, *, wraps: bool = False) -> pl.Series:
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
            name: reshape_nested(own[name] if name in known else values, known.get(name, UNKNOWN), child, wraps=wraps)
            for name, child in new.fields.items()
        }
        return build_structs(parts, values.is_not_null())
    if old.kind == new.kind != "struct":
        entries = pl.select(pl.lit(values).map.entries()).to_series() if old.kind == "map" else values
        lengths = entries.list.len()
        elements = entries.filter(lengths > 0).explode()
        leaves = elements.struct.unnest().get_columns() if old.kind == "map" else [elements]
        *keys, items = (
            reshape_nested(*each, wraps=wraps) for each in zip(leaves, old.children, new.children, strict=True)
        )
        return build_maps(keys[0], items, lengths) if keys else build_arrays(items, lengths)
    if wraps and new.kind == "array":
        lengths = null_unless(values.is_not_null().cast(pl.Int64), values.is_not_null())
        return build_arrays(reshape_nested(values.drop_nulls(), old, new.children[0], wraps=True), lengths)
    if wraps and new.kind == "struct" and not old.is_nested:
        wrapped = build_structs({TEXT_FIELD: values}, values.is_not_null())
        return reshape_nested(wrapped, struct_type([(TEXT_FIELD, old)]), new, wraps=True)
    raise ValueError(f"{old} does not go into {new}")
