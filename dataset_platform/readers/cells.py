"""Text cells of any format: trimmed, and null where they are empty."""

import polars as pl

from dataset_platform.config.models.source import Format


def clean_cells(cells: pl.DataFrame, settings: Format) -> pl.DataFrame:
    return empty_to_null(cells.select(pl.all().str.strip_chars()) if settings.trim else cells, settings)


def empty_to_null(cells: pl.DataFrame, settings: Format) -> pl.DataFrame:
    def filled(text: pl.Series) -> pl.Series:
        is_empty = text.is_in(["", *settings.null_values]) if settings.null_values else text == ""
        return null_unless(text, ~is_empty).alias(text.name) if is_empty.any() else text

    return pl.DataFrame([filled(column) if column.dtype == pl.String else column for column in cells])


def has_values(cells: pl.DataFrame) -> pl.Series:
    """Which rows are not empty."""
    filled = (cells.to_series().str.strip_chars() != "").fill_null(False)
    if filled.all():
        return filled
    return cells.select(pl.any_horizontal((pl.all().str.strip_chars() != "").fill_null(False))).to_series()


def null_unless(values: pl.Series, condition: pl.Series) -> pl.Series:
    if len(condition) == len(values) and not condition.null_count() and condition.all():
        return values
    return pl.select(pl.when(condition).then(values)).to_series()
