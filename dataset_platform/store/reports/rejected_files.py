"""Which watched files were rejected, so that they are not tried again until something changes.

This is no part of the ledger: losing it costs one more attempt, and a rejection must not touch the table.
"""

import json
from pathlib import Path

from dataset_platform.store.durable import replace_file

_FILE = "_reports/rejected"


def read_rejected_files(table_folder: Path) -> set[str]:
    try:
        return set(json.loads((table_folder / _FILE).read_bytes()))
    except (FileNotFoundError, ValueError):
        return set()


def write_rejected_files(table_folder: Path, marks: set[str], scratch: Path) -> None:
    if marks != read_rejected_files(table_folder):
        replace_file(table_folder / _FILE, json.dumps(sorted(marks)).encode(), scratch)
