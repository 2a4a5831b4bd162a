"""Removes from an incremental upsert the rows that an updated input row no longer gives."""

from collections.abc import Sequence

import polars as pl

from dataset_platform.config.models.derived import PythonSource
from dataset_platform.config.models.modes import UPDATING_MODES
from dataset_platform.config.project import DatasetSpec
from dataset_platform.lineage import column_lineage
from dataset_platform.schema.columns import VALID_TO, Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.names import loose_name
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.result import DerivedResult
from dataset_platform.store.pending_commit import PendingCommit


def updating_inputs(dataset: DatasetSpec, inputs: Sequence[InputTable]) -> list[InputTable]:
    """The incremental inputs of an upsert whose new rows may take the place of rows that it has processed."""
    if dataset.config.mode != "upsert":
        return []
    return [each for each in inputs if each.after_batch and each.dataset.config.mode in UPDATING_MODES]


def copied_key(
    dataset: DatasetSpec, columns: Columns, table: InputTable, result: DerivedResult
) -> dict[str, str] | None:
    """The dataset's key columns that are plain copies of the input's whole key, each with the input's column.

    Through them a stored row can be traced to its input row. None if there are none.
    """
    own_key, input_key = dataset.config.key, table.dataset.config.key
    headers = set(map(loose_name, result.headers))
    is_computed = all(name in columns and loose_name(columns[name].header or name) in headers for name in own_key)
    if not is_computed or dataset.config.preparation.keys() & set(own_key):
        return None
    if isinstance(dataset.config.source, PythonSource):
        is_copy = set(input_key) <= set(own_key) and _keeps_keys(columns, table, result)
        copied = {name: name for name in input_key if is_copy}
    else:
        copied = _copies_by_lineage(dataset, columns, table)
    are_others_comparable = all(_is_stored_unchanged(result, columns, name) for name in own_key if name not in copied)
    return copied if sorted(copied.values()) == sorted(input_key) and are_others_comparable else None


def _copies_by_lineage(dataset: DatasetSpec, columns: Columns, table: InputTable) -> dict[str, str]:
    copied = {}
    for name, origin in column_lineage(dataset, columns).items():
        if name in dataset.config.key and origin.is_copy and len(origin.columns) == 1:
            ((input_id, theirs),) = origin.columns
            if input_id == table.id and theirs in table.dataset.config.key:
                copied[name] = theirs
    return copied


def remove_leavers(
    dataset: DatasetSpec, draft: PendingCommit, inputs: Sequence[InputTable], result: DerivedResult
) -> int:
    """Returns how many rows it removed."""
    key, count = dataset.config.key, 0
    for table in updating_inputs(dataset, inputs):
        if (copied := copied_key(dataset, draft.columns, table, result)) is None:
            continue
        types = draft.scan().select(key).collect_schema()
        changed = _changed(table).select(pl.col(theirs).alias(name) for name, theirs in copied.items())
        leaving = changed.cast({name: types[name] for name in copied}, strict=False)
        if len(copied) < len(key):  # one input row may have given several rows
            leaving = draft.scan(*draft.parts()).select(key).join(leaving, on=list(copied), how="semi")
        staying = _result_columns(result, draft.columns, key).cast(types, strict=False)
        count += _remove(draft, leaving.join(staying, on=key, how="anti").drop_nulls().collect())
    if count:
        draft.start_epoch()
    return count


def _is_stored_unchanged(result: DerivedResult, columns: Columns, name: str) -> bool:
    """Whether the load keeps the result's values of this column as they are, so that they can be compared."""
    column = columns[name]
    dtypes = dict(zip(map(loose_name, result.headers), result.dtypes, strict=True))
    dtype = dtypes[loose_name(column.header or name)]
    if column.type is None:
        return False
    return dtype == dtype_of(column.type) or (dtype.is_integer() and column.type.is_number)


def _result_columns(result: DerivedResult, columns: Columns, names: Sequence[str]) -> pl.LazyFrame:
    positions = {loose_name(header): str(position) for position, header in enumerate(result.headers)}
    return result.rows.scan().select(pl.col(positions[loose_name(columns[n].header or n)]).alias(n) for n in names)


def _keeps_keys(columns: Columns, table: InputTable, result: DerivedResult) -> bool:
    """Code has no lineage. Its result shows a copy if it has rows, and each has the key of a new input row."""
    key = table.dataset.config.key
    own, theirs = _result_columns(result, columns, key), table.scan().select(key)
    if not result.rows.count or own.collect_schema() != theirs.collect_schema():
        return False
    return own.join(theirs, on=key, how="anti").head(1).collect().is_empty()


def _changed(each: InputTable) -> pl.LazyFrame:
    """Of a history, a key counts unless its current version is one that was read before."""
    rows = each.scan()
    if each.dataset.config.mode != "history":
        return rows
    current, key = pl.col(VALID_TO).is_null(), each.dataset.config.key
    as_before = each.with_all_rows().scan().filter(current).join(rows.filter(current), on=key, how="anti")
    return rows.select(key).join(as_before.select(key), on=key, how="anti")


def _remove(draft: PendingCommit, keys: pl.DataFrame) -> int:
    if keys.is_empty():
        return 0
    within = {name: (keys[name].min(), keys[name].max()) for name in keys.columns}
    leaving = keys.to_struct().implode()
    return draft.remove_rows(lambda rows: rows.select(keys.columns).to_struct().is_in(leaving), keys.columns, within)
