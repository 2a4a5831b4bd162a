"""The entry points: mask, roll back, and delete a backup.

Each takes the connection's lock, passes a description of what it will do to `ask`, and then does it. `ask` raises to
stop it, and no row is locked while it waits. What is refused before the work starts raises an error. A later failure
comes back in the report.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from polars.exceptions import PanicException, PolarsError

from dataset_platform.config.models.masking import OverwriteMode
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import PlatformError, describe_error
from dataset_platform.masking_in_place.chunks import ChunkStore
from dataset_platform.masking_in_place.dialects import open_session
from dataset_platform.masking_in_place.jobs import MaskingJob, MaskingJobStore
from dataset_platform.masking_in_place.masking import TableMasking
from dataset_platform.masking_in_place.planning import (
    MaskRequest,
    check_same_database,
    find_masked_table,
    overwritable_connection,
    plan_masking,
)
from dataset_platform.masking_in_place.reports import MaskingReport, MaskingReportStore
from dataset_platform.masking_in_place.rollback import (
    check_can_roll_back,
    describe_rollback,
    restore_originals,
)
from dataset_platform.masking_in_place.session import MaskingSession
from dataset_platform.store.reports.report import Trigger

TextCallback = Callable[[str], None]


def _ignore(text: str) -> None:
    pass


def mask(
    project: ProjectConfig, request: MaskRequest, ask: TextCallback = _ignore, progress: TextCallback = _ignore
) -> MaskingReport:
    """Start a job, or resume the rule's unfinished one."""
    context = overwritable_connection(project, request.connection)
    jobs = MaskingJobStore(project, request.connection)
    report = MaskingReport(action="mask", connection=request.connection, started_by=request.started_by)
    with _errors_without_values(), jobs.exclusive_lock(), open_session(context) as session:
        plan = plan_masking(project, jobs, session, request)
        ask(plan.description)
        job = plan.job
        report.set_job(job)
        report.is_restart = plan.is_restart
        with MaskingReportStore(project, request.connection).recording(report):
            for other in plan.jobs_to_give_up:
                _give_up(jobs, session, other)
            if plan.is_restart:
                jobs.save(job)
            else:
                jobs.add(job)
            job.rows = sum(
                TableMasking(session, jobs, job, table_mask, plan.chunk_rows, report.rows, progress).run()
                for table_mask in plan.masks
            )
            job.state = "masked"
            jobs.save(job)
            for other in jobs.all():  # without a backup, only an unfinished job needs its `.rows` files
                if not other.has_backup and other.state != "masking":
                    jobs.delete_originals(other)
    return report


def roll_back(
    project: ProjectConfig,
    connection: str,
    name: str,
    started_by: Trigger,
    ask: TextCallback = _ignore,
    progress: TextCallback = _ignore,
    *,
    mode: OverwriteMode | None = None,
    keeps_changes: bool = False,
    has_moved: bool = False,
) -> MaskingReport:
    """Restore the originals from the backup `name`, which is kept. By default the mode is that of its job.

    `keeps_changes` leaves the values that were changed after they were masked. `has_moved` is as in `MaskRequest`.
    """
    context = overwritable_connection(project, connection)
    jobs = MaskingJobStore(project, connection)
    report = MaskingReport(action="restore", connection=connection, started_by=started_by)
    with _errors_without_values(), jobs.exclusive_lock(), open_session(context) as session:
        job = jobs.backup(name)
        mode = mode or job.mode
        check_same_database(context, job, has_moved=has_moved)
        check_can_roll_back(jobs, job)
        ask(describe_rollback(session, job, mode, keeps_changes=keeps_changes))
        report.set_job(job)
        report.mode = mode
        report.is_restart = job.state == "rolling_back"
        with MaskingReportStore(project, connection).recording(report):
            for newer in jobs.newer_than(job):  # these have no backup, or have written nothing
                if newer.state == "masking" and newer.shares_a_table(job.targets):
                    _give_up(jobs, session, newer)
            restore_originals(jobs, session, job, mode, report.rows, progress, keeps_changes=keeps_changes)
    return report


def delete_backup(
    project: ProjectConfig, connection: str, name: str, started_by: Trigger, ask: TextCallback = _ignore
) -> MaskingReport:
    """Delete a job's originals. Its digests stay, so that a later job still recognizes the cells that it masked."""
    jobs = MaskingJobStore(project, connection)
    report = MaskingReport(action="delete_backup", connection=connection, started_by=started_by)
    with _errors_without_values(), jobs.exclusive_lock():
        job = jobs.backup(name)
        question = f"This deletes {name} for good."
        if job.state != "rolled_back":
            question += " What it masked can then not be rolled back."
        ask(question)
        report.set_job(job)
        with MaskingReportStore(project, connection).recording(report):
            for table in job.targets:
                ChunkStore(jobs, job, table).assume_committed()
            job.has_backup = False
            if job.state not in ("masked", "rolled_back"):
                job.state = "given_up"
            jobs.save(job)
            jobs.delete_originals(job)
    return report


def _give_up(jobs: MaskingJobStore, session: MaskingSession, job: MaskingJob) -> None:
    """End an unfinished job where it is. Its last chunk is recovered now, while the rows can still tell its outcome."""
    for masked in job.targets:
        if table := find_masked_table(session, masked):
            ChunkStore(jobs, job, masked).recover(session, table)
    job.state = "given_up"
    jobs.save(job)


@contextmanager
def _errors_without_values() -> Iterator[None]:
    """Libraries quote the values that they fail on."""
    try:
        yield
    except (OSError, PolarsError, PanicException, UnicodeError) as error:
        raise PlatformError(describe_error(error)) from None
