"""Turns records, as JSON and XML have them, into columns. Every key gets a column, however late it comes.

The headers have to be known before the first chunk, which would cost a pass over the file. As a fast path they are
sampled from the first records instead, and the file is read again only if a later record contradicts the sample.
"""

import marshal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any, Literal

import polars as pl

from dataset_platform.concurrency import prefetch_map
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.json.codec import encode_json
from dataset_platform.readers.json.fast_path import TemplateChunk
from dataset_platform.readers.parsed_file import (
    JsonContainers,
    MalformedRow,
    ParsedFile,
    RawChunk,
    SampleMismatch,
    check_column_count,
)
from dataset_platform.readers.shapes import NO_SHAPE, TOO_DEEP, NestedShape, merge_shapes, shape_of
from dataset_platform.readers.type_hints import NO_HINTS, LatestHints, TypeHints
from dataset_platform.schema.columns import XmlField

SAMPLED_CHUNKS = 2
MAX_CACHED_BYTES = 128 * 2**20
"""XML is slow to parse, so up to this much of its records is kept for a second pass."""
MAX_CHUNK_CELLS = 500_000
"""Bounds the memory of a chunk when there are many keys and each record has few."""


@dataclass
class RecordChunk:
    """Consecutive records of a file, as dicts, with their line or record numbers."""

    lines: list[int] = field(default_factory=list)
    values: list[dict[str, Any]] = field(default_factory=list)
    malformed: list[MalformedRow] = field(default_factory=list)

    def add_json(self, line: int, value: Any) -> None:
        """A scalar becomes the column `value`. An empty object is skipped."""
        if isinstance(value, list) or value is None:
            fix = "Set source.format.path so that it leads to objects."
            self.malformed.append(MalformedRow(line, encode_json(value), "is not an object with named values", fix))
        elif value != {}:
            self.lines.append(line)
            self.values.append(value if isinstance(value, dict) else {"value": value})


AnyRecordChunk = RecordChunk | TemplateChunk
RecordReader = Callable[[], Iterator[AnyRecordChunk]]
"""Reads a file's records from its start."""


def read_records(
    read: RecordReader,
    value_kind: Literal["json", "xml"],
    *,
    unit: str = "record",
    dialect: dict[str, Any] | None = None,
    notes: list[Finding] | None = None,
    xml_fields: Sequence[XmlField] = (),
    xml_path: tuple[str, ...] = (),
) -> ParsedFile:
    """A ParsedFile whose headers and shapes are sampled from the first records.

    `read` may add to `notes` and `xml_fields` as it goes.
    """
    sampler = SchemaSampler(read, is_xml=value_kind == "xml")

    def with_current_schema() -> ParsedFile:
        shapes = dict(sampler.shapes)

        def corrected_schema() -> ParsedFile | None:
            sampler.read_to_end()
            return None if sampler.shapes == shapes else with_current_schema()

        return ParsedFile(
            list(shapes),
            lambda: _raw_chunks(sampler, shapes, lambda: NO_HINTS),
            value_kind,
            list(shapes.values()),
            has_optional_keys=True,
            decimal_point_implied=True,
            unit=unit,
            dialect={} if dialect is None else dialect,
            notes=[] if notes is None else notes,
            xml_fields=tuple(xml_fields),
            xml_path=xml_path,
            hinted_chunks=partial(_raw_chunks, sampler, shapes),
            corrected_schema=corrected_schema,
        )

    return with_current_schema()


