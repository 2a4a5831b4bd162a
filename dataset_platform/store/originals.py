"""The files that were loaded, kept by hash so that they can be read again under other settings."""

import shutil
from pathlib import Path

from dataset_platform.storage.moving import move_file
from dataset_platform.store.durable import sync

FOLDER = "_originals"
REMAINDER = ".zip"
"""The ending of what is left of an original once rows were erased from it. See readers/remainder.py."""


def stage_original(source: Path, sha256: str, scratch: Path) -> None:
    (scratch / FOLDER).mkdir(exist_ok=True)
    staged = scratch / FOLDER / sha256
    staged.unlink(missing_ok=True)
    if source.is_relative_to(scratch):  # a download or a pull, which nobody else will change
        staged.hardlink_to(source)
    else:
        shutil.copyfile(source, staged)
    sync(staged)


def publish_originals(table_folder: Path, hashes: set[str], scratch: Path) -> None:
    staged = [path for sha256 in hashes if (path := scratch / FOLDER / sha256).exists()]
    if staged:
        (table_folder / FOLDER).mkdir(exist_ok=True)
        for path in staged:
            move_file(path, table_folder / FOLDER / path.name)
        sync(table_folder / FOLDER)


def originals(table_folder: Path) -> list[tuple[str, Path]]:
    return [(path.name.removesuffix(REMAINDER), path) for path in sorted((table_folder / FOLDER).glob("*"))]


def original(table_folder: Path, sha256: str) -> Path | None:
    """If it is kept whole."""
    path = table_folder / FOLDER / sha256
    return path if path.is_file() else None
