"""Moves or deletes a loaded file, but never a new one that has taken its name since the last look.

An object store deletes on condition. Elsewhere the file is renamed first, and checked where no upload can replace it.
"""

import posixpath
import re
from contextlib import suppress
from typing import Protocol, runtime_checkable

from dataset_platform.sources.files.folder import Folder, FolderEntry, UnreadablePath
from dataset_platform.sources.files.source_file import candidate_names, sha256_of
from dataset_platform.storage.scratch import scratch_folder

_BEING_DELETED = re.compile(r"\.dsp-deleting-(?P<size>\d+)-(?P<modified_ns>-?\d+)-(?P<name>.+)", re.DOTALL)


@runtime_checkable
class DeletesConditionally(Protocol):
    def move_if_same(self, path: str, target: str, listed: FolderEntry) -> None: ...

    def delete_if_same(self, path: str, listed: FolderEntry) -> None: ...


def move_if_same(folder: Folder, path: str, target: str, listed: FolderEntry, sha256: str) -> None:
    """If the target's name is taken, it gets a number."""
    target = _free_path(folder, target)
    if not listed.is_same_file(folder.stat(path)):
        return
    if isinstance(folder, DeletesConditionally):
        folder.move_if_same(path, target, listed)
        return
    folder.move(path, target)
    if _is_another_file(folder, target, listed, sha256):
        folder.move(target, _free_path(folder, path))


def delete_if_same(folder: Folder, path: str, listed: FolderEntry, sha256: str) -> None:
    if not listed.is_same_file(folder.stat(path)):
        return
    if isinstance(folder, DeletesConditionally):
        folder.delete_if_same(path, listed)
        return
    parent, name = posixpath.split(path)
    hidden = posixpath.join(parent, f".dsp-deleting-{listed.size}-{listed.modified_ns}-{name}")
    try:
        folder.move(path, hidden)
    except (UnreadablePath, OSError):  # some servers let a user delete, but not rename
        if listed.is_same_file(folder.stat(path)):
            folder.delete(path)
        return
    _delete_or_restore(folder, hidden, path, listed, sha256)


def finish_deletes(folder: Folder, parent: str, entries: list[FolderEntry]) -> bool:
    """Deal with the hidden files that a killed load has left among the entries. Returns whether there were any."""
    matches = [match for entry in entries if (match := _BEING_DELETED.fullmatch(entry.name))]
    for match in matches:
        loaded = FolderEntry(match["name"], size=int(match["size"]), modified_ns=int(match["modified_ns"]))
        hidden, path = posixpath.join(parent, match[0]), posixpath.join(parent, loaded.name)
        _delete_or_restore(folder, hidden, path, loaded, sha256=None)
    return bool(matches)


def _delete_or_restore(folder: Folder, hidden: str, path: str, loaded: FolderEntry, sha256: str | None) -> None:
    """Another process may be doing the same, so the hidden file can vanish at any step."""
    try:
        if _is_another_file(folder, hidden, loaded, sha256):
            folder.move(hidden, _free_path(folder, path))
        else:
            folder.delete(hidden)
    except (UnreadablePath, OSError):
        if folder.stat(hidden):
            with suppress(UnreadablePath, OSError):
                folder.move(hidden, _free_path(folder, path))
            raise


def _is_another_file(folder: Folder, path: str, loaded: FolderEntry, sha256: str | None) -> bool:
    """Some servers give a renamed file a new time. The bytes then decide."""
    found = folder.stat(path)
    if found is None or (found.size, found.modified_ns) == (loaded.size, loaded.modified_ns):
        return False
    if found.size != loaded.size or sha256 is None:
        return True
    with scratch_folder() as scratch:
        folder.download(path, scratch / "copy")
        return sha256_of(scratch / "copy", found.size) != sha256


def _free_path(folder: Folder, path: str) -> str:
    parent, name = posixpath.split(path)
    paths = (posixpath.normpath(posixpath.join(parent, each)) for each in candidate_names(name))
    return next(each for each in paths if folder.stat(each) is None)
