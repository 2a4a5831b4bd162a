"""Which reader takes which file. A reader is imported when it is first needed."""

from importlib import import_module
from typing import NamedTuple

from dataset_platform.config.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.content import Content, is_remainder
from dataset_platform.readers.reading import Reading


class Reader(NamedTuple):
    module: str
    """It has `read(content, settings) -> Reading`."""
    extensions: tuple[str, ...]


READERS = {
    "csv": Reader("delimited", (".csv", ".txt", ".tsv", ".tab", ".dsv", ".psv")),
    "excel": Reader("workbooks", (".xlsx", ".xlsm", ".xls", ".ods")),
    "json": Reader("json_records", (".json", ".jsonl", ".ndjson")),
    "xml": Reader("xml_records", (".xml",)),
    "fixed_width": Reader("fixed_width", ()),
    "parquet": Reader("parquet", (".parquet", ".pq")),
}


def format_of(content: Content, settings: Format) -> str:
    if settings.type or settings.layout:
        return settings.type or "fixed_width"
    for name, reader in READERS.items():
        if content.suffix in reader.extensions:
            return name
    known = " ".join(extension for reader in READERS.values() for extension in reader.extensions)
    fix = "If it holds one of these formats, state source.format.type."
    if content.member:
        fix += " To leave it out, state source.format.member."
    raise Rejected(Finding(f"has none of the extensions that can be read ({known})", fix=fix))


def read(content: Content, settings: Format) -> Reading:
    return guess(content, settings).certain()


def guess(content: Content, settings: Format) -> Reading:
    """Spares a pass over the file, for a caller who can start again with `Reading.corrected`."""
    if content.reading:
        return content.reading
    own = "remainder" if is_remainder(content) else "pulled" if content.is_pull else None
    module = import_module(f"{__package__}.{own or READERS[format_of(content, settings)].module}")
    reading: Reading = module.read(content, settings)
    return reading
