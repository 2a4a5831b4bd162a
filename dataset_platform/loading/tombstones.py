"""The item of a delivery that lists keys which have gone from the source.

It is a pull file of the key columns alone, and is kept as an original. So a reload removes the rows again, and an
erasure finds a key in it as in any other pull. Its values are as the table stored them: prepared and typed.
"""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from dataset_platform.conform.mapping import map_headers
from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.conform.row_errors import values_as_text
from dataset_platform.conform.widening import cast_keys
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.delivery import LoadItem
from dataset_platform.loading.prepared_keys import steps_added_since
from dataset_platform.readers.internal_formats import PULL_METADATA_KEY, PullMetadata
from dataset_platform.readers.parsed_file import ParsedFile
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.dtypes import dtype_of


def write_tombstones(keys: pl.DataFrame, columns: Columns, path: Path) -> None:
    """Write stored keys under their headers, which still lead to the columns if those are renamed."""
    headers = {name: columns[name].header or name for name in keys.columns}
    with path.open("wb") as file:
        keys.rename(headers).write_parquet(file, metadata={PULL_METADATA_KEY: PullMetadata().to_json()})


def read_tombstones(context: LoadContext, item: LoadItem, parsed: ParsedFile) -> pl.DataFrame | None:
    """The item's keys, in the table's types. None if the table has no such columns."""
    columns = context.pending.columns
    names = map_headers(parsed.headers, context.config, columns, context.request.mapped)
    chunks = [pl.DataFrame(dict(zip(names, chunk.columns, strict=True))) for chunk in parsed.chunks()]
    if not chunks or not all(name in columns and columns[name].type for name in names):
        return None
    keys = pl.concat(chunks)
    keys = keys.with_columns(_prepared_as_today(context, item, keys))
    dtypes = {name: dtype_of(columns[name].stored_type) for name in names}
    return cast_keys(keys.lazy(), dtypes).collect()


def _prepared_as_today(context: LoadContext, item: LoadItem, keys: pl.DataFrame) -> Iterator[pl.Series]:
    """A reload applies only the steps that are new."""
    if item.replayed_entry is None:
        return
    for values in keys:
        steps = context.config.preparation.get(values.name, ())
        if new_steps := steps_added_since(item.replayed_entry.settings, values.name, steps):
            yield apply_steps(values_as_text(values), new_steps).values.alias(values.name)
