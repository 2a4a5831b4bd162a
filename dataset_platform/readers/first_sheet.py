"""A workbook's first sheet, which `dsp load` starts to parse while the program is still being imported."""

import io
import zipfile
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from dataset_platform.concurrency import run_in_background
from dataset_platform.readers.byte_source import FREE_EXPANSION_BYTES

_started: dict[bytes, Future[CalamineSheet]] = {}


def visible_sheets(workbook: CalamineWorkbook) -> Iterator[str]:
    for facts in workbook.sheets_metadata:
        if facts.typ == SheetTypeEnum.WorkSheet and facts.visible == SheetVisibleEnum.Visible:
            yield facts.name


def start_parsing(path: Path) -> None:
    with suppress(Exception):  # the reader will tell
        if path.is_file() and path.stat().st_size <= FREE_EXPANSION_BYTES:
            data = path.read_bytes()
            if sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(data)).infolist()) <= FREE_EXPANSION_BYTES:
                _started[data] = run_in_background(lambda: _first_sheet(data))


def started_sheet(data: bytes) -> CalamineSheet | None:
    """If it was started on these very bytes, and went well."""
    started = _started.pop(data, None) if _started else None
    return started.result() if started and not started.exception() else None


def _first_sheet(data: bytes) -> CalamineSheet:
    with CalamineWorkbook.from_filelike(io.BytesIO(data)) as workbook:
        return workbook.get_sheet_by_name(next(visible_sheets(workbook)), load_merged_cells=False)
