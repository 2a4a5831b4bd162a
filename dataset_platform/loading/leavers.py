"""Rows that an incremental upsert must lose: their input row has changed, and no longer passes the query."""

from collections.abc import Sequence

import polars as pl

from dataset_platform.config.dataset import UPDATING_MODES
from dataset_platform.config.project import Declaration
from dataset_platform.schema.columns import VALID_TO
from dataset_platform.schema.names import loose_name
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.lineage import lineage_of
from dataset_platform.sources.derived.result import Result
from dataset_platform.store.draft import Draft


def remove_leavers(dataset: Declaration, draft: Draft, inputs: Sequence[InputTable], result: Result) -> int:
    """That can be told if the dataset's key is a plain copy of the key of an input that is upserted itself."""
    config = dataset.config
    changing = [each for each in inputs if each.after and each.dataset.config.mode in UPDATING_MODES]
    if config.mode != "upsert" or not changing:
        return 0
    lineage, count = lineage_of(dataset, draft.columns), 0
    origins = [lineage.get(name) for name in config.key]
    positions = {loose_name(header): str(position) for position, header in enumerate(result.headers)}
    for each in changing:
        copied = {
            name: theirs
            for name, origin in zip(config.key, origins, strict=True)
            if origin and origin.is_copy and len(origin.columns) == 1
            for table, theirs in origin.columns
            if table == each.id
        }
        if len(copied) < len(config.key) or set(copied.values()) != set(each.dataset.config.key):
            continue
        changed = _changed(each).select(pl.col(theirs).alias(name) for name, theirs in copied.items())
        types = draft.scan().select(config.key).collect_schema()
        staying = result.rows.scan().select(
            pl.col(positions[loose_name(draft.columns[n].header or n)]).alias(n) for n in copied
        )
        count += _remove(
            draft,
            changed.cast(types, strict=False)
            .join(staying.cast(types, strict=False), on=config.key, how="anti")
            .drop_nulls()
            .collect(),
        )
    if count:
        draft.start_epoch()
    return count


def _changed(each: InputTable) -> pl.LazyFrame:
    """Of a history, a key counts unless its current version is one that was read before."""
    rows = each.scan()
    if each.dataset.config.mode != "history":
        return rows
    current, key = pl.col(VALID_TO).is_null(), each.dataset.config.key
    as_before = each.whole().scan().filter(current).join(rows.filter(current), on=key, how="anti")
    return rows.select(key).join(as_before.select(key), on=key, how="anti")


def _remove(draft: Draft, keys: pl.DataFrame) -> int:
    if keys.is_empty():
        return 0
    within = {name: (keys[name].min(), keys[name].max()) for name in keys.columns}
    leaving = keys.to_struct().implode()
    return draft.remove_rows(lambda rows: rows.select(keys.columns).to_struct().is_in(leaving), keys.columns, within)
