"""The file that a pull from a database or an API is written to, and that is kept as its original.

It is Parquet: the source's columns, or one column of JSON records. Its facts stand in the file's metadata.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import pyarrow.parquet as pq

from dataset_platform.config.source import Format
from dataset_platform.readers import parquet
from dataset_platform.readers.content import ByteSource
from dataset_platform.readers.json_text import JSON_DECODER
from dataset_platform.readers.reading import TOMBSTONE_PREFIX, ParsedFile, parse_text_types
from dataset_platform.readers.records import read_records
from dataset_platform.readers.survey import RecordChunk

PULL_METADATA_KEY = "dsp.pull"
RECORD_COLUMN = "record"
BLOCK_RECORDS = 5_000


@dataclass
class PullMetadata:
    are_records: bool = False
    cursor_keys: list[str] = field(default_factory=list)
    spelled: dict[int, str] = field(default_factory=dict)
    """As in `Reading`."""


def tombstone_header(key: str) -> str:
    """Of a column that names rows which have left the source, by their value under the header `key`."""
    return f"{TOMBSTONE_PREFIX}{key}"


def read_pull(content: ByteSource, settings: Format) -> ParsedFile:
    with content.seekable() as stream:
        facts = PullMetadata(**json.loads(pq.read_metadata(stream).metadata[PULL_METADATA_KEY.encode()]))
    if not facts.are_records:
        return replace(parquet.read(content, settings), text_types=parse_text_types(facts.spelled))

    def records() -> Iterator[RecordChunk]:
        start = 1
        with content.seekable() as stream:
            for batch in pq.ParquetFile(stream, pre_buffer=False).iter_batches(BLOCK_RECORDS, columns=[RECORD_COLUMN]):
                values = list(map(JSON_DECODER.decode, batch[RECORD_COLUMN].to_pylist()))
                yield RecordChunk(list(range(start, start := start + len(values))), values)

    return read_records(records, "json", "record", {}, []).with_full_schema()
