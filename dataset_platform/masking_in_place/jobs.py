"""A connection's masking jobs, as the lake stores them under `_overwrites/<connection>/`.

A job's folder is its backup: it holds `job.json` and the files of its chunks. These hold the original rows, so in a
local lake only their owner may read them.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

from filelock import Timeout
from pydantic import BaseModel

from dataset_platform.config.models.masking import OverwriteMode
from dataset_platform.config.project import OVERWRITES_FOLDER, ProjectConfig
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.backups import no_such_backup, require_free_name
from dataset_platform.store.reports.report import Trigger

JOB_FORMAT = 1
_JOB_FILE = "job.json"
_BACKUP_PREFIX = "backup-"
_NO_BACKUP_PREFIX = "job-"
_SCRATCH_FOLDER = "scratch"
_PRIVATE_FOLDER_MODE = 0o700
_PRIVATE_FILE_MODE = 0o600
_GROUP_AND_OTHERS = 0o077
_LOCK_WAIT_SECONDS = 1
"""Not 0, because `is_locked` takes the lock for a moment."""

JobState = Literal["masking", "masked", "given_up", "rolling_back", "rolled_back"]


def reinserts_deleted_rows(mode: OverwriteMode) -> bool:
    """Whether a restart and a rollback insert saved rows that were deleted meanwhile. Modes differ only in this."""
    return mode == "merge"


class MaskedTable(BaseModel):
    """What a job stores about one of its tables. Its field names are part of `job.json`."""

    name: tuple[str, str]
    """Its schema and name."""
    shown: str
    """Its name in messages."""
    key: list[str]
    signatures: dict[str, str]
    """For each masked column, a digest of its mask and the rule's key."""
    tags: dict[str, list[str]]
    """Each column's tags, as they were before any row was masked."""

    @property
    def columns(self) -> list[str]:
        """The masked columns."""
        return list(self.signatures)


class MaskingJob(BaseModel):
    """One application of a rule to some tables, which may take several runs. It is stored as `job.json`."""

    format: int = JOB_FORMAT
    name: str
    position: int
    """Its place among the connection's jobs, from 1."""
    rule: str
    subset: str
    """The rule's `include`, `exclude` and `limit`, as JSON."""
    database: str
    """A digest of where the connection led."""
    mode: OverwriteMode
    targets: list[MaskedTable]
    created_at: datetime
    started_by: Trigger
    has_backup: bool
    state: JobState = "masking"
    rows: int = 0
    """How many rows it masked. It is set when the job finishes."""
    schema_version: str | None = None
    """That of its tables' columns when it began. Jobs of earlier versions have none."""
    renamed_to: list[str] = []
    """The names of its backup and of the copies, if they differ from `name`. All share the job's files."""

    @property
    def backup_names(self) -> list[str]:
        return self.renamed_to or [self.name]

    @property
    def shown_name(self) -> str:
        """A name by which a user finds its backup."""
        return self.backup_names[0]

    def shares_a_table(self, tables: list[MaskedTable]) -> bool:
        return not {table.name for table in self.targets}.isdisjoint(table.name for table in tables)


