"""Fits a column that already has a type into another one, if every value survives."""

from contextlib import suppress
from datetime import datetime

import polars as pl

from dataset_platform.conform.expectation import Expectation
from dataset_platform.conform.faults import Faults
from dataset_platform.conform.moments import fit_moment, plain_moments
from dataset_platform.conform.nested import joined, reshaped
from dataset_platform.conform.numbers import fit_number
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.cells import where
from dataset_platform.schema import types
from dataset_platform.schema.dtypes import dtype_of, type_holding
from dataset_platform.schema.types import ColumnType

_WIDER = {(types.INTEGER, types.LONG), (types.LONG, types.INTEGER), (types.FLOAT, types.DOUBLE)}


class TypedColumn:
    overturned = False

    def __init__(self, expected: Expectation) -> None:
        self.expected = expected
        self.type = expected.type

    def take(
        self, values: pl.Series, lines: pl.Series, faults: Faults, native: pl.Series | None = None
    ) -> pl.Series | None:
        expected = self.expected
        if values.dtype == pl.Null:
            return pl.Series(dtype=dtype_of(self.type)).clear(len(values)) if self.type else None
        try:
            own_type = type_holding(values.dtype)
            held = _held(values, own_type)
        except (ValueError, pl.exceptions.InvalidOperationError):
            raise Rejected(Finding(f"has type {values.dtype}, which no table holds", column=expected.name)) from None
        self.type = self.type if self.type and expected.declared else joined(self.type or types.UNKNOWN, own_type)
        if values.null_count() == len(values):
            return pl.Series(dtype=dtype_of(self.type)).clear(len(values))
        fitted = self._fit(held, own_type, self.type)
        if fitted.null_count() > values.null_count():
            limits = " (whole microseconds in years 1 to 9999)" if self.type.is_moment else ""
            reason = f"does not fit {self.type.with_article} exactly{limits}"
            faults.add(fitted.is_null() & values.is_not_null(), values, lines, expected.name, reason, expected.fix)
        return fitted

    def settle(self) -> None:
        """Its types leave nothing to judge."""

    def proofs(self) -> dict[str, str]:
        return {}

    def doubts(self, beside_commas: bool) -> list[Finding]:
        return []

    def notes(self) -> list[Finding]:
        return []

    def _fit(self, values: pl.Series, own: ColumnType, wanted: ColumnType) -> pl.Series:
        if own == wanted:
            return values
        if wanted in (types.INTEGER, types.LONG) and own.is_number and own.kind != "decimal":
            return _cast_exactly(values, dtype_of(wanted))
        if own.is_number and wanted.is_number:
            return fit_number(values.cast(pl.String), wanted)
        if own.is_moment and wanted.is_moment:
            local = values.dt.replace_time_zone(None) if own == types.TIMESTAMP_TZ else values.cast(pl.Datetime("us"))
            plain = plain_moments(local, 0 if own == types.TIMESTAMP_TZ else None, True)
            return fit_moment(plain, wanted, self.expected.settings.timezone)
        if wanted == types.STRING and self.expected.declared and not own.is_nested and own != types.BINARY:
            return values.cast(pl.String)
        if wanted.is_nested:
            with suppress(ValueError):
                shaped = reshaped(values, own, wanted, wraps=self.expected.values == "stored")
                if _same_shape(type_holding(shaped.dtype), type_holding(dtype_of(wanted))):
                    return _cast_exactly(shaped, dtype_of(wanted))
        reason = f"is {own.with_article}, and the dataset's column is {wanted.with_article}"
        raise Rejected(Finding(reason, column=self.expected.name, fix=self.expected.fix))


def _held(values: pl.Series, column_type: ColumnType) -> pl.Series:
    """The values in their column type's own form; null where that would change one."""
    if values.dtype in (pl.Time, pl.Duration):
        return values.dt.to_string("iso")
    if values.dtype != dtype_of(column_type):
        is_exact = not values.dtype.is_temporal() and not values.dtype.is_nested()
        values = values.cast(dtype_of(column_type)) if is_exact else _cast_exactly(values, dtype_of(column_type))
    if column_type.is_moment:
        low, high = pl.Series([datetime.min, datetime.max]).cast(values.dtype).to_physical()
        return where(values, values.to_physical().is_between(low, high))
    return values


def _cast_exactly(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    cast = values.cast(dtype, strict=False)
    return where(cast, cast.cast(values.dtype, strict=False).eq_missing(values))


def _same_shape(own: ColumnType, wanted: ColumnType) -> bool:
    if not own.is_nested or own.kind != wanted.kind:
        return own == wanted or (own, wanted) in _WIDER or own.kind == wanted.kind == "decimal"
    return all(map(_same_shape, own.children, wanted.children))
