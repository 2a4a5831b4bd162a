"""A running load's own folder under `_work/`: its scratch files, and the records needed to recover from a crash.

`running.json` is the report so far. `intent.json` says which version the load is about to commit. If the process
dies, the next one compares the intent with the Delta log to learn whether the commit happened.
"""

import json
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypedDict

from filelock import FileLock, Timeout

from dataset_platform.errors import PlatformError
from dataset_platform.storage.path import StoragePath
from dataset_platform.storage.scratch import remove_scratch_folder, scratch_folder, scratch_root, sweep_scratch
from dataset_platform.store.activity import record_activity
from dataset_platform.store.delta import delta_log
from dataset_platform.store.delta.actions import DeltaAction, DeltaOperation
from dataset_platform.store.delta.claims import WORK_FOLDER, VersionClaim, list_claims
from dataset_platform.store.ledger.ledger import possible_ledger_files
from dataset_platform.store.originals import originals_of_load
from dataset_platform.store.quarantine import QUARANTINE_FOLDER

LOAD_ID_PATTERN = re.compile(r"\d{8}-\d{6}-\d{6}-[0-9a-f]+")


class _Intent(TypedDict):
    """The commit that a load is about to make, as stored in `intent.json`."""

    version: int
    pointer: int
    outcome: str
    """The load's report, if this commit succeeds."""
    earlier_outcome: str | None
    """The report of an earlier commit by the same load, which applies if this one fails."""


class Workspace:
    """The working area of one load or other change: this process's own, or one that it inspects or recovers.

    The owner holds the workspace's lock while it runs, so a free lock means that the owner has died.
    """

    def __init__(self, table_folder: StoragePath, load_id: str) -> None:
        self.table_folder = table_folder
        self.load_id = load_id
        self.folder = table_folder / WORK_FOLDER / load_id
        self.data_prefix = f"part-{load_id}-"
        """The start of the name of every data file and quarantine file that this load writes."""
        local_folder = self.folder.local_path
        self.scratch = local_folder / "scratch" if local_folder else scratch_root() / f"{load_id}-{uuid.uuid4().hex}"
        """A local folder. In a local lake it is on the table's file system, so that its files can be renamed."""
        self.is_in_doubt = False
        """Whether a commit was sent and got no response."""
        self.new_folders: list[StoragePath] = []
        """The folders of backups that are valid only if the current attempt commits."""
        self._lock_path = table_folder / WORK_FOLDER / f"{load_id}.lock"
        self._lock = self._lock_path.lock(timeout=0)
        self._scratch_lock = None if local_folder else FileLock(self.scratch.with_suffix(".lock"), timeout=0)
        self._is_owner = False
        self._intent: _Intent | None = None
        self._running_report: bytes | None = None
        self._committed_report: str | None = None
        self._claims: list[VersionClaim] = []

    # Used by the owner

    def open(self, report: bytes) -> None:
        """Take the lock, make the scratch folder, and save the first running report."""
        self.folder.parent.mkdir()
        self._lock.acquire()
        self.make_scratch()
        self.save_running_report(report)
        record_activity(self.table_folder)

    def make_scratch(self) -> None:
        if self._scratch_lock:
            sweep_scratch()
            self._scratch_lock.acquire()
        self.scratch.mkdir(parents=True)
        self._is_owner = True

    def save_running_report(self, report: bytes) -> None:
        if report != self._running_report:
            (self.folder / "running.json").write_atomically(report, self.scratch)
            self._running_report = report

    def record_intent(self, version: int, pointer: int, report: bytes) -> None:
        self._intent = _Intent(
            version=version, pointer=pointer, outcome=report.decode(), earlier_outcome=self._committed_report
        )
        (self.folder / "intent.json").write_atomically(json.dumps(self._intent).encode(), self.scratch)
        self.folder.sync()

    def commit(self, operation: DeltaOperation, actions: list[DeltaAction]) -> None:
        """Make the intended commit. Its claim lasts as long as the workspace, so the log can tell how it ended."""
        assert self._intent is not None
        claim = VersionClaim(self.table_folder, self._intent["version"], self.load_id)
        claim.publish()
        self._claims.append(claim)
        self.is_in_doubt = True
        try:
            delta_log.commit(claim, operation, actions, self._intent["pointer"], self.scratch)
        except (delta_log.CommitConflict, PlatformError):
            self.is_in_doubt = False
            raise
        self._committed_report = self._intent["outcome"]
        self.is_in_doubt = False

    # Used by the owner and by other processes

    def is_alive(self) -> bool:
        return self._lock_path.is_locked()

    def take_over(self) -> bool:
        """Take the lock of a load that has died. False if it is still running."""
        try:
            self._lock.acquire()
        except Timeout:
            return False
        return True

    def running_report(self) -> bytes | None:
        return _read_if_exists(self.folder / "running.json")

    def committed_report(self) -> bytes | None:
        """The report that the load prepared, if its commit went through."""
        if self._is_owner and not self.is_in_doubt:
            report = self._committed_report
        elif (intent := self._latest_intent()) is None:
            report = None
        elif delta_log.committed_by(self.table_folder, intent["version"]) == self.load_id:
            report = intent["outcome"]
        else:
            report = intent.get("earlier_outcome")
        return None if report is None else report.encode()

    def discard_uncommitted(self) -> None:
        """Delete the scratch files, and the files that the load wrote for a commit that certainly did not happen."""
        if not self._may_still_commit() and self.committed_report() is None and not self._was_version_purged():
            self._delete_written_files()
        self.new_folders = []
        for path in self.scratch.glob("*"):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)

    def close(self) -> None:
        """Delete the workspace, and release its lock and its claims."""
        if local_folder := self.folder.local_path:
            if local_folder.exists():
                # The rename ends the workspace in one step. A half-deleted one could look like an uncommitted load.
                shutil.rmtree(local_folder.rename(local_folder.with_suffix(".done")), ignore_errors=True)
            self._lock_path.unlink()
        else:
            self.folder.remove_folder()
        if self._scratch_lock:
            remove_scratch_folder(self.scratch)
            self._scratch_lock.release()
        self.release()
        if not self._may_still_commit():
            for claim in self._claims:
                claim.release()

    def release(self) -> None:
        """Release the lock only. Unless the workspace was closed, the next load will recover it."""
        self._lock.release(force=True)

    def _delete_written_files(self) -> None:
        paths = originals_of_load(self.table_folder, self.load_id)
        for folder in (self.table_folder, self.table_folder / QUARANTINE_FOLDER):
            paths += folder.glob(f"{self.data_prefix}*")
        if intent := self._latest_intent():
            paths += possible_ledger_files(self.table_folder, intent["pointer"])
        for path in paths:
            path.unlink()
        for folder in self.new_folders:
            folder.remove_folder()

    def _latest_intent(self) -> _Intent | None:
        """The owner never reads the file back: a process that took the owner for dead may have deleted it."""
        if self._is_owner:
            return self._intent
        stored = _read_if_exists(self.folder / "intent.json")
        return json.loads(stored) if stored else None

    def _may_still_commit(self) -> bool:
        """In an object store a request can arrive late, and a load that lost its lease may be alive.

        Its files then stay until the next vacuum.
        """
        return self.table_folder.has_expiring_locks and (self.is_in_doubt or not self._is_owner)

    def _was_version_purged(self) -> bool:
        """Whether the log no longer has the version that a dead load meant to commit. Its files may then be in use."""
        if self._is_owner or (intent := self._latest_intent()) is None:
            return False
        versions = delta_log.available_versions(self.table_folder)
        return bool(versions) and intent["version"] < versions[0]


