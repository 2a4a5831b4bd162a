"""Reads the layout file of a fixed-width dataset, a CSV of column positions, and merges it into the config."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from dataset_platform.config.loader.documents import ConfigMistake, YamlDocument
from dataset_platform.config.models.columns import DeclaredColumn
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.source import FixedWidthField
from dataset_platform.schema.names import column_name, loose_name
from dataset_platform.schema.types import DATE, STRING

_REQUIRED_HEADERS = ("COLUMN", "START_POSITION", "END_POSITION", "TYPE")
_OPTIONAL_HEADERS = ("LENGTH", "SUMMARY", "TAGS")
_COLUMN_TYPES = {"ALPHANUMERIC": STRING, "NUMERIC": None, "DATE": DATE}
"""The column type for each TYPE of a layout. That of a number is inferred."""


def with_layout(config: DatasetConfig, root: Path, document: YamlDocument) -> tuple[DatasetConfig, list[ConfigMistake]]:
    """The config with the fields and columns of its layout file, if it has one, and the layout's mistakes."""
    settings = config.source.format
    mistakes = []
    if settings.fields:  # only this function may fill it
        mistakes.append(document.mistake(("source", "format", "fields"), 'unknown key. Did you mean "layout"?'))
    if not settings.layout:
        return config, mistakes
    try:
        text = (root / settings.layout).read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        mistakes.append(document.mistake(("source", "format", "layout"), f"{settings.layout} cannot be read: {reason}"))
        return config, mistakes
    fields, layout_mistakes = _parse_layout(text, settings.layout)
    source = config.source.model_copy(update={"format": settings.model_copy(update={"fields": fields})})
    columns = config.columns | _layout_columns(config, fields)
    return config.model_copy(update={"source": source, "columns": columns}), mistakes + layout_mistakes


def _layout_columns(config: DatasetConfig, fields: tuple[FixedWidthField, ...]) -> dict[str, DeclaredColumn]:
    """A column for each field. A setting in the YAML overrides the layout's."""
    declared_names = {
        loose_name(header): name for name, column in config.columns.items() for header in column.headers or (name,)
    }
    columns = {}
    for field in fields:
        if field.is_filler:
            continue
        name = declared_names.get(loose_name(field.header), column_name(field.header))
        declared = config.columns.get(name, DeclaredColumn())
        from_layout = {"type": _COLUMN_TYPES[field.kind], "description": field.summary, "tags": field.tags}
        unset = {key: value for key, value in from_layout.items() if key not in declared.model_fields_set}
        columns[name] = declared.model_copy(update=unset)
    return columns


def _parse_layout(text: str, file: str) -> tuple[tuple[FixedWidthField, ...], list[ConfigMistake]]:
    """The valid fields in the order of their positions, and the mistakes."""
    first_line = text.lstrip().partition("\n")[0]
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=max(",;\t|", key=first_line.count))
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    header_line, header_cells = rows[0] if rows else (1, [])
    headers = [column_name(cell).upper() for cell in header_cells]
    if missing := [header for header in _REQUIRED_HEADERS if header not in headers]:
        return (), [ConfigMistake(file, header_line, f"the header lacks {', '.join(missing)}")]
    if len(rows) == 1:
        return (), [ConfigMistake(file, 1, "lists no column")]

    numbered_fields = []
    errors: list[tuple[int, str]] = []
    for line, cells in rows[1:]:
        row = dict.fromkeys([*_REQUIRED_HEADERS, *_OPTIONAL_HEADERS], "") | dict(zip(headers, cells, strict=False))
        if row_errors := list(_row_errors(row, has_extra_cells=any(cells[len(headers) :]))):
            errors += [(line, message) for message in row_errors]
        else:
            numbered_fields.append((line, _to_field(row)))
    numbered_fields.sort(key=lambda numbered: numbered[1].start)
    errors += _conflicts(numbered_fields)
    fields = tuple(field for _, field in numbered_fields)
    return fields, [ConfigMistake(file, line, message) for line, message in errors]


def _to_field(row: dict[str, str]) -> FixedWidthField:
    return FixedWidthField(
        header=row["COLUMN"],
        start=int(row["START_POSITION"]),
        end=int(row["END_POSITION"]),
        kind=row["TYPE"].upper(),
        summary=row["SUMMARY"] or None,
        tags=tuple(filter(None, re.split(r"\s*[,;|]\s*", row["TAGS"]))),
    )


def _row_errors(row: dict[str, str], *, has_extra_cells: bool) -> Iterator[str]:
    if has_extra_cells:
        yield "has more fields than the header. Put a SUMMARY or TAGS that has the delimiter in quotes"
    if not column_name(row["COLUMN"]):
        yield "COLUMN needs a name"
    if row["TYPE"].upper() not in _COLUMN_TYPES:
        yield f'TYPE "{row["TYPE"]}" is not one of {", ".join(_COLUMN_TYPES)}'
    start = row["START_POSITION"]
    end = row["END_POSITION"]
    are_numbers = re.fullmatch(r"[0-9]{1,7}", start) and re.fullmatch(r"[0-9]{1,7}", end)
    if not are_numbers or not 1 <= int(start) <= int(end):
        yield "START_POSITION and END_POSITION must be whole numbers from 1, in that order"
        return
    length = int(end) - int(start) + 1
    if row["LENGTH"] and row["LENGTH"].lstrip("0") != str(length):
        yield f"LENGTH is {row['LENGTH']}, but positions {start} to {end} make {length}"


def _conflicts(numbered_fields: list[tuple[int, FixedWidthField]]) -> Iterator[tuple[int, str]]:
    """The line and message of each field that overlaps the one before it, or repeats a name."""
    for (_, previous), (line, field) in pairwise(numbered_fields):
        if field.start <= previous.end:
            yield line, f"{field.header} starts inside {previous.header}"
    names = set[str]()
    for line, field in numbered_fields:
        if field.is_filler:
            continue
        if column_name(field.header) in names:
            yield line, f"{field.header} has the name of another column"
        names.add(column_name(field.header))
