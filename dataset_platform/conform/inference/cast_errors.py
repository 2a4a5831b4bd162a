"""Which texts of a column gave no value, and how to tell the user why."""

import polars as pl

from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.schema.types import BINARY, TIMESTAMP_TZ, ColumnType

NULL_WORDS = ["", "NULL", "N/A", "NA", "#N/A", r"\N"]
"""These mean null, in any case, in every column that is not text."""


def failed_casts(text: pl.Series, values: pl.Series) -> pl.Series:
    """Where text gave no value, and is not a word for null."""
    is_lost = values.is_null() & text.is_not_null()
    return is_lost & ~text.str.to_uppercase().is_in(NULL_WORDS) if is_lost.any() else is_lost


def describe_cast_error(spec: ColumnSpec, column_type: ColumnType, values: pl.Series) -> tuple[str, str]:
    """The reason and the fix for values that do not fit the column's type."""
    settings = spec.settings
    reason = f"is not {column_type.with_article}"
    fix = spec.fix
    if column_type == BINARY:
        reason = "is not base64, as a binary column needs"
    elif spec.numeric and not spec.type:
        reason = "is not a number"
        fix = "Fix the file or its layout."
    elif column_type.is_temporal and spec.format:
        reason += f" in format {spec.format}"
    elif settings.locale and (column_type.is_number or column_type.is_temporal):
        reason += f" in locale {settings.locale}"
    if column_type == TIMESTAMP_TZ and settings.timezone != "UTC":
        reason += f", or is a time that clocks in {settings.timezone} skip or repeat"
    if column_type.is_temporal and values.str.contains(r"[.,][0-9]{6}0*[1-9]").all():
        reason = "is finer than a microsecond"
        fix = f"To keep it, declare {spec.setting}.type: string."
    elif column_type.is_temporal and not spec.format:
        fix = f"Fix the data, or set the date format in {spec.setting}.format, or change the column's type."
    if column_type.is_number and not spec.format and values.str.contains(r"^(?:\+|-?0)[0-9]+$").all():
        fix = f"To keep its zeros or sign, declare {spec.setting}.type: string; to drop them, format: padded."
    return reason, fix
