"""One attempt of a load from a database or an API: the pull is written to a file, which is then applied."""

from datetime import UTC, datetime

import polars as pl

from dataset_platform.config.models.fields import parse_duration
from dataset_platform.config.models.modes import KEYED_MODES, UPDATING_MODES
from dataset_platform.config.models.pulls import PulledSource, SalesforceSource
from dataset_platform.connections.context import connection_context
from dataset_platform.errors import Finding, PlatformError, Rejected
from dataset_platform.loading.deliveries.loaded_files import LoadItem
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.rows_attempt import RowsAttempt
from dataset_platform.loading.schema_evolution import migrate_types
from dataset_platform.loading.shrink_guard import ShrinkGuard
from dataset_platform.loading.write import ALLOW_EMPTY, Stopped
from dataset_platform.sources.connectors import connector_for
from dataset_platform.sources.files.source_file import LocalFile
from dataset_platform.sources.pulls import cursors
from dataset_platform.sources.pulls.fingerprints import fingerprints_differ, origin_fingerprint, request_fingerprint
from dataset_platform.sources.pulls.options import ExtractOptions, Watermark
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.store.ledger.ledger import IS_PULL
from dataset_platform.store.ledger.state import CursorState
from dataset_platform.store.reports.report import FileReport, Message
from dataset_platform.text import counted

_CHANGED = "The source's settings have changed"
_OTHERS = "To remove rows that it no longer gives, use refresh --full."


