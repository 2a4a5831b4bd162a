"""Writes a backup's originals back. Each step is idempotent, so an interrupted rollback can simply run again."""

from collections.abc import Callable

from dataset_platform import log
from dataset_platform.config.models.masking import OverwriteMode
from dataset_platform.db.catalog import TableDescription
from dataset_platform.errors import PlatformError
from dataset_platform.masking_in_place.chunks import ChunkFile, ChunkStore, cell_digests, may_have_written
from dataset_platform.masking_in_place.jobs import MaskedTable, MaskingJob, MaskingJobStore, reinserts_deleted_rows
from dataset_platform.masking_in_place.planning import describe_table_change, find_masked_table
from dataset_platform.masking_in_place.reports import MaskingRowCounts
from dataset_platform.masking_in_place.session import (
    MaskingSession,
    current_rows,
    is_deleted,
    reinsert_deleted_rows,
    rows_differ,
    update_rows,
)


def check_can_roll_back(jobs: MaskingJobStore, job: MaskingJob) -> None:
    """Jobs on the same table are rolled back newest first, since each backup holds what the job before it wrote."""
    if not job.has_backup:
        raise PlatformError(f"{job.shown_name} is partly deleted.")
    for newer in reversed(jobs.newer_than(job)):
        is_in_effect = newer.state != "rolled_back" and newer.shares_a_table(job.targets)
        if is_in_effect and newer.has_backup and may_have_written(jobs, newer):
            names = " and its copy ".join(newer.backup_names)
            raise PlatformError(f"{names} has masked the same tables since. Roll that back first, or delete it.")


def describe_rollback(
    session: MaskingSession, job: MaskingJob, name: str, mode: OverwriteMode, *, keeps_changes: bool
) -> str:
    """What the user is asked to confirm. `name` is the one that they gave the backup by."""
    lines = [f"This writes the originals of {name} back to connection {session.engine.context.name}:"]
    for record in job.targets:
        lines.append(describe_table_change(_table_to_restore(session, job, record), record.columns))
    if job.state == "rolled_back":
        lines.append("It was rolled back already, so the tables may have newer values than the backup.")
    changed = "stay" if keeps_changes else "are overwritten too"
    deleted = "come back" if reinserts_deleted_rows(mode) else "stay deleted"
    lines.append(f"Values that were changed since {changed}. Rows that were deleted since {deleted}.")
    return "\n".join(lines)


def restore_originals(
    jobs: MaskingJobStore,
    session: MaskingSession,
    job: MaskingJob,
    mode: OverwriteMode,
    counts: MaskingRowCounts,
    progress: Callable[[str], None],
    *,
    keeps_changes: bool,
) -> None:
    """Goes through tables and chunks backwards, so that each unique value is free by the time that its row needs it."""
    tables = [
        (_table_to_restore(session, job, record), ChunkStore(jobs, job, record)) for record in reversed(job.targets)
    ]
    for table, chunks in tables:
        chunks.recover(session, table)
        _check_backup_is_readable(chunks)
    job.state = "rolling_back"
    jobs.save(job)
    for table, chunks in tables:
        with log.step("restore table", table=table.ref.display_name):
            for number in reversed(chunks.numbers(ChunkFile.COMMITTED)):
                progress(f"{table.ref.display_name}: {counts.written:,} rows restored")
                _restore_chunk(session, table, chunks, number, counts, keeps_changes=keeps_changes)
    if reinserts_deleted_rows(mode):
        for table, chunks in tables:
            _reinsert_rows(session, table, chunks, counts)
    job.state = "rolled_back"
    jobs.save(job)


def _table_to_restore(session: MaskingSession, job: MaskingJob, masked: MaskedTable) -> TableDescription:
    table = find_masked_table(session, masked)
    if table is None:
        raise PlatformError(
            f"{job.shown_name} needs the table {masked.shown} with the primary key {', '.join(masked.key)} "
            f"and the columns {', '.join(masked.columns)}."
        )
    return table


def _check_backup_is_readable(chunks: ChunkStore) -> None:
    """So that a damaged backup is found before anything is written."""
    for number in chunks.numbers(ChunkFile.COMMITTED):
        chunks.read_originals(number)
        chunks.read_written_digests(number)


def _restore_chunk(
    session: MaskingSession,
    table: TableDescription,
    chunks: ChunkStore,
    number: int,
    counts: MaskingRowCounts,
    *,
    keeps_changes: bool,
) -> None:
    originals = chunks.read_originals(number)
    written_digests = chunks.read_written_digests(number)
    columns = chunks.table.columns
    with session.transaction(restoring=True):
        current = current_rows(session, table, originals)
        deleted = is_deleted(table, current)
        current = current.filter(~deleted)
        originals = originals.filter(~deleted)
        written_digests = written_digests.filter(~deleted)

        current_digests = cell_digests(current, chunks.table)
        restored_where_unchanged = current.with_columns(
            originals[name].zip_with(current_digests[name] == written_digests[name], current[name]) for name in columns
        )
        if keeps_changes:
            restored = restored_where_unchanged
        else:
            restored = current.with_columns(originals[name] for name in columns)
        stored = update_rows(session, table, current, restored, columns)
        inexact = int(rows_differ(stored, restored, columns).sum())
        if inexact and not table.triggers:
            name = table.ref.display_name
            raise PlatformError(f"{name} can no longer hold the originals exactly. Has a type changed?")
    counts.written += int(rows_differ(current, restored, columns).sum())
    counts.changed_since += int(rows_differ(restored_where_unchanged, originals, columns).sum())
    counts.missing += int(deleted.sum())
    counts.inexact += inexact


def _reinsert_rows(
    session: MaskingSession, table: TableDescription, chunks: ChunkStore, counts: MaskingRowCounts
) -> None:
    for number in chunks.numbers(ChunkFile.COMMITTED):
        with session.transaction(restoring=True):
            reinserted = reinsert_deleted_rows(session, table, chunks.read_originals(number))
        counts.inserted += reinserted
        counts.missing = max(counts.missing - reinserted, 0)
