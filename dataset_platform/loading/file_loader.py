"""Loads one item into the pending commit: reads it, conforms it, evolves the schema, and applies the load mode."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING

import polars as pl

from dataset_platform import log
from dataset_platform.config.fast_paths import FastPath, is_allowed
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.modes import LOAD_MODES
from dataset_platform.config.project import DatasetSpec
from dataset_platform.conform.file import ConformTarget
from dataset_platform.conform.inference.units import is_unit_key
from dataset_platform.conform.row_errors import MAX_FINDINGS, InvalidRows, RowErrors
from dataset_platform.errors import Advice, Finding, Rejected
from dataset_platform.loading.conformed_rows import ConformedRows, split_tombstones, tombstone_condition
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.delivery import LoadItem
from dataset_platform.loading.drift import SchemaDrift
from dataset_platform.loading.modes import STRATEGIES
from dataset_platform.loading.modes.apply import apply_batch
from dataset_platform.loading.modes.merge import has_key_in, key_bounds
from dataset_platform.loading.modes.strategy import IncomingBatch, ModeStrategy, stamps_of
from dataset_platform.loading.schema_evolution import evolve_schema, stored_values
from dataset_platform.loading.streaming_writer import StreamingWriter
from dataset_platform.readers import formats
from dataset_platform.readers.byte_source import ByteSource, encrypt_remainder, is_remainder
from dataset_platform.readers.parsed_file import EMPTY_FILE, ParsedFile
from dataset_platform.schema.columns import LINE, Columns
from dataset_platform.schema.names import loose_name
from dataset_platform.sources.files.source_file import LocalFile, SourceFile
from dataset_platform.store.ledger.ledger import Correction
from dataset_platform.store.originals import complete_originals
from dataset_platform.store.reports.report import FileReport, Message, RowCounts
from dataset_platform.text import counted

if TYPE_CHECKING:  # only a dataset that needs them pays for these imports
    from dataset_platform.loading.blocklist.filtering import BlockedRowFilter, BlocklistMatcher

Observer = Callable[[LoadItem, ByteSource, ParsedFile, ConformedRows], None]
"""Is shown each table of an item once it has been conformed, or has failed to. Only dry runs have one."""

_EMPTY_FILE = Finding("is empty, without even a header", fix="To accept that, set load.allow_empty: true.")
_IN_ARCHIVE = Finding(
    "was read with the other files of its archive", fix="To leave some out, set source.format.member."
)
_QUARANTINE_FIX = "To quarantine invalid rows, set load.on_invalid: quarantine."


@dataclass(frozen=True)
class _ItemTable:
    """One table of an item on its way in. Only an archive has several."""

    item: LoadItem
    content: ByteSource
    parsed: ParsedFile
    batch: int
    added_values: dict[str, pl.Expr]
    strategy: ModeStrategy
    blocked_row_filter: "BlockedRowFilter | None"
    position: int
    """Among the item's tables."""

    @property
    def name(self) -> str:
        """Its name in the quarantine, which stays when an erasure replaces a file by its remainder."""
        entry = self.item.replayed_entry
        if entry and is_remainder(self.content):
            first_name = f"{entry.name}/{self.content.member}" if self.position else entry.name
            return entry.quarantined_members.get(str(self.position), first_name)
        return f"{self.item.source.name}/{self.content.member}" if self.content.member else self.item.source.name


