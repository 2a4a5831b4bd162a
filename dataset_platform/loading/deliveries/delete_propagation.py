"""Finds the rows of an incremental derived dataset that an updated or removed input row no longer gives.

An input row may be removed, or change so that a filter now drops it. The result of the run then lacks its key, and an
upsert alone would keep the stored row. If the dataset's key holds a copy of the input's key, that row can be found.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from dataset_platform.config.models.derived import PythonSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.conform.widening import cast_keys
from dataset_platform.lineage import column_lineage
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.modes.scd2_versions import IS_CURRENT
from dataset_platform.loading.removed_rows import removed_rows
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.names import loose_name
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.result import DerivedResult


def keys_to_delete(
    context: LoadContext, traced: Sequence[tuple[InputTable, dict[str, str]]], result: DerivedResult
) -> Iterator[pl.DataFrame]:
    """For each input with its `copied_key`, the keys that its changed rows gave before and no longer give."""
    pending = context.pending
    key = context.config.key
    for table, copies in traced:
        types = pending.scan().select(key).collect_schema()
        changed = _changed_rows(table).select(pl.col(input_name).alias(name) for name, input_name in copies.items())
        if result.masker:
            changed = result.masker.mask(changed.collect()).lazy()
        affected = cast_keys(changed, {name: types[name] for name in copies})
        if len(copies) < len(key):  # one input row may have given several rows
            affected = pending.scan(*pending.parts()).select(key).join(affected, on=list(copies), how="semi")
        still_given = _result_columns(result, pending.columns, key).cast(types, strict=False)
        yield affected.join(still_given, on=key, how="anti").drop_nulls().collect()


def updating_inputs(dataset: DatasetSpec, inputs: Sequence[InputTable]) -> list[InputTable]:
    """The incremental inputs whose new batches may change processed rows, unless the dataset only inserts."""
    if not dataset.config.load_mode.updates_rows:
        return []
    return [table for table in inputs if table.after_batch and table.dataset.config.load_mode.updates_rows]


def with_removed_rows(table: InputTable) -> InputTable:
    """The input with some of its removed rows in the place of its new ones, to see what a function made of them."""
    assert table.before_removals
    chunks = removed_rows(table.dataset.config, table.before_removals, table.snapshot, list(table.columns))
    return replace(table, substitute_rows=next(chunks, None))


def copied_key(
    dataset: DatasetSpec, columns: Columns, table: InputTable, result: DerivedResult
) -> dict[str, str] | None:
    """Maps the dataset's key columns that are plain copies of the input's whole key to the input's columns.

    Through them a stored row can be traced to its input row. None if that is not possible.
    """
    key = dataset.config.key
    input_key = table.dataset.config.key
    headers = set(map(loose_name, result.headers))
    is_in_result = all(name in columns and loose_name(columns[name].header or name) in headers for name in key)
    if not is_in_result or dataset.config.preparation.keys() & set(key):
        return None
    if result.masker:  # it keeps the input's key unique, and `keys_to_delete` masks the keys too
        copies = {name: name for name in key if columns[name].header == name}
    elif not isinstance(dataset.config.source, PythonSource):
        copies = _copies_by_lineage(dataset, columns, table)
    elif set(input_key) <= set(key) and _result_has_only_input_keys(columns, table, result):
        copies = {name: name for name in input_key}
    else:
        copies = {}
    are_others_comparable = all(_is_stored_unchanged(result, columns, name) for name in key if name not in copies)
    return copies if sorted(copies.values()) == sorted(input_key) and are_others_comparable else None


def _copies_by_lineage(dataset: DatasetSpec, columns: Columns, table: InputTable) -> dict[str, str]:
    copies = {}
    for name, origin in column_lineage(dataset, columns).items():
        if name in dataset.config.key and origin.is_copy and len(origin.columns) == 1:
            [(input_id, input_name)] = origin.columns
            if input_id == table.id and input_name in table.dataset.config.key:
                copies[name] = input_name
    return copies


def _result_has_only_input_keys(columns: Columns, table: InputTable, result: DerivedResult) -> bool:
    """Python code has no lineage. Its key counts as a copy if it gave rows, each with the key of a new input row."""
    key = table.dataset.config.key
    result_keys = _result_columns(result, columns, key)
    input_keys = table.scan().select(key)
    if not result.rows.count or result_keys.collect_schema() != input_keys.collect_schema():
        return False
    return result_keys.join(input_keys, on=key, how="anti").head(1).collect().is_empty()


def _is_stored_unchanged(result: DerivedResult, columns: Columns, name: str) -> bool:
    """Whether the load keeps the result's values of this column as they are, so that they can be compared."""
    column = columns[name]
    if column.type is None:
        return False
    dtypes = dict(zip(map(loose_name, result.headers), result.dtypes, strict=True))
    dtype = dtypes[loose_name(column.header or name)]
    return dtype == dtype_of(column.type) or (dtype.is_integer() and column.type.is_number)


def _result_columns(result: DerivedResult, columns: Columns, names: Sequence[str]) -> pl.LazyFrame:
    """These columns of the result, which itself names its columns by position."""
    positions = {loose_name(header): str(position) for position, header in enumerate(result.headers)}
    selection = [pl.col(positions[loose_name(columns[name].header or name)]).alias(name) for name in names]
    return result.rows.scan().select(selection)


def _changed_rows(table: InputTable) -> pl.LazyFrame:
    """The input's new and removed rows. Of a history, a key does not count if its current version was already read."""
    new_rows = table.scan()
    config = table.dataset.config
    if table.before_removals:
        removed = removed_rows(config, table.before_removals, table.snapshot, config.key)
        return pl.concat([new_rows.select(config.key), *(keys.lazy() for keys in removed)])
    if not config.load_mode.keeps_history:
        return new_rows
    current = table.with_all_rows().scan().filter(IS_CURRENT)
    unchanged = current.join(new_rows.filter(IS_CURRENT), on=config.key, how="anti")
    return new_rows.select(config.key).join(unchanged.select(config.key), on=config.key, how="anti")
