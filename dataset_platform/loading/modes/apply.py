"""Applies a batch in its mode, and holds the result to the unique columns."""

import polars as pl

from dataset_platform.config.models.modes import KEYED_MODES
from dataset_platform.conform.row_errors import InvalidRows, RowErrors
from dataset_platform.errors import Finding, Rejected
from dataset_platform.loading.modes.batch import IncomingBatch
from dataset_platform.loading.modes.merge import merge
from dataset_platform.loading.modes.scd2_versions import IS_CURRENT, add_versions
from dataset_platform.schema.columns import BATCH, LINE
from dataset_platform.store.reports.report import RowCounts


def apply_batch(batch: IncomingBatch) -> RowCounts:
    """Replacing and superseding have made room before this."""
    config, read = batch.config, batch.rows.count
    if not read:
        return RowCounts()
    if config.mode == "history":
        counts = add_versions(batch)
    elif config.mode in KEYED_MODES:
        inserted, updated = merge(batch)
        counts = RowCounts(read=read, inserted=inserted, updated=updated, skipped=read - inserted - updated)
    else:
        batch.insert()
        counts = RowCounts(read=read, inserted=read)
    for name in config.unique_columns:
        if batch.draft.columns[name].type and (config.mode not in KEYED_MODES or config.key != [name]):
            _check_unique(batch, name)
    return counts


def _check_unique(batch: IncomingBatch, name: str) -> None:
    draft, is_new = batch.draft, pl.col(BATCH) == batch.number
    key = batch.config.key if batch.config.mode in KEYED_MODES else []
    counts = IS_CURRENT if batch.config.mode == "history" else pl.lit(True)
    own = draft.scan(*draft.parts({BATCH: (batch.number, batch.number)})).filter(is_new, counts)
    written = own.select(*dict.fromkeys([name, *key])).drop_nulls(name).collect()
    if written.is_empty():
        return
    values = written[name]
    others = draft.scan(*draft.parts({name: (values.min(), values.max())})).filter(~is_new, counts).select(name)
    is_taken = values.is_in(others.join(written.lazy(), on=name, how="semi").collect()[name].implode())
    is_repeated = values.is_duplicated() & ~is_taken
    if not is_taken.any() and not is_repeated.any():
        return
    faults, rows = RowErrors(), batch.rows.scan()
    fix = None if key else "To update such rows or skip them, use upsert or insert_new."
    for clashes, reason in ((is_taken, "is in the table already"), (is_repeated, "occurs more than once")):
        if set(written.columns) <= set(rows.collect_schema()):
            found = rows.select(*written.columns, LINE).join(
                written.filter(clashes).lazy(), on=written.columns, how="semi"
            )
            located = found.sort(LINE).collect()
            blamed = located[LINE].is_not_null() if clashes is is_taken else ~located[name].is_first_distinct()
            faults.add(blamed, located[name], located[LINE], name, f"{reason}, and the column is unique", fix)
    if faults:
        raise InvalidRows(faults)
    value = str(values.filter(is_taken | is_repeated)[0])  # a default, an added column, or an archive's other file
    raise Rejected(Finding("would stand in the table twice, and the column is unique", column=name, value=value))
