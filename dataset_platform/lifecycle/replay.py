"""Builds a table anew from the kept originals, under today's settings."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from dataset_platform.config.models.modes import UPDATING_MODES
from dataset_platform.errors import ConfigError, PlatformError, Rejected
from dataset_platform.lifecycle.change import ChangeContext, TableChange
from dataset_platform.loading.deliveries.loaded_files import LoadItem
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.request import check_request, in_requested_mode
from dataset_platform.loading.retention import apply_retention
from dataset_platform.loading.schema_evolution import evolve_schema
from dataset_platform.readers.byte_source import REMAINDER_MEMBER
from dataset_platform.sources.files.source_file import LocalFile
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.ledger.ledger import LedgerEntry
from dataset_platform.store.ledger.state import ReplayState
from dataset_platform.store.originals import REMAINDER_SUFFIX, list_originals
from dataset_platform.store.reports.report import FileReport, Message
from dataset_platform.text import short_list


def reload(without: Sequence[int] = ()) -> TableChange:
    def build(context: ChangeContext) -> str:
        draft, config = context.pending, context.dataset.config
        if config.is_derived:
            raise PlatformError(f"It is built from other datasets. Use: dsp refresh {context.dataset.id} --full")
        batches, kept = _batches(context, set(without)), dict(reversed(list_originals(draft.base.folder)))
        entries = [entry for batch in batches.values() for entry in batch]
        if missing := [f"{entry.name} (batch {entry.batch})" for entry in entries if entry.sha256 not in kept]:
            raise PlatformError(f"The original of {short_list(missing)} is not kept, so the table cannot be rebuilt.")
        draft.truncate()
        draft.reset_schema()
        draft.start_epoch()
        context.report.files, rows, last_upsert = [], {}, 0
        for number, batch in batches.items():
            written, mode = _replay(context, number, batch, kept)
            last_upsert = number if mode in UPDATING_MODES else last_upsert
            if context.report.rejected_files:
                break
            if written != sum(entry.rows for entry in batch):
                rows[number] = written
        replay = ReplayState(
            load_id=context.report.id,
            last_batch=draft.ledger_state.next_batch - 1,
            last_upsert=last_upsert,
            settings=config.read_settings_json,
            rows=rows,
        )
        draft.ledger_state = draft.ledger_state.model_copy(update={"replay": replay})
        evolve_schema(draft, {}, config)
        apply_retention(draft, config)
        if config.checks and not context.report.rejected_files:
            _check_table(context)
        return "reload the kept originals" + (f" without batch {short_list(sorted(without))}" if without else "")

    return TableChange(
        "reload",
        build,
        audit_action="reload",
        audit_details={"without": short_list(sorted(without))} if without else {},
    )


def _check_table(context: ChangeContext) -> None:
    from dataset_platform.checks.table import evaluate_before_commit

    if stopping := evaluate_before_commit(context.dataset, context.pending, context.report, context.workspace):
        raise PlatformError(" ".join(result.message.without_values for result in stopping))


def _batches(context: ChangeContext, without: set[int]) -> dict[int, list[LedgerEntry]]:
    """The live ones, in order. What a batch that is left out had replaced or superseded comes back."""
    everything: dict[int, list[LedgerEntry]] = defaultdict(list)
    for entry in context.pending.base.ledger.find_entries(pl.col("batch").is_not_null()):
        everything[entry.batch or 0].append(entry)
    numbers = set(context.pending.ledger_state.live_batches())
    for batch in sorted(without, reverse=True):
        if batch not in numbers:
            raise ConfigError(f"{context.dataset.id} has no batch {batch}.")
        numbers = numbers - {batch} | {number for entry in everything[batch] for number in entry.displaced}
    return {number: everything[number] for number in sorted(numbers)}


def _replay(
    context: ChangeContext, number: int, entries: list[LedgerEntry], kept: dict[str, StoragePath]
) -> tuple[int, str]:
    """The rows that the batch wrote, and its mode. A mode or mapping that was given for its load applies again."""
    draft, options = context.pending, json.loads(entries[0].options)
    mode = (
        None if "history" in (options["mode"], context.dataset.config.mode) else options["mode"]
    )  # it mixes with none
    is_whole = options.get("whole", entries[0].mode == "replace")
    request = replace(context.request, mode=mode, mapped=options["map"])
    dataset = in_requested_mode(context.dataset, request)
    check_request(dataset, request)
    if dataset.config.mode == "replace":
        draft.truncate()
    elif dataset.config.mode in UPDATING_MODES:  # a row that had expired by then must not lend its values to a new one
        apply_retention(draft, dataset.config, entries[0].loaded_at)
    draft.ledger_state = draft.ledger_state.with_batch(number)
    written = 0
    for entry in entries:
        report = FileReport(name=entry.name, size=entry.size, sha256=entry.sha256)
        context.report.files.append(report)
        item = LoadItem(
            original_of(kept[entry.sha256], entry, context.workspace.scratch), entry.file_date, report, is_whole
        )
        try:
            FileLoader(dataset, request, draft, context.report, context.workspace).take(item, number, earlier=entry)
        except Rejected as rejection:
            report.status, report.errors = "rejected", [Message.from_finding(f, entry.name) for f in rejection.findings]
            break
        written += report.rows.inserted + report.rows.updated
    return written, dataset.config.mode


def original_of(path: StoragePath, entry: LedgerEntry, scratch: Path) -> LocalFile:
    name = f"{entry.name}{REMAINDER_MEMBER}{REMAINDER_SUFFIX}" if path.suffix == REMAINDER_SUFFIX else entry.name
    return LocalFile(path.local_copy(scratch), name=name, is_pull=entry.is_pull)
