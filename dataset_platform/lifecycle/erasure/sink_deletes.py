"""Connects to a sink's database, applies the erasures that are queued for its table, and words the result."""

from dataclasses import dataclass, replace
from typing import Literal

from dataset_platform import log
from dataset_platform.config.project import DatasetSpec
from dataset_platform.connections.context import connection_context
from dataset_platform.db.engine import open_for_writing
from dataset_platform.errors import PlatformError, describe_error
from dataset_platform.lifecycle.erasure.matcher import RowMatcher
from dataset_platform.loading.blocklist.hashing import salted_text_hash
from dataset_platform.loading.request import LoadRequest
from dataset_platform.sinks.erasure_delete import ErasureCondition, SinkDeletion, apply_erasure
from dataset_platform.sinks.erasure_queue import ErasureQueue, describe_unidentified_rows, describe_waiting_erasure
from dataset_platform.sinks.push import push
from dataset_platform.sinks.target import SinkTarget, is_foreign_table, target_from_settings
from dataset_platform.text import counted


@dataclass(frozen=True)
class SinkErasureResult:
    """The outcome of an erasure in one sink's table."""

    state: Literal["erased", "open", "foreign", "unsearched"]
    """`open`: the table may still hold the person. `foreign`: the sink did not create the table, so it is left alone.
    `unsearched`: the table could not be searched, and nothing in the lake says that it has the person."""
    message: str
    deleted: int = 0

    @property
    def is_open(self) -> bool:
        return self.state == "open"


def retry_sink_erasures(dataset: DatasetSpec, request: LoadRequest) -> list[SinkErasureResult]:
    """Retries the erasures that are queued for the dataset's sinks. If there are none, no database is contacted."""
    entry_by_table = {
        (entry.settings["connection"], entry.settings["table"]): entry
        for entry in ErasureQueue(dataset.table_folder).entries()
        if entry.has_ended
    }
    results = []
    for entry in entry_by_table.values():
        if result := apply_queued_erasures(target_from_settings(dataset, entry.sink, entry.settings), request):
            results.append(result)
    return results


def apply_queued_erasures(
    target: SinkTarget, request: LoadRequest, running_entry_id: str | None = None, matcher: RowMatcher | None = None
) -> SinkErasureResult | None:
    """Applies all erasures that are queued for the table. Returns None if the table does not exist.

    The erasure that is running passes its entry's id and its `matcher`. The others have only their stored hashes.
    """
    queue = ErasureQueue(target.dataset.table_folder)
    if not target.has_connection:
        for entry in queue.entries(target):
            queue.remove(entry)
        return foreign_table_result(target)
    request.progress(f"Erasing in {target.display_name}")
    try:
        with log.step("erase in sink", dataset=target.dataset.id, sink=target.name):
            deletions = _delete_rows(target, running_entry_id, matcher)
    except PlatformError as error:
        if is_foreign_table(target):
            return foreign_table_result(target)
        problem, fix = describe_waiting_erasure(target)
        return SinkErasureResult("open", f"{problem} {describe_error(error)} {fix}")
    if any(deletion.owner == "other" for deletion in deletions):
        return foreign_table_result(target)

    deleted = sum(deletion.deleted for deletion in deletions)
    message = f"Deleted {counted(deleted, 'row')} from {target.display_name}."
    is_mirror = any(deletion.is_mirror for deletion in deletions)
    if queue.entries(target) and is_mirror and not target.is_removed:  # a push replaces the unidentified rows
        push(target, replace(request, full=False, force=False))
        message = f"Sent all rows of {target.dataset.id} to {target.display_name} again, in place of those that it had."
    if queue.entries(target):
        return SinkErasureResult("open", " ".join(describe_unidentified_rows(target)), deleted)
    if all(deletion.owner == "none" for deletion in deletions):
        return None
    return SinkErasureResult("erased", message, deleted)


def foreign_table_result(target: SinkTarget) -> SinkErasureResult:
    """The result for a table that the platform must not or cannot delete from."""
    reason = "did not create it" if target.has_connection else "platform.yaml no longer has that connection"
    return SinkErasureResult(
        "foreign",
        f"Not reached: {target.display_name}. Sink {target.name} of {target.dataset.id} wrote to it, but {reason}. "
        "Delete the matching rows there.",
    )


def _delete_rows(target: SinkTarget, running_entry_id: str | None, matcher: RowMatcher | None) -> list[SinkDeletion]:
    queue = ErasureQueue(target.dataset.table_folder)
    context = connection_context(target.dataset.project, target.sink.connection)
    condition = ErasureCondition(matcher.condition_columns, matcher.evaluate) if matcher else None
    deletions: list[SinkDeletion] = []

    def attempt() -> None:
        entries = [entry for entry in queue.entries(target) if entry.has_ended and not entry.is_applied]
        if not entries:
            return
        with open_for_writing(context, "sinks") as engine:
            for entry in entries:
                is_running = entry.id == running_entry_id
                deletion = apply_erasure(engine, target, entry, condition if is_running else None)
                deletions.append(deletion)
                if deletion.is_complete:
                    _close_earlier_erasures(target, deletion, matcher.sql if matcher and is_running else None)

    with context.redacting_errors():
        context.retry(attempt)
    return deletions


def _close_earlier_erasures(target: SinkTarget, deletion: SinkDeletion, sql: str | None) -> None:
    """Earlier erasures that stayed open are done if the table is gone, or if this one had the same condition."""
    queue = ErasureQueue(target.dataset.table_folder)
    for entry in queue.entries(target):
        has_same_condition = sql is not None and entry.condition_hash == salted_text_hash(entry.salt, sql)
        if entry.is_applied and (has_same_condition or deletion.owner == "none"):
            queue.remove(entry)