@contextmanager
def dry_run_workspace(load_id: str) -> Iterator[Workspace]:
    """A workspace in a temporary folder, for a preview or a plan whose changes are never committed."""
    with scratch_folder() as folder:
        workspace = Workspace(StoragePath.local(folder), load_id)
        workspace.make_scratch()
        yield workspace


def list_workspaces(table_folder: StoragePath) -> list[Workspace]:
    """The workspaces of running and dead loads, oldest first."""
    work = table_folder / WORK_FOLDER
    # In an object store `glob` takes a request for each folder, and some stores go on listing emptied ones.
    paths = work.glob("*") if work.local_path else work.list_files()
    names = {path.relative_to(work).partition("/")[0] for path in paths}
    return [Workspace(table_folder, name) for name in sorted(names) if LOAD_ID_PATTERN.fullmatch(name)]


@contextmanager
def writer_lock(table_folder: StoragePath) -> Iterator[None]:
    """Wait for the table's other writers. This only avoids wasted work: the commit alone keeps racing writers safe."""
    with (table_folder / WORK_FOLDER / "writer.lock").lock():
        if not table_folder.has_expiring_locks:
            _remove_leftovers(table_folder)
        yield


def _remove_leftovers(table_folder: StoragePath) -> None:
    """Holding a writer lock that cannot expire proves that whoever left these has died."""
    for leftover in (table_folder / WORK_FOLDER).glob("*.done"):
        leftover.remove_folder()
    for claim in list_claims(table_folder):
        if not (table_folder / WORK_FOLDER / claim.owner).is_dir():
            claim.release()


def _read_if_exists(path: StoragePath) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
