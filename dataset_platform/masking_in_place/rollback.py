"""Writes a backup's originals back. Each step can be repeated, so a rollback that was cut short simply runs again."""

from collections.abc import Callable
from dataclasses import dataclass

from dataset_platform.config.models.masking import OverwriteMode
from dataset_platform.errors import PlatformError
from dataset_platform.masking_in_place import guards, writing
from dataset_platform.masking_in_place.chunks import ChunkStore, cell_digests
from dataset_platform.masking_in_place.jobs import MaskingJob, MaskingJobStore
from dataset_platform.masking_in_place.reports import MaskingRowCounts
from dataset_platform.masking_in_place.session import Session, Shape
from dataset_platform.store.reports.report import Trigger


@dataclass(frozen=True)
class RollbackRequest:
    connection: str
    name: str
    started_by: Trigger
    mode: OverwriteMode | None = None
    keeps_changes: bool = False
    has_moved: bool = False


def describe_rollback(jobs: MaskingJobStore, session: Session, job: MaskingJob, request: RollbackRequest) -> str:
    if not job.has_backup:
        raise PlatformError(f"{job.name} is partly deleted.")
    for newer in reversed(jobs.all()[job.position :]):
        if newer.state == "rolled_back" or not newer.shares_a_table(job.targets):
            continue
        if newer.has_backup and any(ChunkStore(jobs, newer, target).numbers("marks") for target in newer.targets):
            raise PlatformError(f"{newer.name} has masked the same tables since. Roll that back first, or delete it.")
    lines = [f"This writes the originals of {job.name} back to connection {jobs.connection}:"]
    for target in job.targets:
        triggers = guards.shape_now(session, job, target).triggers
        fired = f". Triggers fire: {', '.join(triggers)}" * bool(triggers)
        lines.append(f"  {target.shown}: {', '.join(target.signatures)}{fired}")
    if job.state == "rolled_back":
        lines.append("It was rolled back already, so the tables may have newer values than the backup.")
    changed = "stay" if request.keeps_changes else "are overwritten too, unless you add --keep-changes"
    deleted = "come back" if (request.mode or job.mode) == "merge" else "stay away"
    return "\n".join([*lines, f"Values that were changed since {changed}. Rows that were deleted since {deleted}."])


def restore(
    jobs: MaskingJobStore,
    session: Session,
    job: MaskingJob,
    request: RollbackRequest,
    counts: MaskingRowCounts,
    progress: Callable[[str], None],
) -> None:
    """Backwards, so that each unique value is free by the time that its row wants it."""
    tables = [
        (ChunkStore(jobs, job, target), guards.shape_now(session, job, target)) for target in reversed(job.targets)
    ]
    for chunks, shape in tables:
        chunks.settle(session, shape)
        for number in chunks.numbers("done"):  # a damaged backup is found before anything is written
            chunks.saved(number), chunks.written(number)
    job.state = "rolling_back"
    jobs.save(job)
    for chunks, shape in tables:
        for number in reversed(chunks.numbers("done")):
            progress(f"{shape.table.display_name}: {counts.written:,} rows restored")
            _restore_chunk(session, shape, chunks, number, request.keeps_changes, counts)
    for chunks, shape in tables if (request.mode or job.mode) == "merge" else ():
        for number in chunks.numbers("done"):
            with session.transaction(restoring=True):
                back = writing.bring_back(session, shape, chunks.saved(number).originals)
            counts.inserted, counts.missing = counts.inserted + back, max(counts.missing - back, 0)
    job.state = "rolled_back"
    jobs.save(job)


def _restore_chunk(
    session: Session, shape: Shape, chunks: ChunkStore, number: int, keeps_changes: bool, counts: MaskingRowCounts
) -> None:
    originals, written, columns = chunks.saved(number).originals, chunks.written(number), chunks.target.signatures
    with session.transaction(restoring=True):
        now = writing.current(session, shape, originals)
        is_there = now[shape.key[0]].is_not_null()
        now, originals, written = now.filter(is_there), originals.filter(is_there), written.filter(is_there)
        marks = cell_digests(now, chunks.target)
        untouched = now.with_columns(originals[n].zip_with(marks[n] == written[n], now[n]) for n in columns)
        wanted = untouched if keeps_changes else now.with_columns(originals[name] for name in columns)
        inexact = int(writing.differing(writing.write(session, shape, now, wanted, columns), wanted, columns).sum())
        if inexact and not shape.triggers:
            raise PlatformError(
                f"{shape.table.display_name} can no longer hold the originals exactly. Has a type changed?"
            )
    counts.written += int(writing.differing(now, wanted, columns).sum())
    counts.changed_since += int(writing.differing(untouched, originals, columns).sum())
    counts.missing += len(is_there) - now.height
    counts.inexact += inexact
