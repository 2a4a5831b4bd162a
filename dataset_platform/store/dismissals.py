"""Problems that someone has dismissed: one empty file each. The audit trail tells who did it."""

import hashlib
from pathlib import Path

DISMISSALS_FOLDER = "_reports/dismissed"


def dismissal_key(kind: str, subject: str | None, report_id: str) -> str:
    digest = hashlib.sha256(f"{kind}\n{subject or ''}".encode()).hexdigest()[:16]
    return f"{report_id}-{digest}"


def read_dismissals(table_folder: Path) -> set[str]:
    return {path.name for path in (table_folder / DISMISSALS_FOLDER).glob("*")}


def write_dismissal(table_folder: Path, key: str) -> None:
    (table_folder / DISMISSALS_FOLDER).mkdir(parents=True, exist_ok=True)
    (table_folder / DISMISSALS_FOLDER / key).touch()
