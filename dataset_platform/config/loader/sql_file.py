"""Reads the query of `source.sql_file` into a dataset's document, so that the rest of the code sees `source.sql`."""

import codecs
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dataset_platform.config.loader.documents import ConfigMistake, YamlDocument, read_document
from dataset_platform.config.loader.validation import validate_document
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.sql import InvalidSql, dataset_lines

_KEY = ("source", "sql_file")


def validate_with_sql_file(document: YamlDocument, root: Path) -> tuple[DatasetConfig | None, list[ConfigMistake]]:
    """Like `validate_document`. It also records in `document` that mistakes of the query are located in its file."""
    name = _sql_file_name(document)
    if name is None:
        return validate_document(DatasetConfig, document)
    source = document.data["source"]
    try:
        if source.get("sql") is not None:
            raise ValueError("takes the place of sql. Remove one of them")
        sql = _read_query(name, root, document.file)
        lines = dataset_lines(sql)
    except InvalidSql as error:
        return None, [*document.mistakes, ConfigMistake(name, error.line, f"the query {error}")]
    except ValueError as error:
        return None, [*document.mistakes, document.mistake(_KEY, str(error))]
    document.locations["source", "sql"] = (name, 1)
    for position, line in enumerate(lines.values()):
        document.locations["source", "sql", position] = (name, line)
    return validate_document(DatasetConfig, replace(document, data=document.data | {"source": source | {"sql": sql}}))


def sql_files_of(dataset_file: Path, root: Path) -> list[Path]:
    """The existing file that a dataset's YAML names in `sql_file`, if any. Other datasets' YAML is not parsed."""
    with suppress(OSError, ValueError):
        if b"sql_file" in dataset_file.read_bytes():
            name = _sql_file_name(read_document(dataset_file, dataset_file.name))
            if name and (path := _path_in_project(name, root)).is_file():
                return [path]
    return []


def _sql_file_name(document: YamlDocument) -> str | None:
    source = document.data.get("source")
    name = source.get("sql_file") if isinstance(source, dict) and source.get("type") == "query" else None
    return name if isinstance(name, str) else None


def _path_in_project(name: str, root: Path) -> Path:
    """Raises ValueError for anything but a .sql file in the project, also after following symlinks."""
    if not name.lower().endswith(".sql") or not name.isprintable() or "\\" in name:
        raise ValueError("must name a .sql file, as in queries/totals.sql")
    try:
        path = (root / name).resolve()
    except RuntimeError:
        raise ValueError(f"{name} cannot be read: its symlinks form a loop") from None
    if Path(name).is_absolute() or ".." in Path(name).parts or not path.is_relative_to(root.resolve()):
        raise ValueError(f"{name} must be inside the project, and relative to its folder")
    return path


def _read_query(name: str, root: Path, yaml_file: str) -> str:
    """The text without a byte order mark, and with LF line ends, since git converts those between systems."""
    path = _path_in_project(name, root)
    try:
        is_utf16 = path.read_bytes().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return path.read_text("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8 text. Save the file as UTF-8") from None
    except OSError as error:
        beside_yaml = Path(yaml_file).parent / name
        advice = f". Did you mean {beside_yaml.as_posix()}?" if (root / beside_yaml).is_file() else ""
        raise ValueError(f"{name} cannot be read: {error.strerror}{advice}") from None
