"""Stages one input: its rows are filtered, renamed, prepared and cast, and written to a scratch file for DuckDB."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds

from dataset_platform import log
from dataset_platform.config.models.preparation import PrepareSteps, holds_contacts
from dataset_platform.config.sql import parenthesized
from dataset_platform.conform.converter import ColumnConverter, ColumnSpec
from dataset_platform.conform.inference.text_column import TextConverter
from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.conform.typed_column import TypedConverter
from dataset_platform.db.duckdb_sandbox import BATCH_ROWS, DuckDbConnection, quote_identifier
from dataset_platform.errors import Finding, SourceError
from dataset_platform.schema.columns import BATCH
from dataset_platform.schema.types import STRING, ColumnType
from dataset_platform.sources.derived.combine.placeholders import PlaceholderMatcher
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.text import counted, did_you_mean, quoted

ROW = "_row"
"""A row's number, from 0 and across all inputs."""
INPUT = "_input"
"""The position of a row's input in `source.datasets`."""


def unmatchable_flag(name: str) -> str:
    """The name of the flag for a column's values that match nothing: placeholders, and invalid emails and phones."""
    return f"_unmatchable_{name}"


@dataclass(frozen=True)
class StagedColumn:
    """How one column of an input becomes a combined column."""

    input_column: str
    steps: tuple[PrepareSteps, ...] = ()
    """The input's own preparation steps, and then those of the combined column."""
    spec: ColumnSpec | None = None
    """If it must be cast, as when the combined column has a declared type."""
    placeholders: PlaceholderMatcher | None = None
    """If rows are matched by it."""

    def staged_type(self, table: InputTable) -> ColumnType | None:
        """Its type after staging. None if the input's column is missing or has no type yet."""
        column = table.columns.get(self.input_column)
        if column is None or column.type is None:
            return None
        if self.spec:
            return self.spec.type or column.type
        return STRING if self._holds_contacts else column.type

    def is_read_as_text(self, table: InputTable) -> bool:
        """Whether it is read as text. Only then do its steps apply: they must not turn the number 1234.5 into 12345."""
        return self._holds_contacts or STRING in (table.columns[self.input_column].type, self.staged_type(table))

    @property
    def _holds_contacts(self) -> bool:
        return any(map(holds_contacts, self.steps))


@dataclass
class StagingArea:
    """The staged inputs of one run. Each is a view in `database`."""

    database: DuckDbConnection
    scratch: Path
    notes: list[str]
    """For the report. Staging adds the counts of unmatchable values."""
    row_count: int = 0

    def add(
        self, view: str, table: InputTable, columns: Mapping[str, StagedColumn], where: str | None, setting: str
    ) -> None:
        """Stage an input as `view`, with ROW and the unmatchable flags. Columns without a type are left out."""
        for column in columns.values():
            if column.input_column not in table.columns:
                hint = did_you_mean(column.input_column, table.columns)
                raise SourceError(f"{setting}: {table.id} has no column {column.input_column}.{hint}")
        typed_columns = {name: column for name, column in columns.items() if column.staged_type(table)}
        transformer = _ChunkTransformer(table, typed_columns)
        path = self.scratch / f"{view}.arrow"
        with log.step("stage input", dataset=table.id):
            reader = self._read(f"{view}_input", table, typed_columns, where)
            schema = self._with_row_numbers(transformer.transform(reader.schema.empty_table())).schema
            with pa.ipc.new_file(str(path), schema) as file:
                for batch in reader:
                    file.write_table(self._with_row_numbers(transformer.transform(pa.Table.from_batches([batch]))))
        self.database.register(view, ds.dataset([str(path)], format="ipc"))
        self.notes += transformer.notes()

    def _read(
        self, view: str, table: InputTable, columns: Mapping[str, StagedColumn], where: str | None
    ) -> pa.RecordBatchReader:
        """The input's rows that meet `where`, under the combined names. Empty text becomes null."""
        table.create_view(self.database, view, with_batch=True)
        selected = []
        for name, column in columns.items():
            value = quote_identifier(column.input_column)
            if column.is_read_as_text(table):
                value = f"nullif({value}::VARCHAR, '')"
            selected.append(f"{value} AS {quote_identifier(name)}")
        sql = f"SELECT {', '.join(selected) or BATCH} FROM {view} WHERE {parenthesized(where or 'true')}"
        return self.database.sql(sql).to_arrow_reader(BATCH_ROWS)

    def _with_row_numbers(self, rows: pa.Table) -> pa.Table:
        numbers = pl.int_range(self.row_count, self.row_count + len(rows), eager=True)
        self.row_count += len(rows)
        return rows.append_column(ROW, numbers.to_arrow())


