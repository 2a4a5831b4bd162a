"""Moves or deletes a loaded file, but never a new upload that has just taken its name.

An object store deletes conditionally. Elsewhere the file is renamed first, to where no upload can replace it, and is
verified there. If it turns out to be a new upload, it is moved back.
"""

import posixpath
import re
from contextlib import suppress
from typing import Protocol, runtime_checkable

from dataset_platform.sources.files.folder import Folder, FolderEntry, UnreadablePath
from dataset_platform.sources.files.source_file import candidate_names, sha256_of
from dataset_platform.storage.scratch import scratch_folder

_PENDING_DELETE = re.compile(r"\.dsp-deleting-(?P<size>\d+)-(?P<modified_ns>-?\d+)-(?P<name>.+)", re.DOTALL)
"""The hidden name of a file between its rename and its deletion. It records which file was loaded."""


@runtime_checkable
class DeletesConditionally(Protocol):
    """A folder whose server can check for itself that a file has not changed."""

    def move_if_same(self, path: str, target: str, entry: FolderEntry) -> None: ...

    def delete_if_same(self, path: str, entry: FolderEntry) -> None: ...


def move_if_same(folder: Folder, path: str, target: str, loaded: FolderEntry, sha256: str) -> None:
    """Move the file if it is still the loaded one. If the target's name is taken, it gets a number."""
    target = _unused_path(folder, target)
    if not loaded.is_same_file(folder.stat(path)):
        return
    if isinstance(folder, DeletesConditionally):
        folder.move_if_same(path, target, loaded)
        return
    folder.move(path, target)
    if _is_another_file(folder, target, loaded, sha256):
        folder.move(target, _unused_path(folder, path))


def delete_if_same(folder: Folder, path: str, loaded: FolderEntry, sha256: str) -> None:
    """Delete the file if it is still the loaded one."""
    if not loaded.is_same_file(folder.stat(path)):
        return
    if isinstance(folder, DeletesConditionally):
        folder.delete_if_same(path, loaded)
        return
    parent, name = posixpath.split(path)
    hidden_path = posixpath.join(parent, f".dsp-deleting-{loaded.size}-{loaded.modified_ns}-{name}")
    try:
        folder.move(path, hidden_path)
    except (UnreadablePath, OSError):  # some servers let a user delete, but not rename
        if loaded.is_same_file(folder.stat(path)):
            folder.delete(path)
        return
    _delete_or_restore(folder, hidden_path, path, loaded, sha256)


def finish_pending_deletes(folder: Folder, parent: str, entries: list[FolderEntry]) -> bool:
    """Delete or restore the hidden files that a crashed load left among the entries. Returns whether there were any."""
    matches = [match for entry in entries if (match := _PENDING_DELETE.fullmatch(entry.name))]
    for match in matches:
        loaded = FolderEntry(match["name"], size=int(match["size"]), modified_ns=int(match["modified_ns"]))
        hidden_path = posixpath.join(parent, match[0])
        _delete_or_restore(folder, hidden_path, posixpath.join(parent, loaded.name), loaded, sha256=None)
    return bool(matches)


def _delete_or_restore(folder: Folder, hidden_path: str, path: str, loaded: FolderEntry, sha256: str | None) -> None:
    """Delete the hidden file if it is the loaded one, and otherwise move it back."""
    try:
        if _is_another_file(folder, hidden_path, loaded, sha256):
            folder.move(hidden_path, _unused_path(folder, path))
        else:
            folder.delete(hidden_path)
    except (UnreadablePath, OSError):
        if folder.stat(hidden_path) is None:  # another process has finished the job
            return
        with suppress(UnreadablePath, OSError):
            folder.move(hidden_path, _unused_path(folder, path))
        raise


def _is_another_file(folder: Folder, path: str, loaded: FolderEntry, sha256: str | None) -> bool:
    """Whether the renamed file differs from the loaded one. Some servers reset its time, so its hash may decide."""
    entry = folder.stat(path)
    if entry is None:
        return False
    if entry.size != loaded.size:
        return True
    if entry.modified_ns == loaded.modified_ns:
        return False
    if sha256 is None:
        return True
    with scratch_folder() as scratch:
        folder.download(path, scratch / "copy")
        return sha256_of(scratch / "copy", entry.size) != sha256


def _unused_path(folder: Folder, path: str) -> str:
    """The path or, if it is taken, the first free one with a number in its name."""
    parent, name = posixpath.split(path)
    candidates = (posixpath.normpath(posixpath.join(parent, candidate)) for candidate in candidate_names(name))
    return next(candidate for candidate in candidates if folder.stat(candidate) is None)
