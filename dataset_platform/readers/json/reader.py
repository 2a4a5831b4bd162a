"""Reads JSON. Lines and large arrays are streamed, other documents are parsed whole. Numbers stay as written."""

import re
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import cache
from itertools import count
from typing import Any

from dataset_platform import log
from dataset_platform.concurrency import prefetch_map
from dataset_platform.config import fast_paths
from dataset_platform.config.fast_paths import FastPath
from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers import text_file
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.json import record_paths
from dataset_platform.readers.json.codec import JSON_DECODER, describe_json_error
from dataset_platform.readers.json.fast_path import TemplateChunk
from dataset_platform.readers.json.large_array import LargeArray
from dataset_platform.readers.json.template import RecordTemplate, find_template
from dataset_platform.readers.parsed_file import EMPTY_FILE, KnownHeaders, MalformedRow, ParsedFile, SampleMismatch
from dataset_platform.readers.records import AnyRecordChunk, RecordChunk, read_records
from dataset_platform.readers.shapes import TOO_DEEP

MAX_DOCUMENT_BYTES = 500_000_000
MAX_CHUNK_CHARACTERS = 2**20
"""Of JSON Lines that Python parses. The parsed values take many times the memory of their text."""
_DOCUMENT_CHUNK_RECORDS = 20_000
_READ_SIZE = 2**20
_NOT_SPACE = re.compile(r"\S")


def read(source: ByteSource, settings: Format, known_headers: KnownHeaders) -> ParsedFile:
    if settings.path and not settings.path.startswith("$"):
        raise Rejected(Finding("is JSON, so source.format.path must be a JSONPath such as $.items[*]"))
    try:
        if not _is_json_lines(source, settings):
            return _read_large_array(source, settings) or _read_document(source, settings)
        json_lines = _JsonLines(source, settings)
        unit = "record" if settings.path else "line"
        return read_records(json_lines.records, "json", unit=unit, dialect=json_lines.dialect)
    except RecursionError:
        raise Rejected(TOO_DEEP) from None


def _is_json_lines(source: ByteSource, settings: Format) -> bool:
    """JSON Lines is known by its extension, or by a first line that is a whole value and is not the last line."""
    with text_file.open_text(source, settings.encoding) as file:
        start = file.read(_READ_SIZE).lstrip("\ufeff \t\r\n")
    if "\0" in start:
        raise Rejected(Finding(f"holds a NUL, so it is not {settings.encoding} text", fix=text_file.ENCODING_FIX))
    first_line, _, rest = start.partition("\n")
    if source.suffix in (".jsonl", ".ndjson"):
        return first_line.strip() not in ("[", "{")
    try:
        JSON_DECODER.decode(first_line)
    except ValueError:
        return False
    return bool(rest.strip())


def _read_large_array(source: ByteSource, settings: Format) -> ParsedFile | None:
    """None if the file is not one. If that shows only after the sample, `corrected_schema` parses the file whole."""
    array = LargeArray.find(source, settings)
    if array is None:
        return None
    try:
        streamed = read_records(array.records, "json", dialect=array.dialect, notes=array.notes)
    except SampleMismatch:
        return None

    @cache
    def corrected_schema() -> ParsedFile | None:
        try:
            return streamed.corrected_schema()
        except SampleMismatch:
            return _read_document(source, settings)

    return replace(streamed, corrected_schema=corrected_schema)


def _read_document(source: ByteSource, settings: Format) -> ParsedFile:
    documents = _parse_documents(source, settings)
    if not documents:
        return EMPTY_FILE
    first = documents[0]
    path = settings.path or ("$" if len(documents) > 1 else record_paths.default_path(first))
    values = []
    for document in documents:
        selected = record_paths.select_records(document, path)
        if selected is None:
            raise Rejected(Finding("has nothing at source.format.path", fix=record_paths.path_advice(first)))
        values += selected
    notes = []
    if not settings.path and path not in ("$", "$[*]") and len(first) > 1:
        notes.append(record_paths.partial_read_note(path))

    def records() -> Iterator[RecordChunk]:
        for start in range(0, len(values), _DOCUMENT_CHUNK_RECORDS):
            chunk = RecordChunk()
            for number, value in enumerate(values[start : start + _DOCUMENT_CHUNK_RECORDS], start + 1):
                chunk.add_json(number, value)
            yield chunk

    dialect = {"encoding": settings.encoding, "path": path, "suggested paths": record_paths.suggested_paths(first)}
    return read_records(records, "json", dialect=dialect, notes=notes).with_full_schema()


def _parse_documents(source: ByteSource, settings: Format) -> list[Any]:
    """Usually one. A program that pretty-prints each record leaves many, one after the other."""
    _check_document_size(source)
    with text_file.open_text(source, settings.encoding) as file:
        text = file.read().removeprefix("\ufeff")
    documents = []
    position = 0
    try:
        while start := _NOT_SPACE.search(text, position):
            document, position = JSON_DECODER.raw_decode(text, start.start())
            documents.append(document)
    except ValueError as error:
        raise Rejected(Finding(describe_json_error(error), getattr(error, "lineno", None), unit="line")) from None
    except RecursionError:
        raise Rejected(TOO_DEEP) from None
    return documents


