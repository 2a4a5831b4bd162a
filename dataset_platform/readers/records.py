"""The keys of a file's records and how their values nest, learnt while the file is read.

Records of JSON and XML as blocks of columns. Every key gets one, however late it comes.
"""

import marshal
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any, Literal

import polars as pl

from dataset_platform.concurrency import prefetch_map
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.json.codec import encode_json
from dataset_platform.readers.json.fast_path import FlatChunk
from dataset_platform.readers.parsed_file import MalformedRow, ParsedFile, RawChunk, SampleMismatch, check_column_count
from dataset_platform.readers.shapes import NO_SHAPE, SCALAR_SHAPE, TOO_DEEP, NestedShape, merge_shapes, shape_of
from dataset_platform.readers.type_hints import TypeHints

SAMPLED_CHUNKS = 2
"""The first guess goes by so many parts."""
MAX_CACHED_BYTES = 128 * 2**20


@dataclass
class RecordChunk:
    """Some records of a file."""

    lines: list[int] = field(default_factory=list)
    values: list[dict[str, Any]] = field(default_factory=list)
    malformed: list[MalformedRow] = field(default_factory=list)

    def add_json(self, line: int, value: Any) -> None:
        if isinstance(value, list) or value is None:
            fix = "State source.format.path so that it leads to objects."
            self.malformed.append(MalformedRow(line, encode_json(value), "is not an object with named values", fix))
        elif value != {}:
            self.lines.append(line)
            self.values.append(value if isinstance(value, dict) else {"value": value})


AnyRecordChunk = RecordChunk | FlatChunk
RecordReader = Callable[[], Iterator[AnyRecordChunk]]


class SchemaSampler:
    def __init__(self, source: RecordReader, is_xml: bool) -> None:
        self.shapes: dict[str, NestedShape] = {}
        """Of the parts that have been read."""
        self._source, self._is_xml = source, is_xml
        self._kept: list[AnyRecordChunk | bytes] | None = []
        """Those parts, as long as they take little room, so that the file need not be parsed again."""
        self._kept_bytes = 0
        self._failure: Exception | None = None
        self._unread = self._first_pass()
        deque(islice(self._unread, SAMPLED_CHUNKS), 0)

    def finish(self) -> None:
        deque(self._unread, 0)
        if self._failure:
            raise self._failure

    def parts(self, guess: dict[str, NestedShape]) -> Iterator[AnyRecordChunk]:
        """From the start. Raises WrongGuess at the first part that the guess does not cover."""
        if self._kept is None or self._failure:
            self.finish()
        for part in self._source() if self._kept is None else chain(map(_unpacked, [*self._kept]), self._unread):
            if self.shapes != guess:
                raise SampleMismatch
            yield part

    def _first_pass(self) -> Iterator[AnyRecordChunk]:
        try:
            for part in self._source():
                self._learn(part)
                self._keep(part)
                yield part
        except Rejected as rejection:  # a parser counts lines, also where the reading counts records
            self._failure = Rejected(replace(finding, unit=finding.unit or "line") for finding in rejection.findings)
        except Exception as error:
            self._failure = Rejected(TOO_DEEP) if isinstance(error, RecursionError) else error
        if self._failure:
            raise self._failure

    def _learn(self, part: AnyRecordChunk) -> None:
        if isinstance(part, FlatChunk):
            found = {key: SCALAR_SHAPE if key in part.template.hints else NO_SHAPE for key in part.template.keys}
            check_column_count(len(self.shapes.keys() | found))
        else:
            keys: dict[str, Any] = {}
            for value in part.values:
                keys |= value
            check_column_count(len(self.shapes.keys() | keys))
            found = {key: shape_of([v[key] for v in part.values if key in v], xml=self._is_xml) for key in keys}
        for key, shape in found.items():
            self.shapes[key] = merge_shapes([self.shapes.get(key, NO_SHAPE), shape], xml=self._is_xml)

    def _keep(self, part: AnyRecordChunk) -> None:
        if self._kept is None:
            return
        if len(self._kept) < SAMPLED_CHUNKS:
            self._kept.append(part)
        elif isinstance(part, RecordChunk) and self._is_xml and self._kept_bytes < MAX_CACHED_BYTES:
            self._kept.append(packed := marshal.dumps((part.lines, part.values)))  # only text, and nothing broken
            self._kept_bytes += len(packed)
        else:
            self._kept = None


def _unpacked(part: AnyRecordChunk | bytes) -> AnyRecordChunk:
    return RecordChunk(*marshal.loads(part)) if isinstance(part, bytes) else part


MAX_CHUNK_CELLS = 500_000
"""Per block, which bounds its memory when there are many keys and each record has few."""


def read_records(
    source: RecordReader, kind: Literal["json", "xml"], unit: str, dialect: dict[str, Any], notes: list[Finding]
) -> ParsedFile:
    """Its headers and shapes are a guess from the first records."""
    survey = SchemaSampler(source, kind == "xml")

    def reading() -> ParsedFile:
        shapes = dict(survey.shapes)
        blocks = partial(_blocks, survey, shapes)

        def corrected() -> ParsedFile | None:
            survey.finish()
            return None if survey.shapes == shapes else reading()

        return ParsedFile(
            list(shapes),
            lambda: blocks({}),
            kind,
            list(shapes.values()),
            decimal_point_implied=True,
            unit=unit,
            dialect=dialect,
            notes=notes,
            hinted_chunks=blocks,
            corrected_schema=corrected,
        )

    return reading()


def _blocks(survey: SchemaSampler, shapes: dict[str, NestedShape], usual: TypeHints) -> Iterator[RawChunk]:
    keys, step = list(shapes), max(1, MAX_CHUNK_CELLS // max(1, len(shapes)))

    def made_ahead(part: AnyRecordChunk) -> AnyRecordChunk | RawChunk:
        return part.block(keys, dict(usual)) if isinstance(part, FlatChunk) and part.is_dense(keys) else part

    for part in prefetch_map(made_ahead, survey.parts(shapes), first=1):
        if isinstance(part, RawChunk):
            yield part
        elif isinstance(part, FlatChunk):
            yield from _sliced(part.block(keys, {}), step)
        else:
            yield from _parsed_blocks(part, keys, step)


def _parsed_blocks(records: RecordChunk, keys: list[str], step: int) -> Iterator[RawChunk]:
    for start in range(0, max(1, len(records.values)), step):
        values = records.values[start : start + step]
        columns = [[value.get(key) for value in values] for key in keys]
        lines = pl.Series(records.lines[start : start + step], dtype=pl.Int64)
        yield RawChunk(columns, lines, malformed=() if start else records.malformed)


def _sliced(whole: RawChunk, step: int) -> Iterator[RawChunk]:
    for start in range(0, len(whole.lines), step):
        rows = slice(start, start + step)
        yield RawChunk([column[rows] for column in whole.columns], whole.lines[rows])
