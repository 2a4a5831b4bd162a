"""JSON Lines: one record per line or, with a path, any number."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from dataset_platform.config.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers import json_paths, text
from dataset_platform.readers.ahead import mapped_ahead
from dataset_platform.readers.content import Content
from dataset_platform.readers.json_flat import FlatLines
from dataset_platform.readers.json_forms import Form, form_of
from dataset_platform.readers.json_text import DECODER, why_invalid
from dataset_platform.readers.reading import BrokenRow, Reading
from dataset_platform.readers.records import read_records
from dataset_platform.readers.survey import Records

MOST_PARSED = 2**20
"""Characters per block. Parsed values take many times the room of their text."""


def read_lines(content: Content, settings: Format) -> Reading:
    dialect: dict[str, Any] = {"encoding": settings.encoding, "lines": True, "path": settings.path or "$"}
    source = _Lines(content, settings, dialect).records
    return read_records(source, "json", "record" if settings.path else "line", dialect, [])


@dataclass
class _Lines:
    content: Content
    settings: Format
    dialect: dict[str, Any]
    _forms: dict[tuple[int, int], Form | None] = field(default_factory=dict)
    """What the first pass found, for the later ones: by a piece's place and size."""
    _earlier: Form | None = None

    def records(self) -> Iterator[Records | FlatLines]:
        content, settings, line = self.content, self.settings, (self.settings.skip_rows or 0) + 1
        if not settings.path:
            for found in mapped_ahead(self._flat, enumerate(text.raw_pieces(content, settings, line))):
                if not found:
                    break
                yield (flat := self._placed(found, line))
                line = flat.lines.stop
            else:
                return
        numbers = count(1)
        for piece in text.body(content, settings, line):
            found = None if settings.path else self._flat((-line, piece.encode(errors="surrogatepass")))
            yield from [self._placed(found, line)] if found else self._parsed(piece, line, numbers)
            line += text.count_lines(piece)

    def _flat(self, placed: tuple[int, bytes | None]) -> FlatLines | None:
        place, piece = placed
        if piece is None:
            return None
        if (key := (place, len(piece))) not in self._forms:
            self._forms[key] = form_of(piece, self._earlier)
        return FlatLines(piece, form, range(text.count_line_feeds(piece))) if (form := self._forms[key]) else None

    def _placed(self, flat: FlatLines, line: int) -> FlatLines:
        self._earlier = flat.form
        self.dialect.setdefault("suggested paths", [])
        return FlatLines(flat.piece, flat.form, range(line, line + len(flat.lines)))

    def _parsed(self, piece: str, first_line: int, numbers: Iterator[int]) -> Iterator[Records]:
        records, size, path = Records(), 0, self.settings.path
        for line, row in enumerate(text.split_lines(piece), first_line):
            if size > MOST_PARSED:
                yield records
                records, size = Records(), 0
            size += len(row) + 1
            if not row or row.isspace():
                continue
            try:
                document = DECODER.decode(row)
            except ValueError as error:
                if path:  # the records are counted then, and this line has no place among them
                    raise Rejected(Finding(why_invalid(error), line)) from None
                records.broken.append(BrokenRow(line, row, why_invalid(error)))
                continue
            if "suggested paths" not in self.dialect:
                self.dialect["suggested paths"] = json_paths.suggested_paths(document)
            if not path:
                records.add_json(line, document)
            elif (found := json_paths.select(document, path)) is None:
                raise Rejected(Finding("has nothing at source.format.path", line, fix=json_paths.advice(document)))
            else:
                for value in found:
                    records.add_json(next(numbers), value)
        yield records