class SchemaSampler:
    """Learns the keys of a file's records and their shapes, during the first pass over the file."""

    def __init__(self, read: RecordReader, *, is_xml: bool) -> None:
        self.shapes: dict[str, NestedShape] = {}
        """By key, for the records that have been read so far."""
        self._read = read
        self._is_xml = is_xml
        self._cache: list[AnyRecordChunk | bytes] | None = []
        """All chunks of the first pass so far, so that they need not be parsed again. None once they are too many."""
        self._cached_bytes = 0
        self._failure: Exception | None = None
        self._unread = self._first_pass()
        for _ in islice(self._unread, SAMPLED_CHUNKS):
            pass

    def read_to_end(self) -> None:
        for _ in self._unread:
            pass
        if self._failure:
            raise self._failure

    def chunks(self, assumed_shapes: dict[str, NestedShape]) -> Iterator[AnyRecordChunk]:
        """The records from the start. Raises SampleMismatch at the first chunk that the shapes do not cover."""
        if self._cache is None or self._failure:
            self.read_to_end()
        chunks = self._read() if self._cache is None else chain(map(_from_cache, list(self._cache)), self._unread)
        for chunk in chunks:
            if self.shapes != assumed_shapes:
                raise SampleMismatch
            yield chunk

    def _first_pass(self) -> Iterator[AnyRecordChunk]:
        """Its failure is kept, since a generator that has raised looks as if it had reached the end."""
        try:
            for chunk in self._read():
                self._learn(chunk)
                self._add_to_cache(chunk)
                yield chunk
        except Rejected as rejection:  # a parser counts lines, even if the file's unit is the record
            self._failure = Rejected(replace(finding, unit=finding.unit or "line") for finding in rejection.findings)
        except RecursionError:
            self._failure = Rejected(TOO_DEEP)
        except Exception as error:
            self._failure = error
        if self._failure:
            raise self._failure

    def _learn(self, chunk: AnyRecordChunk) -> None:
        """Add the chunk's keys and shapes. Keys keep coming after the file is opened, so they are counted here too."""
        records = chunk.template.examples if isinstance(chunk, TemplateChunk) else chunk.values
        keys: dict[str, Any] = {}
        for record in records:
            keys |= record
        check_column_count(len(self.shapes.keys() | keys))
        shapes = {key: shape_of([record[key] for record in records if key in record], xml=self._is_xml) for key in keys}
        for key, shape in shapes.items():
            self.shapes[key] = merge_shapes([self.shapes.get(key, NO_SHAPE), shape], xml=self._is_xml)

    def _add_to_cache(self, chunk: AnyRecordChunk) -> None:
        if self._cache is None:
            return
        if len(self._cache) < SAMPLED_CHUNKS:
            self._cache.append(chunk)
        elif isinstance(chunk, RecordChunk) and self._is_xml and self._cached_bytes < MAX_CACHED_BYTES:
            serialized = marshal.dumps((chunk.lines, chunk.values))  # XML has only text, and no malformed rows
            self._cache.append(serialized)
            self._cached_bytes += len(serialized)
        else:
            self._cache = None


def _from_cache(chunk: AnyRecordChunk | bytes) -> AnyRecordChunk:
    return RecordChunk(*marshal.loads(chunk)) if isinstance(chunk, bytes) else chunk


def _raw_chunks(sampler: SchemaSampler, shapes: dict[str, NestedShape], hints: LatestHints) -> Iterator[RawChunk]:
    keys = list(shapes)
    max_rows = max(1, MAX_CHUNK_CELLS // max(1, len(keys)))

    def split_if_dense(job: tuple[AnyRecordChunk, TypeHints]) -> AnyRecordChunk | RawChunk:
        """Only this work is for Polars alone, and gains from another thread."""
        chunk, chunk_hints = job
        if isinstance(chunk, TemplateChunk) and chunk.is_dense(keys):
            return chunk.split(keys, chunk_hints)
        return chunk

    jobs = ((chunk, hints()) for chunk in sampler.chunks(shapes))
    for chunk in prefetch_map(split_if_dense, jobs, warm_up=1):
        if isinstance(chunk, RawChunk):
            yield chunk
        elif isinstance(chunk, TemplateChunk):
            yield from _slices(chunk.split(keys, NO_HINTS), max_rows)
        else:
            yield from _records_as_columns(chunk, keys, max_rows)


def _records_as_columns(chunk: RecordChunk, keys: list[str], max_rows: int) -> Iterator[RawChunk]:
    for start in range(0, max(1, len(chunk.values)), max_rows):
        records = chunk.values[start : start + max_rows]
        columns = [[record.get(key) for record in records] for key in keys]
        lines = pl.Series(chunk.lines[start : start + max_rows], dtype=pl.Int64)
        yield RawChunk(columns, lines, malformed=chunk.malformed if start == 0 else ())


def _slices(chunk: RawChunk, max_rows: int) -> Iterator[RawChunk]:
    columns = [list(column) if isinstance(column, JsonContainers) else column for column in chunk.columns]
    for start in range(0, len(chunk.lines), max_rows):
        rows = slice(start, start + max_rows)
        yield RawChunk([column[rows] for column in columns], chunk.lines[rows])
