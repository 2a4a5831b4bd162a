"""Narrows a pull of all records to those that differ from the table, and adds the keys that the source has lost.

That finds what a cursor misses, and loads like any other increment: unchanged rows keep their batch, and the pull's
kept original stays small.
"""

from dataclasses import replace

import polars as pl
import pyarrow.parquet as pq

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.conform.file import ConformResult
from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.errors import Rejected
from dataset_platform.loading.deliveries.loaded_files import LoadItem
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.modes.scd2_versions import IS_CURRENT
from dataset_platform.loading.retention import apply_retention
from dataset_platform.loading.schema_evolution import migrate_types
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.internal_formats import PULL_METADATA_KEY
from dataset_platform.readers.parsed_file import TOMBSTONE_PREFIX, ParsedFile
from dataset_platform.schema.columns import BATCH
from dataset_platform.sources.files.source_file import LocalFile
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.store.ledger.ledger import IS_PULL
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import FileReport
from dataset_platform.store.workspace import dry_run_workspace

BLOCK_ROWS = 32_768


def narrow_to_differences(intake: FileLoader, pulled: RowWriter) -> None:
    """Rewrites the pull's file, whose last column is the one for removed keys."""
    config, schema = intake.dataset.config, pq.read_schema(pulled.path)
    removal_header = schema.names[-1]
    key_header = removal_header.removeprefix(TOMBSTONE_PREFIX)
    raw_keys = pl.read_parquet(pulled.path, columns=[key_header], glob=False).to_series()
    keys = apply_steps(raw_keys, config.preparation.get(config.key[0], ())).values
    differs = _differing_rows(intake, pulled, keys)
    stored_keys = _keys_from_pulls(intake.draft, config)
    removals = stored_keys.filter(~stored_keys.is_in(keys.implode())).to_frame(removal_header)

    narrowed, offset = pulled.path.with_suffix(".new"), 0
    with pq.ParquetFile(pulled.path) as file, pq.ParquetWriter(narrowed, schema, write_statistics=False) as writer:
        for block in file.iter_batches(BLOCK_ROWS):
            writer.write_batch(block.filter(differs.slice(offset, block.num_rows).to_arrow()))
            offset += block.num_rows
        no_rows = pl.DataFrame(schema.empty_table())
        writer.write_table(pl.concat([no_rows, removals], how="diagonal").to_arrow().cast(schema))
        writer.add_key_value_metadata({PULL_METADATA_KEY: file.metadata.metadata[PULL_METADATA_KEY.encode()]})
    narrowed.replace(pulled.path)
    pulled.count = int(differs.sum()) + removals.height


def _differing_rows(intake: FileLoader, pulled: RowWriter, keys: pl.Series) -> pl.Series:
    """For each pulled row, whether a load would write or quarantine it. A trial load tells, which is thrown away."""
    config = intake.dataset.config.model_copy(update={"checks": ()})
    invalid_lines = pl.Series(dtype=pl.Int64)

    def note_invalid_lines(_item: LoadItem, _content: ByteSource, _reading: ParsedFile, result: ConformResult) -> None:
        if result.quarantined.count:
            invalid_lines.append(result.quarantined.scan().select(pl.col("line").cast(pl.Int64)).collect().to_series())

    with dry_run_workspace(intake.report.id) as workspace:
        draft = PendingCommit(intake.draft.base, config, workspace)
        batch = draft.ledger_state.next_batch
        draft.ledger_state = draft.ledger_state.with_batch(batch)
        dataset, report = replace(intake.dataset, config=config), intake.report.model_copy(deep=True)
        trial = FileLoader(dataset, intake.request, draft, report, workspace, observe=note_invalid_lines)
        file = LocalFile(pulled.path, "", pulled.path.name, is_pull=True)
        try:
            migrate_types(draft, config)
            trial.take(LoadItem(file, None, FileReport(name=file.name, size=file.size)), batch)
        except Rejected:  # the load itself is rejected next, and tells why
            return pl.repeat(True, len(keys), eager=True)
        apply_retention(draft, config)
        written = draft.scan(*draft.parts()).filter(pl.col(BATCH) == batch).select(config.key).collect().to_series()
    lines = pl.int_range(1, len(keys) + 1, eager=True)
    return keys.is_in(written.implode()) | lines.is_in(invalid_lines.implode())


def _keys_from_pulls(draft: PendingCommit, config: DatasetConfig) -> pl.Series:
    """Those of the current rows that a pull wrote last. The source never had the rows that came from files."""
    batches = [entry.batch for entry in draft.base.ledger.find_entries(IS_PULL)]
    rows = draft.scan(*draft.parts()).filter(pl.col(BATCH).is_in(batches))
    return (rows.filter(IS_CURRENT) if config.mode == "history" else rows).select(config.key).collect().to_series()