class MaskingJobStore:
    """The jobs of one connection. Hold `exclusive_lock` to change anything."""

    def __init__(self, project: ProjectConfig, connection: str) -> None:
        self.connection = connection
        self.folder = project.lake / OVERWRITES_FOLDER / connection
        self._scratch = self.folder / _SCRATCH_FOLDER
        self._lock_file = self.folder / "job.lock"

    def all(self) -> list[MaskingJob]:
        """Oldest first."""
        self.make_private()
        jobs = [MaskingJob.model_validate_json(path.read_bytes()) for path in self.folder.glob(f"*/{_JOB_FILE}")]
        if any(job.format > JOB_FORMAT for job in jobs):
            raise PlatformError(f"A newer version of the platform has masked {self.connection}. Upgrade this one.")
        return sorted(jobs, key=lambda job: job.position)

    def newer_than(self, job: MaskingJob) -> list[MaskingJob]:
        return self.all()[job.position :]

    def backups(self) -> list[MaskingJob]:
        """The jobs that have a backup, or what is left of one whose deletion was interrupted."""
        return [
            job
            for job in self.all()
            if job.has_backup or (job.name.startswith(_BACKUP_PREFIX) and self._originals_files(job))
        ]

    def backup(self, name: str) -> MaskingJob:
        jobs = {backup_name: job for job in self.backups() for backup_name in job.backup_names}
        if name not in jobs:
            raise no_such_backup(name, list(jobs), f"Connection {self.connection}")
        return jobs[name]

    def backup_bytes(self, job: MaskingJob) -> int:
        return sum(path.stat().size for path in self._originals_files(job))

    def next_name(self, rule: str, *, has_backup: bool) -> str:
        """Names are counted without regard to case, since some file systems ignore it."""
        prefix = f"{_BACKUP_PREFIX if has_backup else _NO_BACKUP_PREFIX}{self.connection}-{rule}-"
        earlier = [job for job in self.all() if job.name.lower().startswith(prefix.lower())]
        return f"{prefix}{len(earlier) + 1}"

    def check_new_name(self, job: MaskingJob, name: str) -> None:
        """Raises unless the name is well formed and free, and no later job can get it."""
        require_free_name(name, (taken for other in self.backups() for taken in other.backup_names), self.connection)
        prefix = f"{_BACKUP_PREFIX}{self.connection}-"
        if name.lower().startswith(prefix.lower()) and name[-1].isdigit() and name != job.name:
            raise ConfigError(f"Names such as {name} are kept for new jobs. Choose one that does not end in a digit.")

    def update(self, job: MaskingJob, change: Callable[[MaskingJob], None]) -> MaskingJob:
        """Apply `change` to the stored job in one write, which loses no other change even after a lost lease."""
        path = self.folder / job.name / _JOB_FILE
        changed = job

        def apply(stored: bytes | None) -> bytes:
            nonlocal changed
            changed = MaskingJob.model_validate_json(stored or b"")
            change(changed)
            return changed.model_dump_json().encode()

        path.update(apply, self._scratch, self._scratch / "update.lock")
        _make_job_file_private(path)
        path.parent.sync()
        return changed

    def add(self, job: MaskingJob) -> None:
        _make_private_folder(self.folder / job.name)
        self.create(self.folder / job.name / _JOB_FILE, job.model_dump_json().encode())
        for folder in (self.folder, self.folder.parent, self.folder.parent.parent):  # each of them may be new
            folder.sync()

    def save(self, job: MaskingJob) -> None:
        self.replace(self.folder / job.name / _JOB_FILE, job.model_dump_json().encode())

    def delete_originals(self, job: MaskingJob) -> None:
        for path in self._originals_files(job):
            path.unlink()

    def create(self, path: StoragePath, data: bytes) -> None:
        """Write a new file durably. If it exists, another process is at work, as after a lost lease."""
        try:
            path.create(data, self._scratch)
        except FileExistsError:
            raise self._busy_error() from None
        _make_job_file_private(path)

    def replace(self, path: StoragePath, data: bytes) -> None:
        """Write a file durably, whether or not it exists."""
        path.write_atomically(data, self._scratch)
        _make_job_file_private(path)
        path.parent.sync()

    @contextmanager
    def exclusive_lock(self) -> Iterator[None]:
        """Raises at once if another process works on the connection."""
        _make_private_folder(self._scratch)
        self.make_private()
        lock = self._lock_file.lock(_LOCK_WAIT_SECONDS)
        try:
            lock.acquire()
        except Timeout:
            raise self._busy_error() from None
        try:
            for leftover in self._scratch.glob("*"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def is_locked(self) -> bool:
        return self.folder.is_dir() and self._lock_file.is_locked()

    def make_private(self) -> None:
        """Take away other users' access to the jobs' folders. Raises if one of them belongs to another user."""
        local_folder = self.folder.local_path
        if local_folder is None or not local_folder.is_dir():
            return
        for folder in local_folder.iterdir():
            if not folder.name.startswith((_BACKUP_PREFIX, _NO_BACKUP_PREFIX, _SCRATCH_FOLDER)) or not folder.is_dir():
                continue
            if not os.access(folder, os.R_OK | os.X_OK):  # or its job would seem not to exist
                raise PlatformError(
                    f"Another user has masked connection {self.connection}, and only that user can read its backups. "
                    "Run the command as that user."
                )
            _restrict_to_owner(folder)

    def _originals_files(self, job: MaskingJob) -> list[StoragePath]:
        return list((self.folder / job.name).glob("[0-9]*.rows"))

    def _busy_error(self) -> PlatformError:
        return PlatformError(f"Another job is masking or rolling back connection {self.connection}.")


def make_backups_private(project: ProjectConfig) -> None:
    """For maintenance: makes the backups of every connection private, as far as they are this user's."""
    for folder in (project.lake / OVERWRITES_FOLDER).glob("*"):
        with suppress(PlatformError, OSError):
            MaskingJobStore(project, folder.name).make_private()


def _make_private_folder(folder: StoragePath) -> None:
    if folder.local_path:
        folder.local_path.mkdir(_PRIVATE_FOLDER_MODE, parents=True, exist_ok=True)


def _make_job_file_private(path: StoragePath) -> None:
    """Its folder is private already, but the file's own mode also protects a copy of it."""
    if path.local_path and path.parent.name.startswith((_BACKUP_PREFIX, _NO_BACKUP_PREFIX)):
        path.local_path.chmod(_PRIVATE_FILE_MODE)


def _restrict_to_owner(folder: Path) -> None:
    status = folder.stat()
    may_change_modes = os.geteuid() in (0, status.st_uid)
    if status.st_mode & _GROUP_AND_OTHERS and may_change_modes:
        for path in folder.iterdir():
            with suppress(FileNotFoundError):
                path.chmod(_PRIVATE_FILE_MODE)
        folder.chmod(_PRIVATE_FOLDER_MODE)
