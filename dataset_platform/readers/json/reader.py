"""JSON and JSON Lines. Numbers stay exactly as they were written.

JSON Lines: one record per line or, with a path, any number.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from dataset_platform.concurrency import prefetch_map
from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers import text_file
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.json import record_paths
from dataset_platform.readers.json.codec import JSON_DECODER, describe_json_error
from dataset_platform.readers.json.fast_path import FlatChunk, LineTemplate, find_template
from dataset_platform.readers.parsed_file import EMPTY_FILE, MalformedRow, ParsedFile
from dataset_platform.readers.records import RecordChunk, read_records
from dataset_platform.readers.shapes import TOO_DEEP

MAX_DOCUMENT_BYTES = 500_000_000
_READ_SIZE = 2**20
BLOCK_RECORDS = 20_000
_SPACE = re.compile(r"\s*")


def read(content: ByteSource, settings: Format) -> ParsedFile:
    if settings.path and not settings.path.startswith("$"):
        raise Rejected(Finding("is JSON, so source.format.path must be a JSONPath such as $.items[*]"))
    try:
        return _read_lines(content, settings) if _has_lines(content, settings) else _read_document(content, settings)
    except RecursionError:
        raise Rejected(TOO_DEEP) from None


def _has_lines(content: ByteSource, settings: Format) -> bool:
    """JSON Lines goes by its extension, or by a first line that is a whole value and is not the last."""
    with text_file.open_text(content, settings.encoding) as file:
        start = file.read(_READ_SIZE).lstrip("\ufeff \t\r\n")
    if "\0" in start:
        raise Rejected(Finding(f"holds a NUL, so it is not {settings.encoding} text", fix=text_file.ENCODING_FIX))
    first, _, rest = start.partition("\n")
    if content.suffix in (".jsonl", ".ndjson"):
        return first.strip() not in ("[", "{")
    try:
        JSON_DECODER.decode(first)
    except ValueError:
        return False
    return bool(rest.strip())


def _read_document(content: ByteSource, settings: Format) -> ParsedFile:
    documents = _documents(content, settings)
    if not documents:
        return EMPTY_FILE
    first = documents[0]
    path = settings.path or ("$" if len(documents) > 1 else record_paths.default_path(first))
    selected = [record_paths.select_records(document, path) for document in documents]
    if None in selected:
        raise Rejected(Finding("has nothing at source.format.path", fix=record_paths.path_advice(first)))
    values = [value for found in selected for value in found or ()]
    notes = []
    if not settings.path and path not in ("$", "$[*]") and len(first) > 1:
        notes.append(Finding(f"only {path} was read", fix="To read something else, state source.format.path."))

    def source() -> Iterator[RecordChunk]:
        for start in range(0, len(values), BLOCK_RECORDS):
            records = RecordChunk()
            for number, value in enumerate(values[start : start + BLOCK_RECORDS], start + 1):
                records.add_json(number, value)
            yield records

    dialect = {"encoding": settings.encoding, "path": path, "suggested paths": record_paths.suggested_paths(first)}
    return read_records(source, "json", "record", dialect, notes).with_full_schema()


def _documents(content: ByteSource, settings: Format) -> list[Any]:
    """Usually one. Programs that print each record on several lines leave many, one after the other."""
    too_big = Finding(f"is one JSON document of more than {MAX_DOCUMENT_BYTES:,} bytes", fix="Save it as JSON Lines.")
    size = content.size or 0
    if content.size is None:
        with content.open() as stream:
            while size <= MAX_DOCUMENT_BYTES and (chunk := stream.read(_READ_SIZE)):
                size += len(chunk)
    if size > MAX_DOCUMENT_BYTES:
        raise Rejected(too_big)
    with text_file.open_text(content, settings.encoding) as file:
        whole = file.read().removeprefix("\ufeff")
    documents, position = [], 0
    try:
        while (position := _SPACE.match(whole, position).end()) < len(whole):  # type: ignore[union-attr]
            document, position = JSON_DECODER.raw_decode(whole, position)
            documents.append(document)
    except ValueError as error:
        raise Rejected(Finding(describe_json_error(error), getattr(error, "lineno", None))) from None
    return documents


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
            for found in prefetch_map(self._flat, enumerate(text_file.utf8_chunks(content, settings, line))):
                if not found:
                    break
                yield (flat := self._placed(found, line))
                line = flat.lines.stop
            else:
                return
        numbers = count(1)
        for piece in text_file.text_chunks(content, settings, line):
            found = None if settings.path else self._flat((-line, piece.encode(errors="surrogatepass")))
            yield from [self._placed(found, line)] if found else self._parsed(piece, line, numbers)
            line += text_file.count_lines(piece)

    def _flat(self, placed: tuple[int, bytes | None]) -> FlatChunk | None:
        place, piece = placed
        if piece is None:
            return None
        if (key := (place, len(piece))) not in self._forms:
            self._forms[key] = find_template(piece, self._earlier)
        return FlatChunk(piece, form, range(text_file.count_line_feeds(piece))) if (form := self._forms[key]) else None

    def _placed(self, flat: FlatChunk, line: int) -> FlatChunk:
        self._earlier = flat.template
        self.dialect.setdefault("suggested paths", [])
        return FlatChunk(flat.data, flat.template, range(line, line + len(flat.lines)))

    def _parsed(self, piece: str, first_line: int, numbers: Iterator[int]) -> Iterator[RecordChunk]:
        records, size, path = RecordChunk(), 0, self.settings.path
        for line, row in enumerate(text_file.split_lines(piece), first_line):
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
                self.dialect["suggested paths"] = record_paths.suggested_paths(document)
            if not path:
                records.add_json(line, document)
            elif (found := record_paths.select_records(document, path)) is None:
                raise Rejected(
                    Finding("has nothing at source.format.path", line, fix=record_paths.path_advice(document))
                )
            else:
                for value in found:
                    records.add_json(next(numbers), value)
        yield records
