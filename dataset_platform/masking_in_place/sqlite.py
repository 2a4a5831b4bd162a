"""SQLite. Any column can hold any value, so a value's text starts with a letter for its storage class."""

import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import polars as pl

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.db.settings import DatabaseUrl
from dataset_platform.masking_in_place.session import Column, Key, Reference, Shape, frame_of, quote, refusal
from dataset_platform.sources.sql import sqlite
from dataset_platform.sources.sql.reader import TableRef

_INDEXES = """
    select l.name, i.name from pragma_index_list(?) l, pragma_index_info(l.name) i
    where "unique" and origin <> 'pk' and i.name is not null order by 1, seqno
"""
_TRIGGERS = "select name, sql from sqlite_master where type = 'trigger' and tbl_name = ? collate nocase order by 1"
_REFERENCES = """
    select child.name, parent.name, on_update, id, "from", c.name
    from sqlite_master child, pragma_foreign_key_list(child.name) f, sqlite_master parent,
        pragma_table_xinfo(parent.name) c
    where child.type = 'table' and parent.type = 'table' and parent.name = f."table" collate nocase
        and coalesce(c.name = "to" collate nocase, c.pk = seq + 1)
    order by 1, id, seq
"""
_DTYPES: dict[str, pl.DataType] = {
    "DATETIME|TIMESTAMP": pl.Datetime("us"),
    "DATE": pl.Date(),
    "^BOOL": pl.Boolean(),
    "INT": pl.Int64(),
    "BLOB": pl.Binary(),
    "REAL|FLOA|DOUB|DEC|NUMERIC|NUMBER|MONEY": pl.Float64(),
}
_CAUSES = {
    **{"UNIQUE": "unique", "NOTNULL": "null", "FOREIGNKEY": "reference", "DATATYPE": "type", "CONSTRAINT": "check"},
    **{"BUSY": "locked", "LOCKED": "locked", "READONLY": "rights"},
}
_LETTERS = {int: "i", float: "r", str: "t", bytes: "b"}
_READERS: dict[str, Callable[[str], Any]] = {"i": int, "r": float, "t": str, "b": bytes.fromhex}
_MOST_PARAMETERS = 30_000


