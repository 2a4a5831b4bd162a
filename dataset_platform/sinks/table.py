"""Changes a sink's table in the database: `SinkTable` its columns, and `SinkWriter` its rows."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import polars as pl

from dataset_platform.db.catalog import TableRef
from dataset_platform.db.engine import WritableEngine
from dataset_platform.errors import Advice, PlatformError
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.types import (
    BOOLEAN,
    DATE,
    DOUBLE,
    FLOAT,
    INTEGER,
    LONG,
    STRING,
    TIMESTAMP,
    TIMESTAMP_TZ,
    ColumnType,
    decimal_type,
    is_wider,
)
from dataset_platform.sinks.bookkeeping import MARKER_PREFIX, SinkRecord, new_marker
from dataset_platform.sinks.target import SinkTarget
from dataset_platform.store.reports.report import RowCounts

_EXACT_TABLE = "_dsp_exact"
"""A temporary table with the incoming rows, in types that hold every value."""
_CAST_TABLE = "_dsp_fitted"
"""A temporary table with the same rows, in the types of the sink's table."""
_DELETED_KEYS_TABLE = "_dsp_withdrawn"
_WIDENED_TABLE = "_dsp_widened"
"""A temporary table with a column's values before and after it widens."""
_ROW_NUMBER = "_dsp_row"


