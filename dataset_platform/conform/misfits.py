"""Words for text that does not fit its column's type."""

import polars as pl

from dataset_platform.conform.expectation import ColumnSpec
from dataset_platform.schema.types import BINARY, TIMESTAMP_TZ, ColumnType


def _describe_cast_error(expected: ColumnSpec, column_type: ColumnType, values: pl.Series) -> tuple[str, str]:
    """The reason, and how to mend it."""
    settings = expected.settings
    reason, fix = f"is not {column_type.with_article}", expected.fix
    if column_type == BINARY:
        reason = "is not base64, as a binary column needs"
    elif expected.numeric and not expected.type:
        reason, fix = "is not a number", "Mend the file or its layout."
    elif column_type.is_temporal and expected.format:
        reason += f" in format {expected.format}"
    elif settings.locale and (column_type.is_number or column_type.is_temporal):
        reason += f" in locale {settings.locale}"
    if column_type == TIMESTAMP_TZ and settings.timezone != "UTC":
        reason += f", or is a time that clocks in {settings.timezone} skip or repeat"
    if column_type.is_temporal and values.str.contains(r"[.,][0-9]{6}0*[1-9]").all():
        reason, fix = "is finer than a microsecond", f"To keep it, declare {expected.setting}.type: string."
    elif column_type.is_temporal and not expected.format:
        fix = f"Mend the file, or state how it writes dates in {expected.setting}.format, or change its type."
    if column_type.is_number and not expected.format and values.str.contains(r"^(?:\+|-?0)[0-9]+$").all():
        fix = f"To keep its zeros or sign, declare {expected.setting}.type: string; to drop them, format: padded."
    return reason, fix
