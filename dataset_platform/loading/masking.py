"""Masking rules in their project: the masker of a table or a dataset, and the rows of a masked dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from dataset_platform.config.masking import MaskedSource
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.config.sql_text import parenthesized
from dataset_platform.conform.masking.masker import Masker
from dataset_platform.conform.masking.table import ClassifiedTable, check_rule_names
from dataset_platform.errors import ConfigError
from dataset_platform.loading.classification import classified_table
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.names import column_name
from dataset_platform.sources.derived.engine import BATCH_ROWS, open_sandbox
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.result import DerivedResult
from dataset_platform.store.snapshot import Snapshot


def table_masker(
    project: ProjectConfig,
    rule_name: str,
    table: ClassifiedTable,
    others: Sequence[ClassifiedTable] = (),
    timezone: str | None = None,
    wanted: Sequence[str] = (),
) -> Masker:
    """`others` are the rule's other tables, whose columns it may name too. The datasets that use it always count."""
    rule = project.masking_rule(rule_name)
    secret = rule.secret(project.root)
    try:
        check_rule_names(rule_name, rule, [table, *others])
    except ConfigError:
        check_rule_names(rule_name, rule, [table, *others, *_datasets_of(project, rule_name)])
    return Masker(rule_name, rule, table, secret, partial(_meets, timezone or project.platform.timezone), wanted)


def dataset_masker(
    dataset: DatasetSpec,
    rule_name: str,
    snapshot: Snapshot,
    columns: Columns | None = None,
    wanted: Sequence[str] = (),
    key: Sequence[str] = (),
) -> Masker:
    """`key` must stay unique, as the dataset's own must."""
    config = dataset.config
    table = replace(
        classified_table(dataset, snapshot, columns),
        unique=[config.key, key, *([name] for name in config.unique_columns)],
        max_lengths={name: column.max_length for name, column in config.columns.items() if column.max_length},
        required=[name for name, column in config.columns.items() if not column.nullable],
    )
    return table_masker(dataset.project, rule_name, table, timezone=dataset.timezone, wanted=wanted)


def compute(
    dataset: DatasetSpec, source: MaskedSource, inputs: Sequence[InputTable], scratch: Path, result: DerivedResult
) -> None:
    (original,) = inputs
    masker = dataset_masker(original.dataset, source.rule, original.snapshot, original.columns)
    rows, result.headers = original.scan().select(masker.input_columns), masker.output_columns
    for block in masker.apply(rows.collect_batches(chunk_size=BATCH_ROWS)):
        result.add(block)
    if not result.rows.count:
        result.add(masker.mask(rows.head(0).collect()))


def _datasets_of(project: ProjectConfig, rule_name: str) -> Iterator[ClassifiedTable]:
    """Only their names and declared tags."""
    ids = list(project.masking_rule(rule_name).datasets)
    for each in project.datasets()[0]:
        if isinstance(source := each.config.source, MaskedSource) and source.rule == rule_name:
            ids.append(source.dataset)
        if any(sink.rule == rule_name for sink in each.config.sinks.values()):
            ids.append(each.id)
    for dataset in map(project.dataset, ids):
        declared = dataset.config.columns
        tags = {name: set(map(column_name, column.tags)) for name, column in declared.items()}
        yield ClassifiedTable(dataset.id, dict.fromkeys([*Snapshot(dataset.table_folder).columns, *declared]), tags)


def _meets(timezone: str, rows: pl.DataFrame, condition: str, setting: str) -> pl.Series:
    with open_sandbox(None, timezone, setting) as database:
        database.register("_rows", rows.to_arrow())
        result = database.sql(f"SELECT {parenthesized(condition)} FROM _rows")
        if [str(kind) for kind in result.types] != ["BOOLEAN"] and pl.Null not in rows.dtypes:
            raise ConfigError(f"{setting} must be true or false for each row, as in: country = 'FR'")
        return pl.Series(result.to_arrow_table().column(0)).cast(pl.Boolean).fill_null(False)
