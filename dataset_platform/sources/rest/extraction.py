"""Runs the calls of one pull, several at a time, and then writes their records in the order of the calls."""

from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, wait
from itertools import islice
from threading import Event, Lock
from typing import Any, cast

import polars as pl

from dataset_platform.concurrency import run_in_background
from dataset_platform.config.models.rest import RestSource
from dataset_platform.errors import SourceError
from dataset_platform.readers.json.codec import encode_json, json_as_text, text_series
from dataset_platform.schema.names import loose_name
from dataset_platform.sources.pulls import cursors
from dataset_platform.sources.pulls.checkpoint import Checkpoint
from dataset_platform.sources.pulls.options import ExtractOptions, resolve_name
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.sources.rest.calls import Call, CallPlan
from dataset_platform.sources.rest.client import RestClient
from dataset_platform.sources.rest.page import Record
from dataset_platform.sources.rest.pagination import Paginator
from dataset_platform.sources.rest.windows import WindowOverlap
from dataset_platform.store.reports.report import Message
from dataset_platform.text import counted

RECORDS_PER_WRITE = 5_000
BYTES_PER_WRITE = 8 * 2**20
MAX_SAMPLE_CALLS = 50
MAX_PARENTS_NAMED = 5
PROGRESS_SECONDS = 0.1
STOP_TIMEOUT_SECONDS = 2
"""How long a failed pull waits for its other requests."""


