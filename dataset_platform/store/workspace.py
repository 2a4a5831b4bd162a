"""A running load's own folder: its scratch files, and enough to tell how it ended if its process dies."""

import json
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dataset_platform.storage.locks import Timeout, is_held, lock_at
from dataset_platform.storage.moving import remove_folder
from dataset_platform.storage.object_path import ObjectPath
from dataset_platform.storage.scratch import scratch_root, sweep_scratch
from dataset_platform.store import delta_log, rejects
from dataset_platform.store.durable import replace_file, sync
from dataset_platform.store.ledger import Ledger

FOLDER = "_work"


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

    def open(self, report: bytes) -> None:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        self._lock.acquire()
        self.make_scratch()
        self.update(report)

    def make_scratch(self) -> None:
        if self._is_remote:
            sweep_scratch()
            self._scratch_lock.acquire()
        self.scratch.mkdir(parents=True)
        self._is_own = True

    def is_alive(self) -> bool:
        return is_held(self._lock_path)

    def update(self, report: bytes) -> None:
        replace_file(self.folder / "running.json", report, self.scratch)

    def claim(self) -> bool:
        """Take over from a load that has died. False if it is still running."""
        try:
            self._lock.acquire()
        except Timeout:
            return False
        return True

    def release(self) -> None:
        self._lock.release(force=True)

    def intend(self, version: int, pointer: int, outcome: bytes) -> None:
        intent = {"version": version, "pointer": pointer, "outcome": outcome.decode()}
        replace_file(self.folder / "intent.json", json.dumps(intent).encode(), self.scratch)
        sync(self.folder)

    def running_report(self) -> bytes | None:
        return _read(self.folder / "running.json")

    def committed_report(self) -> bytes | None:
        """The report that the load prepared, if its commit went through."""
        intent = json.loads(_read(self.folder / "intent.json") or "null")
        if intent and delta_log.committed_by(self.table_folder, intent["version"]) == self.load_id:
            return str(intent["outcome"]).encode()
        return None

    def discard_uncommitted(self) -> None:
        """Delete what the load wrote for a commit that did not happen, and its scratch files."""
        if self.committed_report() is None and not self._is_forgotten() and not self._may_yet_commit():
            for folder in (self.table_folder, self.table_folder / rejects.FOLDER):
                for path in folder.glob(f"{self.data_prefix}*"):
                    path.unlink(missing_ok=True)
            if intent := _read(self.folder / "intent.json"):
                for extension in ("json", "parquet", "seen"):
                    Ledger(self.table_folder, None).path(json.loads(intent)["pointer"], extension).unlink(True)
        for path in self.scratch.glob("*"):
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)

    def _may_yet_commit(self) -> bool:
        """In an object store a request can land late, and a load that lost its lease may be alive.

        Its files then stay, until maintenance finds them to be orphans.
        """
        if not self._is_remote:
            return False
        intent = json.loads(_read(self.folder / "intent.json") or "null")
        return not (self._is_own and (intent is None or intent["version"] in delta_log.versions(self.table_folder)))

    def _is_forgotten(self) -> bool:
        """Whether the log no longer has the version that the load meant to commit. Its files may then be in use."""
        intent, versions = _read(self.folder / "intent.json"), delta_log.versions(self.table_folder)
        return bool(intent and versions and json.loads(intent)["version"] < versions[0])

    def close(self) -> None:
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
def trial_workspace(load_id: str) -> Iterator[Workspace]:
    """One in a temporary folder, for a draft that is never committed."""
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(Path(folder), load_id)
        workspace.make_scratch()
        yield workspace


def workspaces(table_folder: Path) -> list[Workspace]:
    folders = (table_folder / FOLDER).glob("*")
    return [Workspace(table_folder, path.name) for path in sorted(folders) if not path.suffix]


@contextmanager
def sole_writer(table_folder: Path) -> Iterator[None]:
    """Wait for other loads of this table. That saves work only: the commit alone keeps racing writers right."""
    with lock_at(table_folder / FOLDER / "writer.lock"):
        for leftover in (table_folder / FOLDER).glob("*.done"):
            shutil.rmtree(leftover, ignore_errors=True)
        yield


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
