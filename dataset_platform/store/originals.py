"""The files that were loaded, kept by hash so that they can be read again under other settings."""

import os
import shutil
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dataset_platform.storage.moving import move_file
from dataset_platform.store.durable import sync

FOLDER = "_originals"
FLUSHERS = 8
"""A disk flushes several files in about the time of one."""
REMAINDER = ".zip"
"""The ending of what is left of an original once rows were erased from it. See readers/remainder.py."""


def stage_originals(sources: Mapping[str, Path], scratch: Path) -> None:
    """`sources` go by hash."""
    (folder := scratch / FOLDER).mkdir(exist_ok=True)
    staged, own = [folder / sha256 for sha256 in sources], f"{scratch}{os.sep}"
    for source, target in zip(sources.values(), staged, strict=True):
        target.unlink(missing_ok=True)
        if str(source).startswith(own):  # a download or a pull, which nobody else will change
            target.hardlink_to(source)
        else:
            shutil.copyfile(source, target)
    with ThreadPoolExecutor(FLUSHERS) as flushers:
        list(flushers.map(lambda first: [*map(sync, staged[first::FLUSHERS])], range(min(FLUSHERS, len(staged)))))


def publish_originals(table_folder: Path, hashes: set[str], scratch: Path) -> None:
    folder = table_folder / FOLDER
    if staged := [path for path in (scratch / FOLDER).glob("*") if path.name in hashes]:
        folder.mkdir(exist_ok=True)
        for path in staged:
            move_file(path, folder / path.name)
        sync(folder)


def originals(table_folder: Path) -> list[tuple[str, Path]]:
    return [(path.name.removesuffix(REMAINDER), path) for path in sorted((table_folder / FOLDER).glob("*"))]


def original(table_folder: Path, sha256: str) -> Path | None:
    """If it is kept whole."""
    path = table_folder / FOLDER / sha256
    return path if path.is_file() else None
