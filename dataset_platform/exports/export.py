"""The table of formats.

Writes an export to a file, which appears whole or not at all.

Puts an export, by `dsp` or from Python, on the audit trail.
"""

import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.exports.extract import Extract
from dataset_platform.exports.formats import write_csv, write_json, write_json_lines, write_parquet
from dataset_platform.exports.settings import ExportFormat, ExportSettings
from dataset_platform.exports.sql import write_sql
from dataset_platform.exports.streams import ZipMember, zip_stream
from dataset_platform.exports.xlsx import write_xlsx
from dataset_platform.store.audit import AuditWriteError, audit_event, audit_scope
from dataset_platform.store.reports.report import Trigger

_WRITERS: dict[ExportFormat, Callable[[Extract, ExportSettings], Iterator[bytes]]] = {
    "csv": write_csv,
    "json": write_json,
    "jsonl": write_json_lines,
    "parquet": write_parquet,
    "xlsx": write_xlsx,
    "sql": write_sql,
}


def export_bytes(extract: Extract, settings: ExportSettings) -> Iterator[bytes]:
    """This call raises whatever the format cannot hold, for which it may read all rows once.

    After it, only the storage can fail.
    """
    if not extract.columns:
        raise PlatformError(f"{extract.dataset_id} has no columns to export: nothing has been loaded yet.")
    chunks = _WRITERS[settings.format](extract, settings)
    if settings.zip:
        chunks = zip_stream([ZipMember(replace(settings, zip=False).file_name(extract.dataset_id), chunks)])
    return (chunk for chunk in chunks if chunk)


def check_destination(path: Path) -> None:
    if path.is_dir():
        raise ConfigError(f"The output {path} is a folder. Name a file.")
    if not path.parent.is_dir():
        raise ConfigError(f"The output's folder {path.parent} does not exist.")


def save_export(chunks: Iterable[bytes], path: Path) -> None:
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            with path.open("wb") as file:
                file.writelines(chunks)
        else:
            _replace(chunks, path.resolve())
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PlatformError(f"{path} cannot be written: {error.strerror or error}.") from None


def _replace(chunks: Iterable[bytes], path: Path) -> None:
    temporary = path.with_name(f".dsp-{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def audited_export(
    dataset: DatasetSpec, rows: Extract, by: Trigger, file_format: str, rule: str | None
) -> Iterator[None]:
    """Whoever may only read the lake cannot write the trail. They may still export an internal dataset."""
    facts = {"format": file_format, "rule": rule}
    event = audit_event("export", dataset.id, by, rows=rows.row_count, columns=len(rows.columns), **facts)
    with ExitStack() as trail:
        try:
            trail.enter_context(audit_scope(dataset.project.lake, event))
        except AuditWriteError as error:
            if dataset.config.sensitivity != "internal":
                raise
            logging.getLogger(__name__).warning("%s This export is not recorded.", error)
        yield
