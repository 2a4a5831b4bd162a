"""Which reader takes which file. A reader is imported when it is first needed."""

from importlib import import_module
from typing import NamedTuple

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import ByteSource, is_remainder
from dataset_platform.readers.parsed_file import ParsedFile


class FileFormat(NamedTuple):
    module: str
    """It has `read(content, settings) -> Reading`."""
    extensions: tuple[str, ...]


FILE_FORMATS = {
    "csv": FileFormat("csv.reader", (".csv", ".txt", ".tsv", ".tab", ".dsv", ".psv")),
    "excel": FileFormat("excel.reader", (".xlsx", ".xlsm", ".xls", ".ods")),
    "json": FileFormat("json.reader", (".json", ".jsonl", ".ndjson")),
    "xml": FileFormat("xml.reader", (".xml",)),
    "fixed_width": FileFormat("fixed_width", ()),
    "parquet": FileFormat("parquet", (".parquet", ".pq")),
}


def detect_format(content: ByteSource, settings: Format) -> str:
    if settings.type or settings.layout:
        return settings.type or "fixed_width"
    for name, reader in FILE_FORMATS.items():
        if content.suffix in reader.extensions:
            return name
    known = " ".join(extension for reader in FILE_FORMATS.values() for extension in reader.extensions)
    fix = "If it holds one of these formats, state source.format.type."
    if content.member:
        fix += " To leave it out, state source.format.member."
    raise Rejected(Finding(f"has none of the extensions that can be read ({known})", fix=fix))


def read_file(content: ByteSource, settings: Format) -> ParsedFile:
    return read_with_sampled_schema(content, settings).with_full_schema()


def read_with_sampled_schema(content: ByteSource, settings: Format) -> ParsedFile:
    """Spares a pass over the file, for a caller who can start again with `Reading.corrected`."""
    if content.parsed_file:
        return content.parsed_file
    own = "read_remainder" if is_remainder(content) else "read_pull" if content.is_pull else None
    name = "internal_formats" if own else FILE_FORMATS[detect_format(content, settings)].module
    reading: ParsedFile = getattr(import_module(f"{__package__}.{name}"), own or "read")(content, settings)
    return reading
