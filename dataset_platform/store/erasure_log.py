"""How a development lake learns of production's erasures, although production cannot reach it.

Each erasure replaces a random token in its lake's `_erasures/log.json`. Each table of a development lake has a stamp
with the tokens of all that its rows came from. Once one differs, the table may hold an erased person, and is dropped.
Neither file holds a value.
"""

import json
import secrets
from collections.abc import Iterable, Mapping, Sequence

from pydantic import BaseModel

from dataset_platform.config.project import ProjectConfig
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.reports.report_store import REPORTS_FOLDER

LOG_FOLDER = "_erasures"
STAMP_FILE = f"{REPORTS_FOLDER}/production_stamp"
EVERY_TABLE = "*"
"""The key of the erasures of one person from every dataset."""


class ErasureLog(BaseModel):
    """What a lake tells its development lakes about its erasures."""

    tokens: dict[str, str] = {}
    """By dataset id in lower case, by Delta table id, which survives a rename, and for `EVERY_TABLE`."""
    tagged: dict[str, dict[str, set[str]]] = {}
    """By tag and dataset id, the columns by which people were erased from every dataset."""

    def outdates(self, table_folder: StoragePath) -> bool:
        """Whether something that this development table came from has had an erasure since."""
        return bool(self.tokens) and any(
            self.tokens.get(key, seen) != seen for key, seen in _read_stamp(table_folder).items()
        )


def read_erasure_log(lake: StoragePath) -> ErasureLog:
    try:
        return ErasureLog.model_validate_json((lake / LOG_FOLDER / "log.json").read_bytes())
    except FileNotFoundError:
        return ErasureLog()


def log_erasure(
    lake: StoragePath, keys: Iterable[str], tag: str = "", columns: Mapping[str, Sequence[str]] | None = None
) -> None:
    """Call it before and after the rows go, since a development load may read them in between."""
    tokens = {key.lower(): secrets.token_hex(8) for key in keys if key}

    def change(stored: bytes | None) -> bytes:
        erasures = ErasureLog.model_validate_json(stored) if stored else ErasureLog()
        erasures.tokens |= tokens
        for dataset_id, names in (columns or {}).items():
            erasures.tagged.setdefault(tag, {}).setdefault(dataset_id, set()).update(names)
        return erasures.model_dump_json().encode()

    folder = lake / LOG_FOLDER
    folder.mkdir()
    (folder / "log.json").update(change, folder, folder / "log.lock")


def stamp_table(project: ProjectConfig, dataset_id: str, source_ids: Sequence[str], table_ids: Iterable[str]) -> None:
    """Before a development load reads anything, note the erasures so far of these datasets and production's tables.

    A stamp keeps its earlier entries, and takes over those of its sources, since old rows stay when the YAML changes.
    """
    assert project.production
    tokens = read_erasure_log(project.production.lake).tokens
    stamp = {key.lower(): tokens.get(key.lower(), "") for key in (EVERY_TABLE, *source_ids, *table_ids) if key}
    for source_id in (*source_ids, dataset_id):
        for key, seen in _read_stamp(project.lake / source_id).items():
            if key not in stamp or seen != tokens.get(key, ""):
                stamp[key] = seen
    (project.lake / dataset_id / STAMP_FILE).write_atomically(json.dumps(stamp).encode())


def came_from(table_folder: StoragePath, keys: Iterable[str]) -> bool:
    """Whether an erasure that logs these keys would outdate this development table."""
    return not _read_stamp(table_folder).keys().isdisjoint(key.lower() for key in keys)


def _read_stamp(table_folder: StoragePath) -> dict[str, str]:
    """Empty for a table that no development environment has loaded."""
    try:
        stamp: dict[str, str] = json.loads((table_folder / STAMP_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    return stamp
