"""The record of each run on a connection: who masked, rolled back or deleted what. It holds no value."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Literal

from polars.exceptions import PanicException
from pydantic import BaseModel, Field

from dataset_platform.config.models.masking import OverwriteMode
from dataset_platform.errors import PlatformError, SourceError
from dataset_platform.masking_in_place.jobs import MaskingJob, MaskingJobStore
from dataset_platform.store import audit
from dataset_platform.store.reports.report import ReportStatus, Trigger
from dataset_platform.text import counted

_DIED = "Its process died. Run it again to finish it."


class MaskingRowCounts(BaseModel):
    written: int = 0
    inserted: int = 0
    """Deleted rows that came back."""
    missing: int = 0
    """Deleted rows that did not."""
    changed_since: int = 0
    inexact: int = 0
    """Rows whose originals a trigger changed as they were written back."""


class MaskingReport(BaseModel):
    id: str = Field(default_factory=lambda: f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(2)}")
    action: Literal["mask", "restore", "delete_backup"]
    connection: str
    started_by: Trigger
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    finished_at: datetime | None = None
    status: ReportStatus = "running"
    job: str | None = None
    backup: str | None = None
    rule: str | None = None
    mode: OverwriteMode | None = None
    columns: dict[str, list[str]] = {}
    is_restart: bool = False
    rows: MaskingRowCounts = Field(default_factory=MaskingRowCounts)
    errors: list[str] = []

    @property
    def summary(self) -> str:
        what = {"mask": f"Masking with rule {self.rule}", "restore": f"Restore of {self.backup}"}
        start = f"{what.get(self.action, f'Deletion of {self.backup}')} by {self.started_by}: {self.status}."
        if self.action == "delete_backup":
            return start
        others = {
            "brought back": self.rows.inserted,
            "deleted since and not brought back": self.rows.missing,
            "changed by others since": self.rows.changed_since,
            "changed by a trigger, and so not exact": self.rows.inexact,
        }
        counts = "".join(f", {count:,} {words}" for words, count in others.items() if count)
        backup = f" Backup: {self.backup or 'none'}." * (self.action == "mask")
        return f"{start} {counted(self.rows.written, 'row')} written{counts}.{backup}"

    def concerns(self, job: MaskingJob) -> None:
        self.job, self.backup, self.rule = job.name, job.name if job.has_backup else None, job.rule
        self.mode, self.columns = job.mode, {target.shown: list(target.signatures) for target in job.targets}


class MaskingReportStore:
    def __init__(self, jobs: MaskingJobStore) -> None:
        self._jobs, self._folder, self._news = jobs, jobs.folder / "runs", jobs.folder / "unannounced"

    def all(self) -> list[MaskingReport]:
        """Oldest first."""
        return self._read([path.stem for path in self._folder.glob("[0-9]" * 8 + "-*.json")])

    def unannounced(self) -> list[MaskingReport]:
        """Those that have ended, and that Dagster has yet to show."""
        return [run for run in self._read([path.name for path in self._news.glob("*")]) if run.status != "running"]

    def mark_announced(self, run: MaskingReport) -> None:
        (self._news / run.id).unlink()

    @contextmanager
    def recording(self, run: MaskingReport) -> Iterator[None]:
        """The caller is the sole job. A failure ends up in the run; nothing is done that is not on record."""
        for dead in (each for each in self._stored(p.name for p in self._news.glob("*")) if each.status == "running"):
            self._save(_as_dead(dead))
        self._jobs.create(self._news / run.id, b"")
        self._save(run)
        facts = run.model_dump(mode="json", include={"connection", "rule", "backup", "mode", "columns"})
        event = audit.audit_event("rollback" if run.action == "restore" else run.action, [], run.started_by, **facts)
        try:
            with audit.audit_scope(self._jobs.lake, event):
                yield
                event.details["rows"] = run.rows.written
            run.status = "warning" if run.rows.inexact else "success"
        except (Exception, PanicException) as error:
            run.status, run.errors = "failure", [without_values(error)]
        except BaseException:
            run.status = "cancelled"
            raise
        finally:
            run.finished_at = datetime.now(UTC)
            with suppress(OSError):
                self._save(run)

    def _read(self, ids: list[str]) -> list[MaskingReport]:
        if all(run.status != "running" for run in self._stored(ids)) or self._jobs.is_locked():
            return self._stored(ids)
        return [_as_dead(run) if run.status == "running" else run for run in self._stored(ids)]

    def _stored(self, ids: Iterable[str]) -> list[MaskingReport]:
        paths = (self._folder / f"{run_id}.json" for run_id in sorted(ids))
        return [MaskingReport.model_validate_json(path.read_bytes()) for path in paths if path.exists()]

    def _save(self, run: MaskingReport) -> None:
        self._jobs.replace(self._folder / f"{run.id}.json", run.model_dump_json(indent=1).encode())


def without_values(error: BaseException) -> str:
    """Libraries quote the values that they fail on."""
    if isinstance(error, PlatformError):
        return error.reason if isinstance(error, SourceError) else str(error)
    if isinstance(error, OSError):
        return f"The backup's folder in the lake cannot be used: {error.strerror or type(error).__name__}."
    return f"It failed with an unexpected {type(error).__name__}."


def _as_dead(run: MaskingReport) -> MaskingReport:
    return run.model_copy(update={"status": "failure", "errors": [_DIED]})
