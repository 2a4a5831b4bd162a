"""Takes one file into a draft: reads it, conforms it, and applies its rows."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.modes import KEYED_MODES
from dataset_platform.config.project import DatasetSpec
from dataset_platform.conform.file import ConformResult, ConformTarget, conform
from dataset_platform.conform.row_errors import MAX_FINDINGS, InvalidRows, quarantine_records
from dataset_platform.errors import Finding, Rejected
from dataset_platform.loading.deliveries.loaded_files import LoadItem
from dataset_platform.loading.modes.apply import apply_batch
from dataset_platform.loading.modes.batch import IncomingBatch, stamps_of
from dataset_platform.loading.modes.scd2 import Scd2Delivery
from dataset_platform.loading.prepared_keys import check_prepared_keys
from dataset_platform.loading.request import LoadRequest
from dataset_platform.loading.schema_evolution import evolve_schema
from dataset_platform.loading.streaming_writer import StreamingWriter, may_write_ahead
from dataset_platform.loading.tombstones import removal_of, split_removals
from dataset_platform.readers import formats
from dataset_platform.readers.byte_source import ByteSource, is_remainder
from dataset_platform.readers.parsed_file import EMPTY_FILE, ParsedFile, RawChunk
from dataset_platform.schema.columns import LINE, Column
from dataset_platform.schema.names import loose_name
from dataset_platform.sources.files.source_file import SourceFile
from dataset_platform.store.ledger.ledger import LedgerEntry
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import FileReport, Message, Report, RowCounts
from dataset_platform.store.spool import Spool
from dataset_platform.store.workspace import Workspace
from dataset_platform.text import counted

if TYPE_CHECKING:  # only a dataset that needs them pays for these imports
    from dataset_platform.loading.blocklist.filtering import BlockedRowSkipper, BlocklistFilter
    from dataset_platform.loading.quarantine import QuarantineCloser

Observer = Callable[[LoadItem, ByteSource, ParsedFile, ConformResult], None]
_MEMBER = "To leave some out, state source.format.member."
_QUARANTINE = "To set invalid rows aside, use load.on_invalid: quarantine."


@dataclass(frozen=True)
class _Part:
    """A file, or one member of its archive."""

    item: LoadItem
    content: ByteSource
    reading: ParsedFile
    batch: int
    added: dict[str, pl.Expr]
    history: Scd2Delivery | None
    skipper: "BlockedRowSkipper | None"


@dataclass
class FileLoader:
    dataset: DatasetSpec
    request: LoadRequest
    draft: PendingCommit
    report: Report
    workspace: Workspace
    observe: Observer | None = None
    """Sees each file once it has been conformed, or has failed to."""
    widest: int = 0
    has_taken: bool = False
    """Whether a file has gone in, which has brought the table's columns in line with the YAML."""
    _has_checked_keys: bool = False
    is_sample: bool = False
    """Whether the draft has only the start of the source, and none of the table's rows."""

    def take(self, item: LoadItem, batch: int, earlier: LedgerEntry | None = None) -> None:
        """Fills the file's report, or raises Rejected. The files of an archive stand or fall together.

        `earlier` is the file's own entry, if it is being replayed.
        """
        file = item.file
        is_kept = not earlier and self.keeps_original(file)
        with self.draft.originals.copying(file.sha256, file.path) if is_kept else nullcontext() as wait_for_copy:

            def check_unchanged() -> None:
                if wait_for_copy:
                    wait_for_copy()  # first, so that the check covers it
                if not file.is_unchanged():
                    raise Rejected(Finding("changed while it was read"))

            skippers = self._take(item, batch, earlier, check_unchanged)
        if is_kept and self._blocklist and (remainder := self._blocklist.remainder(skippers, self.workspace.scratch)):
            check_unchanged()
            self.draft.originals.keep_remainder(file.sha256, remainder)

    def look_for_blocked_rows(self, file: SourceFile) -> None:
        """In a file that is not loaded. Sets its `has_blocked_rows`."""
        if self._blocklist is None:
            return
        config, scratch = _requiring_no_column(self.dataset.config), self.workspace.scratch
        target = ConformTarget(config, self.draft.columns, self.draft.ledger_state.proven, self.request.mapped)
        added = added_column_values(self.dataset, file.name, self.report.started_at.date(), self.report.started_at)
        with suppress(Rejected):
            for content in file.contents(config.source.format):
                skipper = self._blocklist.skipper(
                    file, formats.read_with_sampled_schema(content, config.source.format), added
                )
                result = ConformResult(Spool(scratch), Spool(scratch))
                with suppress(Rejected):
                    skipper.conform(skipper.original, target, result, lambda _: None)
                result.rows.clear()
                result.quarantined.clear()

    @cached_property
    def _blocklist(self) -> "BlocklistFilter | None":
        if self.draft.ledger_state.blocklist is None:
            return None
        from dataset_platform.loading.blocklist.filtering import BlocklistFilter

        return BlocklistFilter(self.draft.ledger_state.blocklist, self.draft, self.dataset.config)

    def keeps_original(self, file: SourceFile) -> bool:
        return self.dataset.config.keep.originals and not self.observe and file.is_kept

    def _take(
        self, item: LoadItem, batch: int, earlier: LedgerEntry | None, check_unchanged: Callable[[], None]
    ) -> list["BlockedRowSkipper"]:
        """Returns what skipped the blocked rows of each of the file's tables, if the dataset has a blocklist."""
        dataset, file = self.dataset, item.file
        if earlier:
            added = added_column_values(dataset, earlier.name, earlier.day(dataset.timezone), earlier.loaded_at)
        else:
            if not self._has_checked_keys:
                check_prepared_keys(self.draft, dataset.config)
                self._has_checked_keys = True
            added = added_column_values(dataset, file.name, item.day(dataset.timezone), self.report.started_at)
        contents, history = file.contents(dataset.config.source.format), None
        if dataset.config.mode == "history":
            loaded_at = earlier.loaded_at if earlier else self.report.started_at
            history = Scd2Delivery(item, dataset.config, self.draft, loaded_at, len(contents))
        skippers = []
        for content in contents:
            reading = None
            try:
                reading = (formats.read_file if self.observe else formats.read_with_sampled_schema)(
                    content, dataset.config.source.format
                )
                skipper = self._blocklist.skipper(file, reading, added) if self._blocklist else None
                if skipper:
                    skippers.append(skipper)
                self._take_content(_Part(item, content, reading, batch, added, history, skipper), check_unchanged)
            except Rejected as rejection:
                findings = [_placed(finding, item, content, reading) for finding in rejection.findings]
                if isinstance(rejection, InvalidRows) and self.dataset.config.load.on_invalid != "quarantine":
                    findings[-1] = replace(findings[-1], fix=" ".join(filter(None, [findings[-1].fix, _QUARANTINE])))
                if item.report.columns and content.member and not isinstance(rejection, InvalidRows):
                    findings.append(Finding("was read with the other files of its archive", fix=_MEMBER))
                raise Rejected(findings) from None
        item.report.status, item.report.batch = "loaded", batch
        self.has_taken = True
        if blocked := item.report.rows.blocked:
            finding = Finding(f"had {counted(blocked, 'row')} of erased people, which the blocklist kept out")
            item.report.notes.append(Message.from_finding(finding, file.name))
        return skippers

    def _take_content(self, part: _Part, check_unchanged: Callable[[], None]) -> None:
        draft, config, file = self.draft, self.dataset.config, part.item.file
        if part.reading is EMPTY_FILE and not config.load.allow_empty:
            raise Rejected(
                Finding("is empty, without even a header", fix="To accept that, set load.allow_empty: true.")
            )
        reading, gone = split_removals(part.reading) if file.is_pull else (part.reading, None)
        part = replace(part, reading=reading)
        is_direct = may_write_ahead(config) and not self.observe and not part.skipper
        scratch = self.workspace.scratch
        rows = StreamingWriter(draft, stamps_of(part.batch, part.added), scratch) if is_direct else Spool(scratch)
        result = ConformResult(rows, Spool(scratch))
        try:
            target = ConformTarget(config, draft.columns, draft.ledger_state.proven, self.request.mapped)
            read = part.skipper.conform if part.skipper else conform
            read(reading, target, result, lambda n: self.request.progress(f"Reading {file.name}: {n:,} rows"))
            check_unchanged()
            self.request.progress(f"Writing {file.name}: {result.rows_read:,} rows")
            self._store(part, result, gone)
        finally:
            self.widest = max(self.widest, len(reading.headers), len(result.column_names))
            if self.observe:
                self.observe(part.item, part.content, part.skipper.reading if part.skipper else reading, result)
            result.rows.clear()
            result.quarantined.clear()
            _report_what_was_read(part.item.report, result)
        proven = {
            n: tuple(sorted({proof, *draft.ledger_state.proven.get(n, ())}))
            for n, proof in result.inferred_formats.items()
        }
        draft.ledger_state = draft.ledger_state.model_copy(update={"proven": draft.ledger_state.proven | proven})
        report = part.item.report
        for messages, findings in ((report.notes, result.notes), (report.errors, result.errors)):
            messages += [
                Message.from_finding(_placed(each, part.item, part.content, reading), file.name) for each in findings
            ]
            del messages[MAX_FINDINGS:]

    def _store(self, part: _Part, result: ConformResult, gone: pl.Series | None) -> None:
        """`gone` are the keys that a pull says have left its source."""
        draft, config, file, content = self.draft, self.dataset.config, part.item.file, part.content
        evolve_schema(draft, result.columns, config)
        is_increment = file.is_pull and config.mode != "replace" and draft.row_count > 0
        cursor = _cursor(config, result) if file.is_pull else None
        own = IncomingBatch(draft, config, part.batch, result.rows, part.added, cursor=cursor)
        was_erased_from = is_remainder(content) or result.blocked > 0
        own = part.history.before(own, result, was_erased_from) if part.history else own
        name = f"{file.name}/{content.member}" if content.member else file.name
        apply = partial(self._checked, name, part.reading.unit) if config.checks else apply_batch
        counts = self._apply(apply, own, result, may_be_all_invalid=is_remainder(content) or is_increment)
        is_gone = None if gone is None else removal_of(gone, part.reading, result, config)
        if is_gone is not None and config.mode == "upsert":
            counts.deleted = draft.remove_rows(is_gone)
        if counts.deleted:
            draft.start_epoch()
        if part.history:
            part.history.after(own, is_gone)
        if config.load.on_invalid == "quarantine" and config.mode in KEYED_MODES:
            self._quarantine_closer.close_keys_of(result.rows, part.batch, file.name)
        if result.quarantined.count:
            where = {"batch": pl.lit(part.batch), "file": pl.lit(name), "load_id": pl.lit(self.report.id)}
            draft.quarantine_rows(result.quarantined.scan().with_columns(**where))
        left_out = {"rejected": result.rows_read - result.rows.count, "blocked": result.blocked}
        part.item.report.rows += counts.model_copy(update={"read": 0} | left_out)

    @cached_property
    def _quarantine_closer(self) -> "QuarantineCloser":
        from dataset_platform.loading.quarantine import QuarantineCloser

        return QuarantineCloser(self.dataset.config, self.draft.base, self.workspace)

    def _checked(self, file: str, unit: str | None, batch: IncomingBatch) -> RowCounts:
        from dataset_platform.checks.context import CheckContext
        from dataset_platform.checks.written_rows import WrittenRowChecker

        columns = self.draft.columns
        if self.report.action == "reload":  # a later file may bring a column that a check names
            columns = {name: Column(name) for name in self.draft.base.columns} | columns
        rows = Spool(self.workspace.scratch)
        written = WrittenRowChecker(
            CheckContext(self.dataset, self.draft, columns, self.workspace.scratch), rows, self.is_sample
        )
        try:
            counts = apply_batch(replace(batch, on_rows_written=written.on_rows_written))
            written.evaluate(self.report, file, unit)
        finally:
            rows.clear()
        return counts

    def _apply(
        self,
        apply: Callable[[IncomingBatch], RowCounts],
        batch: IncomingBatch,
        result: ConformResult,
        may_be_all_invalid: bool,
    ) -> RowCounts:
        """Some rows prove invalid only against the table. In quarantine, the others are applied again without them."""
        while True:
            if result.errors and not result.rows.count and not may_be_all_invalid:
                raise Rejected([*result.errors, Finding("has no valid row, so none was set aside")])
            try:
                with batch.draft.savepoint():
                    return apply(batch)
            except InvalidRows as invalid:
                if batch.config.load.on_invalid != "quarantine" or (faults := invalid.row_errors.drain()) is None:
                    raise
                result.errors += invalid.findings
                rows = result.rows.remove(faults["line"])
                names = [name for name in rows.columns if name != LINE]
                result.quarantined.add(quarantine_records(faults, RawChunk.from_frame(rows), names, names))


