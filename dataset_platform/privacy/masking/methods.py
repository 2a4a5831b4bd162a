"""One way to mask one column.

The methods. What one gives depends on the value, the mask and the key, never on the table.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

import polars as pl

from dataset_platform.config.models.masking import ColumnMask
from dataset_platform.privacy.masking.key import MaskingKey, draw
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import BINARY, STRING, ColumnType, parse_literal


class MaskNotApplicable(Exception):
    """A method cannot mask a column. The words follow the method's name, and hold no value."""


@dataclass(frozen=True)
class MaskingMethod:
    apply: Callable[..., pl.Series]
    """Takes the column and, for a mask with `by`, that column too."""
    keeps_unique: bool
    longest: int = 0
    """The most characters that it gives, where that can be more than it took."""


SAFE_LENGTH = 32
"""128 bits: two of a trillion values have the same hash once in 10^15 tries."""
_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))


def method_of(mask: ColumnMask, column_type: ColumnType, key: MaskingKey) -> MaskingMethod:
    match mask.method:
        case "null":
            return MaskingMethod(lambda values: values.clear(len(values)), False)
        case "hash" if column_type in (STRING, BINARY):
            return _hash(mask.length or SAFE_LENGTH, column_type, key)
        case "hash" if column_type.kind in ("integer", "long") or (column_type.kind, column_type.scale) == (
            "decimal",
            0,
        ):
            return _number_hash(mask, column_type, key)
        case "fake" if column_type == STRING:
            from dataset_platform.privacy.masking.fakes import fake

            return fake(mask, key)
        case "redact" if not column_type.is_nested:
            return _redact(mask.with_, column_type)
        case "partial" if column_type == STRING:
            return _partial(mask.first, (0 if mask.first else 4) if mask.last is None else mask.last)
        case "date_shift" if column_type.is_temporal:
            return MaskingMethod(lambda values, by=None: _shifted(values, by, mask.days, key), mask.by is None)
    raise MaskNotApplicable(f"does not apply to {column_type.with_article}. Use {_fitting(column_type)}")


def _fitting(column_type: ColumnType) -> str:
    if column_type.is_nested:
        return "null or exclude_columns"
    if column_type == STRING:
        return "hash, fake, partial, redact or null"
    own = {"integer": "hash, ", "long": "hash, ", "binary": "hash, "}.get(column_type.kind, "")
    return f"{'date_shift, ' if column_type.is_temporal else own}redact or null"


def _hash(length: int, column_type: ColumnType, key: MaskingKey) -> MaskingMethod:
    def apply(values: pl.Series) -> pl.Series:
        return key.digests(values, "hash").bin.encode("hex").str.head(length).cast(dtype_of(column_type))

    return MaskingMethod(apply, length >= SAFE_LENGTH, length)


def _number_hash(mask: ColumnMask, column_type: ColumnType, key: MaskingKey) -> MaskingMethod:
    if mask.length:
        raise MaskNotApplicable("takes a length only for text")
    if column_type.kind == "decimal" and column_type.precision < 5:
        raise MaskNotApplicable(f"gives numbers of up to 5 digits, which {column_type.with_article} cannot hold")

    def apply(values: pl.Series) -> pl.Series:
        numbers = values.cast(pl.Int64, strict=False)
        if numbers.null_count() > values.null_count():
            raise MaskNotApplicable("met a number that is too large for a long")
        hashed = key.permute(numbers).cast(values.dtype, strict=False)
        if hashed.null_count() > values.null_count():
            raise MaskNotApplicable("gives numbers of up to 32,767, which the column cannot hold")
        return hashed

    return MaskingMethod(apply, True)


def _redact(text: str | None, column_type: ColumnType) -> MaskingMethod:
    if text is None and column_type != STRING:
        raise MaskNotApplicable(f'needs "with", the value to put in {column_type.with_article}')
    try:
        value = parse_literal("***" if text is None else text, column_type)
    except ValueError as error:
        raise MaskNotApplicable(f'has a wrong "with": {error}') from None

    def apply(values: pl.Series) -> pl.Series:
        return pl.select(pl.when(values.is_not_null()).then(pl.lit(value, dtype_of(column_type)))).to_series()

    return MaskingMethod(apply, False, len(value) if isinstance(value, str) else 0)


def _partial(first: int, last: int) -> MaskingMethod:
    text = pl.first()
    stars = text.str.replace_all("(?s).", "*")
    shown = text.str.head(first) + stars.str.slice(first + last) + text.str.tail(last)
    masked = pl.when(text.str.len_chars() > first + last).then(shown).otherwise(stars)
    return MaskingMethod(lambda values: values.to_frame().select(masked).to_series(), False)


def _shifted(values: pl.Series, by: pl.Series | None, most: int, key: MaskingKey) -> pl.Series:
    """By whole days, and never by none. The first and the last day there are stand for "no date", and stay."""
    day = values.cast(pl.Date).cast(pl.Int64)
    if by is None:
        # Each run of days is rotated by its own amount, so that no two dates meet.
        span = most + 1
        shift = (day + draw(key.digests(day // span, "date runs"), most) + 1) % span - day % span
    else:
        shift = (
            draw(
                key.digests(by.cast(pl.Binary if by.dtype == pl.Binary else pl.String).fill_null(""), "date shifts"),
                2 * most,
            )
            - most
        )
        shift += (shift >= 0).cast(pl.Int64)
    is_real = ~day.is_in([_FIRST_DAY, _LAST_DAY])
    if (is_real & ~(day + shift).is_between(_FIRST_DAY, _LAST_DAY, closed="none")).any():
        raise MaskNotApplicable("would move a date out of the years 1 to 9999")
    return pl.select(values + pl.duration(days=pl.lit(shift * is_real.cast(pl.Int64)))).to_series().cast(values.dtype)
