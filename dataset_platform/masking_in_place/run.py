"""The entry points: mask, roll back, and rename, copy or delete a backup.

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
        ask(describe_rollback(session, job, name, mode, keeps_changes=keeps_changes))
        report.set_job(job, name)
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
    """Delete a backup. The job's originals go with its last copy.

    Its digests stay, so that a later job still recognizes the cells that it masked.
    """
    jobs = MaskingJobStore(project, connection)
    report = MaskingReport(action="delete_backup", connection=connection, started_by=started_by)
    with _errors_without_values(), jobs.exclusive_lock():
        job = jobs.backup(name)
        copies = [other for other in job.backup_names if other != name]
        question = f"This deletes {name} for good."
        if copies:
            question += f" The original values stay in {', '.join(copies)}."
        elif job.state != "rolled_back":
            question += " What it masked can then not be rolled back."
        ask(question)
        report.set_job(job, name)

        def remove(stored: MaskingJob) -> None:
            _require_names_unchanged(stored, job)
            if copies:
                stored.renamed_to = copies
                return
            stored.has_backup = False
            if stored.state not in ("masked", "rolled_back"):
                stored.state = "given_up"

        with MaskingReportStore(project, connection).recording(report):
            if not copies:
                for table in job.targets:
                    ChunkStore(jobs, job, table).assume_committed()
            if not jobs.update(job, remove).has_backup:
                jobs.delete_originals(job)
    return report


def name_backup(
    project: ProjectConfig,
    connection: str,
    name: str,
    new_name: str,
    started_by: Trigger,
    ask: TextCallback = _ignore,
    *,
    as_copy: bool,
) -> MaskingReport:
    """Rename or copy a backup, by one write. A copy shares the job's files, so the originals are not stored twice."""
    jobs = MaskingJobStore(project, connection)
    report = MaskingReport(
        action="copy_backup" if as_copy else "rename_backup",
        connection=connection,
        started_by=started_by,
        new_name=new_name,
    )
    with _errors_without_values(), jobs.exclusive_lock():
        job = jobs.backup(name)
        jobs.check_new_name(job, new_name)
        if not job.has_backup:
            raise PlatformError(f"{name} is partly deleted.")
        if as_copy and job.state == "masking":
            raise PlatformError(f"The job of {name} is unfinished, so its backup is still growing.")
        ask(f"This {'copies' if as_copy else 'renames'} {name} to {new_name}.")
        report.set_job(job, name)

        def add_name(stored: MaskingJob) -> None:
            _require_names_unchanged(stored, job)
            if stored.has_backup != job.has_backup:
                raise PlatformError(f"{name} has been deleted.")
            stored.renamed_to = [*(kept for kept in job.backup_names if as_copy or kept != name), new_name]

        with MaskingReportStore(project, connection).recording(report):
            jobs.update(job, add_name)
    return report


def _require_names_unchanged(stored: MaskingJob, job: MaskingJob) -> None:
    if stored.backup_names != job.backup_names:
        raise PlatformError("Another process has just changed the backups.")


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