@dataclass
class Sqlite:
    access: ConnectionContext[SqlConnection]
    connection: sqlite3.Connection
    dialect = "sqlite"

    def tables(self) -> list[TableRef]:
        return sqlite.Sqlite(self.access, self.connection).tables()

    def shape(self, table: TableRef) -> Shape:
        described = self._run(
            'select name, upper(type), "notnull", hidden, pk from pragma_table_xinfo(?)', [table.name]
        )
        columns = {
            n: Column(n, kind, _dtype(kind), not required, hidden > 0) for n, kind, required, hidden, _ in described
        }
        key = [row[0] for row in sorted(described, key=lambda row: row[4]) if row[4]]
        indexes = groupby(self._run(_INDEXES, [table.name]), lambda row: row[0])
        triggers = [name for name, sql in self._run(_TRIGGERS, [table.name]) if not _is_on_delete(sql)]
        nulls = " or ".join(f"{quote(name)} is null" for name in key) or "0"
        has_null = self._run(f"select 1 from {quote(table.name)} where {nulls} limit 1")
        obstacle = "has a null in its primary key" if has_null else None
        return Shape(table, columns, key, [[row[1] for row in rows] for _, rows in indexes], triggers, obstacle)

    def references(self) -> list[Reference]:
        groups = ((same, list(rows)) for same, rows in groupby(self._run(_REFERENCES), lambda row: row[:4]))
        return [
            Reference(("main", child), [r[4] for r in rows], ("main", parent), [r[5] for r in rows], rule == "CASCADE")
            for (child, parent, rule, _), rows in groups
        ]

    @contextmanager
    def transaction(self, *, restoring: bool = False) -> Iterator[None]:
        self._run("begin immediate")
        try:
            self._run("pragma defer_foreign_keys = on")
            yield
            self._run("commit")
        except BaseException:
            with suppress(sqlite3.Error):
                self.connection.rollback()
            raise

    def rows_between(self, shape: Shape, after: Key | None, last: Key | None, most: int | None) -> pl.DataFrame:
        key = _listed(shape.key)
        tests = [f"({key}) {sign} ({_places(len(end))})" for sign, end in ((">", after), ("<=", last)) if end]
        rest = f"{' and '.join(tests) or '1'} order by {key} limit {most or -1}"
        return self._select(shape, rest, [*(after or ()), *(last or ())])

    def rows_like(self, shape: Shape, values: pl.DataFrame) -> pl.DataFrame:
        found = [frame_of([], list(shape.columns))]
        for part in values.iter_slices(_MOST_PARAMETERS // values.width):
            given = ", ".join([f"({_places(part.width)})"] * part.height)
            rest = f"({_listed(part.columns)}) in (select * from (values {given}))"
            found.append(self._select(shape, rest, (value for row in part.iter_rows() for value in row)))
        return pl.concat(found).unique(maintain_order=True)

    def greatest(self, shape: Shape, column: str) -> pl.Series:
        ((value,),) = self._run(f"select max({quote(column)}) from {quote(shape.table.name)}")
        return pl.Series(column, [_text(value)], pl.String)

    def update(self, shape: Shape, rows: pl.DataFrame) -> None:
        """OR ABORT overrides a constraint's ON CONFLICT REPLACE, which would delete the other row."""
        places = {name: f"{quote(name)} = ?{number}" for number, name in enumerate(rows.columns, 1)}
        match = " and ".join(places.pop(name) for name in shape.key)
        self._write(f"update or abort {quote(shape.table.name)} set {', '.join(places.values())} where {match}", rows)

    def insert(self, shape: Shape, rows: pl.DataFrame) -> None:
        into = f"{quote(shape.table.name)} ({_listed(rows.columns)})"
        self._write(f"insert or abort into {into} values ({_places(rows.width)})", rows)

    def _select(self, shape: Shape, rest: str, values: Iterable[str | None]) -> pl.DataFrame:
        statement = f"select {_listed(shape.columns)} from {quote(shape.table.name)} where {rest}"
        rows = self._run(statement, list(map(_value, values)))
        return frame_of([tuple(map(_text, row)) for row in rows], list(shape.columns))

    def _write(self, statement: str, rows: pl.DataFrame) -> None:
        with self._explained():
            self.connection.executemany(statement, (tuple(map(_value, row)) for row in rows.iter_rows()))

    def _run(self, statement: str, parameters: Sequence[Any] = ()) -> list[Any]:
        with self._explained():
            return self.connection.execute(statement, parameters).fetchall()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if not (code := getattr(error, "sqlite_errorname", None)):
                raise self.access.error("a table has text that is not UTF-8, so it cannot be restored") from None
            raise refusal(self.access, next((c for word, c in _CAUSES.items() if word in code), None), code) from None


@contextmanager
def connect(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> Iterator[Sqlite]:
    with sqlite.connection_to(access, address, "rw") as opened:
        opened.set_progress_handler(None, 0)  # its time limit is for one query, and a job has many
        session = Sqlite(access, opened)
        for setting in ("foreign_keys = on", "secure_delete = on", "synchronous = full"):
            session._run(f"pragma {setting}")
        yield session


def _dtype(declared: str) -> pl.DataType:
    return next((dtype for words, dtype in _DTYPES.items() if re.search(words, declared)), pl.String())


def _is_on_delete(trigger: str) -> bool:
    return not re.search(r"(?i)\b(?:update\s+(?:on|of)|insert\s+on)\b|/\*|--", trigger)


def _text(value: Any) -> str | None:
    return None if value is None else _LETTERS[type(value)] + (value.hex() if type(value) is bytes else str(value))


def _value(text: str | None) -> Any:
    return None if text is None else _READERS[text[0]](text[1:])


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(quote, names))


def _places(count: int) -> str:
    return ", ".join("?" * count)
