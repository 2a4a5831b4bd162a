"""Small files that appear whole or not at all, and outlive a power cut."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dataset_platform.storage.locks import lock_at
from dataset_platform.storage.object_path import ObjectPath


class Conflict(Exception):
    """Another writer came first. The change starts again from the table's latest version."""


def create_file(path: Path, data: bytes, scratch: Path) -> None:
    """Raises FileExistsError if `path` is taken: of any number of racing callers, exactly one succeeds."""
    if isinstance(path, ObjectPath):
        path.put_if(data, None)
        return
    with _written(data, scratch) as temporary:
        path.parent.mkdir(parents=True, exist_ok=True)
        os.link(temporary, path)
    sync(path.parent)


def replace_file(path: Path, data: bytes, scratch: Path) -> None:
    if isinstance(path, ObjectPath):
        path.write_bytes(data)
        return
    with _written(data, scratch) as temporary:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.replace(path)


def update_file(path: Path, change: Callable[[bytes | None], bytes], scratch: Path, lock: Path) -> None:
    """Read, change and write a small file, without losing another process's update.

    A folder uses the lock. An object store compares the ETag, and `change` may then run again.
    """
    if not isinstance(path, ObjectPath):
        with lock_at(lock):
            replace_file(path, change(path.read_bytes() if path.exists() else None), scratch)
        return
    while True:
        data, e_tag = path.read_with_e_tag()
        with suppress(FileExistsError):
            path.put_if(change(data), e_tag)
            return


def rewrite_file(listed: Path, rewritten: Path) -> None:
    """Move a scratch file over a file of the lake. Raises Conflict if that has changed since it was listed."""
    if not isinstance(listed, ObjectPath):
        rewritten.replace(listed)
        return
    assert listed.e_tag, "The path must come from a listing."
    try:
        listed.put_if(rewritten.read_bytes(), listed.e_tag)
    except FileExistsError:
        raise Conflict from None
    finally:
        rewritten.unlink()


def sync(path: Path) -> None:
    """Flush a file, or the list of names in a folder, to the disk."""
    if isinstance(path, ObjectPath):
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _written(data: bytes, scratch: Path) -> Iterator[Path]:
    temporary = scratch / f"{uuid.uuid4().hex}.tmp"
    try:
        temporary.write_bytes(data)
        sync(temporary)
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)
