"""Tells which incoming rows the table has, by their values. Equal rows count as often as they occur."""

import polars as pl

from dataset_platform.conform.constraints import default_values
from dataset_platform.loading.context import LoadContext
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.dtypes import dtype_of

PARTITION_ROWS = 500_000
"""How many hashes are sorted at a time, which bounds the memory."""


def row_hash(context: LoadContext, columns: Columns) -> pl.Expr:
    """A hash over these columns that is the same for an incoming row and its stored copy. It holds for one process.

    A column without a type has no values, and is left out.
    """
    stored = context.pending.columns
    declared = {name: column for name, column in context.config.columns.items() if name in stored}
    defaults = default_values(context.config.model_copy(update={"columns": declared}), stored)
    cells = []
    for name, column in columns.items():
        if column.type and name in stored and stored[name].type:
            values = pl.col(name).fill_null(defaults[name]) if name in defaults else pl.col(name)
            cells.append(values.cast(dtype_of(column.type), strict=False))
    return pl.struct(cells).hash() if cells else pl.repeat(0, pl.len(), dtype=pl.UInt64)


def collect(rows: pl.LazyFrame, values: pl.Expr) -> pl.Series:
    return rows.select(values).collect(engine="streaming").to_series().rechunk()


def occurrence(values: pl.Series) -> pl.Series:
    """For each value, how many equal ones come before it."""
    return values.rank("ordinal") - values.rank("min")


def is_among(hashes: pl.Series, others: pl.Series, *, shares_partners: bool = False) -> pl.Series:
    """Whether each hash has a partner in `others`. Of equal ones the first get the partners, unless all share them."""
    found = pl.repeat(False, len(hashes), eager=True)
    step = 2**64 // (1 + max(len(hashes), len(others)) // PARTITION_ROWS) + 1
    for first in range(0, 2**64, step):
        first_hash, last_hash = (pl.lit(bound, pl.UInt64) for bound in (first, min(first + step, 2**64) - 1))
        positions = hashes.is_between(first_hash, last_hash).arg_true()
        values = hashes.gather(positions)
        ordered = others.filter(others.is_between(first_hash, last_hash)).sort()
        partners = ordered.search_sorted(values, "right") - ordered.search_sorted(values, "left")
        found.scatter(positions, partners > (0 if shares_partners else occurrence(values)))
    return found
