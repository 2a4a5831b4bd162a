"""The steps of an export: record it on the audit trail, write the extract in a format, and save the bytes."""

import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from dataset_platform import log
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.exports.extract import Extract
from dataset_platform.exports.formats import (
    ZipMember,
    write_csv,
    write_json,
    write_json_lines,
    write_parquet,
    zip_stream,
)
from dataset_platform.exports.settings import ExportFormat, ExportSettings
from dataset_platform.exports.sql import write_sql
from dataset_platform.exports.xlsx import write_xlsx
from dataset_platform.store.audit import AuditEvent, AuditWriteError, audit_event, audit_scope
from dataset_platform.store.reports.report import Trigger

_WRITERS: dict[ExportFormat, Callable[[Extract, ExportSettings], Iterator[bytes]]] = {
    "csv": write_csv,
    "json": write_json,
    "jsonl": write_json_lines,
    "parquet": write_parquet,
    "xlsx": write_xlsx,
    "sql": write_sql,
}


def export_event(
    dataset: DatasetSpec, extract: Extract, trigger: Trigger, file_format: str, rule: str | None
) -> AuditEvent:
    counts = {"rows": extract.row_count, "columns": len(extract.columns)}
    return audit_event("export", dataset.id, trigger, **counts, format=file_format, rule=rule)


@contextmanager
def audited_export(
    dataset: DatasetSpec, extract: Extract, trigger: Trigger, file_format: str, rule: str | None
) -> Iterator[None]:
    """Records the export, and its outcome, on the audit trail.

    A user with read-only access to the lake cannot write the trail, but may still export an internal dataset.
    """
    event = export_event(dataset, extract, trigger, file_format, rule)
    with ExitStack() as stack:
        try:
            stack.enter_context(audit_scope(dataset.project.lake, event))
        except AuditWriteError as error:
            if dataset.config.sensitivity != "internal":
                raise
            logging.getLogger(__name__).warning("%s This export is not recorded.", error)
        yield


def export_bytes(extract: Extract, settings: ExportSettings) -> Iterator[bytes]:
    """The extract in the format of `settings`, as a stream.

    If the format cannot hold a value, this call raises, for which it may read all rows once. While the stream is
    consumed, only the storage can fail.
    """
    if not extract.columns:
        raise PlatformError(f"{extract.dataset_id} has no columns to export: nothing has been loaded yet.")
    with log.step("prepare export", format=settings.format, rows=extract.row_count, columns=len(extract.columns)):
        chunks = _WRITERS[settings.format](extract, settings)
    if settings.zip:
        member_name = replace(settings, zip=False).file_name(extract.dataset_id)
        chunks = zip_stream([ZipMember(member_name, chunks)])
    return (chunk for chunk in chunks if chunk)


def check_destination(path: Path) -> None:
    """Raises ConfigError for a path that cannot be an output file."""
    if path.is_dir():
        raise ConfigError(f"The output {path} is a folder. Name a file.")
    if not path.parent.is_dir():
        raise ConfigError(f"The output's folder {path.parent} does not exist.")


def save_export(chunks: Iterable[bytes], path: Path) -> None:
    """Writes a file atomically. A pipe or a device must not be replaced, so it is written to directly."""
    try:
        with log.step("save export"):
            if path.exists() and not path.is_file():
                with path.open("wb") as file:
                    file.writelines(chunks)
            else:
                _write_atomically(chunks, path.resolve())
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PlatformError(f"{path} cannot be written: {error.strerror or error}.") from None


def _write_atomically(chunks: Iterable[bytes], path: Path) -> None:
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
