"""The report of each run on a connection: who masked, rolled back or deleted what. It holds no value of a row."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Literal

from polars.exceptions import PanicException
from pydantic import BaseModel, Field

from dataset_platform import log
from dataset_platform.config.models.masking import OverwriteMode
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import describe_error
from dataset_platform.masking_in_place.jobs import MaskingJob, MaskingJobStore
from dataset_platform.store.audit import audit_event, audit_scope
from dataset_platform.store.reports.outbox import Outbox
from dataset_platform.store.reports.report import ReportStatus, Trigger, new_report_id
from dataset_platform.store.workspace import LOAD_ID_PATTERN
from dataset_platform.text import counted

_AUDITED_FIELDS = {"connection", "rule", "backup", "new_name", "mode", "columns"}


class MaskingRowCounts(BaseModel):
    """What a run did to how many rows."""

    written: int = 0
    inserted: int = 0
    """Deleted rows that were inserted again."""
    missing: int = 0
    """Deleted rows that were not."""
    changed_since: int = 0
    """Rows whose masked values someone had changed before the rollback."""
    inexact: int = 0
    """Rows whose originals a trigger changed as they were written back."""


class MaskingReport(BaseModel):
    """One run of `dsp mask`, or of `dsp rollback` or `dsp backup` on a connection. `--json` prints it."""

    id: str = Field(default_factory=new_report_id)
    action: Literal["mask", "restore", "delete_backup", "rename_backup", "copy_backup"]
    connection: str
    started_by: Trigger
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    finished_at: datetime | None = None
    """None while it runs, and if its process died."""
    status: ReportStatus = "running"
    job: str | None = None
    backup: str | None = None
    new_name: str | None = None
    """For a rename or a copy of the backup."""
    rule: str | None = None
    mode: OverwriteMode | None = None
    columns: dict[str, list[str]] = {}
    """The masked columns, by table."""
    is_restart: bool = False
    rows: MaskingRowCounts = Field(default_factory=MaskingRowCounts)
    errors: list[str] = []

    @property
    def summary(self) -> str:
        outcome = f"by {self.started_by}: {self.status}."
        if self.action == "delete_backup":
            return f"Deletion of {self.backup} {outcome}"
        if self.action in ("rename_backup", "copy_backup"):
            noun = "Copy" if self.action == "copy_backup" else "Renaming"
            return f"{noun} of {self.backup} to {self.new_name} {outcome}"
        if self.action == "restore":
            return f"Restore of {self.backup} {outcome} {self._row_summary}"
        return f"Masking with rule {self.rule} {outcome} {self._row_summary} Backup: {self.backup or 'none'}."

    @property
    def _row_summary(self) -> str:
        other_counts = {
            "brought back": self.rows.inserted,
            "deleted since and not brought back": self.rows.missing,
            "changed by others since": self.rows.changed_since,
            "changed by a trigger, and so not exact": self.rows.inexact,
        }
        parts = [f"{counted(self.rows.written, 'row')} written"]
        parts += [f"{count:,} {label}" for label, count in other_counts.items() if count]
        return ", ".join(parts) + "."

    def set_job(self, job: MaskingJob, backup_name: str | None = None) -> None:
        self.job = job.name
        self.backup = backup_name or (job.shown_name if job.has_backup else None)
        self.rule = job.rule
        self.mode = job.mode
        self.columns = {table.shown: table.columns for table in job.targets}


class MaskingReportStore:
    """The reports of one connection. They reach Dagster through an `Outbox`, like a dataset's."""

    def __init__(self, project: ProjectConfig, connection: str) -> None:
        self._lake = project.lake
        self._jobs = MaskingJobStore(project, connection)
        self._folder = self._jobs.folder / "runs"
        self._outbox = Outbox(self._jobs.folder)

    def all(self) -> list[MaskingReport]:
        """Oldest first."""
        ids = [path.stem for path in self._folder.glob("*.json") if LOAD_ID_PATTERN.fullmatch(path.stem)]
        return self._current_reports(sorted(ids))

    def unpublished(self, limit: int) -> list[MaskingReport]:
        """The reports of runs that have ended and that Dagster has yet to show, oldest first."""
        return [report for report in self._current_reports(self._outbox.ids()) if report.status != "running"][:limit]

    def mark_published(self, report_id: str) -> None:
        self._outbox.remove(report_id)

    @contextmanager
    def recording(self, report: MaskingReport) -> Iterator[None]:
        """File the report and an audit event before the block, and update both after it. A failure is not raised.

        The caller holds the connection's lock, so any other report that is still running is that of a dead process.
        """
        for earlier in self._read(self._outbox.ids()):
            if earlier.status == "running":
                self._save(_as_dead(earlier))
        self._outbox.add(report.id)
        self._save(report)
        details = report.model_dump(mode="json", include=_AUDITED_FIELDS)
        event = audit_event(
            "rollback" if report.action == "restore" else report.action, [], report.started_by, **details
        )
        try:
            with audit_scope(self._lake, event), log.step(report.action, connection=report.connection, job=report.job):
                yield
                event.details["rows"] = report.rows.written
            report.status = "warning" if report.rows.inexact else "success"
        except (Exception, PanicException) as error:
            report.status = "failure"
            report.errors = [describe_error(error)]
        except BaseException:
            report.status = "cancelled"
            raise
        finally:
            report.finished_at = datetime.now(UTC)
            with suppress(OSError):
                self._save(report)

    def _current_reports(self, ids: list[str]) -> list[MaskingReport]:
        """A report that is running while nobody holds the lock is given as failed. Nothing is written."""
        reports = self._read(ids)
        if all(report.status != "running" for report in reports) or self._jobs.is_locked():
            return reports
        # Read again, since the run may have ended just before the lock was tested.
        return [_as_dead(report) if report.status == "running" else report for report in self._read(ids)]

    def _read(self, ids: Iterable[str]) -> list[MaskingReport]:
        paths = (self._folder / f"{report_id}.json" for report_id in ids)
        return [MaskingReport.model_validate_json(path.read_bytes()) for path in paths if path.exists()]

    def _save(self, report: MaskingReport) -> None:
        self._jobs.replace(self._folder / f"{report.id}.json", report.model_dump_json(indent=1).encode())


def _as_dead(report: MaskingReport) -> MaskingReport:
    return report.model_copy(update={"status": "failure", "errors": ["Its process died. Run it again to finish it."]})
