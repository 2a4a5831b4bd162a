"""The layout CSV of fixed-width files."""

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

REQUIRED = ("COLUMN", "START_POSITION", "END_POSITION", "TYPE")
OPTIONAL = ("LENGTH", "SUMMARY", "TAGS")
KINDS = ("ALPHANUMERIC", "NUMERIC", "DATE")


def parse_layout(text: str, file: str) -> tuple[tuple[FixedWidthField, ...], list[ConfigMistake]]:
    """The fields in the order of their positions."""
    first_line = text.lstrip().partition("\n")[0]
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=max(",;\t|", key=first_line.count))
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    keys = [column_name(cell).upper() for cell in rows[0][1]] if rows else []
    if lacking := [key for key in REQUIRED if key not in keys]:
        return (), [ConfigMistake(file, rows[0][0] if rows else 1, f"the header lacks {', '.join(lacking)}")]
    fields, mistakes = [], [] if rows[1:] else [ConfigMistake(file, 1, "lists no column")]
    for line, cells in rows[1:]:
        row = dict.fromkeys([*REQUIRED, *OPTIONAL], "") | dict(zip(keys, cells, strict=False))
        if problems := list(_problems(row, too_long=any(cells[len(keys) :]))):
            mistakes += [ConfigMistake(file, line, problem) for problem in problems]
            continue
        tags = tuple(filter(None, re.split(r"\s*[,;|]\s*", row["TAGS"])))
        start, end = int(row["START_POSITION"]), int(row["END_POSITION"])
        fields.append(
            (line, FixedWidthField(row["COLUMN"], start, end, row["TYPE"].upper(), row["SUMMARY"] or None, tags))
        )
    fields.sort(key=lambda item: item[1].start)
    for (_, left), (line, right) in pairwise(fields):
        if right.start <= left.end:
            mistakes.append(ConfigMistake(file, line, f"{right.header} starts inside {left.header}"))
    names: dict[str, int] = {}
    for line, field in fields:
        if not field.is_filler and names.setdefault(column_name(field.header), line) != line:
            mistakes.append(ConfigMistake(file, line, f"{field.header} has the name of another column"))
    return tuple(field for _, field in fields), mistakes


def _problems(row: dict[str, str], too_long: bool) -> Iterator[str]:
    if too_long:
        yield "has more fields than the header. Put a SUMMARY or TAGS that has the delimiter in quotes"
    if not column_name(row["COLUMN"]):
        yield "COLUMN needs a name"
    if row["TYPE"].upper() not in KINDS:
        yield f'TYPE "{row["TYPE"]}" is not one of {", ".join(KINDS)}'
    start, end, length = row["START_POSITION"], row["END_POSITION"], row["LENGTH"]
    if not (re.fullmatch(r"[0-9]{1,7}", start) and re.fullmatch(r"[0-9]{1,7}", end) and 1 <= int(start) <= int(end)):
        yield "START_POSITION and END_POSITION must be whole numbers from 1, in that order"
    elif length and length.lstrip("0") != str(int(end) - int(start) + 1):
        yield f"LENGTH is {length}, but positions {start} to {end} make {int(end) - int(start) + 1}"


_TYPES = {"ALPHANUMERIC": STRING, "DATE": DATE}


def with_layout(
    config: DatasetConfig, root: Path, document: YamlDocument, mistakes: list[ConfigMistake]
) -> DatasetConfig:
    settings, here = config.source.format, ("source", "format")
    if settings.fields:
        mistakes.append(document.mistake((*here, "fields"), 'unknown key. Did you mean "layout"?'))
    if not settings.layout:
        return config
    try:
        fields, found = parse_layout((root / settings.layout).read_text("utf-8-sig"), settings.layout)
    except (OSError, UnicodeDecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        mistakes.append(document.mistake((*here, "layout"), f"{settings.layout} cannot be read: {reason}"))
        return config
    mistakes += found
    names = {loose_name(column.from_ or name): name for name, column in config.columns.items()}
    columns = {}
    for field in fields:
        if not field.is_filler:
            name = names.get(loose_name(field.header), column_name(field.header))
            own = config.columns.get(name, DeclaredColumn())
            stated = {"type": _TYPES.get(field.kind), "description": field.summary, "tags": field.tags}
            columns[name] = own.model_copy(update={k: v for k, v in stated.items() if k not in own.model_fields_set})
    source = config.source.model_copy(update={"format": settings.model_copy(update={"fields": fields})})
    return config.model_copy(update={"source": source, "columns": config.columns | columns})
