"""A sink's table, and the changes of its columns.

Puts rows into a table: straight in, or by way of temporary tables that show what it would change or merge.
"""

import hashlib
from collections.abc import Iterable, Iterator

import polars as pl

from dataset_platform.db.engine import WritableEngine
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import Columns
from dataset_platform.sinks.bookkeeping import MARK_PREFIX, SinkRecord, new_mark
from dataset_platform.sinks.target import SinkTarget
from dataset_platform.store.reports.report import RowCounts


class SinkTable:
    def __init__(self, writer: WritableEngine, target: SinkTarget) -> None:
        self._writer, self._target = writer, target
        *schema, self.name = [target.table] if writer.dialect == "sqlite" else target.table.split(".", 1)
        self.schema = schema[0] if schema else None
        self.sql = self._own_sql = writer.quote_table(self.name, self.schema)
        """Where the rows go."""
        self.types: dict[str, str] = {}
        self._existed = False
        self.was_created_by_a_sink = False
        digest = hashlib.sha256(self.name.encode()).hexdigest()[:16]
        self._new, self._old = (f"_dsp_{age}_{digest}" for age in ("new", "old"))

    def lock_and_describe(self) -> frozenset[str] | None:
        """Waits for other pushes to it. Returns its constraints, if it exists."""
        writer = self._writer
        writer.advisory_lock(self.name)
        self.drop_leftovers()
        if (stored := writer.describe(self.name, self.schema)) is None:
            return None
        if not stored.can_roll_back:
            raise PlatformError(
                f"The {self._target.display_name} has no transactions. Make it a table of engine InnoDB."
            )
        self.types = stored.types
        self._existed = True
        self.was_created_by_a_sink = any(name.startswith(MARK_PREFIX) for name in stored.constraints)
        return stored.constraints

    def column_for(self, name: str) -> str | None:
        alike = (other for other in self.types if other.lower() == name)
        return name if name in self.types else next(alike, None)

    def create(self, types: dict[str, str]) -> str:
        """Instead of the one that there may be. Returns its mark. Where DDL commits, it waits for `publish`."""
        writer, mark = self._writer, new_mark()
        if writer.ddl_commits:
            self.sql = writer.quote_table(self._new, self.schema)
        elif self.types:
            writer.execute(f"drop table {self.sql}")
        writer.create_table(self.sql, types, [f"constraint {mark} check (1 = 1)", *self._primary_key(mark)])
        self.types = dict(types)
        return mark

    def reshape(self, types: dict[str, str], before: SinkRecord) -> str:
        """Of a table of ours that is to be emptied. On PostgreSQL it stays the same, with its grants and views."""
        writer = self._writer
        if writer.dialect != "postgres":
            return self.create(types)
        changes = [f"drop constraint if exists {before.mark}_key"]
        for name in (name for name in before.types if name in self.types):
            if name not in types:
                changes.append(f"drop column {writer.quote(name)}")
                continue
            if name in before.key:
                changes.append(f"alter column {writer.quote(name)} drop not null")
            if before.types[name] != types[name]:
                changes.append(f"alter column {writer.quote(name)} type {types[name]} using null")
                self.types[name] = types[name]
        writer.execute(f"delete from {self.sql}")
        self.add_columns(types)
        for change in (*changes, *(f"add {key}" for key in self._primary_key(before.mark))):
            writer.execute(f"alter table {self.sql} {change}")
        return before.mark

    def add_columns(self, types: dict[str, str]) -> dict[str, str]:
        missing = {name: kind for name, kind in types.items() if not self.column_for(name)}
        for change in [f"add column {self._writer.quote(name)} {kind}" for name, kind in missing.items()]:
            self._writer.execute(f"alter table {self.sql} {change}")
        self.types |= missing
        return missing

    @property
    def is_waiting(self) -> bool:
        return self.sql != self._own_sql

    def publish(self) -> None:
        """Commits, and then swaps the tables in one step. The mark tells which record is true of the one in place."""
        writer, moves = self._writer, [f"{self.sql} to {self._own_sql}"]
        if self._existed:  # a table that somebody has created meanwhile makes the rename fail
            moves.insert(0, f"{self._own_sql} to {writer.quote_table(self._old, self.schema)}")
        writer.execute(f"rename table {', '.join(moves)}")
        self.sql = self._own_sql
        self.drop_leftovers()

    def drop_leftovers(self) -> None:
        writer = self._writer
        for name in (self._new, self._old) if writer.ddl_commits else ():
            if writer.describe(name, self.schema):
                writer.execute(f"drop table {writer.quote_table(name, self.schema)}")

    def _primary_key(self, mark: str) -> list[str]:
        key = self._target.key
        return [f"constraint {mark}_key primary key ({self._writer.quote_list(key)})"] if key else []


EXACT, FITTED, ROW = "_dsp_exact", "_dsp_fitted", "_dsp_row"
WITHDRAWN = "_dsp_withdrawn"


