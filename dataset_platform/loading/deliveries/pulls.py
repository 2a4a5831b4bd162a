"""The delivery of a database or an API: decides where the pull starts, pulls, and moves the cursor."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import polars as pl

from dataset_platform import log
from dataset_platform.config.models.modes import LOAD_MODES
from dataset_platform.errors import Advice, Finding, PlatformError
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries.cursor_floor import pulled_batches
from dataset_platform.loading.deliveries.distinct_keys import has_distinct_keys
from dataset_platform.loading.deliveries.fetching import (
    Fetch,
    all_rows_options,
    pull_item,
    pulled_source,
    read_change_log,
    read_source,
    replaces_table,
    tombstone_items,
)
from dataset_platform.loading.deliveries.left_out_keys import IS_LEFT_OUT_KEY
from dataset_platform.loading.delivery import NO_ROWS, CursorUpdate, Delivery, LoadItem
from dataset_platform.loading.prepared_keys import check_key_is_stored
from dataset_platform.sources.pulls import cursors
from dataset_platform.sources.pulls.fingerprints import fingerprints_differ, origin_fingerprint, request_fingerprint
from dataset_platform.sources.pulls.increment import Increment, cursor_points
from dataset_platform.sources.pulls.options import ExtractOptions, Watermark
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.store.ledger.fingerprints import pull_scope_fingerprint
from dataset_platform.store.ledger.ledger import IS_PULL
from dataset_platform.store.ledger.state import CursorState, LogPosition, to_batch_ranges
from dataset_platform.store.reports.report import Message

if TYPE_CHECKING:
    from dataset_platform.loading.deliveries.keyless import KeylessVerifier
    from dataset_platform.loading.deliveries.verification import Verifier
    from dataset_platform.sources.sql.connector import SqlTable

MAX_SCHEMA_SYNCS = 5
_START_OVER = Advice("full", "To start over")
_EMPTY_SOURCE = Finding(
    "would remove every pulled row, since the source gives none",
    fix="To allow it always, set load.allow_empty: true.",
    kind="shrink",
    advice=[Advice("force", "To allow it once")],
)


class PullDeliveries:
    """Yields the pulled rows with the next cursor, or only the cursor. A schema sync may come first."""

    def __init__(self, context: LoadContext, sample_rows: int | None = None) -> None:
        """With `sample_rows`, it pulls only about so many rows, from the source's start."""
        source = pulled_source(context)
        project = context.dataset.project
        connection = project.connection(source.connection)
        self._context = context
        self._source = source
        self._sample_rows = sample_rows
        self._scope = pull_scope_fingerprint(source, connection)
        self._origin = origin_fingerprint(connection, project.root)
        self._variables = request_fingerprint(source, connection, project.root)
        self._may_clear_table = context.mode.inserts_rows and not context.mode.keeps_history
        self._clears_table = self._may_clear_table and (context.request.full or context.mode.replaces)
        self._verifier: Verifier | None = None
        self._keyless: KeylessVerifier | None = None
        self.items: list[LoadItem] = []

    def will_clear_table(self) -> bool:
        """For a plan: whether the next pull would replace all rows. It raises what would stop that pull."""
        self._cursor_to_resume()
        return self._clears_table

    def deliveries(self) -> Iterator[Delivery]:
        context = self._context
        syncs: list[LoadItem] = []
        notes = list(context.report.notes)
        while sync := (yield from self._pull_and_deliver()):
            self.items = [sync]
            context.report.notes = list(notes)  # the next attempt makes its notes again
            if len(syncs) == MAX_SCHEMA_SYNCS:
                raise PlatformError("The source's columns keep changing. Try again when its migration has ended.")
            context.report.files = [self.items[0].report]
            yield Delivery(self.items, is_increment=True)
            if context.report.rejected_files:
                break
            syncs.append(self.items.pop())
        if not context.report.rejected_files:
            self.items = syncs + self.items
            context.report.files = [item.report for item in self.items]
        elif syncs:
            context.pending.discard_changes()

    def _pull_and_deliver(self) -> Generator[Delivery, None, LoadItem | None]:
        """If the source's columns have changed, it only returns the schema sync to load before another attempt."""
        context = self._context
        started_at = datetime.now(UTC)
        previous = None if self._sample_rows else self._with_current_look_back(self._cursor_to_resume())
        reads_log = context.config.follows_change_log and not self._sample_rows
        if not context.request.full:
            check_key_is_stored(context)
        changes = read_change_log(context, previous) if reads_log else None
        pull = self._pull(previous, changes.keys if changes else None)
        if isinstance(pull, LoadItem):
            return pull
        verifier = self._verifier

        replaces = replaces_table(context, pull, previous)
        if replaces:
            self._clears_table = self._may_clear_table
        if changes:
            cursor = self._advance_without_cursor(changes.position, started_at)
        elif verifier and verifier.parent_hashes is not None:
            cursor = replace(self._advance_without_cursor(None, started_at), overlap_rows=verifier.parent_hashes)
        else:
            cursor = self._advance_cursor(pull, previous, pull.resumed_from or started_at)
        context.report.notes += pull.notes
        context.report.files = []

        item = pull_item(context, pull.path)
        item.is_snapshot = context.config.is_full_extract or context.request.full or replaces
        item.has_distinct_keys = has_distinct_keys(context, pull)
        items = tombstone_items(context, verifier.keys_to_remove(pull), "deleted") if verifier else []
        if self._sample_rows or self._is_worth_loading(item, pull):
            items.append(item)
        if cursor.state:
            cursor = replace(cursor, state=self._with_findings(cursor.state, items))
        if cursor.state and cursor.state.greatest is not None and context.mode.only_inserts and pull.count:
            item.greatest_point = cursor_points(pull).append(pl.Series([cursor.state.greatest])).top_k(1).item()
        keyless = self._keyless
        needs_commit = any(each.needs_commit for each in (verifier, keyless) if each)
        # A position in the log is committed even without rows, since the slot advances only to what is committed.
        needs_commit |= bool(changes and previous and changes.position != previous.log)
        if items:
            yield from self._deliver(items, pull, cursor)
            if verifier and verifier.replacement and item.report.status == "loaded":
                verifier.replacement.quarantine_skipped_rows(context, item)
            if keyless and item.report.batch:
                keyless.check_for_changed_rows(item.report.batch)
        elif previous is None or not self._has_same_fingerprints(previous) or needs_commit:
            yield Delivery(cursor=cursor)
        return None

    def _deliver(self, items: list[LoadItem], pull: RowWriter, cursor: CursorUpdate) -> Iterator[Delivery]:
        context = self._context
        self.items = items
        context.report.files = [item.report for item in items]
        empties_table = self._clears_table and context.pending.row_count and not pull.count
        if empties_table and not context.config.load.allow_empty:
            items[-1].reject([NO_ROWS])
            return
        # A change log proves that rows were deleted. An empty result may also come from a lost permission.
        is_empty = bool(self._verifier and self._verifier.is_source_empty) and not context.config.follows_change_log
        if (
            is_empty
            and items[0].is_tombstones
            and not (context.config.load.allow_empty or context.request.allow_shrink)
        ):
            self.items = items[:1]
            context.report.files = [items[0].report]
            items[0].reject([_EMPTY_SOURCE])
            return
        brings_columns = pull.count > 0 or not pull.metadata.are_records
        delivery = Delivery(
            items,
            clears_table=self._clears_table,
            resets_schema=self._clears_table and context.request.full and brings_columns,
            cursor=cursor,
            guards_shrinking=True,
            is_increment=not (self._clears_table or items[-1].is_snapshot or is_empty),
        )
        yield delivery
        if not delivery.was_applied:  # all items were rolled back, and one says why
            self.items = [item for item in items if item.report.status == "rejected"]
            context.report.files = [item.report for item in self.items]
        elif items[0].is_tombstones and not self._was_following_deletes():
            context.pending.needs_backup = True
            context.add_note(
                "This is the first pull that removes deleted rows, so the table was backed up. "
                "To keep such rows, set source.deletes: keep."
            )

    def _with_findings(self, state: CursorState, items: list[LoadItem]) -> CursorState:
        """The state with what the next pull's comparisons start from."""
        pending = self._context.pending
        adds_batch = bool(items)
        fields: dict[str, object] = {}
        if self._verifier:
            fields = self._verifier.state_fields(adds_batch=adds_batch)
            has_removals = any(item.is_tombstones for item in items)
            fields["follows_deletes"] = has_removals or self._clears_table or self._was_following_deletes()
        elif self._keyless:
            fields = self._keyless.state_fields(state.start)
        if self._context.mode.only_inserts:
            batches = set() if self._clears_table else pulled_batches(pending.base.ledger)
            if adds_batch:
                batches.add(pending.ledger_state.next_batch)
            fields["batches"] = to_batch_ranges(batches)
        return state.model_copy(update=fields)

    def _was_following_deletes(self) -> bool:
        base = self._context.pending.base
        return not base.row_count or bool(base.ledger.state.cursor and base.ledger.state.cursor.follows_deletes)

    def _is_worth_loading(self, item: LoadItem, pull: RowWriter) -> bool:
        """False for a pull that would change nothing, so that it adds no batch."""
        context = self._context
        pending = context.pending
        if context.request.full:
            return True
        if not pull.count:
            closes_keys = (
                item.is_snapshot and context.mode.keeps_history and context.config.load.close_missing is not False
            )
            removes_rows = (self._clears_table or closes_keys) and pending.row_count
            if not removes_rows:  # it may still bring the columns of a table that has none yet
                return not pull.metadata.are_records and not any(column.header for column in pending.columns.values())
        follows_changes = context.config.follows_change_log or context.config.follows_parent
        is_increment = (pull.cursor is not None or follows_changes) and not self._clears_table
        if context.request.force or is_increment or "loaded_at" in self._source.add_columns:
            return True
        if self._clears_table and pending.ledger_state.batch_count != 1:
            return True
        return not context.repeats_latest_batch(item.source.sha256)

    # Where the pull starts

    def _cursor_to_resume(self) -> CursorState | None:
        """The stored cursor, if it still holds for this source. None pulls everything."""
        context = self._context
        if self._clears_table or context.request.full or not self._source.is_incremental:
            return None
        stored = context.pending.ledger_state.cursor
        if stored is None:
            self._prepare_first_incremental_pull()
            return None
        has_same_settings = stored.scope == self._scope and not fingerprints_differ(stored.request, self._variables)
        if has_same_settings and not fingerprints_differ(stored.origin, self._origin):
            return stored
        has_same_cursor = stored.cursor == self._source.cursor
        if context.request.force and has_same_cursor:
            return stored
        if has_same_settings:
            change = "The connection leads to another server or database"
        else:
            change = "The source's settings have changed"
        if context.mode.needs_key:
            advice = (
                []
                if context.config.removes_deleted_rows
                else [Advice("full", "To remove rows that it no longer gives")]
            )
            context.report.notes.append(Message.plain(f"{change}, so all of its rows were pulled.", advice=advice))
            return None
        advice = [_START_OVER]
        if has_same_cursor:
            advice.append(Advice("force", "To go on from where it stands"))
        raise PlatformError(f"{change} since the last pull, so its cursor may have passed rows.", advice=advice)

    def _prepare_first_incremental_pull(self) -> None:
        """It brings all rows, which must not end up beside those of earlier pulls without a cursor."""
        ledger = self._context.pending.base.ledger
        earlier_pulls = ledger.find_entries(pl.col("batch").is_in(ledger.state.live_batches()) & IS_PULL)
        if earlier_pulls and all(LOAD_MODES[entry.mode].replaces for entry in earlier_pulls):
            self._clears_table = self._may_clear_table
        if any(entry.rows for entry in earlier_pulls) and not self._clears_table and not self._context.mode.needs_key:
            advice = [Advice("full", "To start over with one")]
            raise PlatformError("The table was pulled without a cursor.", advice=advice)

    def _with_current_look_back(self, cursor: CursorState | None) -> CursorState | None:
        """With a key, a longer `look_back` applies at once. Without one, it would load older rows a second time."""
        if cursor is None or not self._context.mode.needs_key:
            return cursor
        if cursor.kind is None or cursor.start is None or cursor.greatest is None:
            return cursor
        start = cursors.next_start(cursor.greatest, cursor.kind, self._source.look_back, 0)
        return cursor.model_copy(update={"start": min(start, cursor.start)})

    def _has_same_fingerprints(self, cursor: CursorState) -> bool:
        return (cursor.scope, cursor.origin, cursor.request) == (self._scope, self._origin, self._variables)

    # The pull itself

    def _pull(self, cursor: CursorState | None, keys: pl.DataFrame | None) -> RowWriter | LoadItem:
        """Fetch the rows from the cursor on, or those with these keys, and verify the table if it has a key."""
        context = self._context
        options = replace(self._extract_options(cursor), keys=keys)
        is_verified = self._source.is_incremental and not self._sample_rows
        is_verified &= context.mode.updates_rows or (context.mode.needs_key and self._source.lists_keys)

        def read(fetch: Fetch, table: "SqlTable | None") -> RowWriter | LoadItem:
            if table and context.pending.columns and not (self._clears_table and context.request.full):
                from dataset_platform.loading.deliveries.source_schema import fetch_schema_sync

                is_replica = self._source.is_incremental or context.mode.needs_key
                if sync := fetch_schema_sync(context, fetch, table, keeps_rows=is_replica and not self._clears_table):
                    return sync
            if table and self._source.cursor and not context.mode.needs_key and not self._sample_rows:
                from dataset_platform.loading.deliveries.keyless import KeylessVerifier

                has_new_source = (
                    context.request.force and cursor is not None and not self._has_same_fingerprints(cursor)
                )
                self._keyless = KeylessVerifier(context, cursor, fetch, table, has_new_source=has_new_source)
                return self._keyless.pull(options)
            if not is_verified:
                return fetch(options)
            from dataset_platform.loading.deliveries.verification import Verifier, can_compare, has_stored_keys

            if not can_compare(context.config):
                return fetch(options)
            if options.parents:
                from dataset_platform.loading.deliveries.children import ChildVerifier

                self._verifier = ChildVerifier(context, cursor, fetch)
            else:
                self._verifier = Verifier(context, cursor, fetch, table)
            if self._clears_table or not has_stored_keys(context):
                return self._verifier.first_pull(options)
            return self._verifier.pull(options)

        with log.step("pull", incremental=options.since is not None):
            return read_source(context, read)

    def _extract_options(self, cursor: CursorState | None) -> ExtractOptions:
        since = None
        if cursor and cursor.kind and cursor.start is not None:
            since = Watermark(cursors.value_at(cursor.start, cursor.kind), cursor.pulled_at)
        return replace(all_rows_options(self._context), since=since, sample_rows=self._sample_rows)

    def _advance_without_cursor(self, position: LogPosition | None, started_at: datetime) -> CursorUpdate:
        no_cursor = dict.fromkeys(("cursor", "kind", "start", "greatest"))
        facts = {"scope": self._scope, "origin": self._origin, "pulled_at": started_at, "log": position, "columns": ()}
        return CursorUpdate(CursorState.model_validate(no_cursor | facts))

    def _advance_cursor(self, pull: RowWriter, previous: CursorState | None, started_at: datetime) -> CursorUpdate:
        """Drop the rows that the previous pull brought too, and work out where the next one starts."""
        if pull.cursor is None:
            return CursorUpdate()
        context = self._context
        verifier = self._verifier or self._keyless
        previous_overlap = context.pending.base.ledger.overlap_rows(previous).filter(~IS_LEFT_OUT_KEY)
        increment = Increment(
            pull,
            self._source,
            self._scope,
            previous,
            previous_overlap,
            started_at,
            has_key=context.mode.needs_key,
            is_forced=context.request.force,
            required_positions=verifier.positions if verifier else None,
            known_positions=self._keyless.known_positions if self._keyless else None,
            integer_columns={
                column.header or name
                for name, column in context.pending.base.columns.items()
                if column.stored_type.is_integer
            },
        )
        with log.step("drop overlap", rows=pull.count):
            state, overlap_rows = increment.narrow()
        if self._verifier and self._verifier.left_out_record is not None:
            overlap_rows = pl.concat([overlap_rows, self._verifier.left_out_record])
        facts = {"origin": self._origin, "request": self._variables}
        return CursorUpdate(state.model_copy(update=facts), overlap_rows)
