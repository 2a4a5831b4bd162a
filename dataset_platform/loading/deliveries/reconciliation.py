"""Narrows a pull of all records to those that differ from the table, and adds tombstones for the deleted ones.

That finds what a cursor misses. The result loads like any other increment: unchanged rows keep their batch, and the
kept original stays small.
"""

from dataclasses import replace

import polars as pl
import pyarrow.parquet as pq

from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.loading.conformed_rows import ConformedRows
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.delivery import Delivery, LoadItem
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.modes.scd2_versions import IS_CURRENT
from dataset_platform.loading.retention import apply_retention
from dataset_platform.loading.write import apply_delivery
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.internal_formats import PULL_METADATA_KEY
from dataset_platform.readers.parsed_file import TOMBSTONE_PREFIX, ParsedFile
from dataset_platform.schema.columns import BATCH
from dataset_platform.sources.pulls.pulled_rows import PulledRows
from dataset_platform.sources.pulls.row_writer import CHUNK_ROWS, RowWriter
from dataset_platform.store.ledger.ledger import IS_PULL
from dataset_platform.store.workspace import dry_run_workspace


def narrow_to_differences(context: LoadContext, pull: RowWriter) -> None:
    """Rewrite the pull's file, whose last column is the one for tombstones."""
    config = context.config
    schema = pq.read_schema(pull.path)
    tombstone_header = schema.names[-1]
    key_header = tombstone_header.removeprefix(TOMBSTONE_PREFIX)
    raw_keys = pl.read_parquet(pull.path, columns=[key_header], glob=False).to_series()
    keys = apply_steps(raw_keys, config.preparation.get(config.key[0], ())).values
    differs = _differing_rows(context, pull, keys)
    stored_keys = _stored_keys_from_pulls(context)
    tombstones = stored_keys.filter(~stored_keys.is_in(keys.implode())).to_frame(tombstone_header)

    narrowed = pull.path.with_suffix(".new")
    offset = 0
    with pq.ParquetFile(pull.path) as file, pq.ParquetWriter(narrowed, schema, write_statistics=False) as writer:
        for chunk in file.iter_batches(CHUNK_ROWS):
            writer.write_batch(chunk.filter(differs.slice(offset, chunk.num_rows).to_arrow()))
            offset += chunk.num_rows
        no_rows = pl.DataFrame(schema.empty_table())
        writer.write_table(pl.concat([no_rows, tombstones], how="diagonal").to_arrow().cast(schema))
        writer.add_key_value_metadata({PULL_METADATA_KEY: file.metadata.metadata[PULL_METADATA_KEY.encode()]})
    narrowed.replace(pull.path)
    pull.count = int(differs.sum()) + tombstones.height


def _differing_rows(context: LoadContext, pull: RowWriter, keys: pl.Series) -> pl.Series:
    """For each pulled row, whether a load would write or quarantine it. A dry run of that load tells."""
    dataset = replace(context.dataset, config=context.config.model_copy(update={"checks": ()}))
    invalid_lines = pl.Series(dtype=pl.Int64)

    def collect_invalid_lines(_item: LoadItem, _content: ByteSource, _parsed: ParsedFile, rows: ConformedRows) -> None:
        if rows.quarantined.count:
            invalid_lines.append(rows.quarantined.scan().select(pl.col("line").cast(pl.Int64)).collect().to_series())

    with dry_run_workspace(context.report.id) as workspace:
        dry_run = LoadContext.dry_run(dataset, context.request, context.pending.base, workspace)
        dry_run.report.started_at = context.report.started_at
        item = LoadItem.from_rows(PulledRows(pull.path, pull.path.name, None))
        delivery = Delivery([item])
        apply_delivery(FileLoader(dry_run, collect_invalid_lines), delivery)
        if not delivery.was_applied:  # the real load is rejected next, and tells why
            return pl.repeat(True, len(keys), eager=True)
        pending = dry_run.pending
        apply_retention(pending, dataset.config)
        written = pending.scan(*pending.parts()).filter(pl.col(BATCH) == item.report.batch)
        written_keys = written.select(dataset.config.key).collect().to_series()
    lines = pl.int_range(1, len(keys) + 1, eager=True)
    return keys.is_in(written_keys.implode()) | lines.is_in(invalid_lines.implode())


def _stored_keys_from_pulls(context: LoadContext) -> pl.Series:
    """The keys of the current rows that a pull wrote last. The source never had the rows that came from files."""
    pending = context.pending
    batches = [entry.batch for entry in pending.base.ledger.find_entries(IS_PULL)]
    rows = pending.scan(*pending.parts()).filter(pl.col(BATCH).is_in(batches))
    if context.mode.keeps_history:
        rows = rows.filter(IS_CURRENT)
    return rows.select(context.config.key).collect().to_series()
