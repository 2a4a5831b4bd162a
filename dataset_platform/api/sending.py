"""Sending a table out: as an export, as a download over HTTP, or by a push to a sink."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from dataset_platform.api.caller import Caller, finish
from dataset_platform.api.keys import ApiKey, KeyStore
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.exports.export import audited_export, check_destination, export_bytes, export_event, save_export
from dataset_platform.exports.extract import Extract, extract_dataset
from dataset_platform.exports.settings import ExportSettings
from dataset_platform.loading.request import LoadRequest
from dataset_platform.store.audit import AuditEvent, record_audit_event
from dataset_platform.store.reports.report import Report
from dataset_platform.store.snapshot import Snapshot, table_to_read
from dataset_platform.text import counted, short_list

DOWNLOAD_READ_BYTES = 8 * 2**20
"""A server runs several downloads at once, so each reads less at a time than an export does."""
DOWNLOAD_TEXT_BLOCK_BYTES = 2**20
"""Rows take many times their size while they are written as text, most of all for a workbook."""


class NotExportable(PlatformError):
    """The table has no columns yet, or the format cannot hold it."""


def export(
    dataset: DatasetSpec,
    caller: Caller,
    destination: Path | Callable[[Iterable[bytes]], None],
    settings: ExportSettings,
    *,
    columns: Sequence[str] = (),
    batches: Sequence[int] = (),
    rule: str | None = None,
) -> Extract:
    """Write the table to a file, or hand its bytes to a function. `rule` names a masking rule to apply.

    Returns the extract, which has the exported columns and the number of rows.
    """
    if isinstance(destination, Path):
        check_destination(destination)
    extract = extract_dataset(dataset, columns=columns, batches=batches, rule=rule)
    with audited_export(dataset, extract, caller.started_by, settings.format, rule):
        chunks = export_bytes(_with_progress(extract, caller), settings)
        if isinstance(destination, Path):
            save_export(chunks, destination)
        else:
            destination(chunks)
    return extract


def download(
    dataset: DatasetSpec, key: ApiKey, settings: ExportSettings, columns: Sequence[str] = ()
) -> Generator[bytes, None, None]:
    """The bytes of an export for an API key or a share link. It is checked and audited before the first byte."""
    snapshot = table_to_read(dataset)
    if key.columns:
        columns = _shared_columns(key, snapshot, columns)
    extract = _download_extract(dataset, snapshot, settings, columns)
    if not extract.columns:
        raise NotExportable("Nothing has been loaded into the dataset yet.")
    try:
        chunks = export_bytes(extract, settings)
    except PlatformError as error:
        raise NotExportable(str(error)) from None
    audit_download(dataset, key, f"{settings.format}-zip" if settings.zip else settings.format, extract.row_count)
    return _until_revoked(chunks, key, KeyStore(dataset.project))


def stream_export(
    dataset: DatasetSpec,
    caller: Caller,
    snapshot: Snapshot,
    settings: ExportSettings,
    columns: Sequence[str],
    batches: Sequence[int] = (),
    rule: str | None = None,
) -> Generator[bytes, None, None]:
    """The bytes of an export for a person on the site. It is checked and audited before the first byte."""
    extract = _download_extract(dataset, snapshot, settings, columns, batches, rule)
    chunks = export_bytes(extract, settings)
    event = export_event(dataset, extract, caller.started_by, settings.format, rule)
    record_audit_event(dataset.project.lake, event)
    return (chunk for chunk in chunks)


def _download_extract(
    dataset: DatasetSpec,
    snapshot: Snapshot,
    settings: ExportSettings,
    columns: Sequence[str],
    batches: Sequence[int] = (),
    rule: str | None = None,
) -> Extract:
    is_parquet = settings.format == "parquet"  # whose blocks become row groups, and so should be large
    return extract_dataset(
        dataset,
        columns=columns,
        batches=batches,
        rule=rule,
        snapshot=snapshot,
        read_bytes=DOWNLOAD_READ_BYTES,
        block_bytes=DOWNLOAD_READ_BYTES if is_parquet else DOWNLOAD_TEXT_BLOCK_BYTES,
    )


def _shared_columns(link: ApiKey, snapshot: Snapshot, wanted: Sequence[str]) -> Sequence[str]:
    """The wanted columns, by default all of the link's. An error names no column that the link does not have."""
    shared = [name for name in link.columns if name in snapshot.columns]
    if not shared:
        raise NotExportable("The dataset no longer has any of this link's columns.")
    if not set(wanted) <= set(shared):
        raise ConfigError(f"This link has only the columns {short_list(shared, 50)}.")
    return wanted or shared


def audit_download(dataset: DatasetSpec, key: ApiKey, file_format: str, row_count: int | None) -> None:
    """Record that rows are leaving over HTTP. A paged read is one event, recorded at its first page."""
    event = AuditEvent(action="download", datasets=[dataset.id], by=key.name, via=key.kind)
    event.details = {"format": file_format, "key": key.id}
    if row_count is not None:
        event.details["rows"] = row_count
    record_audit_event(dataset.project.lake, event)


def _until_revoked(chunks: Iterator[bytes], key: ApiKey, keys: KeyStore) -> Generator[bytes, None, None]:
    """A slow download can last for hours, so it must not outlive a revocation."""
    for chunk in chunks:
        if keys.read(key.id).revoked:
            raise PlatformError(f"The {key.kind} {key.name} was revoked.")
        yield chunk


def push(dataset: DatasetSpec, caller: Caller, sink: str, *, full: bool = False, force: bool = False) -> Report:
    """Send what is new to one of the dataset's sinks or, with `full`, empty its table and send everything."""
    from dataset_platform.sinks import push as pushing  # imports the database layer
    from dataset_platform.sinks.target import SinkTarget

    target = SinkTarget(dataset, sink)
    dataset.project.environment.require("sinks")
    if full:
        caller.ask(target.full_refresh_warning)
    request = LoadRequest(caller.started_by, full=full, force=force, progress=caller.progress)
    return finish(dataset, caller, pushing.push(target, request))


def _with_progress(extract: Extract, caller: Caller) -> Extract:
    def blocks() -> Iterator[pl.DataFrame]:
        rows_read = 0
        for block in extract.blocks():
            rows_read += block.height
            caller.progress(f"Read {rows_read:,} of {counted(extract.row_count, 'row')}")
            yield block

    return replace(extract, blocks=blocks)