class FileLoader:
    """Loads the items of one attempt. A pull and a derived result are read through the same readers as a file."""

    def __init__(
        self, context: LoadContext, observer: Observer | None = None, corrections: Sequence[Correction] = ()
    ) -> None:
        """In a reload, `corrections` are those that later batches will make to the items."""
        self._corrections = corrections
        self.context = context
        self.observer = observer
        self.has_loaded = False
        """Whether an item has been loaded, which brings the table's schema in line with the YAML."""
        self.max_columns_read = 0
        """The number of columns of the widest item so far, for the report."""

    def load(self, item: LoadItem, batch: int) -> None:
        """Write the item's rows under this batch number and fill its report, or raise Rejected.

        The files of an archive are loaded all or none. After Rejected, the caller must roll the pending commit back.
        """
        with log.step("load item", batch=batch, bytes=item.source.size, kind=type(item.source).__name__):
            keeps_original = self.keeps_original(item)
            with self._with_options_of(item), self._copying_original(item, keeps_original=keeps_original) as check:
                filters = self._load_tables(item, batch, check)
            if item.correction:
                _report_correction(item, item.correction, is_dry_run=self.context.is_dry_run)
            if keeps_original and filters:
                self._drop_blocked_rows_from_original(item, filters)
        item.report.status = "loaded"
        item.report.batch = batch
        self.has_loaded = True
        if blocked := item.report.rows.blocked:
            item.add_note(Finding(f"had {counted(blocked, 'row')} of erased people, which the blocklist kept out"))

    def keeps_original(self, item: LoadItem) -> bool:
        """Whether the item's bytes are kept for `dsp reload`."""
        if not self.context.config.keep.originals or self.observer or item.replayed_entry:
            return False
        return item.source.original_path is not None

    def conform_target(self) -> ConformTarget:
        """The table as the next item finds it."""
        pending = self.context.pending
        formats = pending.ledger_state.inferred_formats
        if any(map(is_unit_key, formats)) and not pending.row_count:  # an empty table takes any currency
            formats = {name: known for name, known in formats.items() if not is_unit_key(name)}
        return ConformTarget(
            self.context.config,
            pending.columns,
            formats,
            self.context.request.mapped,
            stored_values=partial(stored_values, pending),
            blocklist_columns=tuple(self.context.blocked_columns),
            former_columns=pending.base.columns,
            earlier_files=self._earlier_xml_files,
            xml_path=pending.ledger_state.xml_path,
        )

    def conform(self, item: LoadItem) -> ConformedRows:
        """Read a pull as `load` would, and write nothing. Raises Rejected."""
        settings = self.context.config.source.format
        target = self.conform_target()
        (content,) = item.source.contents(settings)
        parsed, _ = split_tombstones(formats.read_file(content, settings, target.known_headers))
        rows = ConformedRows(self.context.workspace.scratch)
        if row_filter := self._blocked_row_filter(parsed, self._added_values(item)):
            row_filter.read(parsed, target, rows)
        else:
            rows.read(parsed, target)
        return rows

    def _earlier_xml_files(self) -> Iterator[ParsedFile | None]:
        """See `EarlierFiles`."""
        base = self.context.pending.base
        settings = self.context.config.source.format
        originals = complete_originals(base.folder)
        for entry in base.ledger.find_entries(pl.col("batch").is_in(base.ledger.state.live_batches())):
            if entry.is_pull or entry.file_options.correction:
                continue
            if entry.sha256 not in originals:
                yield None
                continue
            file = LocalFile(originals[entry.sha256].local_copy(self.context.workspace.scratch), name=entry.name)
            try:
                for content in file.contents(settings):
                    if formats.detect_format(content, settings) == "xml":
                        yield formats.read_file(content, settings, self.conform_target().known_headers)
            except Rejected:  # the settings have changed since
                yield None

    def search_for_blocked_rows(self, file: SourceFile) -> None:
        """Set `has_blocked_rows` of a file that is not loaded."""
        context = self.context
        config = without_required_columns(context.config)
        target = replace(self.conform_target(), config=config)
        started_at = context.report.started_at
        added_values = added_column_values(context.dataset, file.name, started_at.date(), started_at)
        with suppress(Rejected):
            for content in file.contents(config.source.format.without_signature_check()):
                parsed = formats.read_with_sampled_schema(content, config.source.format, target.known_headers)
                row_filter = self._blocked_row_filter(parsed, added_values)
                if row_filter is None:
                    return
                with closing(ConformedRows(context.workspace.scratch)) as rows, suppress(Rejected):
                    row_filter.read(parsed, target, rows)
                file.has_blocked_rows |= row_filter.has_blocked_rows

    @contextmanager
    def _with_options_of(self, item: LoadItem) -> Iterator[None]:
        context = self.context
        self.context = context.for_file(item.options)
        try:
            yield
        finally:
            self.context = context

    @contextmanager
    def _copying_original(self, item: LoadItem, *, keeps_original: bool) -> Iterator[Callable[[], None]]:
        """Copy the original in the background. Yields the check to make once the item has been read."""
        path = item.source.original_path if keeps_original else None
        if path is None:
            yield lambda: _check_unchanged(item)
            return
        with self.context.pending.originals.copying(path, lambda: item.source.sha256) as wait_for_copy:

            def check_unchanged() -> None:
                wait_for_copy()  # first, so that the check also covers the copy
                _check_unchanged(item)

            yield check_unchanged

    def _drop_blocked_rows_from_original(self, item: LoadItem, filters: list["BlockedRowFilter"]) -> None:
        from dataset_platform.loading.blocklist.filtering import write_unblocked_rows

        remainder = write_unblocked_rows(filters, self.context.workspace.scratch, is_pull=not item.is_file)
        if remainder:
            settings = self.context.config.source.format
            if settings.pgp and any(content.is_decrypted for content in item.source.contents(settings)):
                encrypt_remainder(remainder, settings)
            _check_unchanged(item)
            self.context.pending.originals.keep_remainder(item.source.sha256, remainder)

    def _load_tables(self, item: LoadItem, batch: int, check_unchanged: Callable[[], None]) -> list["BlockedRowFilter"]:
        """Returns the blocklist's filter of each table, or none if the dataset has no blocklist."""
        context = self.context
        settings = context.config.source.format
        read = formats.read_file if self.observer else formats.read_with_sampled_schema
        added_values = self._added_values(item)
        contents = item.source.contents(settings.without_signature_check() if item.replayed_entry else settings)
        strategy = self._strategy(item, len(contents))
        if item.replayed_entry and item.replayed_entry.xml_path:
            context.pending.set_xml_path(item.replayed_entry.xml_path)
        filters = []
        for position, content in enumerate(contents):
            parsed = None
            try:
                parsed = read(content, settings, self.conform_target().known_headers)
                row_filter = None if item.is_tombstones else self._blocked_row_filter(parsed, added_values)
                if row_filter:
                    filters.append(row_filter)
                table = _ItemTable(item, content, parsed, batch, added_values, strategy, row_filter, position)
                self._load_table(table, check_unchanged)
            except Rejected as rejection:
                findings = [_located(finding, content, parsed) for finding in rejection.findings]
                raise Rejected(self._with_fixes(findings, rejection, item, content)) from None
        return filters

    def _strategy(self, item: LoadItem, table_count: int) -> ModeStrategy:
        context = self.context
        loaded_in = LOAD_MODES[item.replayed_entry.mode] if item.replayed_entry else context.mode
        if item.is_tombstones and loaded_in.appends and context.mode.only_inserts:  # a range replaces these rows
            return STRATEGIES["upsert"](context, item, table_count)
        strategy = STRATEGIES["append" if item.has_distinct_keys else context.mode.name](context, item, table_count)
        if item.schema_change is None:
            return strategy
        from dataset_platform.loading.modes.schema_sync import SchemaSync

        return SchemaSync(context, item, strategy)

    def _load_table(self, table: _ItemTable, check_unchanged: Callable[[], None]) -> None:
        context = self.context
        item = table.item
        if table.parsed is EMPTY_FILE and not context.config.load.allow_empty:
            raise Rejected(_EMPTY_FILE)
        if item.is_tombstones:
            self._remove_keys(table)
            return
        parsed, tombstones = (table.parsed, None) if item.is_file else split_tombstones(table.parsed)
        row_filter = table.blocked_row_filter
        rows = ConformedRows(context.workspace.scratch, self._streaming_writer(table))
        try:
            with log.step("read and conform"):
                self._read(table, parsed, rows)
            parsed = parsed.with_full_schema()  # with the keys that came late, which are known by now
            check_unchanged()
            if item.replayed_entry:
                self._leave_out_corrected_rows(table, rows)
            is_news = not item.replayed_entry and not item.correction
            drift = SchemaDrift(context, parsed, rows.file) if is_news else None
            if drift:
                drift.check_for_renames(is_file=item.is_file)
            context.request.progress(f"Writing {item.source.name}: {rows.file.rows_read:,} rows")
            deleted = tombstone_condition(tombstones, parsed, rows, context.config)
            with log.step("write rows", mode=context.mode.name, rows=rows.count, streamed=rows.writer is not None):
                self._write(table, rows, deleted)
            if drift:
                item.report.schema_changes += drift.record(continues_load=self.has_loaded or bool(item.report.columns))
        finally:
            self.max_columns_read = max(self.max_columns_read, len(parsed.headers), len(rows.file.column_names))
            if self.observer:
                self.observer(item, table.content, row_filter.filtered if row_filter else parsed, rows)
            rows.close()
            _report_what_was_read(item.report, rows)
        self._record_inferred_formats(rows.file.inferred_formats)
        if parsed.xml_path and rows.file.rows_read:
            context.pending.set_xml_path(parsed.xml_path)
        for column in context.pending.disprove_assumptions(rows.file.refuted_formats, context.report.id):
            reason = "is written in another format than was assumed for earlier batches, which may be misread"
            advice = [Advice("status", "To see which", f"run dsp status {context.dataset.id}")]
            item.add_note(Finding(reason, column=column, advice=advice))
        context.pending.record_assumptions(table.batch, rows.file.assumed_formats)
        for messages, findings in ((item.report.notes, rows.file.notes), (item.report.errors, rows.file.errors)):
            located = [_located(finding, table.content, parsed) for finding in findings]
            messages += [Message.from_finding(finding, item.source.name) for finding in located]
            del messages[MAX_FINDINGS:]

    def _leave_out_corrected_rows(self, table: _ItemTable, rows: ConformedRows) -> None:
        """In a reload, more rows may be valid than before. A corrected row still comes only from its correction."""
        if not rows.valid.count or not (self._corrections or table.item.correction):
            return
        if correction := table.item.correction:
            lines = rows.valid.scan().select(LINE).collect()[LINE]
            rows.valid.remove(lines.filter(~lines.is_in(correction.lines)))
            return
        corrected = [
            line
            for correction in self._corrections
            if (correction.batch, correction.file) == (table.batch, table.name)
            for line in correction.lines
        ]
        lines = rows.valid.scan().select(LINE).filter(pl.col(LINE).is_in(corrected)).collect()[LINE]
        if len(lines):
            errors = RowErrors()
            first_column = next(iter(rows.file.columns))
            errors.add_all(lines.clear(len(lines)), lines, first_column, "is in a row that a later batch corrected")
            records = errors.drain()
            assert records is not None
            rows.quarantine(records, ())

    def _remove_keys(self, table: _ItemTable) -> None:
        from dataset_platform.loading.tombstones import read_tombstones

        context = self.context
        no_rows = ConformedRows(context.workspace.scratch)
        batch = IncomingBatch(context, table.batch, no_rows, {}, table.item.source.name, None)
        if (keys := read_tombstones(context, table.item, table.parsed)) is not None:
            batch = replace(batch, deleted=has_key_in(keys), deleted_within=key_bounds(keys))
        table.item.report.rows += apply_batch(table.strategy, batch)

    def _read(self, table: _ItemTable, parsed: ParsedFile, rows: ConformedRows) -> None:
        """Conform the table into `rows`, without the rows that the blocklist has."""
        source = table.item.source
        row_filter = table.blocked_row_filter

        def progress(count: int) -> None:
            self.context.request.progress(f"Reading {source.name}: {count:,} rows")

        if row_filter is None:
            rows.read(parsed, self.conform_target(), progress)
            return
        try:
            row_filter.read(parsed, self.conform_target(), rows, progress)
        finally:
            if isinstance(source, SourceFile) and row_filter.has_blocked_rows:
                source.has_blocked_rows = True

    def _write(self, table: _ItemTable, rows: ConformedRows, deleted: pl.Expr | None) -> None:
        """Evolve the schema, apply the rows in the load's mode, and quarantine the invalid ones."""
        context = self.context
        pending = context.pending
        item = table.item
        evolve_schema(pending, rows.file.columns, context.config)
        is_increment = not item.is_file and not context.mode.replaces and pending.row_count > 0
        batch = IncomingBatch(
            context,
            table.batch,
            rows,
            table.added_values,
            name=table.name,
            unit=table.parsed.unit,
            cursor_column=None if item.is_file else find_cursor_column(context.config, rows.file.columns),
            deleted=deleted,
            lacks_erased_rows=is_remainder(table.content) or rows.blocked_count > 0,
            may_be_all_invalid=is_remainder(table.content) or is_increment,
        )
        item.report.rows += apply_batch(table.strategy, batch)
        item.report.rows += RowCounts(rejected=rows.file.rows_read - rows.count, blocked=rows.blocked_count)
        if context.config.load.on_invalid == "quarantine" and context.mode.needs_key and rows.count:
            self._close_corrected_rows(table, rows)
        if item.correction:  # its invalid rows are in quarantine already
            item.corrected_lines += rows.valid.scan().select(LINE).collect()[LINE].to_list() if rows.count else []
        elif rows.quarantined.count:
            if table.content.member:
                item.quarantined_members[str(table.position)] = table.name
            origin = {"batch": pl.lit(table.batch), "file": pl.lit(batch.name), "load_id": pl.lit(context.report.id)}
            pending.quarantine_rows(rows.quarantined.scan().with_columns(**origin))

    def _record_inferred_formats(self, formats_by_column: dict[str, str]) -> None:
        """Add a file's number and date formats to those that earlier files of the table have used."""
        pending = self.context.pending
        known = {name: known for name, known in pending.ledger_state.inferred_formats.items() if not is_unit_key(name)}
        pending.record_inferred_formats(
            {name: tuple(sorted({format_, *known.get(name, ())})) for name, format_ in formats_by_column.items()}
        )

    def _streaming_writer(self, table: _ItemTable) -> StreamingWriter | None:
        """The fast path that writes data files during the read, if nothing needs to see the rows again."""
        if self.observer or table.blocked_row_filter or not table.strategy.inserts_every_row:
            return None
        if table.item.correction or self._corrections:
            return None
        config = self.context.config
        if not is_allowed(
            FastPath.STREAMING_WRITER, config.with_mode("append") if table.item.has_distinct_keys else config
        ):
            return None
        return StreamingWriter(self.context.pending, stamps_of(table.batch, table.added_values))

    def _added_values(self, item: LoadItem) -> dict[str, pl.Expr]:
        dataset = self.context.dataset
        ledger = self.context.pending.base.ledger
        if entry := ledger.entry_of(item.correction) if item.correction else item.replayed_entry:
            return added_column_values(dataset, entry.name, entry.day(dataset.timezone), entry.loaded_at)
        loaded_at = self.context.report.started_at
        return added_column_values(dataset, item.source.name, item.day(dataset.timezone), loaded_at)

    def _with_fixes(
        self, findings: list[Finding], rejection: Rejected, item: LoadItem, content: ByteSource
    ) -> list[Finding]:
        """The findings, with the setting that would let the rest of the item load."""
        if not isinstance(rejection, InvalidRows):
            is_one_of_several = item.report.columns and content.member
            return [*findings, _IN_ARCHIVE] if is_one_of_several else findings
        if self.context.config.load.on_invalid == "quarantine":
            return findings
        *others, last = findings
        return [*others, replace(last, fix=f"{last.fix} {_QUARANTINE_FIX}" if last.fix else _QUARANTINE_FIX)]

    def _blocked_row_filter(self, parsed: ParsedFile, added_values: dict[str, pl.Expr]) -> "BlockedRowFilter | None":
        if self._blocklist_matcher is None:
            return None
        from dataset_platform.loading.blocklist.filtering import BlockedRowFilter

        return BlockedRowFilter(self._blocklist_matcher, parsed, added_values)

    @cached_property
    def _blocklist_matcher(self) -> "BlocklistMatcher | None":
        if not self.context.blocklists:
            return None
        from dataset_platform.loading.blocklist.filtering import BlocklistMatcher

        return BlocklistMatcher(self.context.blocklists, self.context.pending, self.context.config)

    @cached_property
    def quarantined_keys(self) -> pl.DataFrame:
        """The keys of the open quarantined rows of earlier loads."""
        from dataset_platform.loading.quarantine import quarantined_keys

        return quarantined_keys(self.context.config, self.context.pending.base)

    def _close_corrected_rows(self, table: _ItemTable, rows: ConformedRows) -> None:
        """Close the quarantined rows of earlier loads whose keys have now come in valid rows."""
        from dataset_platform.loading.quarantine import close_corrected_rows

        context = self.context
        close_corrected_rows(context, self.quarantined_keys, rows.valid.scan(), table.batch, table.item.source.name)