class SinkWriter:
    def __init__(self, writer: WritableEngine, table: SinkTable, columns: Columns, key: list[str]) -> None:
        self._writer, self._table, self._sql = writer, table, table.sql
        self._names = {name: table.column_for(name) or name for name in columns}
        self._types = {self._names[name]: column.stored_type for name, column in columns.items()}
        self._key = [self._names[name] for name in key]
        self._exact = {n: writer.sql_type(kind, len(key) * (n in self._key)) for n, kind in self._types.items()}
        self._narrow = [name for name, kind in self._exact.items() if table.types[name] != kind]
        self._staged = FITTED if self._narrow else EXACT

    def insert(self, blocks: Iterable[pl.DataFrame]) -> RowCounts:
        if not self._narrow:
            return RowCounts(
                inserted=self._writer.bulk_load(self._sql, (block.rename(self._names) for block in blocks))
            )
        self._stage(blocks)
        return RowCounts(inserted=self._insert_staged())

    def merge(self, blocks: Iterable[pl.DataFrame], *, inserts: bool) -> RowCounts:
        writer = self._writer
        self._stage(blocks)
        self._check_keys()
        others = [name for name in self._types if name not in self._key]
        updated = writer.update_from(self._sql, self._staged, self._key, others) if others else 0
        is_new = (
            f"left join {self._sql} as t on {writer.key_match_sql(self._key)} where "
            f"t.{writer.quote(self._key[0])} is null"
        )
        return RowCounts(updated=updated, inserted=self._insert_staged(is_new) if inserts else 0)

    def delete_keys(self, keys: Iterable[pl.DataFrame]) -> int:
        writer, key = self._writer, self._key
        types = {name: self._exact[name] for name in key}
        writer.create_table(WITHDRAWN, types, [f"primary key ({writer.quote_list(key)})"], temporary=True)
        if not writer.bulk_load(WITHDRAWN, (block.rename(self._names, strict=False) for block in keys)):
            return 0
        listed = writer.quote_list(key)
        return writer.execute(f"delete from {self._sql} where ({listed}) in (select {listed} from {WITHDRAWN})")

    def _insert_staged(self, condition: str = "") -> int:
        writer = self._writer
        rows = f"select {writer.quote_list(self._types, 's')} from {self._staged} as s {condition}"
        return writer.execute(f"{writer.insert} into {self._sql} ({writer.quote_list(self._types)}) {rows}")

    def _stage(self, blocks: Iterable[pl.DataFrame]) -> None:
        writer = self._writer
        writer.create_table(EXACT, {ROW: "bigint"} | self._exact, [f"primary key ({ROW})"], temporary=True)
        writer.bulk_load(EXACT, self._numbered(blocks))
        if self._narrow:
            self._fit()
        if writer.dialect == "postgres":  # nothing else gathers statistics of a temporary table
            writer.execute(f"analyze {self._staged}")

    def _numbered(self, blocks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        start = 0
        for block in blocks:
            yield block.rename(self._names).with_columns((pl.int_range(pl.len()) + start).alias(ROW))
            start += block.height

    def _fit(self) -> None:
        """Databases round and cut values without a word. So copy them into the table's types, and compare."""
        writer, stored = self._writer, self._table.types
        shape = f"select s.{ROW}, {writer.quote_list(self._types, 't')} from {EXACT} as s, {self._sql} as t where 1 = 0"
        writer.execute(f"create temporary table {FITTED} as {shape}")
        values = ", ".join(writer.cast_sql(writer.quote(name), stored[name]) for name in self._types)
        writer.execute(f"insert into {FITTED} select {ROW}, {values} from {EXACT}")
        counts = ", ".join(f"count(case when {self._differs('f', name)} then 1 end)" for name in self._narrow)
        (found,) = writer.query(f"select {counts} from {FITTED} as f join {EXACT} as e on e.{ROW} = f.{ROW}")
        for name, count in zip(self._narrow, found, strict=True):
            if count:
                raise PlatformError(
                    f"Column {name} is of type {stored[name]} in the table, which would change {count:,} of the "
                    f"values. Make it {self._exact[name]}."
                )

    def _check_keys(self) -> None:
        """A collation may take different keys for the same."""
        writer, key = self._writer, self._key
        if not any(self._types[name].kind == "string" for name in key) or not (
            self._narrow or writer.dialect == "sqlite"  # it does not tell a column's collation
        ):
            return
        pairs = f"{self._staged} as s join {self._sql} as t on {writer.key_match_sql(key)}"
        other = "e" if self._narrow else "s"
        pairs += f" join {EXACT} as e on e.{ROW} = s.{ROW}" * bool(self._narrow)
        is_other = " or ".join(self._differs("t", name, other) for name in key)
        repeats = f"select 1 from {self._staged} group by {writer.quote_list(key)} having count(*) > 1 limit 1"
        if writer.query(repeats) or writer.query(f"select 1 from {pairs} where {is_other} limit 1"):
            raise PlatformError(
                f"The table takes different values of {', '.join(key)} for the same, as with a and A, so rows would "
                "be merged. Give the key a binary collation there."
            )

    def _differs(self, alias: str, name: str, exact: str = "e") -> str:
        column = self._writer.quote(name)
        return self._writer.differs_sql(f"{alias}.{column}", f"{exact}.{column}", self._types[name])
