"""Streams the records of one large JSON array, which is the whole document or lies in its wrappers."""

import io
import json
import re
from collections.abc import Generator, Iterator
from itertools import islice
from typing import Any, Self, TextIO

import polars as pl

from dataset_platform.config import fast_paths
from dataset_platform.config.fast_paths import FastPath
from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers import text_file
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.json import record_paths
from dataset_platform.readers.json.codec import JSON_DECODER, describe_json_error
from dataset_platform.readers.json.fast_path import TemplateChunk
from dataset_platform.readers.json.template import RecordTemplate, find_template, leading_records
from dataset_platform.readers.parsed_file import SampleMismatch
from dataset_platform.readers.records import AnyRecordChunk, RecordChunk
from dataset_platform.text import quoted

MIN_DOCUMENT_CHARACTERS = 2**20
"""A shorter document is parsed whole."""
MAX_VALUE_CHARACTERS = 500_000_000
_MAX_ARRAY_START = 2**23
"""The array is sought in so many characters. What precedes it has to be parsed, and parsed again if there is none."""
_PYTHON_CHUNK_CHARACTERS = 2**19
_MAX_CUT_ATTEMPTS = 200
_LOOKAHEAD = 1_000
_TOKEN_MARGIN = 16
"""This close to the end of the text that has been read, a number or an escape may be cut off."""
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_ARRAY_OF_OBJECTS = re.compile(r"\[\s*\{")

_Wrappers = list[tuple[dict[str, Any], str]]
"""The objects around an array, from the inside out: their members so far, and the key that leads to the array."""


class _Scanner:
    """Reads JSON one value or punctuation mark at a time, and holds only the text that it has not yet passed."""

    def __init__(self, file: TextIO) -> None:
        self.text = file.read(MIN_DOCUMENT_CHARACTERS).removeprefix("\ufeff")
        self.position = 0
        self._file = file
        self._passed_lines = 0
        self._passed_in_line = 0

    def read_ahead(self, characters: int) -> bool:
        """Try to have so many characters ahead. Returns whether any were added."""
        more = self._file.read(max(0, characters - len(self.text) + self.position))
        if more:
            line_start = self.text.rfind("\n", 0, self.position) + 1
            self._passed_lines += self.text.count("\n", 0, line_start)
            self._passed_in_line = self.position - line_start + (0 if line_start else self._passed_in_line)
            self.text = self.text[self.position :] + more
            self.position = 0
        return bool(more)

    def peek(self) -> str:
        """The next character that is not white space. Empty at the end of the file."""
        while not (match := _NOT_SPACE.search(self.text, self.position)):
            self.position = len(self.text)
            if not self.read_ahead(MIN_DOCUMENT_CHARACTERS):
                return ""
        self.position = match.start()
        return match[0]

    def starts_with(self, pattern: re.Pattern[str]) -> bool:
        if len(self.text) - self.position < _LOOKAHEAD:
            self.read_ahead(MIN_DOCUMENT_CHARACTERS)
        return pattern.match(self.text, self.position) is not None

    def take(self, mark: str) -> bool:
        if self.peek() != mark:
            return False
        self.position += 1
        return True

    def expect(self, mark: str) -> None:
        if not self.take(mark):
            raise self._rejection(json.JSONDecodeError(f"Expecting '{mark}' delimiter", self.text, self.position))

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = JSON_DECODER.raw_decode(self.text, self.position)
            except json.JSONDecodeError as error:
                may_be_cut = error.pos > len(self.text) - _TOKEN_MARGIN or error.msg.startswith("Unterminated")
                if not (may_be_cut and self._double_text()):
                    raise self._rejection(error) from None
            except ValueError as error:
                raise Rejected(Finding(describe_json_error(error))) from None
            else:
                if end < len(self.text) - _TOKEN_MARGIN or not self._double_text():
                    self.position = end
                    return value

    def _double_text(self) -> bool:
        length = len(self.text) - self.position
        if length > MAX_VALUE_CHARACTERS:
            raise Rejected(Finding(f"has a JSON value of more than {MAX_VALUE_CHARACTERS:,} characters, the limit"))
        return self.read_ahead(max(2 * length, MIN_DOCUMENT_CHARACTERS))

    def _rejection(self, error: json.JSONDecodeError) -> Rejected:
        if error.lineno == 1:
            error.colno += self._passed_in_line
        return Rejected(Finding(describe_json_error(error), self._passed_lines + error.lineno, unit="line"))