def _report_what_was_read(report: FileReport, result: ConformResult) -> None:
    report.rows.read += result.rows_read + result.blocked
    report.columns = list(dict.fromkeys([*report.columns, *result.columns]))
    report.extra_columns = list(dict.fromkeys([*report.extra_columns, *result.extra_columns]))
    report.missing_columns = list(dict.fromkeys([*report.missing_columns, *result.missing_columns]))


def _cursor(config: DatasetConfig, result: ConformResult) -> str | None:
    stated = loose_name(getattr(config.source, "cursor", None) or "")
    found = (c for c in result.columns.values() if stated in (loose_name(c.name), loose_name(c.header or c.name)))
    return next((c.name for c in found if c.type and (c.type.is_number or c.type.is_temporal)), None)


def _requiring_no_column(config: DatasetConfig) -> DatasetConfig:
    """So that the rows of a file are read even if its headers would get it rejected."""
    columns = {name: column.model_copy(update={"nullable": True}) for name, column in config.columns.items()}
    load = {"mode": "append", "key": (), "updated_at": None, "extra_columns": "add"}
    return config.model_copy(update={"columns": columns, "load": config.load.model_copy(update=load)})


def added_column_values(dataset: DatasetSpec, name: str, day: date, loaded_at: datetime) -> dict[str, pl.Expr]:
    values = {
        "file_name": pl.lit(name),
        "file_date": pl.lit(day),
        "loaded_at": pl.lit(loaded_at, pl.Datetime("us", "UTC")),
    }
    return {column: values[column] for column in dataset.config.source.add_columns}


def _placed(finding: Finding, item: LoadItem, content: ByteSource, reading: ParsedFile | None) -> Finding:
    if item.file.is_pull and finding.fix:
        finding = replace(finding, fix=finding.fix.replace("Mend the file", "Mend the source"))
    return replace(finding, member=content.member, unit=finding.unit or (reading.unit if reading else None))
