"""A connection's masking jobs in the lake. A job's folder is its backup, and tells how far the job has come."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Literal

from filelock import Timeout
from pydantic import BaseModel

from dataset_platform.config.models.masking import OverwriteMode
from dataset_platform.config.project import OVERWRITES_FOLDER, ProjectConfig
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.reports.report import Trigger
from dataset_platform.text import did_you_mean

FORMAT = 1
_PRIVATE_FOLDER = 0o700
_PRIVATE_FILE = 0o600
_OTHERS = 0o077
JobState = Literal["masking", "masked", "given_up", "rolling_back", "rolled_back"]


class MaskedTable(BaseModel):
    name: tuple[str, str]
    shown: str
    key: list[str]
    signatures: dict[str, str]
    """For each masked column, a digest of its mask and the rule's key."""
    tags: dict[str, list[str]]
    """As they were before any row was masked."""


class MaskingJob(BaseModel):
    format: int = FORMAT
    name: str
    position: int
    rule: str
    subset: str
    database: str
    """A digest of where the connection led."""
    mode: OverwriteMode
    targets: list[MaskedTable]
    created_at: datetime
    started_by: Trigger
    has_backup: bool
    state: JobState = "masking"
    rows: int = 0
    """Those that it masked, once it has finished."""

    def shares_a_table(self, targets: list[MaskedTable]) -> bool:
        return not {target.name for target in self.targets}.isdisjoint(target.name for target in targets)


class MaskingJobStore:
    def __init__(self, project: ProjectConfig, connection: str) -> None:
        self.connection, self.folder = connection, project.lake / OVERWRITES_FOLDER / connection
        self.lake, self._scratch = project.lake, self.folder / "scratch"

    def all(self) -> list[MaskingJob]:
        """Oldest first."""
        self.make_private()
        jobs = [MaskingJob.model_validate_json(path.read_bytes()) for path in self.folder.glob("*/job.json")]
        if any(job.format > FORMAT for job in jobs):
            raise PlatformError(f"A newer version of the platform has masked {self.connection}. Upgrade this one.")
        return sorted(jobs, key=lambda job: job.position)

    def make_private(self) -> None:
        """Makes the jobs' folders and files private to their owner, where an earlier release left them open."""
        local_folder = self.folder.local_path
        if local_folder is None or not local_folder.is_dir():
            return
        for folder in local_folder.iterdir():
            if not folder.name.startswith(("backup-", "job-", "scratch")) or not folder.is_dir():
                continue
            if not os.access(folder, os.R_OK | os.X_OK):  # it must not pass for a job that never was
                raise PlatformError(
                    f"Another user has masked connection {self.connection}, and only that user can read its backups. "
                    "Run the command as that user."
                )
            if folder.stat().st_mode & _OTHERS and os.geteuid() in (0, folder.stat().st_uid):
                for path in folder.iterdir():
                    with suppress(FileNotFoundError):
                        path.chmod(_PRIVATE_FILE)
                folder.chmod(_PRIVATE_FOLDER)

    def backups(self) -> list[MaskingJob]:
        """Those too whose deletion was cut short."""
        return [job for job in self.all() if job.has_backup or (job.name.startswith("backup") and self._rows(job))]

    def backup(self, name: str) -> MaskingJob:
        jobs = {job.name: job for job in self.backups()}
        if name not in jobs:
            raise ConfigError(f'Connection {self.connection} has no backup "{name}".{did_you_mean(name, jobs)}')
        return jobs[name]

    def next_name(self, rule: str, has_backup: bool) -> str:
        start = f"{'backup' if has_backup else 'job'}-{self.connection}-{rule}-"
        return f"{start}{1 + sum(job.name.lower().startswith(start.lower()) for job in self.all())}"

    def add(self, job: MaskingJob) -> None:
        _make_private_folder(self.folder / job.name)
        self.create(self.folder / job.name / "job.json", job.model_dump_json().encode())
        for folder in (self.folder, self.folder.parent, self.folder.parent.parent):
            folder.sync()

    def save(self, job: MaskingJob) -> None:
        self.replace(self.folder / job.name / "job.json", job.model_dump_json().encode())

    def backup_bytes(self, job: MaskingJob) -> int:
        return sum(path.stat().size for path in self._rows(job))

    def delete_originals(self, job: MaskingJob) -> None:
        for path in self._rows(job):
            path.unlink()

    def create(self, path: StoragePath, data: bytes) -> None:
        try:
            path.create(data, self._scratch)
        except FileExistsError:
            raise self._busy() from None
        self._restrict_file(path)

    def replace(self, path: StoragePath, data: bytes) -> None:
        path.write_atomically(data, self._scratch)
        self._restrict_file(path)
        path.parent.sync()

    @contextmanager
    def exclusive_lock(self) -> Iterator[None]:
        _make_private_folder(self._scratch)
        self.make_private()
        lock = (self.folder / "job.lock").lock(1)  # is_busy takes it for a moment
        try:
            lock.acquire()
        except Timeout:
            raise self._busy() from None
        try:
            for leftover in self._scratch.glob("*"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def is_locked(self) -> bool:
        return self.folder.is_dir() and (self.folder / "job.lock").is_locked()

    def _restrict_file(self, path: StoragePath) -> None:
        """Its folder is private already. The file's own mode goes with a copy of it."""
        if path.local_path and path.parent.name.startswith(("backup-", "job-")):
            path.local_path.chmod(_PRIVATE_FILE)

    def _rows(self, job: MaskingJob) -> list[StoragePath]:
        return list((self.folder / job.name).glob("[0-9]*.rows"))

    def _busy(self) -> PlatformError:
        return PlatformError(f"Another job is masking or rolling back connection {self.connection}.")


def make_backups_private(project: ProjectConfig) -> None:
    """For maintenance: makes the backups of every connection private, as far as they are this user's."""
    for folder in (project.lake / OVERWRITES_FOLDER).glob("*"):
        with suppress(PlatformError, OSError):
            MaskingJobStore(project, folder.name).make_private()


def _make_private_folder(folder: StoragePath) -> None:
    if folder.local_path:
        folder.local_path.mkdir(_PRIVATE_FOLDER, parents=True, exist_ok=True)
