"""Small files that appear whole or not at all, and outlive a power cut."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dataset_platform.storage.object_path import ObjectPath


def create_file(path: Path, data: bytes, scratch: Path) -> None:
    """Raises FileExistsError if `path` is taken: of any number of racing callers, exactly one succeeds."""
    if isinstance(path, ObjectPath):
        path.create(data)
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
