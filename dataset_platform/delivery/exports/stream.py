"""The table of formats."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from dataset_platform.delivery.exports.archive import ZipMember, zip_stream
from dataset_platform.delivery.exports.delimited import write_csv
from dataset_platform.delivery.exports.json_rows import write_json, write_json_lines
from dataset_platform.delivery.exports.parquet import write_parquet
from dataset_platform.delivery.exports.settings import ExportFormat, ExportSettings
from dataset_platform.delivery.exports.sql import write_sql
from dataset_platform.delivery.exports.xlsx import write_xlsx
from dataset_platform.delivery.extract import Extract
from dataset_platform.errors import PlatformError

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
