"""A sink's table, and the changes of its columns."""

import hashlib

from dataset_platform.delivery.sinks.bookkeeping import MARK_PREFIX, SinkRecord, new_mark
from dataset_platform.delivery.sinks.databases.writer import WritableEngine
from dataset_platform.delivery.sinks.target import SinkTarget
from dataset_platform.errors import PlatformError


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
