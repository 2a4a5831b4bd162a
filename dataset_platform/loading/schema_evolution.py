"""Brings a table's columns in line with the YAML and with a new file."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.conform.constraints import type_of_default
from dataset_platform.conform.converter import ColumnConverter, ColumnSpec
from dataset_platform.conform.document_column import DocumentConverter
from dataset_platform.conform.inference.text_column import TextConverter
from dataset_platform.conform.nested import reshape_nested
from dataset_platform.conform.row_errors import RowErrors, values_as_text
from dataset_platform.conform.typed_column import TypedConverter
from dataset_platform.errors import Finding, PlatformError, Rejected
from dataset_platform.readers.shapes import MIXED_SHAPE
from dataset_platform.schema import types
from dataset_platform.schema.columns import VALIDITY_COLUMNS, Column, Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import ColumnType
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import Message

ADDED_COLUMN_TYPES = {"file_name": types.STRING, "file_date": types.DATE, "loaded_at": types.TIMESTAMP_TZ}


class LossyTypeChange(Exception):
    """The YAML declares a type that the stored values do not survive. No file is to blame."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__("a declared type does not fit the stored values")
        self.messages = [Message.from_finding(finding, "The stored table") for finding in findings]


def migrate_types(draft: PendingCommit, config: DatasetConfig) -> None:
    for name, declared in config.columns.items():
        stored = draft.columns.get(name)
        if stored and stored.type and declared.type and stored.type != declared.type:
            before = dict(draft.columns)
            draft.columns[name] = replace(stored, type=declared.type)
            draft.start_epoch()
            try:
                _migrate(draft, before, name, declared.type, config)
            except Rejected as rejection:
                fix = f"Set columns.{name}.type back to {stored.type}, or load in replace mode."
                raise LossyTypeChange([replace(f, line=None, fix=fix) for f in rejection.findings[:1]]) from None


def evolve_schema(draft: PendingCommit, filled: Columns, config: DatasetConfig) -> None:
    """A file may also add fields to a struct, or bring the first values of a column or of its arrays."""
    for name, column in evolved_columns(draft.columns, filled, config).items():
        stored = draft.columns.get(name)
        if stored and column.type and column.type != stored.type:
            before, draft.columns[name] = dict(draft.columns), column
            if stored.type:
                _rewrite(draft, before, name, partial(reshape_nested, old=stored.type, new=column.type))
            else:
                draft.clear_column(name)
        draft.columns[name] = column


def _migrate(draft: PendingCommit, before: Columns, name: str, new_type: ColumnType, config: DatasetConfig) -> None:
    from_text = before[name].type == types.STRING and not new_type.is_nested
    declared = config.columns[name]
    settings = config.source.format.model_copy(update={"locale": declared.locale or config.source.format.locale})
    # Stored text is not read as declared, which would let 01000 become 1000.0.
    expected = ColumnSpec(
        name,
        settings,
        new_type,
        not (from_text and new_type.is_number),
        declared.format,
        False,
        draft.ledger_state.proven,
        "stored",
    )
    converter: ColumnConverter = TextConverter(expected) if from_text else TypedConverter(expected)
    faults, old_type = RowErrors(), before[name].stored_type
    by_json = (old_type.is_nested or new_type.is_nested) and not _only_wraps(old_type, new_type)
    if by_json:
        converter = DocumentConverter(expected, MIXED_SHAPE)

    def converted(values: pl.Series) -> pl.Series | None:
        values = values_as_text(values) if by_json else values
        return converter.convert(values, pl.int_range(len(values), eager=True), faults)

    for part in draft.parts():
        converted(draft.scan(part, columns=before).select(name).collect().to_series())
    converter.freeze()
    faults = RowErrors()
    must_differ = declared.unique or not declared.nullable or name in config.key
    distinct = _distinct(draft, before, name) if must_differ else None
    _rewrite(draft, before, name, converted)
    if errors := faults.findings() + converter.ambiguities(has_decimal_commas=False):
        raise Rejected(errors)
    if distinct and distinct != _distinct(draft, draft.columns, name):
        raise Rejected(Finding(f"as {new_type.with_article}, some values would be null or equal", column=name))


def _only_wraps(old: ColumnType, new: ColumnType) -> bool:
    """Whether the new type holds the same leaves, as when an XML element starts to repeat."""
    try:
        return reshape_nested(pl.Series(dtype=dtype_of(old)), old, new, wraps=True).dtype == dtype_of(new)
    except ValueError:
        return False


def _distinct(draft: PendingCommit, columns: Columns, name: str) -> tuple[int, ...]:
    values = pl.col(name)
    counts = draft.scan(*draft.parts(), columns=columns).select(values.n_unique(), values.count().alias("_count"))
    return counts.collect().row(0)


def _rewrite(
    draft: PendingCommit, before: Columns, name: str, converted: Callable[[pl.Series], pl.Series | None]
) -> None:
    for part in draft.parts():
        rows = draft.scan(part, columns=before).collect()
        draft.remove_part(part)
        draft.add_rows([rows.with_columns(pl.lit(converted(rows[name])).alias(name))])


def evolved_columns(stored: Columns, filled: Columns, config: DatasetConfig) -> Columns:
    """The stored columns, then a file's new ones, then the declared and added ones, with the YAML's words."""
    columns = stored | filled
    for name in config.columns:
        if name not in config.generated_columns:
            column = columns.get(name) or Column(name)
            columns[name] = replace(
                column, type=config.columns[name].type or column.type or type_of_default(name, config)
            )
    for added in config.source.add_columns:
        if added in columns and (columns[added].header or columns[added].type != ADDED_COLUMN_TYPES[added]):
            raise PlatformError(f"source.add_columns would overwrite the column {added}, which came from files.")
        columns.setdefault(added, Column(added, ADDED_COLUMN_TYPES[added]))
    for name in VALIDITY_COLUMNS if config.mode == "history" else ():
        if name in columns and (columns[name].header or columns[name].type != types.TIMESTAMP_TZ):
            raise PlatformError(f"Mode history would overwrite the column {name}. Use dsp reload, which renames it.")
        columns.setdefault(name, Column(name, types.TIMESTAMP_TZ))
    words = {name: (declared.label, declared.description, declared.tags) for name, declared in config.columns.items()}
    for name, column in columns.items():
        label, description, tags = words.get(name, (None, None, ()))
        if (label, description, tags) != (column.declared_label, column.description, column.tags):
            columns[name] = replace(column, declared_label=label, description=description, tags=tags)
    return columns
