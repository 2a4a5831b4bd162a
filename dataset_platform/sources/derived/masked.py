"""Computes a source of type `masked`: another dataset's rows, with a masking rule applied."""

from collections.abc import Sequence
from pathlib import Path

from dataset_platform.config.models.masking import MaskedSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.db.duckdb_sandbox import BATCH_ROWS
from dataset_platform.privacy.masking.masker import dataset_masker
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.result import DerivedResult


def compute(
    dataset: DatasetSpec, source: MaskedSource, inputs: Sequence[InputTable], scratch: Path, result: DerivedResult
) -> None:
    """Add the masked rows of the only input to `result`."""
    (table,) = inputs
    masker = dataset_masker(table.dataset, source.rule, table.snapshot, table.columns)
    rows = table.scan().select(masker.input_columns)
    result.masker = masker
    result.headers = masker.output_columns
    for chunk in masker.apply(rows.collect_batches(chunk_size=BATCH_ROWS)):
        result.add(chunk)
    if not result.rows.count:  # an empty result still needs its schema
        result.add(masker.mask(rows.head(0).collect()))