class PullAttempt(RowsAttempt):
    def __init__(self, intake: FileLoader, source: PulledSource) -> None:
        super().__init__(intake)
        self._source, self._has_key = source, self._config.mode in KEYED_MODES
        connection = intake.dataset.project.connection(source.connection)
        self._scope, self._origin = (
            source.scope_hash(connection),
            origin_fingerprint(connection, intake.dataset.project.root),
        )
        self._variables = request_fingerprint(source, connection, intake.dataset.project.root)
        self._may_rebuild = self._config.mode != "history"
        self._rebuilds = self._may_rebuild and (self._request.full or self._config.mode == "replace")

    def apply(self, sample: int | None = None) -> None:
        """With `sample`, only about so many rows, from the source's start."""
        before, started_at = None if sample else self._widened(self._position()), datetime.now(UTC)
        compared_at = (before.compared_at or before.pulled_at) if before else started_at
        pulled = self._pull(self._ask(None if self._is_comparison_due(compared_at) else before, sample))
        compares = pulled.is_full_snapshot and pulled.cursor is not None and before is not None
        if compares:
            before = None
            compared_at = started_at
            pulled.is_full_snapshot = False
        elif pulled.is_full_snapshot:
            before, self._rebuilds = None, self._may_rebuild
        after = None
        if pulled.cursor is not None:
            from dataset_platform.sources.pulls.increment import Increment

            seen = self._draft.base.ledger.overlap_rows(before)
            position, overlap = Increment(
                pulled, self._source, self._scope, before, seen, self._has_key, started_at, self._request.force
            ).take()
            facts = {"origin": self._origin, "request": self._variables, "compared_at": compared_at}
            after = position.model_copy(update=facts), overlap
        if compares:
            self._narrow_to_differences(pulled)
        self._report.notes += map(Message.plain, pulled.notes)
        file = LocalFile(pulled.path, f"{self._source.connection}:", self._source.label, is_pull=True)
        is_whole = self._config.is_full_extract or self._request.full or pulled.is_full_snapshot
        item = LoadItem(file, None, FileReport(name=file.name, size=file.size, sha256=file.sha256), is_whole)
        self._report.files = []
        is_news = bool(sample) or self._is_news(item, pulled, is_increment=after is not None)
        if is_news:
            self.items, self._report.files = [item], [item.report]
            self._take(item, pulled)
        fingerprints = (self._scope, self._origin, self._variables)
        is_same_source = before and (before.scope, before.origin, before.request) == fingerprints
        if item.report.status != "rejected" and (is_news or not is_same_source):
            self._draft.set_cursor(*after or (None, None))
        self._finish()

    def _is_comparison_due(self, compared_at: datetime) -> bool:
        source = self._source
        if not isinstance(source, SalesforceSource) or source.compare_every == "never":
            return False
        is_due = datetime.now(UTC) - compared_at >= parse_duration(source.compare_every)
        return is_due and self._config.mode in UPDATING_MODES

    def _narrow_to_differences(self, pulled: RowWriter) -> None:
        from dataset_platform.loading.deliveries.reconciliation import narrow_to_differences

        self._request.progress("Comparing all records with the table")
        total = pulled.count
        narrow_to_differences(self._intake, pulled)
        pulled.note(f"Compared {counted(total, 'record')} with the table: {counted(pulled.count, 'difference')}.")

    def starts_over(self) -> bool:
        self._position()
        return self._rebuilds

    def _position(self) -> CursorState | None:
        """Where to go on from. None pulls everything."""
        position, ledger, source = self._draft.ledger_state.position, self._draft.base.ledger, self._source
        if self._rebuilds or self._request.full or not source.is_incremental:
            return None
        if position is None:
            earlier = ledger.find_entries(pl.col("batch").is_in(ledger.state.live_batches()) & IS_PULL)
            self._rebuilds = self._may_rebuild and bool(earlier) and all(entry.mode == "replace" for entry in earlier)
            if any(entry.rows for entry in earlier) and not self._rebuilds and not self._has_key:
                raise PlatformError(
                    "The table was pulled without a cursor. To start over with one, use refresh --full."
                )
            return None
        is_same_scope = position.scope == self._scope and not fingerprints_differ(position.request, self._variables)
        if is_same_scope and not fingerprints_differ(position.origin, self._origin):
            return position
        if self._request.force and position.cursor == source.cursor:
            return position
        change = "The connection leads to another server or database" if is_same_scope else _CHANGED
        if self._has_key:
            self._report.notes.append(Message.plain(f"{change}, so all of its rows were pulled. {_OTHERS}"))
            return None
        go_on = ", or --force to go on from where it stands" * (position.cursor == source.cursor)
        reason = f"{change} since the last pull, so its cursor may have passed rows."
        raise PlatformError(f"{reason} Use refresh --full to start over{go_on}.")

    def _widened(self, before: CursorState | None) -> CursorState | None:
        """With a key, a longer look-back applies at once. Without, it would bring rows again that are not known."""
        if not (self._has_key and before and before.kind) or before.start is None or before.greatest is None:
            return before
        start = cursors.start_behind(before.greatest, before.kind, self._source.look_back, 0)
        return before.model_copy(update={"start": min(start, before.start)})

    def _ask(self, before: CursorState | None, sample: int | None) -> ExtractOptions:
        source, since = self._source, None
        if before and before.kind and before.start is not None:
            since = Watermark(cursors.value_at(before.start, before.kind), before.pulled_at)
        declared = self._config.columns.get(source.cursor or "")
        return ExtractOptions(
            cursor=(declared and declared.from_) or source.cursor,
            since=since,
            include_null_cursors=source.null_cursor != "drop",
            include_tombstones=self._config.mode in UPDATING_MODES,
            sample_rows=sample,
        )

    def _pull(self, ask: ExtractOptions) -> RowWriter:
        access, label = connection_context(self._intake.dataset.project, self._source.connection), self._source.label
        progress = self._request.progress

        def pull() -> RowWriter:
            outlet = RowWriter(
                self._intake.workspace.scratch / "pull", lambda n: progress(f"Pulling {label}: {n:,} rows")
            )
            try:
                connector_for(access).pull(access, self._source, ask, outlet)
            finally:
                outlet.close()
            return outlet

        progress(f"Pulling {label}")
        with access.redacting_errors():
            return access.retry(pull)

    def _is_news(self, item: LoadItem, pulled: RowWriter, is_increment: bool) -> bool:
        """A pull without rows still brings the columns of a table that has none yet."""
        draft = self._draft
        if self._request.full:
            return True
        closes = item.is_whole and self._config.mode == "history" and self._config.load.close_missing is not False
        if not pulled.count and not ((self._rebuilds or closes) and draft.row_count):
            return not pulled.facts.are_records and not any(column.header for column in draft.columns.values())
        if self._request.force or (is_increment and not self._rebuilds) or "loaded_at" in self._source.add_columns:
            return True
        latest = (
            draft.base.ledger.find_entries(pl.col("batch") == draft.ledger_state.live[-1][1])
            if draft.ledger_state.live
            else []
        )
        is_alone = draft.ledger_state.batch_count == 1 or not self._rebuilds
        return not is_alone or [(e.sha256, self._settings.matches(e)) for e in latest] != [(item.file.sha256, True)]

    def _take(self, item: LoadItem, pulled: RowWriter) -> None:
        draft = self._draft
        displaced = draft.ledger_state.live_batches() if self._rebuilds else []
        guard = ShrinkGuard(self._intake)
        try:
            with draft.savepoint(), self._blame(item):
                deleted = draft.truncate() if self._rebuilds else 0
                if deleted and not pulled.count and not self._config.load.allow_empty:
                    raise Rejected(Finding("has no rows", fix=ALLOW_EMPTY))
                if self._request.full and self._rebuilds and (pulled.count or not pulled.facts.are_records):
                    draft.reset_schema()
                migrate_types(draft, self._config)
                self._intake.take(item, self._new_batch())
                guard.check([item], is_increment=not (self._rebuilds or item.is_whole))
        except Stopped:
            return
        item.report.rows.deleted += deleted
        self._record(item, displaced)
