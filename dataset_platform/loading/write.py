"""The one write path: applies deliveries to the pending commit, and records them in the ledger.

Loads of files, pulls and derived results all come through `apply_delivery`, as do reloads, previews and plans. It does
not commit.
"""

import json
from collections.abc import Sequence
from contextlib import nullcontext

import polars as pl

from dataset_platform import log
from dataset_platform.errors import Rejected
from dataset_platform.loading import small_files
from dataset_platform.loading.conformed_rows import ConformedRows
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.delivery import (
    NO_ROWS,
    Delivery,
    DeliverySource,
    FileItem,
    ItemFailed,
    LoadItem,
    reporting_failure,
)
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.finish import finish_load
from dataset_platform.loading.modes.apply import record_deletes
from dataset_platform.loading.modes.merge import has_key_in, key_bounds
from dataset_platform.loading.modes.scd2 import check_mode_matches_table
from dataset_platform.loading.modes.scd2_versions import close_versions
from dataset_platform.loading.modes.strategy import IncomingBatch
from dataset_platform.loading.prepared_keys import check_prepared_keys
from dataset_platform.loading.schema_evolution import migrate_types
from dataset_platform.loading.shrink_guard import ShrinkGuard
from dataset_platform.sources.files.source_file import SourceFile
from dataset_platform.store.ledger.ledger import LedgerEntry
from dataset_platform.store.reports.report import RowCounts


def write_deliveries(loader: FileLoader, source: DeliverySource) -> int:
    """Apply all that the source delivers, then retention and the table's checks. Returns how many rows expired."""
    check_mode_matches_table(loader.context.dataset, loader.context.pending)
    for delivery in source.deliveries():
        with loader.context.request.write_turn:
            apply_delivery(loader, delivery)
    return finish_load(loader, source.items)


def apply_delivery(loader: FileLoader, delivery: Delivery) -> None:
    """Clear what the delivery replaces, migrate changed types, load its items, and record them.

    If an item fails, its report says why, and the pending commit stays as it was.
    """
    if delivery.batch_per_item:
        _apply_as_separate_batches(loader, delivery.items)
        return
    context = loader.context
    pending = context.pending
    if delivery.clears_table:
        displaced = pending.ledger_state.live_batches()
    else:
        displaced = [batch for batch in delivery.supersedes if pending.ledger_state.is_live(batch)]
    facts = {"items": len(delivery.items), "clears_table": delivery.clears_table, "displaces": len(displaced)}
    with log.step("apply delivery", **facts):
        try:
            with pending.savepoint():
                deleted = _write_rows(loader, delivery)
        except ItemFailed:
            log.debug("delivery rolled back")
            return
    if delivery.items and delivery.replayed_batch is None:
        first, *others = delivery.items
        first.report.rows.deleted += deleted
        record_item(context, first, displaced)
        for item in others:
            record_item(context, item)
    if delivery.cursor:
        pending.set_cursor(delivery.cursor.state, delivery.cursor.overlap_rows)


def _write_rows(loader: FileLoader, delivery: Delivery) -> int:
    """Returns how many stored rows the delivery removed. Raises ItemFailed."""
    context = loader.context
    pending = context.pending
    items = delivery.items
    guard = ShrinkGuard(context) if delivery.guards_shrinking else None

    cleared = pending.truncate() if delivery.clears_table else 0
    if delivery.resets_schema:
        pending.reset_schema()
    migrate_types(pending, context.config)
    superseded = pending.remove_batches(delivery.supersedes) if delivery.supersedes else 0
    if not items:
        return cleared + superseded

    if not loader.has_loaded and delivery.replayed_batch is None:
        check_prepared_keys(pending, context.config)
    batch = delivery.replayed_batch or pending.ledger_state.next_batch
    pending.add_batch(batch)
    with pending.deferring_removals() if items[0].is_tombstones else nullcontext():
        _load_into_batch(loader, items, batch)

    with reporting_failure(items[-1]):
        deleted = 0
        if delivery.deleted_keys:
            deleted = sum(_delete_keys(context, batch, keys) for keys in delivery.deleted_keys())
        if delivery.requires_rows or superseded:
            check_has_rows(context, items)
        if guard:
            guard.check(items, is_increment=delivery.is_increment)
    return cleared + superseded + deleted


def _load_into_batch(loader: FileLoader, items: Sequence[LoadItem], batch: int) -> None:
    for item in small_files.load_in_groups(loader, items, batch):
        if item.report.status != "loaded":
            with reporting_failure(item):
                loader.load(item, batch)


