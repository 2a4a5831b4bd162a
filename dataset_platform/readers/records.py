"""Records of JSON and XML as blocks of columns. A first pass finds every key, however late it comes."""

import marshal
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal

import polars as pl

from dataset_platform.errors import Finding
from dataset_platform.readers.json_flat import FlatLines
from dataset_platform.readers.json_text import encoded
from dataset_platform.readers.reading import Block, BrokenRow, Reading, check_width
from dataset_platform.readers.shapes import NO_SHAPE, SCALAR, Shape, merged, shape_of
from dataset_platform.readers.usual import UsualColumns

MOST_CELLS = 500_000
"""Per block, which bounds its memory when there are many keys and each record has few."""
MOST_KEPT_BYTES = 128 * 2**20


@dataclass
class Records:
    """Some records of a file."""

    lines: list[int] = field(default_factory=list)
    values: list[dict[str, Any]] = field(default_factory=list)
    broken: list[BrokenRow] = field(default_factory=list)

    def add_json(self, line: int, value: Any) -> None:
        if isinstance(value, list) or value is None:
            fix = "State source.format.path so that it leads to objects."
            self.broken.append(BrokenRow(line, encoded(value), "is not an object with named values", fix))
        elif value != {}:
            self.lines.append(line)
            self.values.append(value if isinstance(value, dict) else {"value": value})


@dataclass
class _Kept:
    """What the first pass read, as long as it takes little room, so that the file need not be parsed again."""

    kind: str
    _parts: list[Records | FlatLines | bytes] = field(default_factory=list)
    _size: float = 0

    def add(self, part: Records | FlatLines) -> None:
        kept: Records | FlatLines | bytes = part
        if isinstance(part, Records) and self.kind == "xml" and self._size <= MOST_KEPT_BYTES:
            kept = marshal.dumps((part.lines, part.values))  # XML has only text, and no broken records
        is_first = not self._size
        self._size += len(kept.piece) if isinstance(kept, FlatLines) else len(kept) if isinstance(kept, bytes) else inf
        self._parts = [*self._parts, kept] if is_first or self._size <= MOST_KEPT_BYTES else []

    def all(self) -> Iterator[Records | FlatLines] | None:
        parts = (Records(*marshal.loads(part)) if isinstance(part, bytes) else part for part in self._parts)
        return parts if self._parts else None


def read_records(
    source: Callable[[], Iterator[Records | FlatLines]],
    kind: Literal["json", "xml"],
    unit: str,
    dialect: dict[str, Any],
    notes: list[Finding],
) -> Reading:
    shapes: dict[str, Shape] = {}
    kept = _Kept(kind)
    for records in source():
        kept.add(records)
        if isinstance(records, FlatLines):
            check_width(len(shapes.keys() | records.form.keys))
            for key in records.form.keys:
                if shapes.setdefault(key, NO_SHAPE) != SCALAR and key in records.form.kinds:
                    shapes[key] = merged([shapes[key], SCALAR], xml=False)
            continue
        keys: dict[str, Any] = {}
        for value in records.values:
            keys |= value
        check_width(len(shapes.keys() | keys))
        for key in keys:
            found = shape_of([value[key] for value in records.values if key in value], xml=kind == "xml")
            shapes[key] = merged([shapes.get(key, NO_SHAPE), found], xml=kind == "xml")

    def blocks(usual: UsualColumns) -> Iterator[Block]:
        step = max(1, MOST_CELLS // max(1, len(shapes)))
        for records in kept.all() or source():
            if isinstance(records, FlatLines):
                yield from _flat_blocks(records, list(shapes), step, dict(usual))
                continue
            for start in range(0, max(1, len(records.values)), step):
                values = records.values[start : start + step]
                columns = [[value.get(key) for value in values] for key in shapes]
                lines = pl.Series(records.lines[start : start + step], dtype=pl.Int64)
                yield Block(columns, lines, broken=() if start else records.broken)

    return Reading(
        list(shapes),
        lambda: blocks({}),
        kind,
        list(shapes.values()),
        decimal_point_implied=True,
        unit=unit,
        dialect=dialect,
        notes=notes,
        quick_blocks=blocks,
    )


def _flat_blocks(records: FlatLines, keys: list[str], step: int, usual: UsualColumns) -> Iterator[Block]:
    if len(records.lines) * len(keys) <= len(records.piece):  # most records have most keys
        yield records.block(keys, usual)
        return
    whole = records.block(keys, {})
    for start in range(0, len(whole.lines), step):
        rows = slice(start, start + step)
        yield Block([column[rows] for column in whole.columns], whole.lines[rows])
