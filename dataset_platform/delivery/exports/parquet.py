"""Parquet, with a row group for each block."""

from collections.abc import Iterator

import polars as pl
import pyarrow.parquet as pq

from dataset_platform.delivery.exports.outflow import StreamBuffer
from dataset_platform.delivery.exports.settings import ExportSettings
from dataset_platform.delivery.extract import Extract


def write_parquet(extract: Extract, settings: ExportSettings) -> Iterator[bytes]:
    outflow, schema = StreamBuffer(), pl.DataFrame(schema=extract.schema).to_arrow().schema
    with pq.ParquetWriter(outflow, schema, compression="zstd") as writer:
        for block in extract.blocks():
            writer.write_table(block.to_arrow())
            yield outflow.take()
    yield outflow.take()
