"""The registry of file formats.

To add a format, write its reader in `readers/` and add one line to `FILE_FORMATS`. The registry stands in `config`
because validation and the JSON schema need the names without importing any reader. Erasure searches files through
the same readers.
"""

from typing import TYPE_CHECKING, Literal, NamedTuple


class FileFormat(NamedTuple):
    """How to recognise and read the files of one format."""

    reader: str
    """The module, imported on first use, that has `read(source, settings, known_headers) -> ParsedFile`."""
    extensions: tuple[str, ...]
    """In lower case. A file with another extension needs `source.format.type`."""
    line_extensions: tuple[str, ...] = ()
    """Those of files with one row per line. A preview downloads only the start of such a file."""


_DELIMITED = (".csv", ".txt", ".tsv", ".tab", ".dsv", ".psv")
_JSON_LINES = (".jsonl", ".ndjson")
FILE_FORMATS = {
    "csv": FileFormat("dataset_platform.readers.csv.reader", _DELIMITED, _DELIMITED),
    "excel": FileFormat("dataset_platform.readers.excel.reader", (".xlsx", ".xlsm", ".xls", ".ods")),
    "json": FileFormat("dataset_platform.readers.json.reader", (".json", *_JSON_LINES), _JSON_LINES),
    "xml": FileFormat("dataset_platform.readers.xml.reader", (".xml",)),
    "fixed_width": FileFormat("dataset_platform.readers.fixed_width", ()),
    "parquet": FileFormat("dataset_platform.readers.parquet", (".parquet", ".pq")),
}
"""By the name that `source.format.type` takes."""

if TYPE_CHECKING:  # a type checker cannot evaluate a Literal that is built from data
    FormatName = str
else:
    FormatName = Literal[*FILE_FORMATS]