class _ChunkTransformer:
    """Prepares, flags and casts the chunks of one input, and counts the values that will match nothing."""

    def __init__(self, table: InputTable, columns: Mapping[str, StagedColumn]) -> None:
        self._dataset_id = table.id
        self._columns: dict[str, StagedColumn] = {}
        self._converters: dict[str, ColumnConverter] = {}
        for name, column in columns.items():
            is_text = column.is_read_as_text(table)
            self._columns[name] = column if is_text else replace(column, steps=())
            if column.spec and column.spec.type != STRING:
                self._converters[name] = TextConverter(column.spec) if is_text else TypedConverter(column.spec)
        self._invalid_counts: Counter[str] = Counter()
        self._placeholder_counts: Counter[str] = Counter()

    def transform(self, rows: pa.Table) -> pa.Table:
        for name, column in self._columns.items():
            rows = self._prepare_and_flag(rows, name, column)
        for name, converter in self._converters.items():
            rows = _replace_column(rows, name, self._cast(name, converter, pl.Series(rows[name])))
        return rows

    def notes(self) -> list[str]:
        notes = []
        for name, column in self._columns.items():
            subject = f"{self._dataset_id}.{column.input_column}"
            if count := self._invalid_counts[name]:
                notes.append(
                    f"{subject} has {counted(count, 'value')} that its email or phone step cannot read, and by which "
                    "no rows were matched."
                )
            if count := self._placeholder_counts[name]:
                notes.append(
                    f"{subject} has {counted(count, 'placeholder')} for a missing value, by which no rows were "
                    f"matched. To match by one, list it under source.real_keys.{name}."
                )
        return notes

    def _prepare_and_flag(self, rows: pa.Table, name: str, column: StagedColumn) -> pa.Table:
        """Apply the column's steps, and add its unmatchable flag if it can have such values."""
        has_steps = any(column.steps)
        matcher = column.placeholders if _can_be_text(rows[name].type) else None
        if not has_steps and matcher is None:
            return rows
        original = pl.Series(rows[name])
        values, is_unmatchable = _prepare(name, original, column.steps)
        self._invalid_counts[name] += int(is_unmatchable.sum())
        if has_steps:
            rows = _replace_column(rows, name, values)
        if matcher:
            is_placeholder = matcher.matches(values)
            if has_steps and matcher.configured:  # the user may have listed it as it is before the steps
                is_placeholder |= replace(matcher, pattern=None).matches(original)
            self._placeholder_counts[name] += int((is_placeholder & ~is_unmatchable).sum())
            is_unmatchable |= is_placeholder
        return rows.append_column(unmatchable_flag(name), is_unmatchable.to_arrow())

    def _cast(self, name: str, converter: ColumnConverter, values: pl.Series) -> pl.Series:
        """Cast strictly to the declared type, before anything is compared or sorted. Any problem fails the run."""
        errors = RowErrors()
        converted = converter.convert(values, pl.int_range(len(values), eager=True), errors)
        findings = [*errors.findings(), *converter.ambiguities()]
        if converter.needs_second_pass:
            findings.append(Finding("is written in several ways", column=name, fix="Set its locale."))
        if findings:
            finding = replace(findings[0], line=None)
            detail = quoted(finding.value) if finding.value else None
            raise SourceError(finding.describe(self._dataset_id, show_value=False), detail)
        assert converted is not None
        return converted


def _prepare(name: str, values: pl.Series, step_lists: tuple[PrepareSteps, ...]) -> tuple[pl.Series, pl.Series]:
    """The prepared values, and for each whether an email or phone step could not read it."""
    is_invalid = pl.repeat(value=False, n=len(values), eager=True)
    for steps in filter(None, step_lists):
        outcome = apply_steps(values, steps)
        if outcome.is_rejected.any():
            reason = f"A value for {name} is not an email address or phone number, and invalid is reject."
            raise SourceError(reason, quoted(values.filter(outcome.is_rejected)[0]))
        values = outcome.values
        is_invalid |= outcome.is_unparsed
    return values, is_invalid


def _replace_column(rows: pa.Table, name: str, values: pl.Series) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index(name), name, values.to_arrow())


def _can_be_text(arrow_type: pa.DataType) -> bool:
    is_binary = pa.types.is_binary(arrow_type) or pa.types.is_large_binary(arrow_type)
    return not is_binary and not pa.types.is_nested(arrow_type)