class Extraction:
    """One pull from an endpoint. Its pages go through a checkpoint, so memory does not grow with them."""

    def __init__(self, client: RestClient, source: RestSource, options: ExtractOptions, writer: RowWriter) -> None:
        self._client = client
        self._source = source
        self._options = options
        self._writer = writer
        self._headers = source.parent_headers
        self._plan = CallPlan(source, options)
        secret = client.settings_secret() + ascii(options.cursor).encode()
        self._checkpoint = Checkpoint(options.checkpoint, secret, writer.path.parent)
        self._lock = Lock()
        self._stop = Event()
        self._counts_from_one = Event()
        self._record_count = 0
        self._is_resumed = False
        self._not_found: dict[str, SourceError] = {}
        """By the id of its call, the error for each parent that the server does not know."""
        self._cursor_path: list[str] | None = None
        self._loose_names: dict[str, str] = {}

    def run(self) -> None:
        checkpoint = self._checkpoint
        try:
            try:
                self._fetch_all()
            except BaseException as error:
                if checkpoint.save() and checkpoint.has_pages and type(error) is SourceError:
                    reason = f"{error.reason} The next pull goes on from what was fetched."
                    raise SourceError(reason, error.detail, advice=error.advice) from None
                raise
            checkpoint.delete_saved()  # if the load rejects the records, it takes new ones to fix that
            self._write_records()
        finally:
            checkpoint.close()
        if self._is_resumed:
            self._writer.resumed_from = checkpoint.started_at
            self._writer.note(f"It went on from a pull that began at {checkpoint.started_at:%F %R} UTC and failed.")
        self._report_skipped_parents()

    def _calls(self) -> Iterator[Call]:
        return islice(self._plan, MAX_SAMPLE_CALLS if self._options.sample_rows else None)

    # Fetching

    def _fetch_all(self) -> None:
        """The calling thread only saves and reports progress, so that it can be interrupted at any time."""
        calls = self._calls()

        def next_call() -> Call | None:
            with self._lock:
                return None if self._stop.is_set() else next(calls, None)

        def work() -> None:
            try:
                for call in iter(next_call, None):
                    self._fetch(call)
            except BaseException:
                self._stop.set()
                raise

        has_many_calls = (self._source.parent or self._source.window) and not self._options.sample_rows
        workers = [run_in_background(work) for _ in range(self._source.concurrency if has_many_calls else 1)]
        try:
            while True:
                done, running = wait(workers, PROGRESS_SECONDS, FIRST_EXCEPTION)
                if errors := [error for worker in done if (error := worker.exception())]:
                    wait(running, STOP_TIMEOUT_SECONDS)
                    raise errors[0]
                if not running:
                    return
                self._checkpoint.save_if_due()
                self._writer.progress(self._record_count)
        finally:
            self._stop.set()

    def _fetch(self, call: Call) -> None:
        checkpoint = self._checkpoint
        if checkpoint.is_finished(call.id):
            self._is_resumed = True
            return
        source = self._source
        request = self._client.first_request(call.values)
        merges_rows = self._options.has_key and source.is_incremental
        paginator = Paginator(
            self._client, request, source.path, source.pagination, self._counts_from_one, merges_rows=merges_rows
        )
        bookmark = next((page["bookmark"] for page in checkpoint.pages(call.id, -1)), None)
        try:
            for page in paginator.pages(bookmark):
                if bookmark and paginator.page_count > 1:
                    self._is_resumed = True
                bookmark = None
                stored = self._encode(call, page.records) | {"bookmark": paginator.bookmark}
                stored["is_first_attempt"] = checkpoint.is_first_attempt
                checkpoint.add_page(call.id, paginator.page_count - 1, stored)
                self._count(len(page.records))
                if self._stop.is_set():
                    return
        except SourceError as error:
            if not paginator.is_consistent or paginator.is_not_found:
                checkpoint.forget(call.id)
            if paginator.is_not_found and call.parent:
                self._not_found[call.id] = error
                return
            raise self._with_parent(error, call) from None
        checkpoint.finish(call.id)

    def _count(self, records: int) -> None:
        with self._lock:
            self._record_count += records
        if self._options.sample_rows and self._record_count >= self._options.sample_rows:
            self._stop.set()

    def _with_parent(self, error: SourceError, call: Call) -> SourceError:
        """The error, with the parent named in its detail, where values may stand."""
        parents = self._options.parents
        if parents is None:
            return error
        detail = error.detail or "nothing"
        if error.detail and parents.personal_fields.intersection(self._source.requested_parent_fields):
            detail = "something that may repeat a personal value"  # in any spelling, or cut short
        detail += f" (to the call for {parents.dataset.id} with {call.describe_parent(parents)})"
        return type(error)(error.reason, detail, advice=error.advice)

    def _encode(self, call: Call, records: list[Record]) -> dict[str, Any]:
        """The records as JSON text with the parent's fields, their cursor values, and the keys that lead to those."""
        if call.parent:
            records = self._with_parent_fields(call, records)
        cursor = self._options.cursor
        path = self._cursor_path or (_find_cursor_path(cursor, records) if cursor else None)
        if path:
            self._cursor_path = path
        values: list[Any] = records if path else [None] * len(records)
        for key in path or ():
            values = [value.get(key) if isinstance(value, dict) else None for value in values]
        return {
            "records": list(map(encode_json, records)),
            "cursor_values": list(map(json_as_text, values)),
            "cursor_path": path,
            "keys": _keys_of(records) if cursor and not path else [],
        }

    def _with_parent_fields(self, call: Call, records: list[Record]) -> list[Record]:
        """A record's own key of the same name gives way only if it has the same value."""
        added = {self._headers[name]: value for name, value in call.parent.items()}
        added_by_name = {self._loose_name(header): value for header, value in added.items()}
        shared = [key for key in _keys_of(records) if self._loose_name(key) in added_by_name]
        for key in shared:
            value = json_as_text(added_by_name[self._loose_name(key)])
            if any(json_as_text(record.get(key, value)) != value for record in records):
                reason = f"its records have a key {key} of their own, which the parent's column would overwrite"
                raise self._client.context.error(reason, "Set source.parent.prefix, as in prefix: of_.")
        if shared:
            records = [{key: value for key, value in record.items() if key not in shared} for record in records]
        return [record | added for record in records]

    def _loose_name(self, key: str) -> str:
        if key not in self._loose_names:
            self._loose_names[key] = loose_name(key)
        return self._loose_names[key]

    # Writing

    def _write_records(self) -> None:
        options = self._options
        writer = self._writer
        keys: dict[str, None] = {}
        cursor_path = None
        rows: list[tuple[str, str | None]] = []
        required: list[int] = []
        size = 0

        def write() -> None:
            path = cursor_path or ([options.cursor] if options.cursor else [])
            writer.write_records([record for record, _ in rows], [value for _, value in rows], path)
            rows.clear()

        for call, page, page_rows in self._pages():
            cursor_path = cursor_path or page["cursor_path"]
            keys |= dict.fromkeys(page["keys"])
            if self._is_resumed and page["is_first_attempt"]:
                self._raise_first_attempt_greatest(page["cursor_values"])
            count = writer.count + len(rows)
            if options.sample_rows:
                page_rows = page_rows[: max(options.sample_rows - count, 0)]
            if call.is_for_new_parent:
                required += range(count, count + len(page_rows))
            rows += page_rows
            size += sum(map(len, page["records"]))
            if len(rows) >= RECORDS_PER_WRITE or size > BYTES_PER_WRITE:
                write()
                size = 0
        write()
        writer.required_positions = pl.Series(required, dtype=pl.UInt32)
        if options.cursor and writer.count and not cursor_path and not options.since:
            # No record has the cursor. This fails, and suggests a similar key.
            resolve_name(options.cursor, list(keys), "source.cursor", "key")

    def _raise_first_attempt_greatest(self, cursor_values: list[str | None]) -> None:
        points, _ = cursors.to_points(text_series(cursor_values), is_lenient=True)
        so_far = pl.Series([self._writer.first_attempt_greatest], dtype=pl.Float64)
        self._writer.first_attempt_greatest = cast(float | None, points.append(so_far).max())

    def _pages(self) -> Iterator[tuple[Call, dict[str, Any], list[tuple[str, str | None]]]]:
        """Each page with its call, and with the records and cursor values that no earlier window gave."""
        window = self._source.window
        overlap = WindowOverlap(window, has_key=self._options.has_key) if window else None
        for call in self._calls():
            if overlap:
                overlap.start_window(follows_previous=not call.is_first_window)
            for page in self._checkpoint.pages(call.id):
                rows = list(zip(page["records"], page["cursor_values"], strict=True))
                yield call, page, [row for row in rows if not overlap.is_repeated(row[0])] if overlap else rows

    def _report_skipped_parents(self) -> None:
        parents = self._options.parents
        if parents is None:
            return
        parent_id = parents.dataset.id
        if parents.unusable_count:
            rows = counted(parents.unusable_count, "row")
            self._writer.note(f"No call was made for {rows} of {parent_id} without a usable value for the request.")
        if not self._not_found:
            return
        calls = [call for call in self._calls() if call.id in self._not_found]
        if not parents.is_partial and len(calls) > 1 and len(calls) == sum(1 for _ in self._calls()):
            error = self._with_parent(self._not_found[calls[0].id], calls[0])
            raise SourceError(f"{error.reason} It did so for every row of {parent_id}.", error.detail)
        by_parent = {call.parent_hash: call for call in calls}
        self._writer.missing_parents = list(by_parent)
        text = f"The API does not know {counted(len(by_parent), 'row')} of {parent_id} (404), and gave no records there"
        named = ", ".join(call.describe_parent(parents) for call in islice(by_parent.values(), MAX_PARENTS_NAMED))
        more = ", and others" if len(by_parent) > MAX_PARENTS_NAMED else ""
        self._writer.notes.append(Message(message=f"{text}: {named}{more}.", without_values=f"{text}."))


def _find_cursor_path(cursor: str, records: list[Record]) -> list[str] | None:
    """The keys that lead to the cursor, as the records spell them. `a.b` is a key of that name, or else b inside a."""
    return _find_path([cursor], records) or _find_path(cursor.split("."), records)


def _find_path(steps: list[str], records: list[Record]) -> list[str] | None:
    path = []
    values: list[Any] = records
    for step in steps:
        keys = _keys_of(values)
        if loose_name(step) not in map(loose_name, keys):
            return None
        key = resolve_name(step, keys, "source.cursor", "key")
        path.append(key)
        values = [value.get(key) for value in values if isinstance(value, dict)]
    return path


def _keys_of(values: list[Any]) -> list[str]:
    """The distinct keys of the JSON objects among the values, in order."""
    return list(dict.fromkeys(key for value in values if isinstance(value, dict) for key in value))
