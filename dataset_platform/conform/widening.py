"""Type widening: which wider type an inferred column takes when new values do not fit its stored type.

A column widens only if no stored or new value changes, and it never leaves its family: numbers stay numbers.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.inference.numbers import cast_number
from dataset_platform.readers.shapes import TEXT_FIELD
from dataset_platform.schema import types
from dataset_platform.schema.types import MAX_PRECISION, ColumnType, decimal_type

_NUMBER_PARTS = r"^-?(?<whole>[0-9]*)\.?(?<fraction>[0-9]*)(?:[eE](?<exponent>[-+]?[0-9]+))?$"
_MAX_EXACT_INTEGER = 2**53
"""Beyond this, a double has gaps between whole numbers."""
INTEGER_DIGITS = {"integer": 10, "long": 19}


@dataclass(frozen=True)
class _Digits:
    """What some numbers need from a type. The default is that of no numbers."""

    whole: int = 0
    scale: int = 0
    is_finite: bool = True
    fits_long: bool = True
    fits_double: bool = True

    @classmethod
    def of(cls, normalized: pl.Series) -> "_Digits":
        """Measure numbers in the normalized form of `NumberParser`, without nulls."""
        if normalized.is_empty():
            return cls()
        parts = normalized.str.extract_groups(_NUMBER_PARTS).struct.unnest()
        digits = pl.col("whole") + pl.col("fraction")
        point = pl.col("whole").str.len_bytes().cast(pl.Int64) + pl.col("exponent").cast(pl.Int64).fill_null(0)
        leading_zeros = digits.str.len_bytes() - digits.str.strip_chars_start("0").str.len_bytes()
        whole, scale = parts.select(
            whole=(point - leading_zeros).max().fill_null(0),
            scale=(digits.str.strip_chars_end("0").str.len_bytes() - point).max().fill_null(0),
        ).row(0)
        is_integer = normalized.str.contains(r"^-?[0-9]+$")
        integers = normalized.filter(is_integer).cast(pl.Int64, strict=False)
        has_gaps = integers.has_nulls() or not integers.is_between(-_MAX_EXACT_INTEGER, _MAX_EXACT_INTEGER).all()
        return cls(
            whole=max(whole, 0),
            scale=max(scale, 0),
            is_finite=not parts["whole"].has_nulls(),
            fits_long=not cast_number(normalized, types.LONG).has_nulls(),
            fits_double=not has_gaps and not cast_number(normalized, types.DOUBLE).has_nulls(),
        )

    def __or__(self, other: "_Digits") -> "_Digits":
        return _Digits(
            max(self.whole, other.whole),
            max(self.scale, other.scale),
            self.is_finite and other.is_finite,
            self.fits_long and other.fits_long,
            self.fits_double and other.fits_double,
        )


class TypeWidener:
    """Casts the chunks of one column, and widens its type where they need that and `ColumnSpec.widens` allows it.

    It does no work while the values fit. Earlier chunks must be cast again after a widening, which may widen further.
    """

    def __init__(self, spec: ColumnSpec) -> None:
        self._spec = spec
        self._digits: _Digits | None = None
        """Those of the stored values and of the new ones that have caused a widening."""

    def cast(
        self,
        normalized: pl.Series,
        column_type: ColumnType,
        cast: Callable[[pl.Series, ColumnType], pl.Series],
        source_type: ColumnType | None = None,
    ) -> tuple[pl.Series, ColumnType]:
        """The cast values and their type. `source_type` is the type that they have in their source, if any."""
        values = cast(normalized, column_type)
        while self._spec.widens and values.null_count() > normalized.null_count():
            outliers = normalized.filter(values.is_null() & normalized.is_not_null())
            wider = column_type
            if column_type.is_number:
                wider = self._wider_number(column_type, outliers, source_type)
            elif self._spec.type == types.DATE and column_type != types.TIMESTAMP_TZ:
                wider = types.TIMESTAMP_TZ if outliers.struct.field("offset").count() else types.TIMESTAMP
            if wider == column_type:
                break
            column_type = wider
            values = cast(normalized, column_type)
        return values, column_type

    def _wider_number(self, current: ColumnType, outliers: pl.Series, source_type: ColumnType | None) -> ColumnType:
        """If no type holds all outliers, one that holds most numbers may do. The rest are invalid."""
        if self._digits is None:
            self._digits = _Digits()
            for stored in self._spec.stored_values(self._spec.name):
                sample = pl.Series([stored.min(), stored.max()]) if stored.dtype.is_integer() else stored.unique()
                self._digits |= _Digits.of(sample.drop_nulls().cast(pl.String))
        fit_double = outliers.filter(cast_number(outliers, types.DOUBLE).is_not_null())
        fit_decimal = outliers.filter(outliers.str.contains(r"^-?[0-9]{0,19}(?:\.[0-9]{1,19})?$"))
        for numbers in (outliers, fit_double, fit_decimal):
            digits = self._digits | _Digits.of(numbers)
            wider = _number_type(digits, current, source_type) if len(numbers) else None
            if wider:
                self._digits = digits
                return wider
        return current


def cast_keys(keys: pl.LazyFrame, dtypes: Mapping[str, pl.DataType]) -> pl.LazyFrame:
    """Keys in the types of another table, without those that only a wider type holds: 2.5 must not match 2."""
    for name, dtype in keys.collect_schema().items():
        other = dtypes.get(name, dtype)
        if other != dtype and pl.String not in (dtype, other):
            keys = keys.filter(pl.col(name).cast(other, strict=False).cast(dtype, strict=False) == pl.col(name))
    return keys.with_columns(pl.col(name).cast(dtype, strict=False) for name, dtype in dtypes.items())


def widens_values(old: ColumnType, new: ColumnType) -> bool:
    """Whether values of the old type take another type or nesting in the new one. Added fields do not count."""
    if old == types.UNKNOWN:
        return False
    if old.kind != new.kind or not old.is_nested:
        return old != new
    if old.kind == "struct":
        new_fields = new.fields
        return any(widens_values(child, new_fields.get(name, types.UNKNOWN)) for name, child in old.fields.items())
    return any(map(widens_values, old.children, new.children))


def leaves_at(values: pl.Series, column_type: ColumnType, name: str, path: str) -> Iterator[pl.Series]:
    """The scalars at a path inside the values called `name`. As in `ColumnSpec.name`, only struct fields extend it."""
    if column_type.kind == "struct":
        for field, (field_name, field_type) in zip(values.struct.unnest(), column_type.fields.items(), strict=True):
            if path.startswith(f"{name}.{field_name}"):
                yield from leaves_at(field, field_type, f"{name}.{field_name}", path)
    elif column_type.is_nested:
        yield from leaves_at(items_of(values, column_type), column_type.children[-1], name, path)
    elif path in (name, f"{name}.{TEXT_FIELD}"):  # an XML element may be gaining an attribute
        yield values


def items_of(values: pl.Series, column_type: ColumnType) -> pl.Series:
    """The elements of all arrays, or the values of all maps."""
    lists = pl.select(pl.lit(values).map.values()).to_series() if column_type.kind == "map" else values
    return lists.filter(lists.list.len() > 0).explode()


def _number_type(digits: _Digits, current: ColumnType, source_type: ColumnType | None) -> ColumnType | None:
    """The type for numbers with these digits. A decimal stays a decimal, and a source's own decimal is followed."""
    is_whole = current.is_integer and digits.is_finite and not digits.scale
    if is_whole and digits.fits_long:
        return types.LONG
    source_decimal = source_type if source_type and source_type.kind == "decimal" else None
    stays_float = current in (types.FLOAT, types.DOUBLE)
    if digits.fits_double and current.kind != "decimal" and (stays_float or not source_decimal):
        return types.DOUBLE
    scale = max(digits.scale, current.scale)
    if not digits.is_finite or digits.whole + scale > MAX_PRECISION:
        return None
    if source_decimal is None:
        return decimal_type(MAX_PRECISION, scale)
    scale = min(max(scale, source_decimal.scale), MAX_PRECISION - digits.whole)
    current_whole = INTEGER_DIGITS.get(current.kind, current.precision - current.scale)
    whole = max(digits.whole, current_whole, source_decimal.precision - source_decimal.scale)
    return decimal_type(min(whole + scale, MAX_PRECISION), scale)