def added_column_values(dataset: DatasetSpec, name: str, day: date, loaded_at: datetime) -> dict[str, pl.Expr]:
    """The value of each column in `source.add_columns`, for one item."""
    if not dataset.config.source.add_columns:
        return {}
    values = {
        "file_name": pl.lit(name),
        "file_date": pl.lit(day),
        "loaded_at": pl.lit(loaded_at, pl.Datetime("us", "UTC")),
    }
    return {column: values[column] for column in dataset.config.source.add_columns}


def _check_unchanged(item: LoadItem) -> None:
    """Record the item's hash in its report, and reject a file that has changed since it was listed.

    The hash comes first: it may still be running in the background, and the check must cover the bytes that it read.
    """
    item.report.sha256 = item.source.sha256
    if isinstance(item.source, SourceFile) and not item.source.is_unchanged():
        raise Rejected(Finding("changed while it was read"))


def _report_correction(item: LoadItem, correction: Correction, *, is_dry_run: bool) -> None:
    """A row that is still invalid is no new rejection, so only a preview lists its errors. Raises Rejected."""
    report = item.report
    if not item.corrected_lines and not item.replayed_entry:
        raise Rejected([*(error.finding for error in report.errors if error.finding), Finding("has no valid row")])
    count = counted(len(item.corrected_lines), "quarantined row")
    item.add_note(Finding(f"corrects {count} of batch {correction.batch}"))
    if not is_dry_run:
        report.rows.read -= report.rows.rejected
        report.rows.rejected = 0
        report.errors = []