class SinkTable:
    """A sink's table and its DDL.

    Where DDL commits, as in MySQL, a new table is filled under another name and then swapped in by `publish`.
    """

    def __init__(self, engine: WritableEngine, target: SinkTarget) -> None:
        self._engine = engine
        self._target = target
        schema, dot, name = target.table.partition(".")
        self.ref = TableRef(schema, name) if dot and engine.capabilities.has_schemas else TableRef("", target.table)
        self.sql = engine.quote_table(self.ref)
        """The quoted name of the table that rows go to."""
        self.types: dict[str, str] = {}
        """The SQL type of each column."""
        self.was_created_by_a_sink = False
        self.awaits_publishing = False
        self._existed = False
        digest = hashlib.sha256(self.ref.name.encode()).hexdigest()[:16]
        self._new_ref = replace(self.ref, name=f"_dsp_new_{digest}")
        self._old_ref = replace(self.ref, name=f"_dsp_old_{digest}")

    def lock_and_describe(self) -> frozenset[str] | None:
        """Wait for other pushes to the table. Returns the names of its constraints, or None if it does not exist."""
        self._engine.advisory_lock(self.ref.name)
        self.drop_leftovers()
        description = self._engine.describe(self.ref)
        if description is None:
            return None
        if not description.is_transactional:
            name = self._target.display_name
            raise PlatformError(f"The {name} has no transactions. Make it a table of engine InnoDB.")
        self.types = description.declared_types
        self._existed = True
        self.was_created_by_a_sink = any(name.startswith(MARKER_PREFIX) for name in description.constraint_names)
        return description.constraint_names

    def column_for(self, name: str) -> str | None:
        """The table's column for one of the dataset's. The table may spell it with capitals."""
        if name in self.types:
            return name
        return next((column for column in self.types if column.lower() == name), None)

    def create(self, types: dict[str, str]) -> str:
        """Create the table, in place of any that exists. Returns the name of its marker constraint."""
        engine = self._engine
        marker = new_marker()
        if not engine.capabilities.has_transactional_ddl:
            self.sql = engine.quote_table(self._new_ref)
            self.awaits_publishing = True
        elif self._existed:
            engine.execute(f"drop table {self.sql}")
        constraints = [f"constraint {marker} check (1 = 1)"]
        if self._target.key:
            constraints.append(self._primary_key_sql(marker))
        engine.create_table(self.sql, types, constraints)
        self.types = dict(types)
        return marker

    def reshape(self, types: dict[str, str], record: SinkRecord) -> str:
        """Empty a table that the sink created, and give it these columns. Returns the name of its marker constraint.

        Where the database can, the table is altered in place, so that its grants, indexes and views stay.
        """
        engine = self._engine
        if not engine.capabilities.can_alter_columns:
            return self.create(types)
        engine.execute(f"delete from {self.sql}")
        self.add_columns(types)
        self._alter(f"drop constraint if exists {record.mark}_key")
        for name, old_type in record.types.items():
            if name not in self.types:
                continue
            column = engine.quote(name)
            if name not in types:
                self._alter(f"drop column {column}")
                continue
            if name in record.key:
                self._alter(f"alter column {column} drop not null")
            if types[name] != old_type:
                self._alter(f"alter column {column} type {types[name]} using null")
                self.types[name] = types[name]
        if self._target.key:
            self._alter(f"add {self._primary_key_sql(record.mark)}")
        return record.mark

    def widen_columns(self, columns: Columns, created_types: dict[str, str]) -> dict[str, str]:
        """In a table that keeps its rows, widen the columns that the sink created. Returns their SQL types afterwards.

        A column stays as it is if someone else has retyped it, or if one of its values would change.
        """
        engine = self._engine
        result = dict(created_types)
        for name, sql_type in exact_types(engine, columns, self._target.key).items():
            if created_types.get(name, sql_type) == sql_type:
                continue
            new = columns[name].stored_type
            old = _scalar_type_of(engine, created_types[name])
            if old and self.types.get(name) == created_types[name] and is_wider(new, old):
                self._widen_column(name, old, new, sql_type)
            if self.types.get(name) == sql_type:  # where DDL commits, a push that failed may have widened it
                result[name] = sql_type
        return result

    def rescale_decimals(self, columns: Columns, created_types: dict[str, str]) -> None:
        """Where the sink stores decimals as text, a wider one has the same SQL type but more zeros."""
        engine = self._engine
        for name, column in columns.items():
            is_text = created_types.get(name) == engine.sql_type(column.stored_type) == engine.sql_type(STRING)
            if is_text and column.stored_type.kind == "decimal":
                quoted = engine.quote(name)
                engine.execute(f"update {self.sql} set {quoted} = {engine.widened_sql(quoted, column.stored_type)}")

    def _widen_column(self, name: str, old: ColumnType, new: ColumnType, sql_type: str) -> None:
        engine = self._engine
        if new == TIMESTAMP_TZ and self._target.dataset.config.source.format.timezone != "UTC":
            raise PlatformError(
                f"Column {name} now has timestamps, and the table's dates would not get the dataset's time zone.",
                advice=[Advice("full", "To send everything again", command=f"run {self._target.push_command} --full")],
            )
        column = engine.quote(name)
        value_sql = engine.widened_sql(column, new)
        if new.is_number:
            types = {"narrow": self.types[name], "wide": sql_type}
            engine.create_table(_WIDENED_TABLE, types, temporary=True)
            engine.execute(f"insert into {_WIDENED_TABLE} select distinct {column}, {value_sql} from {self.sql}")
            if new.kind == "decimal":
                differs_sql = engine.differs_sql("narrow", "wide", new)
            else:
                differs_sql = engine.differs_sql("wide", "narrow", old)
            changed = engine.query(f"select 1 from {_WIDENED_TABLE} where {differs_sql} limit 1")
            engine.execute(f"drop table {_WIDENED_TABLE}")
            if changed:
                return
        engine.widen_column(self.ref, name, sql_type, value_sql)
        self.types[name] = sql_type

    def add_columns(self, types: dict[str, str]) -> dict[str, str]:
        """Add those of the columns that the table lacks, and return them."""
        missing = {name: sql_type for name, sql_type in types.items() if not self.column_for(name)}
        # All names are quoted first, so that one which is too long fails before any DDL commits.
        for change in [f"add column {self._engine.quote(name)} {sql_type}" for name, sql_type in missing.items()]:
            self._alter(change)
        self.types |= missing
        return missing

    def publish(self) -> None:
        """Commit, and swap the new table in atomically. The marker tells which record is true of the table in place."""
        engine = self._engine
        final_sql = engine.quote_table(self.ref)
        renames = [f"{self.sql} to {final_sql}"]
        if self._existed:  # if not, a table that someone has created meanwhile makes the rename fail
            renames.insert(0, f"{final_sql} to {engine.quote_table(self._old_ref)}")
        engine.execute(f"rename table {', '.join(renames)}")
        self.sql = final_sql
        self.awaits_publishing = False
        self.drop_leftovers()

    def drop_leftovers(self) -> None:
        """Drop the tables that a swap has left under their temporary names."""
        engine = self._engine
        if engine.capabilities.has_transactional_ddl:
            return
        for leftover in (self._new_ref, self._old_ref):
            if engine.has_table(leftover):
                engine.execute(f"drop table {engine.quote_table(leftover)}")

    def _alter(self, change: str) -> None:
        self._engine.execute(f"alter table {self.sql} {change}")

    def _primary_key_sql(self, marker: str) -> str:
        return f"constraint {marker}_key primary key ({self._engine.quote_list(self._target.key)})"


