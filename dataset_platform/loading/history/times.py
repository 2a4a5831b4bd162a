"""The instants that versions are valid from and to."""

from datetime import UTC, datetime, timedelta

import polars as pl

from dataset_platform.config.dataset import DatasetConfig
from dataset_platform.errors import Finding, Rejected
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.types import TIMESTAMP_TZ

INSTANT = pl.Datetime("us", "UTC")
TICK = timedelta(microseconds=1)
BEGINNING = datetime(1900, 1, 1, tzinfo=UTC)
"""What a row without updated_at is valid from."""


def instant(local: pl.Expr, config: DatasetConfig) -> pl.Expr:
    """An hour that the clocks repeat is the first. One that they skip is the hour after."""
    zone, local = config.source.format.timezone, local.cast(pl.Datetime("us"))
    readings = (
        each.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for each in (local, local + timedelta(hours=1), local + timedelta(days=1))
    )
    return pl.coalesce(readings).dt.convert_time_zone("UTC")


def updated_at(config: DatasetConfig, columns: Columns) -> pl.Expr:
    name = config.load.updated_at
    column_type = columns[name].type if name in columns else None
    if name is None or column_type is None:
        return pl.lit(BEGINNING, INSTANT)
    if not column_type.is_temporal:
        reason = f"is {column_type.with_article}, and mode history needs a date or a time in load.updated_at"
        fix = f"Declare columns.{name}.type, with a format such as epoch_seconds, or leave load.updated_at out."
        raise Rejected(Finding(reason, column=name, fix=fix))
    return (pl.col(name) if column_type == TIMESTAMP_TZ else instant(pl.col(name), config)).fill_null(BEGINNING)
