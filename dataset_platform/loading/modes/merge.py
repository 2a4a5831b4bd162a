"""The modes that go by a key: upsert and insert_new.

Each data file that holds a known key is rewritten on its own, so memory does not grow with the table.
"""

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.modes import UPDATING_MODES
from dataset_platform.conform.constraints import default_values, required_columns
from dataset_platform.conform.row_errors import InvalidRows, RowErrors
from dataset_platform.errors import Finding, Rejected
from dataset_platform.loading.modes.batch import IncomingBatch
from dataset_platform.schema.columns import LINE
from dataset_platform.schema.types import STRING
from dataset_platform.store.pending_rows import TablePart

_ROW, _CHANGES = "_row", "_changes"


def merge(batch: IncomingBatch) -> tuple[int, int]:
    """The numbers of rows inserted and updated."""
    draft, key, updates = batch.draft, batch.config.key, batch.config.mode == "upsert"
    rows = deciding_rows(batch)
    winners = _winners(rows, batch)
    if winners.is_empty():
        return 0, 0
    known, updated, faults = winners[LINE].clear(), 0, RowErrors()
    for part in draft.parts({name: (winners[name].min(), winners[name].max()) for name in key}):
        stored_keys = draft.scan(part).select(key).with_row_index(_ROW)
        pairs = stored_keys.join(winners.lazy(), on=key).select(_ROW, LINE).collect()
        known.append(pairs[LINE])
        if updates and pairs.height:
            updated += _update(batch, part, pairs, rows, faults)
    if updates and (repeated := known.is_duplicated()).any():
        fix = "Upsert needs one row per key. Change load.key, or load once in replace mode."
        raise Rejected(Finding("its key stands in several stored rows", known.filter(repeated)[0], fix=fix))
    new = winners[LINE].filter(~winners[LINE].is_in(known.implode())).sort()
    if len(new):
        check_complete(batch, new, faults)
    if faults:
        raise InvalidRows(faults)
    if len(new):
        batch.insert(rows if len(new) == batch.rows.count else rows.filter(pl.col(LINE).is_in(new.implode())))
    return len(new), updated


def deciding_rows(batch: IncomingBatch) -> pl.LazyFrame:
    """The rows, with those added columns that are the key or updated_at."""
    deciding = [name for name in batch.added if name in (*batch.config.key, batch.config.load.updated_at)]
    return _versions(batch, batch.rows.scan().with_columns(batch.added[name].alias(name) for name in deciding))


def _updated_at(config: DatasetConfig) -> str | None:
    return config.load.updated_at if config.mode in UPDATING_MODES else None


def _versions(batch: IncomingBatch, rows: pl.LazyFrame) -> pl.LazyFrame:
    """The rows, with load.null_updated_at applied."""
    name, rule = _updated_at(batch.config), batch.config.load.null_updated_at
    if name is None:
        return rows
    declared = batch.config.columns.get(name)
    if batch.draft.columns[name].type == STRING and not (declared and declared.type) and name not in batch.added:
        fix = f"Declare columns.{name}.type: as a timestamp to see which values are none, or as string."
        raise Rejected(Finding("is text, which cannot tell the newest row for load.updated_at", column=name, fix=fix))
    if name not in rows.collect_schema():
        return rows.clear() if rule == "drop" else rows
    if rule == "newest":
        return rows.with_columns(pl.col(name).fill_null(pl.col(name).max()))
    return rows.drop_nulls(name) if rule == "drop" else rows


def _winners(rows: pl.LazyFrame, batch: IncomingBatch) -> pl.DataFrame:
    """The key and line of the one row that counts for each key."""
    config = batch.config
    order = [name for name in (_updated_at(config) or batch.cursor, LINE) if name and name in rows.collect_schema()]
    keys = rows.select(*dict.fromkeys([*config.key, *order])).collect()
    if keys.n_unique(config.key) < keys.height:
        keys = keys.sort(order).unique(config.key, keep="last" if config.mode == "upsert" else "first")
    return keys.select(*config.key, LINE)


def _update(batch: IncomingBatch, part: TablePart, pairs: pl.DataFrame, rows: pl.LazyFrame, faults: RowErrors) -> int:
    """`pairs` says which line of the file meets which row of the part."""
    draft, config = batch.draft, batch.config
    incoming = rows.filter(pl.col(LINE).is_in(pairs[LINE].implode())).drop(config.key).collect()
    stored = draft.scan(part).collect()
    # Rows are paired by position, because Polars cannot carry a map column through a join.
    sources = pl.Series(dtype=pl.UInt32).clear(stored.height)
    sources.scatter(pairs[_ROW], incoming[LINE].search_sorted(pairs[LINE]))
    new = {name: pl.col(f"_new_{name}") for name in incoming.columns if name != LINE}
    both = stored.hstack(incoming.select(pl.all().gather(sources)).rename({name: f"_new_{name}" for name in new}))

    for name, default in default_values(config, draft.columns).items():
        if name in new:  # the empty cell that took the default when it was inserted is no change now
            new[name] = new[name].fill_null(
                default if config.is_derived else pl.when(pl.col(name) == default).then(default)
            )
    differences = [pl.col(name).ne_missing(value) for name, value in new.items()]
    changes = pl.col(LINE).is_not_null() & pl.any_horizontal(differences or [False])
    if (version := _updated_at(config)) and version in new:
        changes &= pl.col(version).is_null() | (new[version] >= pl.col(version)).fill_null(False)
    elif not version and batch.cursor and batch.cursor in new:
        changes &= (new[batch.cursor] >= pl.col(batch.cursor)).fill_null(True)
    both = both.with_columns(changes.alias(_CHANGES))
    if not both[_CHANGES].any():
        return 0

    values = new | batch.stamps
    both = both.with_columns(pl.when(_CHANGES).then(values[n]).otherwise(pl.col(n)).alias(n) for n in values)
    for name in new:
        if name in config.columns and not config.columns[name].nullable:
            reason = "has no value, and a default fills only new rows"
            faults.add(both[_CHANGES] & both[name].is_null(), both[name], both[LINE], name, reason)
    if batch.on_rows_written:
        batch.on_rows_written(both.filter(_CHANGES))
    draft.remove_part(part)
    draft.add_rows([both.select(stored.columns)])
    return int(both[_CHANGES].sum())


def check_complete(batch: IncomingBatch, lines: pl.Series, faults: RowErrors) -> None:
    present = {*batch.rows.scan().collect_schema(), *batch.added}
    for name, why in required_columns(batch.config).items():
        if name not in present:
            faults.add_all(
                lines.clear(len(lines)), lines, None, f"is a new row, the file has no column {name}, and {why}"
            )