def _check_document_size(source: ByteSource) -> None:
    size = source.size or 0
    if source.size is None:
        with source.open() as stream:
            while size <= MAX_DOCUMENT_BYTES and (data := stream.read(_READ_SIZE)):
                size += len(data)
    if size > MAX_DOCUMENT_BYTES:
        reason = f"is a JSON document of more than {MAX_DOCUMENT_BYTES:,} bytes, and not one array of records"
        raise Rejected(Finding(reason, fix="Save it as JSON Lines."))


class _JsonLines:
    """A file with one record per line or, with a path, any number. Each chunk takes the fast path if it can."""

    def __init__(self, source: ByteSource, settings: Format) -> None:
        self.dialect: dict[str, Any] = {"encoding": settings.encoding, "lines": True, "path": settings.path or "$"}
        """Gains "suggested paths" from the first record."""
        self._source = source
        self._settings = settings
        self._allows_fast_path = fast_paths.is_allowed(FastPath.JSON_TEMPLATE, settings)
        self._templates: dict[tuple[str, int], RecordTemplate | None] = {}
        """By a chunk's place and size, what the first pass found. Later passes need not validate the chunk again."""
        self._latest_template = RecordTemplate(is_array=False)

    def records(self) -> Iterator[AnyRecordChunk]:
        """One pass over the file."""
        first_line = (self._settings.skip_rows or 0) + 1
        next_line: int | None = first_line
        if self._allows_fast_path:
            next_line = yield from self._leading_template_chunks(first_line)
            log.debug("fast path", name=FastPath.JSON_TEMPLATE.value, taken_until_line=next_line or "end")
        if next_line is not None:
            yield from self._decoded_chunks(next_line)

    def _leading_template_chunks(self, line: int) -> Generator[TemplateChunk, None, int | None]:
        """Validate undecoded chunks on several threads. Returns the first line of one without a template, if any."""

        def validate(numbered: tuple[int, bytes | None]) -> TemplateChunk | None:
            index, data = numbered
            return None if data is None else self._as_template_chunk(f"chunk {index}", data)

        for chunk in prefetch_map(validate, enumerate(text_file.utf8_chunks(self._source, self._settings, line))):
            if chunk is None:
                return line
            yield self._accept(chunk, line)
            line += len(chunk.lines)
        return None

    def _decoded_chunks(self, line: int) -> Iterator[AnyRecordChunk]:
        record_numbers = count(1)
        for text in text_file.text_chunks(self._source, self._settings, line):
            chunk = None
            if self._allows_fast_path:
                chunk = self._as_template_chunk(f"line {line}", text.encode(errors="surrogatepass"))
            if chunk:
                yield self._accept(chunk, line)
            else:
                yield from self._parse_lines(text, line, record_numbers)
            line += text_file.count_lines(text)

    def _as_template_chunk(self, place: str, data: bytes) -> TemplateChunk | None:
        """The chunk with its lines counted from 0, if all of them follow one template."""
        key = (place, len(data))
        if key not in self._templates:
            self._templates[key] = find_template(data, self._latest_template)
        template = self._templates[key]
        return TemplateChunk(data, template, range(text_file.count_line_feeds(data))) if template else None

    def _accept(self, chunk: TemplateChunk, first_line: int) -> TemplateChunk:
        """Give the chunk its line numbers, and try its template first on later chunks."""
        self._latest_template = chunk.template
        self.dialect.setdefault("suggested paths", record_paths.suggested_paths(chunk.template.examples[0]))
        return replace(chunk, lines=range(first_line, first_line + len(chunk.lines)))

    def _parse_lines(self, text: str, first_line: int, record_numbers: Iterator[int]) -> Iterator[RecordChunk]:
        """The general path."""
        path = self._settings.path
        chunk = RecordChunk()
        characters = 0
        for line, row in enumerate(text_file.split_lines(text), first_line):
            if characters > MAX_CHUNK_CHARACTERS:
                yield chunk
                chunk = RecordChunk()
                characters = 0
            characters += len(row) + 1
            if not row or row.isspace():
                continue
            try:
                document = JSON_DECODER.decode(row)
            except ValueError as error:
                if path:  # rows are numbered by record then, and this line has no number among them
                    raise Rejected(Finding(describe_json_error(error), line)) from None
                chunk.malformed.append(MalformedRow(line, row, describe_json_error(error)))
                continue
            if "suggested paths" not in self.dialect:
                self.dialect["suggested paths"] = record_paths.suggested_paths(document)
            if not path:
                chunk.add_json(line, document)
                continue
            selected = record_paths.select_records(document, path)
            if selected is None:
                fix = record_paths.path_advice(document)
                raise Rejected(Finding("has nothing at source.format.path", line, fix=fix))
            for value in selected:
                chunk.add_json(next(record_numbers), value)
        yield chunk