class LargeArray:
    """A document whose records are the items of an array."""

    def __init__(self, source: ByteSource, settings: Format, wrappers: _Wrappers, first_record: Any) -> None:
        self._path = "$" + "".join(record_paths.path_step(key) for _, key in reversed(wrappers)) + "[*]"
        self._first_record = first_record
        self._source = source
        self._settings = settings
        self._template = RecordTemplate(is_array=True)
        suggested_paths = record_paths.suggested_paths(self._outline(wrappers))
        path = settings.path or self._path
        self.dialect = {"encoding": settings.encoding, "path": path, "suggested paths": suggested_paths}
        self.notes: list[Finding] = []

    @classmethod
    def find(cls, source: ByteSource, settings: Format) -> Self | None:
        """In a long document, the array at the path or, without a path, the first array of objects."""
        with text_file.open_text(source, settings.encoding) as file:
            start = file.read(_MAX_ARRAY_START).removeprefix("\ufeff")
        if len(start) < MIN_DOCUMENT_CHARACTERS or list(islice(leading_records(start[:MIN_DOCUMENT_CHARACTERS]), 1)):
            return None
        scanner = _Scanner(io.StringIO(start, newline=""))
        try:
            wrappers = _find_array(scanner, settings.path)
        except Rejected:  # perhaps only because the text is cut off
            return None
        if wrappers is None or not scanner.take("[") or scanner.peek() == "]":
            return None
        scanner.read_ahead(len(start))
        return cls(source, settings, wrappers, next(leading_records(scanner.text[scanner.position :]), {}))

    def records(self) -> Iterator[AnyRecordChunk]:
        """One pass over the file. Raises SampleMismatch if the document turns out to be one of several."""
        with text_file.open_text(self._source, self._settings.encoding) as file:
            scanner = _Scanner(file)
            wrappers = _find_array(scanner, self._settings.path) or []
            count = yield from self._items(scanner, 0)
            while not wrappers and scanner.peek() == "[":
                count = yield from self._items(scanner, count)
            for members, _ in wrappers:
                while not scanner.take("}"):
                    scanner.expect(",")
                    key = _member_key(scanner, members)
                    members[key] = scanner.value()
            if scanner.peek():
                raise SampleMismatch
        outline = self._outline(wrappers)
        self.dialect["suggested paths"] = record_paths.suggested_paths(outline)
        if not self._settings.path and record_paths.default_path(outline) == self._path and len(outline) > 1:
            self.notes[:] = [record_paths.partial_read_note(self._path)]

    def _outline(self, wrappers: _Wrappers) -> Any:
        """The document with only the first record in its array."""
        value: Any = [self._first_record]
        for members, key in wrappers:
            value = members | {key: value}
        return value

    def _items(self, scanner: _Scanner, count: int) -> Generator[AnyRecordChunk, None, int]:
        """The items of the array that comes next, numbered on from `count`. Returns the last number."""
        uses_templates = fast_paths.is_allowed(FastPath.JSON_TEMPLATE, self._settings.model_copy(update={"path": None}))
        scanner.expect("[")
        is_open = not scanner.take("]")
        while is_open:
            scanner.read_ahead(text_file.CHUNK_SIZE)
            if uses_templates and (template_chunk := self._template_chunk(scanner, count + 1)):
                count += len(template_chunk.lines)
                yield template_chunk
                continue
            text = scanner.text
            while is_open and scanner.text is text:  # until the text that did not match is used up
                chunk = RecordChunk()
                end = scanner.position + _PYTHON_CHUNK_CHARACTERS
                while is_open and scanner.text is text and scanner.position < end:
                    count += 1
                    chunk.add_json(count, scanner.value())
                    is_open = not scanner.take("]")
                    if is_open:
                        scanner.expect(",")
                yield chunk
        return count

    def _template_chunk(self, scanner: _Scanner, first_number: int) -> TemplateChunk | None:
        """The whole records ahead, if they match a template. That also proves that they were cut at the right place."""
        end = self._guess_last_record(scanner.text, scanner.position)
        data = scanner.text[scanner.position : end].encode(errors="surrogatepass")
        template = find_template(data, self._template) if data else None
        if template is None:
            return None
        self._template = template
        scanner.position = end
        count = pl.Series([data]).cast(pl.String).str.count_matches(template.record_pattern).item()
        return TemplateChunk(data, template, range(first_number, first_number + count))

    def _guess_last_record(self, text: str, start: int) -> int:
        """The position after the last comma that precedes an object with most of the first record's keys."""
        keys = self._first_record.keys() if isinstance(self._first_record, dict) else set()
        position = len(text)
        for _ in range(_MAX_CUT_ATTEMPTS):
            position = text.rfind("{", start, position)
            comma = text.rfind(",", start, max(position, start))
            if comma < 0:
                break
            if not text[comma + 1 : position].strip():
                record: dict[str, Any] = next(leading_records(text[position:]), {})
                if 2 * len(record.keys() & keys) > len(keys):
                    return comma + 1
        return start


def _find_array(scanner: _Scanner, path: str | None, place: str = "$") -> _Wrappers | None:
    """Read up to the start of the records' array. None if it is not in the value that comes next, at `place`."""
    if scanner.peek() == "[":
        return [] if path in (None, place, f"{place}[*]") else None
    if not scanner.take("{"):
        return None
    members: dict[str, Any] = {}
    while scanner.peek() == '"':
        key = _member_key(scanner, members)
        inner_place = place + record_paths.path_step(key)
        if path is None:
            holds_records = scanner.peek() == "[" and scanner.starts_with(_ARRAY_OF_OBJECTS)
        else:
            holds_records = f"{path}.".startswith((f"{inner_place}.", f"{inner_place}["))
        if holds_records:
            inner = _find_array(scanner, path, inner_place)
            return None if inner is None else [*inner, (members | {key: None}, key)]
        members[key] = scanner.value()
        if not scanner.take(","):
            break
    return None


def _member_key(scanner: _Scanner, earlier: dict[str, Any]) -> str:
    if scanner.peek() != '"':
        scanner.expect('"')
    key: str = scanner.value()
    if key in earlier:
        raise Rejected(Finding(f"has the key {quoted(key)} twice in one object"))
    scanner.expect(":")
    return key
