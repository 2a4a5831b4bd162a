"""Nested values: building arrays, structs and maps from their parts, and schema evolution inside a nested type."""

from collections.abc import Callable, Mapping
from functools import partial

import polars as pl

from dataset_platform.readers.cells import null_unless
from dataset_platform.readers.shapes import TEXT_FIELD
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import UNKNOWN, ColumnType, struct_type

EMPTY_ARRAY = ColumnType("array", children=(UNKNOWN,))
"""The type of arrays that have had no element with a value."""

ConvertLeaf = Callable[[pl.Series, ColumnType, ColumnType], pl.Series]
"""Converts values that are not nested from the first type to the second."""
_Reshape = Callable[[pl.Series, ColumnType, ColumnType], pl.Series]


def build_arrays(elements: pl.Series, lengths: pl.Series) -> pl.Series:
    """Cut the elements into arrays of the given lengths. A null length makes a null array."""
    import pyarrow as pa

    offsets = pl.concat([pl.Series([0]), lengths.cast(pl.Int64).fill_null(0).cum_sum().alias("")])
    values = elements.rechunk().to_arrow()
    is_null = lengths.is_null().rechunk().to_arrow()
    return pl.Series(pa.LargeListArray.from_arrays(offsets.rechunk().to_arrow(), values, mask=is_null))


def build_structs(fields: Mapping[str, pl.Series], is_present: pl.Series) -> pl.Series:
    return null_unless(pl.DataFrame(dict(fields)).to_struct(), is_present)


def build_maps(keys: pl.Series, values: pl.Series, lengths: pl.Series) -> pl.Series:
    entries = pl.DataFrame({"key": keys, "value": values}).to_struct()
    return build_arrays(entries, lengths).cast(pl.Map(keys.dtype, values.dtype))


def merge_nested_types(stored: ColumnType, new: ColumnType) -> ColumnType:
    """The stored type, with the new type's extra fields added and its unknown parts filled in."""
    if stored == UNKNOWN:
        return new
    if stored.kind != new.kind or not stored.is_nested:
        return stored
    if stored.kind != "struct":
        return ColumnType(stored.kind, children=tuple(map(merge_nested_types, stored.children, new.children)))
    fields = stored.fields
    stored_names = {name.lower() for name in fields}
    for name, child in new.fields.items():
        if name in fields:
            fields[name] = merge_nested_types(fields[name], child)
        elif name.lower() not in stored_names:
            fields[name] = child
    return struct_type(list(fields.items()))


def wrapped_like(stored: ColumnType, source: ColumnType) -> ColumnType:
    """The stored type inside the arrays and structs that the source has gained, as when an XML child repeats."""
    if stored == UNKNOWN:
        return stored
    if source.kind == "array":
        element = stored.children[0] if stored.kind == "array" else stored
        return ColumnType("array", children=(wrapped_like(element, source.children[0]),))
    if source.kind == "struct" and stored.kind == "struct":
        fields = source.fields
        return struct_type([(name, wrapped_like(old, fields.get(name, old))) for name, old in stored.fields.items()])
    if source.kind == "struct" and not stored.is_nested and TEXT_FIELD in source.fields:
        return struct_type([(TEXT_FIELD, stored)])
    return stored


def reshape_nested(
    values: pl.Series, old: ColumnType, new: ColumnType, *, wraps: bool = False, convert_leaf: ConvertLeaf | None = None
) -> pl.Series:
    """The values in the nesting of the new type. Raises ValueError if they do not fit.

    With `wraps`, a single value may become an array of one element, or the text field of a struct, as XML needs, and an
    empty array may become a null object. Without `convert_leaf`, the leaves keep their types.
    """
    reshape = partial(reshape_nested, wraps=wraps, convert_leaf=convert_leaf)
    if old == new:
        return values
    if not (old.is_nested or new.is_nested or old == UNKNOWN):
        return convert_leaf(values, old, new) if convert_leaf else values
    if old == UNKNOWN:
        return pl.Series(dtype=dtype_of(new)).clear(len(values))
    if old.kind == new.kind:
        if old.kind != "struct":
            return _reshape_collection(values, old, new, reshape)
        if old.fields.keys() <= new.fields.keys():
            return _reshape_struct(values, old, new, reshape)
    if wraps and old == EMPTY_ARRAY and new.kind in ("struct", "map") and not values.list.len().sum():
        return reshape(values, UNKNOWN, new)
    if wraps and new.kind == "array":
        lengths = null_unless(values.is_not_null().cast(pl.Int64), values.is_not_null())
        return build_arrays(reshape(values.drop_nulls(), old, new.children[0]), lengths)
    if wraps and new.kind == "struct" and not old.is_nested:
        wrapped = build_structs({TEXT_FIELD: values}, values.is_not_null())
        return reshape(wrapped, struct_type([(TEXT_FIELD, old)]), new)
    raise ValueError(f"{old} does not go into {new}")


def rename_fields(values: pl.Series, old: ColumnType, new: ColumnType) -> pl.Series:
    """The values in a type that differs only in the names of its fields."""
    if old == new:
        return values
    if old.kind != "struct":
        return _reshape_collection(values, old, new, rename_fields)
    fields = map(rename_fields, values.struct.unnest(), old.children, new.children)
    return build_structs(dict(zip(new.field_names, fields, strict=True)), values.is_not_null())


def _reshape_struct(values: pl.Series, old: ColumnType, new: ColumnType, reshape: _Reshape) -> pl.Series:
    old_values = values.struct.unnest()
    old_types = old.fields
    fields = {}
    for name, new_type in new.fields.items():
        field_values = old_values[name] if name in old_types else pl.Series(dtype=dtype_of(UNKNOWN)).clear(len(values))
        fields[name] = reshape(field_values, old_types.get(name, UNKNOWN), new_type)
    return build_structs(fields, values.is_not_null())


def _reshape_collection(values: pl.Series, old: ColumnType, new: ColumnType, reshape: _Reshape) -> pl.Series:
    """For arrays and maps."""
    entries = pl.select(pl.lit(values).map.entries()).to_series() if old.kind == "map" else values
    lengths = entries.list.len()
    elements = entries.filter(lengths > 0).explode()
    if old.kind == "array":
        return build_arrays(reshape(elements, old.children[0], new.children[0]), lengths)
    keys, items = elements.struct.unnest().get_columns()
    keys = reshape(keys, old.children[0], new.children[0])
    items = reshape(items, old.children[1], new.children[1])
    return build_maps(keys, items, lengths)
