"""Cleans the text cells of any format: trims them, and makes empty ones null."""

import polars as pl

from dataset_platform.config.models.source import Format


def clean_cells(cells: pl.DataFrame, settings: Format) -> pl.DataFrame:
    """Apply the settings `trim` and `null_values`. Every reader of text calls this."""
    if settings.trim:
        cells = cells.select(pl.all().str.strip_chars())
    return empty_to_null(cells, settings)


def empty_to_null(cells: pl.DataFrame, settings: Format) -> pl.DataFrame:
    """Make empty text and the `null_values` null. Columns of other types stay as they are."""

    def with_nulls(text: pl.Series) -> pl.Series:
        is_empty = text.is_in(["", *settings.null_values]) if settings.null_values else text == ""
        return null_unless(text, ~is_empty).alias(text.name) if is_empty.any() else text

    return pl.DataFrame([with_nulls(column) if column.dtype == pl.String else column for column in cells])


def has_values(cells: pl.DataFrame) -> pl.Series:
    """Which rows have a cell that is not blank."""
    has_first_cell = (cells.to_series().str.strip_chars() != "").fill_null(False)
    if has_first_cell.all():
        return has_first_cell
    return cells.select(pl.any_horizontal((pl.all().str.strip_chars() != "").fill_null(False))).to_series()


def null_unless(values: pl.Series, condition: pl.Series) -> pl.Series:
    """The values where the condition is true, and null elsewhere."""
    if len(condition) == len(values) and not condition.null_count() and condition.all():
        return values
    return pl.select(pl.when(condition).then(values)).to_series()