def _apply_as_separate_batches(loader: FileLoader, items: Sequence[LoadItem]) -> None:
    """Each item gets its own batch, and fails alone."""
    context = loader.context
    options_by_columns: dict[tuple[str, ...], str] = {}  # nothing else differs between the files of a group
    for item in small_files.load_in_groups(loader, items):
        if item.report.status != "loaded":
            apply_delivery(loader, Delivery([item]))
            options_by_columns.clear()
            continue
        columns = tuple(item.report.columns)
        if columns not in options_by_columns:
            options_by_columns[columns] = _replay_options(context, item)
        record_item(context, item, options=options_by_columns[columns])


def _delete_keys(context: LoadContext, batch: int, keys: pl.DataFrame) -> int:
    """Remove the stored rows that have these keys, and return how many there were. A history closes the keys."""
    pending = context.pending
    if keys.is_empty():
        return 0
    no_rows = IncomingBatch(context, batch, ConformedRows(context.workspace.scratch), {}, context.dataset.id, None)
    if as_of := pending.ledger_state.history_at:
        counts = close_versions(no_rows, has_key_in(keys), as_of)
        if closed := counts.updated + counts.deleted:
            context.add_note(f"Closed the keys that its source no longer gives: {closed:,}.")
        record_deletes(no_rows, counts)
        return counts.deleted
    bounds = key_bounds(keys)
    wanted = keys.to_struct().implode()
    count = pending.remove_rows(lambda rows: rows.select(keys.columns).to_struct().is_in(wanted), keys.columns, bounds)
    record_deletes(no_rows, RowCounts(deleted=count))
    return count


def check_has_rows(context: LoadContext, items: Sequence[LoadItem]) -> None:
    """Raise Rejected if items that remove stored rows bring none."""
    if not context.config.load.allow_empty and not any(item.report.rows.read for item in items):
        raise Rejected(NO_ROWS)


def record_item(
    context: LoadContext, item: LoadItem, displaced: Sequence[int] = (), options: str | None = None
) -> None:
    """Add the ledger entry of an item that was loaded or skipped."""
    source = item.source
    entry = LedgerEntry(
        name=source.name,
        sha256=source.sha256,
        size=source.size,
        file_date=item.file_date,
        place=source.place,
        stamp=source.stamp,
        batch=item.report.batch,
        rows=item.report.rows.inserted + item.report.rows.updated,
        mode=context.mode.name,
        config=context.fingerprint,
        load_id=context.report.id,
        loaded_at=context.report.started_at,
        version=context.pending.base.version + 1,
        displaced=list(displaced),
        options=options or _replay_options(context, item),
        settings=context.read_settings_json,
    )
    context.pending.add_entry(entry)


def _replay_options(context: LoadContext, item: LoadItem) -> str:
    """What a reload must know to load the item the same way again, as the JSON of `LedgerEntry.options`."""
    names = item.report.columns
    types = {name: context.pending.columns[name].type for name in names}
    inferred_formats = context.pending.ledger_state.inferred_formats
    options: dict[str, object] = {
        "mode": context.request.mode,
        "map": dict((item.options or context.request).mapped),
        "columns": {name: str(type_) if type_ and not type_.is_nested else None for name, type_ in types.items()},
        "proven": {path: formats for path, formats in inferred_formats.items() if path.partition(".")[0] in names},
    }
    if not isinstance(item.source, SourceFile):
        options["pull"] = True
    elif item.source.origin and context.mode.replaces:
        options["origin"] = item.source.origin
    if isinstance(item, FileItem) and item.decrypted:
        options["decrypted"] = vars(item.decrypted)
    if xml_path := context.pending.ledger_state.xml_path:
        options["xml_path"] = xml_path
    if item.options and item.options.format:
        options["format"] = dict(item.options.format)
    if item.quarantined_members:
        options["members"] = item.quarantined_members
    if item.correction:
        options["corrects"] = vars(item.correction) | {"lines": sorted(item.corrected_lines)}
    if item.is_snapshot:
        options["whole"] = True
    if item.is_tombstones:
        options["tombstones"] = True
        options["removed"] = item.report.rows.deleted
    if item.greatest_point is not None:
        options["greatest"] = item.greatest_point
    if item.schema_change:
        options["schema_sync"] = vars(item.schema_change)
    return json.dumps(options)
