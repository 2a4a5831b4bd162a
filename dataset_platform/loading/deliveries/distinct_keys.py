"""Fast path: a first pull in which no key repeats is appended, since it has no row to match."""

import polars as pl

from dataset_platform.config import fast_paths
from dataset_platform.conform.constraints import required_columns
from dataset_platform.conform.mapping import map_headers
from dataset_platform.errors import Rejected
from dataset_platform.loading.context import LoadContext
from dataset_platform.sources.pulls.row_writer import RowWriter


def has_distinct_keys(context: LoadContext, pull: RowWriter) -> bool:
    """Whether appending the pull gives what its mode would. That needs a key whose values are stored as they come."""
    config = context.config
    if not fast_paths.are_enabled() or not context.mode.has_one_row_per_key or context.pending.columns:
        return False
    if (
        pull.metadata.are_records
        or pull.is_full_snapshot
        or config.load.updated_at
        or config.load.on_invalid == "quarantine"
    ):
        return False
    try:
        names = map_headers(pull.column_names, config, {}, context.request.mapped)
    except Rejected:  # the load tells why
        return False
    if not {*config.key, *required_columns(config)} <= set(names):
        return False
    positions = [names.index(name) for name in config.key]
    if any(name in config.preparation or (name in config.columns and config.columns[name].type) for name in config.key):
        return False
    rows = pl.scan_parquet(pull.path, glob=False)
    dtypes = rows.collect_schema().dtypes()
    if len(dtypes) != len(names) or any(position in pull.metadata.text_types for position in positions):
        return False
    if not all(dtypes[position].is_integer() or dtypes[position] == pl.String for position in positions):
        return False
    is_one_integer = len(positions) == 1 and dtypes[positions[0]].is_integer()
    key = pl.nth(positions) if is_one_integer else pl.struct(pl.nth(positions)).hash()
    values = rows.select(key).collect(engine="streaming").to_series()
    return (values.set_sorted() if values.is_sorted() else values.sort()).n_unique() == len(values)
