"""A running load's own folder: its scratch files, and enough to tell how it ended if its process dies."""

import json
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from dataset_platform.errors import PlatformError
from dataset_platform.storage.locks import Timeout, is_held, lock_at
from dataset_platform.storage.moving import remove_folder
from dataset_platform.storage.object_path import ObjectPath
from dataset_platform.storage.scratch import scratch_folder, scratch_root, sweep_scratch
from dataset_platform.store import quarantine
from dataset_platform.store.delta import delta_log
from dataset_platform.store.delta.actions import DeltaAction
from dataset_platform.store.delta.claims import WORK_FOLDER, VersionClaim, list_claims
from dataset_platform.store.durable import replace_file, sync
from dataset_platform.store.ledger.ledger import Ledger
from dataset_platform.store.originals import originals_of_load

FOLDER = WORK_FOLDER
LOAD_ID_PATTERN = re.compile(r"\d{8}-\d{6}-\d{6}-[0-9a-f]+")


class _Intent(TypedDict):
    """The commit that a load is about to make."""

    version: int
    pointer: int
    outcome: str
    """Its report, if the commit succeeds."""
    earlier_outcome: str | None
    """That of an earlier commit of the same change."""


class Workspace:
    """A load holds its workspace's lock for as long as it lives; the system frees the lock of a dead process."""

    def __init__(self, table_folder: Path, load_id: str) -> None:
        self.table_folder = table_folder
        self.load_id = load_id
        self.folder = table_folder / FOLDER / load_id
        self._is_remote = isinstance(table_folder, ObjectPath)
        self.scratch = scratch_root() / f"{load_id}-{uuid.uuid4().hex}" if self._is_remote else self.folder / "scratch"
        self.data_prefix = f"part-{load_id}-"
        self._lock_path = table_folder / FOLDER / f"{load_id}.lock"
        self._lock, self._scratch_lock = lock_at(self._lock_path, 0), lock_at(self.scratch.with_suffix(".lock"), 0)
        self._is_own = False
        self._intent: _Intent | None = None
        self._committed: str | None = None
        self._claims: list[VersionClaim] = []
        self.is_in_doubt = False
        """Whether a commit was sent, and got no answer."""
        self.new_folders: list[Path] = []
        """Backups that count only if the current attempt commits."""

    def open(self, report: bytes) -> None:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        self._lock.acquire()
        self.make_scratch()
        self.save_running_report(report)

    def make_scratch(self) -> None:
        if self._is_remote:
            sweep_scratch()
            self._scratch_lock.acquire()
        self.scratch.mkdir(parents=True)
        self._is_own = True

    def is_alive(self) -> bool:
        return is_held(self._lock_path)

    def save_running_report(self, report: bytes) -> None:
        replace_file(self.folder / "running.json", report, self.scratch)

    def take_over(self) -> bool:
        """Take over from a load that has died. False if it is still running."""
        try:
            self._lock.acquire()
        except Timeout:
            return False
        return True

    def release(self) -> None:
        self._lock.release(force=True)

    def record_intent(self, version: int, pointer: int, outcome: bytes) -> None:
        self._intent = _Intent(
            version=version, pointer=pointer, outcome=outcome.decode(), earlier_outcome=self._committed
        )
        replace_file(self.folder / "intent.json", json.dumps(self._intent).encode(), self.scratch)
        sync(self.folder)

    def commit(self, actions: list[DeltaAction]) -> None:
        """Make the intended commit. Its claim lasts as long as the workspace, so the log can tell how it ended."""
        assert self._intent is not None
        claim = VersionClaim(self.table_folder, self._intent["version"], self.load_id)
        claim.publish()
        self._claims.append(claim)
        self.is_in_doubt = True
        try:
            delta_log.commit(claim, actions, self._intent["pointer"], self.scratch)
        except (delta_log.Conflict, PlatformError):
            self.is_in_doubt = False
            raise
        self._committed = self._intent["outcome"]
        self.is_in_doubt = False

    def running_report(self) -> bytes | None:
        return _read(self.folder / "running.json")

    def committed_report(self) -> bytes | None:
        """The report that the load prepared, if its commit went through."""
        if self._is_own and not self.is_in_doubt:
            outcome = self._committed
        elif (intent := self._latest_intent()) is None:
            outcome = None
        elif delta_log.committed_by(self.table_folder, intent["version"]) == self.load_id:
            outcome = intent["outcome"]
        else:
            outcome = intent.get("earlier_outcome")
        return None if outcome is None else outcome.encode()

    def discard_uncommitted(self) -> None:
        """Delete what the load wrote for a commit that did not happen, and its scratch files."""
        if not self._may_yet_commit() and self.committed_report() is None and not self._is_forgotten():
            self._delete_own_files()
        self.new_folders = []
        for path in self.scratch.glob("*"):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)

    def _delete_own_files(self) -> None:
        paths = originals_of_load(self.table_folder, self.load_id)
        for folder in (self.table_folder, self.table_folder / quarantine.QUARANTINE_FOLDER):
            paths += folder.glob(f"{self.data_prefix}*")
        if intent := self._latest_intent():
            paths += Ledger(self.table_folder, None).possible_files(intent["pointer"])
        for path in paths:
            path.unlink(missing_ok=True)
        for folder in self.new_folders:
            remove_folder(folder)

    def _latest_intent(self) -> _Intent | None:
        """The owner never reads it back: whoever took the owner for dead may have deleted the file."""
        return self._intent if self._is_own else json.loads(_read(self.folder / "intent.json") or "null")

    def _may_yet_commit(self) -> bool:
        """In an object store a request can land late, and a load that lost its lease may be alive.

        Its files then stay until the next clean-up.
        """
        return self._is_remote and (self.is_in_doubt or not self._is_own)

    def _is_forgotten(self) -> bool:
        """Whether the log no longer has the version that a dead load meant to commit. Its files may then be in use."""
        if self._is_own or (intent := self._latest_intent()) is None:
            return False
        versions = delta_log.available_versions(self.table_folder)
        return bool(versions) and intent["version"] < versions[0]

    def close(self) -> None:
        self._remove()
        if not self._may_yet_commit():
            for claim in self._claims:
                claim.release()

    def _remove(self) -> None:
        if self._is_remote:
            remove_folder(self.folder)
            remove_folder(self.scratch)
            self.scratch.with_suffix(".lock").unlink(missing_ok=True)
            self._scratch_lock.release()
            self.release()
            return
        if self.folder.exists():
            # The rename ends the workspace in one step. Half of one could pass for a load that never committed.
            shutil.rmtree(self.folder.rename(self.folder.with_suffix(".done")), ignore_errors=True)
        self._lock_path.unlink(missing_ok=True)
        self.release()


@contextmanager
def dry_run_workspace(load_id: str) -> Iterator[Workspace]:
    """One in a temporary folder, for a draft that is never committed."""
    with scratch_folder() as folder:
        workspace = Workspace(folder, load_id)
        workspace.make_scratch()
        yield workspace


def list_workspaces(table_folder: Path) -> list[Workspace]:
    folders = (table_folder / FOLDER).glob("*")
    return [Workspace(table_folder, path.name) for path in sorted(folders) if LOAD_ID_PATTERN.fullmatch(path.name)]


@contextmanager
def writer_lock(table_folder: Path) -> Iterator[None]:
    """Wait for other loads of this table. That saves work only: the commit alone keeps racing writers right."""
    with lock_at(table_folder / FOLDER / "writer.lock"):
        if not isinstance(table_folder, ObjectPath):
            _sweep(table_folder)
        yield


def _sweep(table_folder: Path) -> None:
    """In a folder, the writer's lock proves that whoever left these has died."""
    for leftover in (table_folder / FOLDER).glob("*.done"):
        shutil.rmtree(leftover, ignore_errors=True)
    for claim in list_claims(table_folder):
        if not (table_folder / FOLDER / claim.owner).is_dir():
            claim.release()


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