def _scalar_type_of(engine: WritableEngine, sql_type: str) -> ColumnType | None:
    """The scalar type for which a sink creates a column of this SQL type."""
    if digits := re.fullmatch(r"\w+\((\d+),(\d+)\)", sql_type):
        return decimal_type(int(digits[1]), int(digits[2]))
    scalar_types = (INTEGER, LONG, DOUBLE, FLOAT, DATE, TIMESTAMP, TIMESTAMP_TZ, BOOLEAN, STRING)
    return next((column_type for column_type in scalar_types if engine.sql_type(column_type) == sql_type), None)


def exact_types(engine: WritableEngine, columns: Columns, key: list[str]) -> dict[str, str]:
    """For each of the dataset's columns, the SQL type that holds all of its values."""
    return {
        name: engine.sql_type(column.stored_type, key_columns=len(key) if name in key else 0)
        for name, column in columns.items()
    }


class SinkWriter:
    """Writes rows to a sink's table, and refuses if the database would change a value or merge two keys.

    Plain inserts into columns of the exact types are bulk loaded directly. All else goes through temporary tables. In
    the SQL, `t` is the sink's table, `s` the staged rows, and `e` their exact values.
    """

    def __init__(self, engine: WritableEngine, table: SinkTable, columns: Columns, key: list[str]) -> None:
        self._engine = engine
        self._table = table
        self._renames = {name: table.column_for(name) or name for name in columns}
        # From here on, columns have the names that the table gives them.
        self._key = [self._renames[name] for name in key]
        self._column_types = {self._renames[name]: column.stored_type for name, column in columns.items()}
        self._exact_types = {self._renames[name]: sql for name, sql in exact_types(engine, columns, key).items()}
        self._cast_columns = [name for name, sql_type in self._exact_types.items() if table.types[name] != sql_type]
        self._staged_table = _CAST_TABLE if self._cast_columns else _EXACT_TABLE

    def insert(self, blocks: Iterable[pl.DataFrame]) -> RowCounts:
        if self._cast_columns:
            self._stage(blocks)
            return RowCounts(inserted=self._insert_staged())
        renamed = (block.rename(self._renames) for block in blocks)
        return RowCounts(inserted=self._engine.bulk_load(self._table.sql, renamed))

    def update(self, blocks: Iterable[pl.DataFrame], *, insert_new_keys: bool) -> RowCounts:
        """Overwrite the rows that have the same key. With `insert_new_keys`, this is an upsert."""
        engine = self._engine
        self._stage(blocks)
        self._refuse_merged_keys()
        counts = RowCounts()
        other_columns = [name for name in self._column_types if name not in self._key]
        if other_columns:
            counts.updated = engine.update_from(self._table.sql, self._staged_table, self._key, other_columns)
        if insert_new_keys:
            counts.inserted = self._insert_staged(
                f"left join {self._table.sql} as t on {engine.key_match_sql(self._key)} "
                f"where t.{engine.quote(self._key[0])} is null"
            )
        return counts

    def delete_keys(self, keys: Iterable[pl.DataFrame]) -> int:
        """Returns how many rows were deleted."""
        engine = self._engine
        key_sql = engine.quote_list(self._key)
        types = {name: self._exact_types[name] for name in self._key}
        engine.create_table(_DELETED_KEYS_TABLE, types, [f"primary key ({key_sql})"], temporary=True)
        if not engine.bulk_load(_DELETED_KEYS_TABLE, (block.rename(self._renames, strict=False) for block in keys)):
            return 0
        values_sql = ", ".join(
            engine.cast_sql(engine.quote(name), self._table.types[name])
            if name in self._cast_columns
            else engine.quote(name)
            for name in self._key
        )
        return engine.execute(
            f"delete from {self._table.sql} where ({key_sql}) in (select {values_sql} from {_DELETED_KEYS_TABLE})"
        )

    def _insert_staged(self, filter_sql: str = "") -> int:
        engine = self._engine
        return engine.execute_strict(
            f"{engine.capabilities.insert_command} into {self._table.sql} ({engine.quote_list(self._column_types)}) "
            f"select {engine.quote_list(self._column_types, 's')} from {self._staged_table} as s {filter_sql}"
        )

    def _stage(self, blocks: Iterable[pl.DataFrame]) -> None:
        engine = self._engine
        types = {_ROW_NUMBER: "bigint"} | self._exact_types
        engine.create_table(_EXACT_TABLE, types, [f"primary key ({_ROW_NUMBER})"], temporary=True)
        engine.bulk_load(_EXACT_TABLE, self._with_row_numbers(blocks))
        if self._cast_columns:
            self._cast_staged_rows()
            self._refuse_changed_values()
        if engine.capabilities.must_analyze_temporary_tables:
            engine.execute(f"analyze {self._staged_table}")

    def _with_row_numbers(self, blocks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        offset = 0
        for block in blocks:
            yield block.rename(self._renames).with_columns((pl.int_range(pl.len()) + offset).alias(_ROW_NUMBER))
            offset += block.height

    def _cast_staged_rows(self) -> None:
        """Copy the exact rows into a table that takes its column types and collations from the sink's table."""
        engine = self._engine
        engine.execute(
            f"create temporary table {_CAST_TABLE} as "
            f"select e.{_ROW_NUMBER}, {engine.quote_list(self._column_types, 't')} "
            f"from {_EXACT_TABLE} as e, {self._table.sql} as t where 1 = 0"
        )
        casts = ", ".join(engine.cast_sql(engine.quote(name), self._table.types[name]) for name in self._column_types)
        engine.execute_strict(f"insert into {_CAST_TABLE} select {_ROW_NUMBER}, {casts} from {_EXACT_TABLE}")

    def _refuse_changed_values(self) -> None:
        """Databases round and truncate silently, so each cast value is compared with the exact one."""
        counts_sql = ", ".join(
            f"count(case when {self._differs_sql(name, stored='s', exact='e')} then 1 end)"
            for name in self._cast_columns
        )
        (counts,) = self._engine.query(
            f"select {counts_sql} from {_CAST_TABLE} as s join {_EXACT_TABLE} as e on e.{_ROW_NUMBER} = s.{_ROW_NUMBER}"
        )
        for name, count in zip(self._cast_columns, map(int, counts), strict=True):
            if count:
                raise PlatformError(
                    f"Column {name} is of type {self._table.types[name]} in the table, which would change {count:,} "
                    f"of the values. Make it {self._exact_types[name]}."
                )

    def _refuse_merged_keys(self) -> None:
        """The table's collation may take different keys for equal: two staged ones, or a staged and a stored one."""
        engine = self._engine
        has_text_key = any(self._column_types[name].kind == "string" for name in self._key)
        may_have_other_collation = bool(self._cast_columns) or not engine.capabilities.reports_collations
        if not (has_text_key and may_have_other_collation):
            return
        staged_duplicates = (
            f"select 1 from {self._staged_table} group by {engine.quote_list(self._key)} having count(*) > 1 limit 1"
        )
        key_differs = " or ".join(self._differs_sql(name, stored="t", exact="e") for name in self._key)
        false_matches = (
            f"select 1 from {self._staged_table} as s join {self._table.sql} as t on {engine.key_match_sql(self._key)} "
            f"join {_EXACT_TABLE} as e on e.{_ROW_NUMBER} = s.{_ROW_NUMBER} where {key_differs} limit 1"
        )
        if engine.query(staged_duplicates) or engine.query(false_matches):
            raise PlatformError(
                f"The table takes different values of {', '.join(self._key)} for equal, as with a and A, so rows "
                "would be merged. Give the key a binary collation there."
            )

    def _differs_sql(self, name: str, *, stored: str, exact: str) -> str:
        """`stored` and `exact` are table aliases."""
        column = self._engine.quote(name)
        return self._engine.differs_sql(f"{stored}.{column}", f"{exact}.{column}", self._column_types[name])
