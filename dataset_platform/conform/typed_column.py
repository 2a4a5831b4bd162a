"""Lossless casts of columns that have a type already, as those of Parquet files, databases and stored tables do."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

import polars as pl

from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.inference.numbers import cast_number
from dataset_platform.conform.inference.timestamps import cast_timestamp, timestamp_parts
from dataset_platform.conform.nested import merge_nested_types, rename_fields, reshape_nested, wrapped_like
from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.conform.widening import TypeWidener, items_of
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.cells import null_unless
from dataset_platform.schema import types
from dataset_platform.schema.dtypes import column_type_of, dtype_of
from dataset_platform.schema.types import ColumnType

_NESTED_LEAF_CASTS = {(types.INTEGER, types.LONG), (types.LONG, types.INTEGER), (types.FLOAT, types.DOUBLE)}
"""The casts that are tried inside a nested value, besides those between decimals."""


class TypedConverter:
    """The `ColumnConverter` for typed values. It infers nothing, so it has no formats, ambiguities or notes."""

    def __init__(self, spec: ColumnSpec) -> None:
        self.spec = spec
        self.type = spec.type
        self.needs_second_pass = False
        self._has_started = False
        self._wideners: dict[str, TypeWidener] = {}
        """By the name of the column or the path of a field."""

    def convert(
        self, values: pl.Series, lines: pl.Series, row_errors: RowErrors, native: pl.Series | None = None
    ) -> pl.Series | None:
        spec = self.spec
        if values.dtype == pl.Null:
            return pl.Series(dtype=dtype_of(self.type)).clear(len(values)) if self.type else None
        try:
            source_type = column_type_of(values.dtype)
            storable = _as_storable(values, source_type)
        except (ValueError, pl.exceptions.InvalidOperationError):
            raise Rejected(Finding(f"has type {values.dtype}, which no table can store", column=spec.name)) from None
        if source_type.has_fields and spec.value_kind != "stored":
            named = spec.field_namer.renamed_type(source_type, self.type or types.UNKNOWN, is_declared=spec.declared)
            storable = rename_fields(storable, source_type, named)
            source_type = named
        if self.type and spec.widens and spec.follows_nesting and not spec.keeps_nesting:
            self.type = wrapped_like(self.type, source_type)
        if not (self.type and spec.declared):
            self.type = merge_nested_types(self.type or types.UNKNOWN, source_type)
        has_started = self._has_started
        self._has_started = True
        if values.null_count() == len(values):
            return pl.Series(dtype=dtype_of(self.type)).clear(len(values))
        cast = self._cast(storable, source_type, self.type)
        if spec.widens and cast.null_count() > storable.null_count():
            wider = self._wider_type(storable, source_type, self.type, spec.name)
            self.needs_second_pass |= has_started and wider != self.type
            self.type = wider
            cast = self._cast(storable, source_type, wider)
        if cast.null_count() > values.null_count():
            reason = f"does not fit {self.type.with_article} exactly"
            if self.type.is_temporal:
                reason += " (whole microseconds in years 1 to 9999)"
            row_errors.add(cast.is_null() & values.is_not_null(), values, lines, spec.name, reason, spec.fix)
        return cast

    def freeze(self) -> None:
        self.needs_second_pass = False

    def inferred_formats(self) -> dict[str, str]:
        return {}

    def ambiguities(self) -> list[Finding]:
        return []

    def notes(self) -> list[Finding]:
        return []

    def _wider_type(self, values: pl.Series, source: ColumnType, target: ColumnType, path: str) -> ColumnType:
        """The target type, with each of its leaves as wide as the values need."""
        if _are_one_family(source, target):
            widener = self._wideners.setdefault(path, TypeWidener(replace(self.spec, name=path, type=target)))
            cast = partial(_cast_normalized, timezone=self.spec.settings.timezone)
            return widener.cast(_normalize(values, source), target, cast, source)[1]
        if source.kind != target.kind or not target.is_nested:
            return target
        if target.kind != "struct":
            items = self._wider_type(items_of(values, source), source.children[-1], target.children[-1], path)
            return replace(target, children=(*target.children[:-1], items))
        fields = target.fields
        for field, (name, field_type) in zip(values.struct.unnest(), source.fields.items(), strict=True):
            fields[name] = self._wider_type(field, field_type, fields[name], f"{path}.{name}")
        return types.struct_type(list(fields.items()))

    def _cast(self, values: pl.Series, source: ColumnType, target: ColumnType) -> pl.Series:
        """Null where a value would change. Rejects the file if no value of the source type could fit."""
        if source == target:
            return values
        if _are_one_family(source, target):
            return cast_scalars(values, source, target, self.spec.settings.timezone)
        if source == types.BOOLEAN and target.is_number and self.spec.keeps_earlier_format:  # an older original
            return values.cast(pl.Int32).cast(dtype_of(target))
        if target == types.STRING and self.spec.declared and not source.is_nested and source != types.BINARY:
            return values.cast(pl.String)
        if target.is_nested:
            with suppress(ValueError):
                reshaped = reshape_nested(values, source, target, wraps=self.spec.value_kind == "stored")
                leaves = column_type_of(reshaped.dtype)
                if _can_cast_leaves(leaves, column_type_of(dtype_of(target)), widens=self.spec.widens):
                    return _cast_exactly(reshaped, dtype_of(target))
        reason = f"is {source.with_article}, and the dataset's column is {target.with_article}"
        raise Rejected(Finding(reason, column=self.spec.name, fix=self.spec.fix))


def cast_scalars(values: pl.Series, source: ColumnType, target: ColumnType, timezone: str) -> pl.Series:
    """Cast between number types, or between temporal types. Null where a value would change."""
    if target in (types.INTEGER, types.LONG) and source.kind != "decimal":
        return _cast_exactly(values, dtype_of(target))
    return _cast_normalized(_normalize(values, source), target, timezone)


def _normalize(values: pl.Series, source: ColumnType) -> pl.Series:
    """Numbers or timestamps in the normalized form of their `ValueParser`."""
    if source.is_number:
        return values.cast(pl.String)
    if source == types.TIMESTAMP_TZ:
        return timestamp_parts(values.dt.replace_time_zone(None), offset=0)
    return timestamp_parts(values.cast(pl.Datetime("us")))


def _cast_normalized(normalized: pl.Series, target: ColumnType, timezone: str) -> pl.Series:
    return cast_number(normalized, target) if target.is_number else cast_timestamp(normalized, target, timezone)


def _are_one_family(source: ColumnType, target: ColumnType) -> bool:
    return (source.is_number and target.is_number) or (source.is_temporal and target.is_temporal)


def _as_storable(values: pl.Series, column_type: ColumnType) -> pl.Series:
    """The values in the dtype that a table has for their column type. Null where that would change a value."""
    if values.dtype in (pl.Time, pl.Duration):
        return values.dt.to_string("iso")
    dtype = dtype_of(column_type)
    if values.dtype != dtype:
        may_lose_precision = values.dtype.is_temporal() or values.dtype.is_nested()
        values = _cast_exactly(values, dtype) if may_lose_precision else values.cast(dtype)
    if column_type.is_temporal:
        earliest, latest = pl.Series([datetime.min, datetime.max]).cast(values.dtype).to_physical()
        return null_unless(values, values.to_physical().is_between(earliest, latest))
    return values


def _cast_exactly(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Null where a value does not survive the round trip."""
    cast = values.cast(dtype, strict=False)
    return null_unless(cast, cast.cast(values.dtype, strict=False).eq_missing(values))


def _can_cast_leaves(source: ColumnType, target: ColumnType, *, widens: bool) -> bool:
    if source.is_nested and source.kind == target.kind:
        return all(map(partial(_can_cast_leaves, widens=widens), source.children, target.children))
    if widens and ((source.is_number and target.is_number) or {source, target} == {types.DATE, types.TIMESTAMP}):
        return True
    are_decimals = source.kind == "decimal" and target.kind == "decimal"
    return source == target or are_decimals or (source, target) in _NESTED_LEAF_CASTS
