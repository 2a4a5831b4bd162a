"""Splits rows into partitions on disk, so that a comparison holds only one of them in memory."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import polars as pl
import pyarrow as pa


def hash_partitions(
    chunks: Iterator[pl.DataFrame], key: list[str], count: int, scratch: Path
) -> Iterator[pl.DataFrame]:
    """The rows in `count` groups, by a hash of the key. The first chunk must be empty, and gives the schema."""
    if count == 1:
        yield pl.concat(chunks)
        return
    schema = next(chunks).to_arrow().schema
    paths = [scratch / f"{uuid.uuid4().hex}.arrow" for _ in range(count)]
    with ExitStack() as stack:
        writers = [stack.enter_context(pa.ipc.new_stream(str(path), schema)) for path in paths]
        for chunk in chunks:
            numbered = chunk.with_columns(_partition=chunk.select(key).hash_rows() % count)
            for (number,), rows in numbered.partition_by("_partition", as_dict=True, include_key=False).items():
                writers[number].write_table(rows.to_arrow())
    for path in paths:
        with path.open("rb") as file:
            rows = pl.read_ipc_stream(file)
        path.unlink()
        yield rows
