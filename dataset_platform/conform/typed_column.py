"""Fits a column that already has a type into another one, if every value survives."""

from contextlib import suppress
from datetime import datetime

import polars as pl

from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.inference.numbers import cast_number
from dataset_platform.conform.inference.timestamps import cast_timestamp, timestamp_parts
from dataset_platform.conform.nested import merge_nested_types, reshape_nested
from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.cells import null_unless
from dataset_platform.schema import types
from dataset_platform.schema.dtypes import column_type_of, dtype_of
from dataset_platform.schema.types import ColumnType

_WIDER = {(types.INTEGER, types.LONG), (types.LONG, types.INTEGER), (types.FLOAT, types.DOUBLE)}


class TypedConverter:
    needs_second_pass = False

    def __init__(self, expected: ColumnSpec) -> None:
        self.spec = expected
        self.type = expected.type

    def convert(
        self, values: pl.Series, lines: pl.Series, faults: RowErrors, native: pl.Series | None = None
    ) -> pl.Series | None:
        expected = self.spec
        if values.dtype == pl.Null:
            return pl.Series(dtype=dtype_of(self.type)).clear(len(values)) if self.type else None
        try:
            own_type = column_type_of(values.dtype)
            held = _held(values, own_type)
        except (ValueError, pl.exceptions.InvalidOperationError):
            raise Rejected(Finding(f"has type {values.dtype}, which no table holds", column=expected.name)) from None
        self.type = (
            self.type if self.type and expected.declared else merge_nested_types(self.type or types.UNKNOWN, own_type)
        )
        if values.null_count() == len(values):
            return pl.Series(dtype=dtype_of(self.type)).clear(len(values))
        fitted = self._fit(held, own_type, self.type)
        if fitted.null_count() > values.null_count():
            limits = " (whole microseconds in years 1 to 9999)" if self.type.is_temporal else ""
            reason = f"does not fit {self.type.with_article} exactly{limits}"
            faults.add(fitted.is_null() & values.is_not_null(), values, lines, expected.name, reason, expected.fix)
        return fitted

    def freeze(self) -> None:
        """Its types leave nothing to judge."""

    def inferred_formats(self) -> dict[str, str]:
        return {}

    def ambiguities(self, beside_commas: bool) -> list[Finding]:
        return []

    def notes(self) -> list[Finding]:
        return []

    def _fit(self, values: pl.Series, own: ColumnType, wanted: ColumnType) -> pl.Series:
        if own == wanted:
            return values
        if wanted in (types.INTEGER, types.LONG) and own.is_number and own.kind != "decimal":
            return _cast_exactly(values, dtype_of(wanted))
        if own.is_number and wanted.is_number:
            return cast_number(values.cast(pl.String), wanted)
        if own.is_temporal and wanted.is_temporal:
            local = values.dt.replace_time_zone(None) if own == types.TIMESTAMP_TZ else values.cast(pl.Datetime("us"))
            plain = timestamp_parts(local, 0 if own == types.TIMESTAMP_TZ else None, True)
            return cast_timestamp(plain, wanted, self.spec.settings.timezone)
        if wanted == types.STRING and self.spec.declared and not own.is_nested and own != types.BINARY:
            return values.cast(pl.String)
        if wanted.is_nested:
            with suppress(ValueError):
                shaped = reshape_nested(values, own, wanted, wraps=self.spec.value_kind == "stored")
                if _same_shape(column_type_of(shaped.dtype), column_type_of(dtype_of(wanted))):
                    return _cast_exactly(shaped, dtype_of(wanted))
        reason = f"is {own.with_article}, and the dataset's column is {wanted.with_article}"
        raise Rejected(Finding(reason, column=self.spec.name, fix=self.spec.fix))


def _held(values: pl.Series, column_type: ColumnType) -> pl.Series:
    """The values in their column type's own form; null where that would change one."""
    if values.dtype in (pl.Time, pl.Duration):
        return values.dt.to_string("iso")
    if values.dtype != dtype_of(column_type):
        is_exact = not values.dtype.is_temporal() and not values.dtype.is_nested()
        values = values.cast(dtype_of(column_type)) if is_exact else _cast_exactly(values, dtype_of(column_type))
    if column_type.is_temporal:
        low, high = pl.Series([datetime.min, datetime.max]).cast(values.dtype).to_physical()
        return null_unless(values, values.to_physical().is_between(low, high))
    return values


def _cast_exactly(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    cast = values.cast(dtype, strict=False)
    return null_unless(cast, cast.cast(values.dtype, strict=False).eq_missing(values))


def _same_shape(own: ColumnType, wanted: ColumnType) -> bool:
    if not own.is_nested or own.kind != wanted.kind:
        return own == wanted or (own, wanted) in _WIDER or own.kind == wanted.kind == "decimal"
    return all(map(_same_shape, own.children, wanted.children))
