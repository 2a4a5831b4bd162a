"""JSON Lines: one record per line or, with a path, any number."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from dataset_platform.config.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers import json_paths, text
from dataset_platform.readers.ahead import prefetch_map
from dataset_platform.readers.content import ByteSource
from dataset_platform.readers.json_flat import FlatChunk
from dataset_platform.readers.json_forms import LineTemplate, find_template
from dataset_platform.readers.json_text import JSON_DECODER, describe_json_error
from dataset_platform.readers.reading import MalformedRow, ParsedFile
from dataset_platform.readers.records import read_records
from dataset_platform.readers.survey import RecordChunk

MAX_CHUNK_CHARACTERS = 2**20
"""Characters per block. Parsed values take many times the room of their text."""


def _read_lines(content: ByteSource, settings: Format) -> ParsedFile:
    dialect: dict[str, Any] = {"encoding": settings.encoding, "lines": True, "path": settings.path or "$"}
    source = _JsonLines(content, settings, dialect).records
    return read_records(source, "json", "record" if settings.path else "line", dialect, [])


@dataclass
class _JsonLines:
    content: ByteSource
    settings: Format
    dialect: dict[str, Any]
    _forms: dict[tuple[int, int], LineTemplate | None] = field(default_factory=dict)
    """What the first pass found, for the later ones: by a piece's place and size."""
    _earlier: LineTemplate | None = None

    def records(self) -> Iterator[RecordChunk | FlatChunk]:
        content, settings, line = self.content, self.settings, (self.settings.skip_rows or 0) + 1
        if not settings.path:
            for found in prefetch_map(self._flat, enumerate(text.utf8_chunks(content, settings, line))):
                if not found:
                    break
                yield (flat := self._placed(found, line))
                line = flat.lines.stop
            else:
                return
        numbers = count(1)
        for piece in text.text_chunks(content, settings, line):
            found = None if settings.path else self._flat((-line, piece.encode(errors="surrogatepass")))
            yield from [self._placed(found, line)] if found else self._parsed(piece, line, numbers)
            line += text.count_lines(piece)

    def _flat(self, placed: tuple[int, bytes | None]) -> FlatChunk | None:
        place, piece = placed
        if piece is None:
            return None
        if (key := (place, len(piece))) not in self._forms:
            self._forms[key] = find_template(piece, self._earlier)
        return FlatChunk(piece, form, range(text.count_line_feeds(piece))) if (form := self._forms[key]) else None

    def _placed(self, flat: FlatChunk, line: int) -> FlatChunk:
        self._earlier = flat.template
        self.dialect.setdefault("suggested paths", [])
        return FlatChunk(flat.data, flat.template, range(line, line + len(flat.lines)))

    def _parsed(self, piece: str, first_line: int, numbers: Iterator[int]) -> Iterator[RecordChunk]:
        records, size, path = RecordChunk(), 0, self.settings.path
        for line, row in enumerate(text.split_lines(piece), first_line):
            if size > MAX_CHUNK_CHARACTERS:
                yield records
                records, size = RecordChunk(), 0
            size += len(row) + 1
            if not row or row.isspace():
                continue
            try:
                document = JSON_DECODER.decode(row)
            except ValueError as error:
                if path:  # the records are counted then, and this line has no place among them
                    raise Rejected(Finding(describe_json_error(error), line)) from None
                records.malformed.append(MalformedRow(line, row, describe_json_error(error)))
                continue
            if "suggested paths" not in self.dialect:
                self.dialect["suggested paths"] = json_paths.suggested_paths(document)
            if not path:
                records.add_json(line, document)
            elif (found := json_paths.select_records(document, path)) is None:
                raise Rejected(Finding("has nothing at source.format.path", line, fix=json_paths.path_advice(document)))
            else:
                for value in found:
                    records.add_json(next(numbers), value)
        yield records