def _report_what_was_read(report: FileReport, rows: ConformedRows) -> None:
    file = rows.file
    report.rows.read += file.rows_read + rows.blocked_count
    report.columns = list(dict.fromkeys([*report.columns, *file.columns]))
    report.extra_columns = list(dict.fromkeys([*report.extra_columns, *file.extra_columns]))
    report.missing_columns = list(dict.fromkeys([*report.missing_columns, *file.missing_columns]))


def find_cursor_column(config: DatasetConfig, columns: Columns) -> str | None:
    """The column that holds `source.cursor`, if its values can be ordered."""
    cursor = loose_name(getattr(config.source, "cursor", None) or "")
    for column in columns.values():
        declared_headers = config.columns[column.name].headers if column.name in config.columns else ()
        is_cursor = cursor in map(loose_name, (column.name, column.header or column.name, *declared_headers))
        if is_cursor and column.type and (column.type.is_number or column.type.is_temporal):
            return column.name
    return None


def without_required_columns(config: DatasetConfig) -> DatasetConfig:
    """A config under which a file's rows are read even if its headers would get it rejected."""
    columns = {name: column.model_copy(update={"nullable": True}) for name, column in config.columns.items()}
    load = config.load.model_copy(update={"mode": "append", "key": (), "updated_at": None, "extra_columns": "add"})
    return config.model_copy(update={"columns": columns, "load": load})


def _located(finding: Finding, content: ByteSource, parsed: ParsedFile | None) -> Finding:
    """The finding, with the archive member that it is in and with what its line number counts."""
    return replace(finding, member=content.member, unit=finding.unit or (parsed.unit if parsed else None))
