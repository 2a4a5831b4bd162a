"""`dsp verify`: compares all values of a pulled table with its source, and changes nothing.

It reads every row and relies on no stored checksum.
"""

from contextlib import closing

import polars as pl
from pydantic import BaseModel, computed_field

from dataset_platform.config.models.pulls import PulledSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.conform.row_errors import values_as_text
from dataset_platform.errors import ConfigError, PlatformError, Rejected
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries.cursor_floor import cursor_floor
from dataset_platform.loading.deliveries.fetching import all_rows_options, pulled_source, read_source
from dataset_platform.loading.deliveries.keyless import match_rows
from dataset_platform.loading.deliveries.left_out_keys import check_none_was_missed
from dataset_platform.loading.deliveries.reconciliation import compare
from dataset_platform.loading.deliveries.source_schema import conform_leniently, invalid_positions, valid_positions
from dataset_platform.loading.deliveries.verification import can_compare, has_stored_keys
from dataset_platform.loading.prepared_keys import check_key_is_stored
from dataset_platform.loading.request import LoadRequest
from dataset_platform.loading.row_matching import collect
from dataset_platform.sources.pulls.increment import cursor_points
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.store.quarantine import QUARANTINE_ROW_KEY, scan_quarantine
from dataset_platform.store.reports.report import Message
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import dry_run_workspace

MAX_KEYS_SHOWN = 10


class DifferingRows(BaseModel):
    """The rows that differ in one way."""

    count: int
    keys: list[dict[str, str]] = []
    """The lowest few, as the table stores them, in text. Without a key there are none."""


class Verification(BaseModel):
    """How a table differs from its source."""

    dataset: str
    source_rows: int
    missing: DifferingRows
    """The source has them, and the table does not."""
    changed: DifferingRows
    deleted: DifferingRows
    """A pull brought them, and the source no longer has them. With `deletes: keep` there are none."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return not (self.missing.count or self.changed.count or self.deleted.count)


def verify(dataset: DatasetSpec, request: LoadRequest) -> Verification:
    config = dataset.config
    if not isinstance(config.source, PulledSource):
        raise ConfigError(f"{dataset.id} is not pulled from a database or an API, so there is nothing to compare.")
    mode = config.load_mode
    by_key = can_compare(config) and not mode.appends
    if mode.needs_key and not by_key:
        raise ConfigError(f"load.key of {dataset.id} has an added column, so its rows cannot be compared.")
    with dry_run_workspace("verify") as workspace:
        context = LoadContext.dry_run(dataset, request, Snapshot(dataset.table_folder), workspace)
        if not context.pending.columns or (by_key and not has_stored_keys(context)):
            raise PlatformError(f"{dataset.id} has no rows to compare yet. Run: dsp refresh {dataset.id}")
        check_key_is_stored(context)
        pull = read_source(context, lambda fetch, _: fetch(all_rows_options(context)))
        request.progress("Comparing all values with the table")
        try:
            return _compare_by_key(context, pull) if by_key else _compare_whole_rows(context, pull)
        except Rejected as rejection:
            reason = Message.from_finding(rejection.findings[0], config.source.label).without_values
            raise PlatformError(f"The source's rows do not fit the table. {reason}") from None


def _compare_by_key(context: LoadContext, pull: RowWriter) -> Verification:
    differences = compare(context, pull)
    key = context.config.key
    check_none_was_missed(context, differences.left_out, differences.blocked_count)
    return Verification(
        dataset=context.dataset.id,
        source_rows=pull.count,
        missing=_summary(differences.missing.select(key)),
        changed=_summary(differences.changed.select(key)),
        deleted=_summary(differences.gone),
    )


def _compare_whole_rows(context: LoadContext, pull: RowWriter) -> Verification:
    """The rows can only be counted. A row that the table lacks has changed if the table has one in its place."""
    pending = context.pending
    is_compared = pl.repeat(True, pull.count, eager=True)
    if pull.cursor and pull.count:
        is_compared = (cursor_points(pull) > cursor_floor(context)).fill_null(
            pulled_source(context).null_cursor == "load"
        )
    with closing(conform_leniently(context, pull)) as rows:
        matches = match_rows(context, pull, rows)
        valid = valid_positions(rows) if rows.count else pl.Series(dtype=pl.UInt32)
        invalid = int(is_compared.gather(invalid_positions(rows)).sum())
        stored = {name for name, column in pending.columns.items() if column.type}
        new = [name for name, column in rows.file.columns.items() if column.type and name not in stored]
        if new and rows.count:
            has_value = collect(rows.valid.scan(), pl.any_horizontal(pl.col(new).is_not_null()))
            matches = matches.with_columns(matches["is_stored"].clone().scatter(valid.filter(has_value), False))
    compared = matches[valid.filter(is_compared.gather(valid))]
    lacking = compared.height - int(compared["is_stored"].sum())
    missing = min(lacking, int(compared["is_surplus"].sum()))
    changed = lacking - missing
    deleted = max(pending.row_count - compared.height, 0) if context.mode.replaces else 0
    if context.config.load.on_invalid != "quarantine":
        missing += invalid
    elif not pull.cursor:  # rows that failed a check are valid here
        quarantined = scan_quarantine(pending.base.ledger, only_live=True).select(QUARANTINE_ROW_KEY).unique()
        missing = max(missing + invalid - collect(quarantined, pl.len()).item(), 0)
    return Verification(
        dataset=context.dataset.id,
        source_rows=int(is_compared.sum()),
        missing=DifferingRows(count=missing),
        changed=DifferingRows(count=changed),
        deleted=DifferingRows(count=deleted),
    )


def _summary(keys: pl.DataFrame) -> DifferingRows:
    lowest = keys.bottom_k(MAX_KEYS_SHOWN, by=keys.columns).sort(keys.columns)
    texts = pl.DataFrame([values_as_text(values).alias(values.name) for values in lowest])
    return DifferingRows(count=keys.height, keys=texts.to_dicts())
