"""Masking in place, its rollback and the deletion of its backups, from start to record.

What is refused before the work starts raises an error. A later failure comes back in the run.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from polars.exceptions import PanicException, PolarsError

from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import PlatformError
from dataset_platform.masking_in_place import guards, planning, rollback
from dataset_platform.masking_in_place.chunks import ChunkStore
from dataset_platform.masking_in_place.jobs import MaskingJob, MaskingJobStore
from dataset_platform.masking_in_place.masking import TableMasking
from dataset_platform.masking_in_place.reports import MaskingReport, MaskingReportStore, without_values
from dataset_platform.masking_in_place.session import Session, open_session
from dataset_platform.store.reports.report import Trigger

Tell = Callable[[str], None]


def _silent(_: str) -> None:
    pass


def mask(
    project: ProjectConfig, request: planning.MaskRequest, ask: Tell = _silent, progress: Tell = _silent
) -> MaskingReport:
    """`ask` gets what will be done, and raises to stop it. No row is locked meanwhile."""
    access, jobs = guards.writable(project, request.connection), MaskingJobStore(project, request.connection)
    run = MaskingReport(action="mask", connection=request.connection, started_by=request.started_by)
    with _discreetly(), jobs.exclusive_lock(), open_session(access) as session:
        plan = planning.plan_masking(project, access, session, request)
        ask(plan.text)
        job, run.is_restart = plan.job, plan.is_restart
        run.concerns(job)

        def count(written: int, inserted: int) -> None:
            run.rows.written += written
            run.rows.inserted += inserted
            progress(f"{run.rows.written:,} rows masked")

        with MaskingReportStore(jobs).recording(run):
            for other in plan.given_up:
                _give_up(jobs, session, other)
            jobs.save(job) if plan.is_restart else jobs.add(job)
            job.rows = sum(TableMasking(session, jobs, job, each, plan.chunk_rows, count).run() for each in plan.masks)
            job.state = "masked"
            jobs.save(job)
            for each in jobs.all():
                if not each.has_backup and each.state != "masking":
                    jobs.delete_originals(each)
    return run


def roll_back(
    project: ProjectConfig, request: rollback.RollbackRequest, ask: Tell = _silent, progress: Tell = _silent
) -> MaskingReport:
    access, jobs = guards.writable(project, request.connection), MaskingJobStore(project, request.connection)
    run = MaskingReport(action="restore", connection=request.connection, started_by=request.started_by)
    with _discreetly(), jobs.exclusive_lock(), open_session(access) as session:
        job = jobs.backup(request.name)
        guards.check_database(access, job, has_moved=request.has_moved)
        ask(rollback.describe_rollback(jobs, session, job, request))
        run.concerns(job)
        run.mode, run.is_restart = request.mode or job.mode, job.state == "rolling_back"
        with MaskingReportStore(jobs).recording(run):
            for other in jobs.all()[job.position :]:  # it has no backup, or has written nothing
                if other.state == "masking" and other.shares_a_table(job.targets):
                    _give_up(jobs, session, other)
            rollback.restore(jobs, session, job, request, run.rows, progress)
    return run


def delete_backup(
    project: ProjectConfig, connection: str, name: str, started_by: Trigger, ask: Tell = _silent
) -> MaskingReport:
    """The job's marks stay, so that a later job still knows the cells that it masked."""
    jobs, run = (
        MaskingJobStore(project, connection),
        MaskingReport(action="delete_backup", connection=connection, started_by=started_by),
    )
    with _discreetly(), jobs.exclusive_lock():
        job = jobs.backup(name)
        loss = " What it masked can then not be rolled back." * (job.state != "rolled_back")
        ask(f"This deletes {name} for good.{loss}")
        run.concerns(job)
        with MaskingReportStore(jobs).recording(run):
            for chunks in (ChunkStore(jobs, job, target) for target in job.targets):
                for number in set(chunks.numbers("marks")) - {*chunks.numbers("done"), *chunks.numbers("void")}:
                    chunks.end(number, is_committed=True)  # marks of cells that were never written match none
            job.has_backup, job.state = False, job.state if job.state in ("masked", "rolled_back") else "given_up"
            jobs.save(job)
            jobs.delete_originals(job)
    return run


def _give_up(jobs: MaskingJobStore, session: Session, job: MaskingJob) -> None:
    for target in job.targets:
        with suppress(guards.Reshaped):
            ChunkStore(jobs, job, target).settle(session, guards.shape_now(session, job, target))
    job.state = "given_up"
    jobs.save(job)


@contextmanager
def _discreetly() -> Iterator[None]:
    try:
        yield
    except (OSError, PolarsError, PanicException, UnicodeError) as error:
        raise PlatformError(without_values(error)) from None
