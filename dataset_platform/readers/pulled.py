"""The file that a pull from a database or an API is written to, and that is kept as its original.

It is Parquet: the source's columns, or one column of JSON records. Its facts stand in the file's metadata.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import pyarrow.parquet as pq

from dataset_platform.config.source import Format
from dataset_platform.readers import parquet
from dataset_platform.readers.content import Content
from dataset_platform.readers.json_text import DECODER
from dataset_platform.readers.reading import REMOVAL, Reading, spelled_types
from dataset_platform.readers.records import read_records
from dataset_platform.readers.survey import Records

FACTS = "dsp.pull"
RECORD = "record"
BLOCK_RECORDS = 5_000


@dataclass
class Facts:
    are_records: bool = False
    cursor_keys: list[str] = field(default_factory=list)
    spelled: dict[int, str] = field(default_factory=dict)
    """As in `Reading`."""


def removal_header(key: str) -> str:
    """Of a column that names rows which have left the source, by their value under the header `key`."""
    return f"{REMOVAL}{key}"


def read(content: Content, settings: Format) -> Reading:
    with content.seekable() as stream:
        facts = Facts(**json.loads(pq.read_metadata(stream).metadata[FACTS.encode()]))
    if not facts.are_records:
        return replace(parquet.read(content, settings), spelled=spelled_types(facts.spelled))

    def records() -> Iterator[Records]:
        start = 1
        with content.seekable() as stream:
            for batch in pq.ParquetFile(stream, pre_buffer=False).iter_batches(BLOCK_RECORDS, columns=[RECORD]):
                values = list(map(DECODER.decode, batch[RECORD].to_pylist()))
                yield Records(list(range(start, start := start + len(values))), values)

    return read_records(records, "json", "record", {}, []).certain()
