"""Brings one dataset's rows under the combined columns' names, prepared, to the disk where DuckDB reads them again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds

from dataset_platform.config.models.preparation import PrepareSteps, holds_contacts
from dataset_platform.config.sql import parenthesized
from dataset_platform.conform.converter import ColumnConverter, ColumnSpec
from dataset_platform.conform.inference.text_column import TextConverter
from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.conform.typed_column import TypedConverter
from dataset_platform.db.duckdb_sandbox import BATCH_ROWS, DuckDbConnection, quote_identifier
from dataset_platform.errors import Finding, SourceError
from dataset_platform.schema.types import STRING, ColumnType
from dataset_platform.sources.derived.combine.placeholders import Placeholders
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.text import counted, did_you_mean, quoted

ROW = "_row"
PART = "_part"
"""The position of a row's dataset in `source.datasets`."""


def odd_flag(name: str) -> str:
    """The column that tells which values match nothing: placeholders, and invalid email addresses and phones."""
    return f"_odd_{name}"


@dataclass(frozen=True)
class StagedColumn:
    """One column of a dataset, as it is staged."""

    own: str
    steps: tuple[PrepareSteps, ...] = ()
    expected: ColumnSpec | None = None
    """If the combined column has a type of its own."""
    placeholders: Placeholders | None = None
    """If rows are matched by it."""

    def type_in(self, table: InputTable) -> ColumnType | None:
        """Once it is staged. Steps apply to text only, as in a load: they must not turn 1234.5 into 12345."""
        own = table.columns[self.own].type if self.own in table.columns else None
        wanted = self.expected.type if self.expected else STRING if any(map(holds_contacts, self.steps)) else None
        return own and (wanted or own)

    def is_text_in(self, table: InputTable) -> bool:
        own = table.columns[self.own].type
        return STRING in (own, self.type_in(table)) or any(map(holds_contacts, self.steps))


@dataclass
class StagingArea:
    database: DuckDbConnection
    scratch: Path
    notes: list[str]
    count: int = 0
    """Rows are numbered from 0, through all datasets."""

    def add(
        self, view: str, table: InputTable, columns: Mapping[str, StagedColumn], where: str | None, setting: str
    ) -> None:
        """Empty text counts as null."""
        for taken in columns.values():
            if taken.own not in table.columns:
                raise SourceError(
                    f"{setting}: {table.id} has no column {taken.own}.{did_you_mean(taken.own, table.columns)}"
                )
        table.create_view(self.database, f"{view}_input", with_batch=True)
        typed = {
            name: taken if taken.is_text_in(table) else replace(taken, steps=())
            for name, taken in columns.items()
            if table.columns[taken.own].type
        }
        converters: dict[str, ColumnConverter] = {
            name: (TextConverter if taken.is_text_in(table) else TypedConverter)(taken.expected)
            for name, taken in typed.items()
            if taken.expected and taken.expected.type != STRING
        }
        selected = [
            f"nullif({quote_identifier(t.own)}::VARCHAR, '')" if t.is_text_in(table) else quote_identifier(t.own)
            for t in typed.values()
        ]
        names = ", ".join(f"{value} AS {quote_identifier(name)}" for name, value in zip(typed, selected, strict=True))
        rows = f"SELECT {names or '_batch'} FROM {view}_input WHERE {parenthesized(where or 'true')}"
        reader, path = self.database.sql(rows).to_arrow_reader(BATCH_ROWS), self.scratch / f"{view}.arrow"
        odd, placeholders = dict.fromkeys(typed, 0), dict.fromkeys(typed, 0)

        def staged(rows: pa.Table) -> pa.Table:
            flagged = _flag_placeholders(self._prepared(rows, typed, odd), rows, typed, placeholders)
            return _converted(flagged, converters, table.id)

        schema = staged(reader.schema.empty_table()).schema
        with pa.ipc.new_file(str(path), schema) as file:
            for batch in reader:
                file.write_table(staged(pa.Table.from_batches([batch])))
        self.database.register(view, ds.dataset([str(path)], format="ipc"))
        for name, count in odd.items():
            if count:
                reason = "that its email or phone step cannot read, and by which no rows were matched"
                self.notes.append(f"{table.id}.{typed[name].own} has {counted(count, 'value')} {reason}.")
        for name, count in placeholders.items():
            if count:
                self.notes.append(
                    f"{table.id}.{typed[name].own} has {counted(count, 'placeholder')} for a missing value, by which "
                    f"no rows were matched. To match by one, list it under source.real_keys.{name}."
                )

    def _prepared(self, rows: pa.Table, columns: Mapping[str, StagedColumn], odd: dict[str, int]) -> pa.Table:
        for name, taken in columns.items():
            if any(taken.steps):
                values, is_odd = pl.Series(rows[name]), pl.repeat(False, len(rows), eager=True)
                for steps in filter(None, taken.steps):
                    outcome = apply_steps(values, steps)
                    if outcome.is_rejected.any():
                        reason = f"A value for {name} is no email address or phone number, and invalid is reject."
                        raise SourceError(reason, quoted(values.filter(outcome.is_rejected)[0]))
                    values, is_odd = outcome.values, is_odd | outcome.is_unparsed
                rows = rows.set_column(rows.schema.get_field_index(name), name, values.to_arrow())
                rows = rows.append_column(odd_flag(name), is_odd.to_arrow())
                odd[name] += int(is_odd.sum())
        numbers = pl.int_range(self.count, self.count + len(rows), eager=True)
        self.count += len(rows)
        return rows.append_column(ROW, numbers.to_arrow())


def _flag_placeholders(
    rows: pa.Table, unprepared: pa.Table, columns: Mapping[str, StagedColumn], counts: dict[str, int]
) -> pa.Table:
    """Adds them to the values that match nothing. `counts` gains those that were not flagged yet."""
    for name, taken in columns.items():
        if taken.placeholders is None or not _can_be_text(rows[name].type):
            continue
        is_placeholder = taken.placeholders.found_in(pl.Series(rows[name]))
        is_odd = pl.repeat(False, len(rows), eager=True)
        if any(taken.steps):
            if taken.placeholders.stated:
                is_placeholder |= replace(taken.placeholders, pattern=None).found_in(pl.Series(unprepared[name]))
            is_odd = pl.Series(rows[odd_flag(name)])
            rows = rows.drop_columns(odd_flag(name))
        counts[name] += int((is_placeholder & ~is_odd).sum())
        rows = rows.append_column(odd_flag(name), (is_placeholder | is_odd).to_arrow())
    return rows


def _can_be_text(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _converted(rows: pa.Table, converters: Mapping[str, ColumnConverter], table: str) -> pa.Table:
    """Strictly, and before anything is compared or sorted."""
    faults, lines = RowErrors(), pl.int_range(len(rows), eager=True)
    for name, converter in converters.items():
        values = converter.convert(pl.Series(rows[name]), lines, faults)
        unsure = [
            Finding("is written in several ways", column=name, fix="State its locale.")
        ] * converter.needs_second_pass
        for finding in (*faults.findings(), *converter.ambiguities(has_decimal_commas=False), *unsure):
            reason = replace(finding, line=None, fix=(finding.fix or "").replace("the file", table) or None)
            raise SourceError(reason.describe(table, show_value=False), finding.value and quoted(finding.value))
        assert values is not None
        rows = rows.set_column(rows.schema.get_field_index(name), name, values.to_arrow())
    return rows
