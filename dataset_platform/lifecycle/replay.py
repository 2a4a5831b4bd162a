"""`dsp reload`: rebuilds a table by replaying the kept originals of its batches under today's settings."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from dataset_platform import log
from dataset_platform.config.models.modes import LOAD_MODES
from dataset_platform.errors import Advice, ConfigError, PlatformError
from dataset_platform.lifecycle.change import TableChange
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.delivery import Delivery, LoadItem, SourceSchemaChange
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.request import check_request, in_requested_mode
from dataset_platform.loading.retention import apply_retention
from dataset_platform.loading.schema_evolution import evolve_schema
from dataset_platform.loading.write import apply_delivery
from dataset_platform.readers.byte_source import REMAINDER_MEMBER
from dataset_platform.sources.files.source_file import LocalFile
from dataset_platform.sources.pulls.pulled_rows import PulledRows
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.ledger.ledger import Correction, LedgerEntry
from dataset_platform.store.ledger.state import ReplayState
from dataset_platform.store.originals import REMAINDER_SUFFIX, list_originals
from dataset_platform.store.reports.report import FileReport
from dataset_platform.text import short_list


def reload(without: Sequence[int] = ()) -> TableChange:
    """The change that rebuilds the table. The batches in `without` are left out."""
    left_out = short_list(sorted(without))

    def build(context: LoadContext) -> str:
        _rebuild(context, set(context.pending.base.ledger.with_corrections(without)))
        return f"reload the kept originals without batch {left_out}" if without else "reload the kept originals"

    return TableChange("reload", build, audit_action="reload", audit_details={"without": left_out} if without else {})


def original_of(path: StoragePath, entry: LedgerEntry, scratch: Path) -> LocalFile | PulledRows:
    """A kept original, under the name that it was loaded with, on this machine."""
    name = f"{entry.name}{REMAINDER_MEMBER}{REMAINDER_SUFFIX}" if holds_remainder(path, entry) else entry.name
    local_path = path.local_copy(scratch)
    return PulledRows(local_path, name, entry.place) if entry.is_pull else LocalFile(local_path, name=name)


def holds_remainder(path: StoragePath, entry: LedgerEntry) -> bool:
    """Whether a kept original has the format of a remainder, as corrected rows have too."""
    return path.suffix == REMAINDER_SUFFIX or entry.file_options.correction is not None


def _rebuild(context: LoadContext, without: set[int]) -> None:
    pending = context.pending
    config = context.config
    if config.is_derived:
        advice = [Advice("full_refresh", "To rebuild it", f"run dsp refresh {context.dataset.id} --full")]
        raise PlatformError("It is built from other datasets.", advice=advice)
    batches = _batches_to_replay(context, without)
    originals = dict(reversed(list_originals(pending.base.folder)))  # of several for one hash, the first counts
    entries = [entry for batch in batches.values() for entry in batch]
    if missing := [f"{entry.name} (batch {entry.batch})" for entry in entries if entry.sha256 not in originals]:
        raise PlatformError(f"The original of {short_list(missing)} is not kept, so the table cannot be rebuilt.")

    apply_delivery(FileLoader(context), Delivery(clears_table=True, resets_schema=True))
    pending.start_epoch()
    context.report.files = []
    corrections = [correction for entry in entries if (correction := entry.file_options.correction)]
    changed_row_counts = {}
    last_updating_batch = 0
    for number, batch_entries in batches.items():
        batch_context = _with_options_of(batch_entries[0], context)
        with log.step("replay batch", batch=number):
            own_corrections = [correction for correction in corrections if correction.batch == number]
            written = _replay_batch(batch_context, number, batch_entries, originals, own_corrections)
        if context.report.rejected_files:
            return
        if batch_context.mode.updates_rows:
            last_updating_batch = number
        if written != sum(entry.rows for entry in batch_entries):
            changed_row_counts[number] = written

    replay = ReplayState(
        load_id=context.report.id,
        last_batch=pending.ledger_state.next_batch - 1,
        last_upsert=last_updating_batch,
        settings=config.read_settings_json,
        rows=changed_row_counts,
    )
    pending.set_replay(replay)
    evolve_schema(pending, {}, config)
    apply_retention(pending, config)
    if config.checks:
        _check_table(context)


def _batches_to_replay(context: LoadContext, without: set[int]) -> dict[int, list[LedgerEntry]]:
    """The entries of the live batches, in order. What a left-out batch had replaced or superseded comes back."""
    entries_by_batch: dict[int, list[LedgerEntry]] = defaultdict(list)
    for entry in context.pending.base.ledger.find_entries(pl.col("batch").is_not_null()):
        entries_by_batch[entry.batch or 0].append(entry)
    numbers = set(context.pending.ledger_state.live_batches())
    for batch in sorted(without, reverse=True):
        if batch not in numbers:
            raise ConfigError(f"{context.dataset.id} has no batch {batch}.")
        numbers.remove(batch)
        for entry in entries_by_batch[batch]:
            numbers.update(entry.displaced)
    return {number: entries_by_batch[number] for number in sorted(numbers)}


def _with_options_of(entry: LedgerEntry, today: LoadContext) -> LoadContext:
    """The mode and the header mapping that were given for the entry's load apply again.

    A history mixes with no other mode, so to or from one the dataset's own mode applies. If that mode inserts no
    rows, it would leave the table empty, so each batch keeps the mode that it was loaded in.
    """
    options = json.loads(entry.options)
    mode = options["mode"]
    if not today.mode.inserts_rows:
        mode = entry.mode
        if LOAD_MODES[mode].keeps_history:
            raise PlatformError(f"Mode {today.mode.name} inserts no rows, so it cannot rebuild a history's table.")
    if mode and (LOAD_MODES[mode].keeps_history or today.mode.keeps_history):
        mode = None
    request = replace(today.request, mode=mode, mapped=options["map"])
    dataset = in_requested_mode(today.dataset, request)
    check_request(dataset, request)
    return replace(today, dataset=dataset, request=request)


def _replay_batch(
    context: LoadContext,
    number: int,
    entries: list[LedgerEntry],
    originals: dict[str, StoragePath],
    corrections: list[Correction],
) -> int:
    """Load the batch's originals under its old number. Returns how many rows they inserted or updated."""
    first = entries[0]
    if context.mode.updates_rows:  # a row that had expired by then must not lend its values to a new one
        apply_retention(context.pending, context.config, first.loaded_at)
    schema_sync = json.loads(first.options).get("schema_sync")
    items = [
        LoadItem(
            original_of(originals[entry.sha256], entry, context.workspace.scratch),
            FileReport(name=entry.name, size=entry.size, sha256=entry.sha256),
            entry.file_date,
            is_snapshot=json.loads(entry.options).get("whole", LOAD_MODES[entry.mode].replaces),
            is_tombstones=entry.is_tombstones,
            schema_change=SourceSchemaChange(**schema_sync) if schema_sync else None,
            replayed_entry=entry,
            options=entry.file_options,
        )
        for entry in entries
    ]
    context.report.files += [item.report for item in items]
    loader = FileLoader(context, corrections=corrections)
    apply_delivery(loader, Delivery(items, clears_table=context.mode.replaces, replayed_batch=number))
    return sum(item.report.rows.inserted + item.report.rows.updated for item in items)


def _check_table(context: LoadContext) -> None:
    from dataset_platform.checks.table import evaluate_before_commit

    if failures := evaluate_before_commit(context.dataset, context.pending, context.report, context.workspace):
        raise PlatformError(" ".join(failure.message.without_values for failure in failures))
