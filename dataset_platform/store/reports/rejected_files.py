"""Remembers which watched files were rejected, so that they are not retried until the file or the settings change.

This is not part of the ledger: a rejection must not touch the table, and losing the list only costs one more attempt.
"""

import json
from pathlib import Path

from dataset_platform.storage.path import StoragePath

_REJECTED_FILES = "_reports/rejected"


def read_rejected_files(table_folder: StoragePath) -> set[str]:
    """One fingerprint per rejected file, which covers the file and the settings."""
    try:
        return set(json.loads((table_folder / _REJECTED_FILES).read_bytes()))
    except (FileNotFoundError, ValueError):
        return set()


def write_rejected_files(table_folder: StoragePath, fingerprints: set[str], scratch: Path) -> None:
    if fingerprints != read_rejected_files(table_folder):
        (table_folder / _REJECTED_FILES).write_atomically(json.dumps(sorted(fingerprints)).encode(), scratch)
