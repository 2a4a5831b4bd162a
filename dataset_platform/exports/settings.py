"""The settings of an export, with their validation, file name and media type."""

import re
import typing
from dataclasses import dataclass, fields
from pathlib import PurePath
from typing import Any, Literal

from dataset_platform.errors import ConfigError
from dataset_platform.text import quoted

ExportFormat = Literal["csv", "json", "jsonl", "parquet", "xlsx", "sql"]
DialectName = Literal["postgres", "mysql", "sqlite", "sqlserver"]
Quoting = Literal["text", "needed"]

_MEDIA_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "json": "application/json",
    "jsonl": "application/x-ndjson",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "sql": "application/sql",
}
_FORMAT_BY_EXTENSION = {f".{name}": name for name in _MEDIA_TYPES} | {".tsv": "csv", ".txt": "csv", ".ndjson": "jsonl"}
_FORMATS_BY_SETTING = {
    **dict.fromkeys(["delimiter", "quote", "defuse", "bom"], ("csv",)),
    **dict.fromkeys(["dialect", "table", "create_table"], ("sql",)),
    "labels": ("csv", "xlsx"),
}
"""The settings that only some formats have."""
_DELIMITERS = ",;|:^~#!$%&*/\\ \t\x01\x1f"


@dataclass(frozen=True)
class ExportSettings:
    """How an export is written. Raises ConfigError for a wrong value, and for a setting of another format."""

    format: ExportFormat = "csv"
    zip: bool = False
    delimiter: str = ","
    quote: Quoting = "text"
    defuse: bool = True
    """Whether to escape text that a spreadsheet would run as a formula."""
    bom: bool = False
    labels: bool = False
    """Whether the headers are the columns' labels instead of their names."""
    dialect: DialectName = "postgres"
    table: str | None = None
    create_table: bool = True

    def __post_init__(self) -> None:
        for name, choices in (("format", ExportFormat), ("dialect", DialectName), ("quote", Quoting)):
            value = getattr(self, name)
            if value not in typing.get_args(choices):
                raise ConfigError(f"{name}: {quoted(str(value))} is not one of {', '.join(typing.get_args(choices))}.")
        for field in fields(self):
            formats = _FORMATS_BY_SETTING.get(field.name, (self.format,))
            if self.format not in formats and getattr(self, field.name) != field.default:
                raise ConfigError(f"{field.name} is a setting of {' and '.join(formats)}, not of {self.format}.")
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        if len(self.delimiter) != 1 or self.delimiter not in _DELIMITERS:
            raise ConfigError(
                f"delimiter: {quoted(self.delimiter)} cannot separate fields. Use one such as , ; | or tab."
            )
        if self.table is not None and not (self.table.strip() and self.table.isprintable()):
            raise ConfigError(f"table: {self.table!a} is not a name.")

    @classmethod
    def for_file(cls, name: str | None, **given: Any) -> "ExportSettings":
        """The settings for a file of this name. Its extension decides those that are not given, or are None."""
        given = {key: value for key, value in given.items() if value is not None}
        if unknown := sorted(given.keys() - {field.name for field in fields(cls)}):
            raise ConfigError(f"An export has no setting {unknown[0]}.")
        lower_name = (name or "").lower()
        extension = PurePath(lower_name.removesuffix(".zip")).suffix
        if "format" not in given and extension and extension not in _FORMAT_BY_EXTENSION:
            raise ConfigError(f"{name} does not end in {', '.join(_FORMAT_BY_EXTENSION)}. Set the format.")
        implied: dict[str, Any] = {
            "format": _FORMAT_BY_EXTENSION.get(extension, "csv"),
            "zip": lower_name.endswith(".zip"),
        }
        if extension == ".tsv" and given.get("format", "csv") == "csv":
            implied["delimiter"] = "\t"
        return cls(**implied | given)

    @property
    def is_binary(self) -> bool:
        return self.zip or self.format in ("parquet", "xlsx")

    @property
    def media_type(self) -> str:
        return "application/zip" if self.zip else _MEDIA_TYPES[self.format]

    def file_name(self, stem: str) -> str:
        """Plain ASCII that is safe in a path, an archive and an HTTP header."""
        safe_stem = re.sub(r"[^A-Za-z0-9_-]+", "_", stem).strip("_-")[:100] or "export"
        extension = "tsv" if self.delimiter == "\t" else self.format
        return f"{safe_stem}.{extension}{'.zip' if self.zip else ''}"
