"""Brings one dataset's rows under the combined columns' names, prepared, to the disk where DuckDB reads them again."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds

from dataset_platform.config.fields import suggestion
from dataset_platform.config.preparation import Steps
from dataset_platform.config.sql_text import bracketed
from dataset_platform.conform.preparation import prepared
from dataset_platform.errors import SourceError, counted, quoted
from dataset_platform.schema.types import STRING, ColumnType
from dataset_platform.sources.derived.engine import BATCH_ROWS, Engine, quoted_name
from dataset_platform.sources.derived.inputs import InputTable

ROW = "_row"


def odd_flag(name: str) -> str:
    """The column that tells which values are no email address or phone number, and so match nothing."""
    return f"_odd_{name}"


@dataclass(frozen=True)
class Taken:
    """One column of a dataset, as it is staged."""

    own: str
    steps: tuple[Steps, ...] = ()
    as_text: bool = False


@dataclass
class Stage:
    database: Engine
    scratch: Path
    notes: list[str]
    count: int = 0
    """Rows are numbered from 0, through all datasets."""

    def add(self, view: str, table: InputTable, columns: Mapping[str, Taken], where: str | None, setting: str) -> None:
        """Empty text counts as null."""
        for taken in columns.values():
            if taken.own not in table.columns:
                raise SourceError(
                    f"{setting}: {table.id} has no column {taken.own}.{suggestion(taken.own, table.columns)}"
                )
        table.expose(self.database, f"{view}_input", with_batch=True)
        typed = {name: taken for name, taken in columns.items() if table.columns[taken.own].type}
        selected = [
            f"nullif({quoted_name(t.own)}::VARCHAR, '')" if type_of(t, table) == STRING else quoted_name(t.own)
            for t in typed.values()
        ]
        names = ", ".join(f"{value} AS {quoted_name(name)}" for name, value in zip(typed, selected, strict=True))
        rows = f"SELECT {names or '_batch'} FROM {view}_input WHERE {bracketed(where or 'true')}"
        reader, path = self.database.sql(rows).to_arrow_reader(BATCH_ROWS), self.scratch / f"{view}.arrow"
        odd = dict.fromkeys(typed, 0)
        schema = self._prepared(reader.schema.empty_table(), typed, odd).schema
        with pa.ipc.new_file(str(path), schema) as file:
            for batch in reader:
                file.write_table(self._prepared(pa.Table.from_batches([batch]), typed, odd))
        self.database.register(view, ds.dataset([str(path)], format="ipc"))
        for name, count in odd.items():
            if count:
                reason = "that its email or phone step cannot read, and by which no rows were matched"
                self.notes.append(f"{table.id}.{typed[name].own} has {counted(count, 'value')} {reason}.")

    def _prepared(self, rows: pa.Table, columns: Mapping[str, Taken], odd: dict[str, int]) -> pa.Table:
        for name, taken in columns.items():
            if any(taken.steps):
                values, is_odd = pl.Series(rows[name]), pl.repeat(False, len(rows), eager=True)
                for steps in filter(None, taken.steps):
                    outcome = prepared(values, steps)
                    if outcome.is_rejected.any():
                        reason = f"A value for {name} is no email address or phone number, and invalid is reject."
                        raise SourceError(reason, quoted(values.filter(outcome.is_rejected)[0]))
                    values, is_odd = outcome.values, is_odd | outcome.is_odd
                rows = rows.set_column(rows.schema.get_field_index(name), name, values.to_arrow())
                rows = rows.append_column(odd_flag(name), is_odd.to_arrow())
                odd[name] += int(is_odd.sum())
        numbers = pl.int_range(self.count, self.count + len(rows), eager=True)
        self.count += len(rows)
        return rows.append_column(ROW, numbers.to_arrow())


def type_of(taken: Taken, table: InputTable) -> ColumnType | None:
    own = table.columns[taken.own].type if taken.own in table.columns else None
    return STRING if own and (taken.as_text or any(taken.steps)) else own
