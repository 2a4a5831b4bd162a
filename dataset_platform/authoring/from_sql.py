"""The column type that holds every value of a SQL type.

A dataset declared from a CREATE TABLE statement, in any common SQL dialect.
"""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import SqlglotError

from dataset_platform.authoring.new_dataset import NewDataset, default_name
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.schema import types
from dataset_platform.schema.names import column_name, unique_name
from dataset_platform.schema.types import BOOLEAN, STRING, ColumnType, parse_literal

_SIZED_TEXT = "CHAR NCHAR VARCHAR NVARCHAR BPCHAR"
_OTHER_TEXT = "TEXT TINYTEXT MEDIUMTEXT LONGTEXT UUID ENUM SET JSON JSONB XML INET TIME TIMETZ INTERVAL"
_BY_NAME = {
    name: column_type
    for column_type, names in {
        types.STRING: f"{_SIZED_TEXT} {_OTHER_TEXT}",
        types.INTEGER: "TINYINT UTINYINT SMALLINT USMALLINT MEDIUMINT UMEDIUMINT INT SERIAL SMALLSERIAL YEAR",
        types.LONG: "UINT BIGINT BIGSERIAL",
        types.decimal_type(20, 0): "UBIGINT",
        types.decimal_type(19, 4): "MONEY SMALLMONEY",
        types.DOUBLE: "FLOAT DOUBLE",  # FLOAT has 64 bits in some databases and 32 in others
        types.BOOLEAN: "BOOLEAN",
        types.DATE: "DATE",
        types.TIMESTAMP: "TIMESTAMP TIMESTAMPNTZ DATETIME DATETIME2 SMALLDATETIME",
        types.TIMESTAMP_TZ: "TIMESTAMPTZ TIMESTAMPLTZ",
        types.BINARY: "BINARY VARBINARY BLOB TINYBLOB MEDIUMBLOB LONGBLOB IMAGE ROWVERSION",
    }.items()
    for name in names.split()
}


def _map_sql_type(sql: exp.DataType, dialect: str) -> tuple[ColumnType | None, int | None]:
    """The type, if there is one, and for text its greatest length."""
    name = sql.this.name
    sizes = [int(size.name) for size in sql.expressions if size.name.isdecimal()]
    if name in ("DECIMAL", "UDECIMAL"):
        scale = sizes[1] if sizes[1:] else 0
        is_held = bool(sizes) and scale <= sizes[0] <= types.MAX_PRECISION
        return (types.decimal_type(sizes[0], scale) if is_held else None), None
    if (name == "BIT" and sizes in ([], [1])) or (name == "TINYINT" and sizes == [1]):
        return types.BOOLEAN, None
    if name == "DATE" and dialect == "oracle":
        return types.TIMESTAMP, None
    if name == "INT" and dialect in ("sqlite", "snowflake", "oracle"):
        return types.LONG, None
    if name == "ARRAY" and sql.expressions and (element := _map_sql_type(sql.expressions[0], dialect)[0]):
        return ColumnType("array", children=(element,)), None
    return _BY_NAME.get(name), (sizes[0] if sizes and name in _SIZED_TEXT.split() else None)


_CREATE = re.compile(r"(?im)(?:^|(?<=;))[ \t]*create\s+(?:\w+\s+){0,3}?table\b")
_AFTERWARDS = re.compile(r"(?is)\b(?:alter\s+table|comment\s+on)\s(?:[^;']|'[^']*')*")
_HINTS = {
    "mysql": r"`|\bauto_increment\b|\bengine\s*=|\bunsigned\b",
    "tsql": r"\[\w[^\]]*\]|\bnvarchar\b|\bdatetime2\b|\bidentity\s*\(|^GO\b",
    "oracle": r"\bvarchar2\b",
    "snowflake": r"\btimestamp_[nl]?tz\b|\bvariant\b|\bnumber\b",
}


def dataset_from_sql(dataset: NewDataset, path: Path, table: str | None, encoding: str) -> NewDataset:
    try:
        sql = path.read_text(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        raise PlatformError(
            f"{path.name} is not {encoding} text. Give its encoding as in --set encoding=utf-16."
        ) from None
    sql = re.sub(r"(?s)('(?:[^']|'')*')|--[^\n]*|/\*.*?\*/", lambda found: found[1] or "\n" * found[0].count("\n"), sql)
    logging.getLogger("sqlglot").setLevel(logging.ERROR)
    hinted = [dialect for dialect, hint in _HINTS.items() if re.search(hint, sql, re.I | re.M)]
    dialects = list(dict.fromkeys([*hinted, "postgres", "sqlite", *_HINTS, "spark"]))
    tables = list(_tables(sql, dialects, path.name, table or dataset.id))
    if not tables:
        raise PlatformError(f"{path.name} has no CREATE TABLE statement with columns.")
    names = [".".join(part.name for part in schema.this.parts) for schema, _ in tables]
    wanted = (table or dataset.id).lower()
    chosen = [n for n, name in enumerate(names) if wanted in (name.lower(), name.lower().rpartition(".")[2])]
    if len(chosen) != 1 and (table or len(tables) > 1):
        raise ConfigError(f"{path.name} creates {', '.join(names)}. Choose one with --table.")
    schema, dialect = tables[chosen[0] if chosen else 0]
    _declare(dataset, schema, list(_statements_about(sql, dialect, schema.this)), dialect)
    return dataset


def _tables(sql: str, dialects: list[str], file: str, wanted: str) -> Iterator[tuple[exp.Schema, str]]:
    starts = [found.start() for found in _CREATE.finditer(sql)]
    for start, end in zip(starts, [*starts[1:], len(sql)], strict=False):
        parsed = ((_schema(sql[start:end], dialect), dialect) for dialect in dialects)
        if found := next(((schema, dialect) for schema, dialect in parsed if schema), None):
            yield found
        elif len(starts) <= 2 or wanted.lower() in sql[start:end].partition("(")[0].lower():
            raise PlatformError(f"{file}, line {sql.count(chr(10), 0, start) + 1}: this CREATE TABLE cannot be read.")


def _schema(statement: str, dialect: str) -> exp.Schema | None:
    """Parses up to the end of the columns only: what follows is where dialects differ most."""
    statement = re.sub(r"(?is)\s*WITH\s*\(\s*PAD_INDEX[^)]*\)(?:\s*ON\s*\[\w+\])?", "", statement)
    if dialect == "oracle":
        statement = re.sub(r"(?s)\s+USING INDEX\b.*?\bENABLE\b|\s+ENABLE\b", "", statement).replace("(*,", "(38,")
        statement = re.sub(r"NUMBER\(\d+,-\d+\)", "NUMBER(38,0)", statement)
    with suppress(SqlglotError):
        depth = 0
        for token in sqlglot.tokenize(re.split(r"(?m)(?<=;)\s*$", statement)[0], dialect):
            depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
            if token.token_type == TokenType.R_PAREN and depth == 0:
                schema = sqlglot.parse_one(statement[: token.end + 1], dialect).this
                return schema if isinstance(schema, exp.Schema) else None
    return None


def _statements_about(sql: str, dialect: str, table: exp.Table) -> Iterator[Any]:
    """Dumps give keys and comments after the table."""
    for found in _AFTERWARDS.finditer(re.sub(r"(?m)^GO\b", ";", sql)):
        with suppress(SqlglotError):
            statement = sqlglot.parse_one(found[0], dialect)
            target = statement.this
            owner = target.table if isinstance(target, exp.Column) else getattr(target, "name", "")
            if owner.lower() == table.name.lower() and getattr(target, "db", "") in ("", table.db):
                yield statement


def _declare(dataset: NewDataset, schema: exp.Schema, afterwards: list[Any], dialect: str) -> None:
    columns: dict[str, dict[str, Any]] = {}
    names: dict[str, str] = {}
    key: list[str] = []
    added = [column for s in afterwards for column in s.args.get("actions") or () if isinstance(column, exp.ColumnDef)]
    for definition in (*schema.expressions, *added):
        if isinstance(definition, exp.ColumnDef | exp.Identifier):
            name = unique_name(column_name(definition.name) or "column", columns)
            names[definition.name.lower()], columns[name] = name, _column(definition, dialect, dataset.notes)
            if column_name(definition.name) != name:
                columns[name]["from"] = definition.name
            key += [name] if definition.find(exp.PrimaryKeyColumnConstraint) else []

    def named(parts: list[Any]) -> list[str]:
        found = (part.find(exp.Identifier) for part in parts)
        return [names[part.name.lower()] for part in found if part and part.name.lower() in names]

    description = None
    for statement in (schema, *afterwards):
        for primary in statement.find_all(exp.PrimaryKey):
            key = named(primary.expressions)
        for clustered in statement.find_all(exp.ClusteredColumnConstraint, exp.NonClusteredColumnConstraint):
            key = (
                named(clustered.this)
                if clustered.parent and clustered.parent.find(exp.PrimaryKeyColumnConstraint)
                else key
            )
        for unique in statement.find_all(exp.UniqueColumnConstraint):
            if unique.this is not None and len(only := named(unique.this.expressions)) == 1:
                columns[only[0]]["unique"] = True
        if isinstance(statement, exp.Comment) and not isinstance(statement.this, exp.Column):
            description = statement.expression.name
        elif isinstance(statement, exp.Comment) and statement.this.name.lower() in names:
            columns[names[statement.this.name.lower()]]["description"] = statement.expression.name
    for name in key:
        columns[name].pop("default", None)
    load = {"key": key} if key else {}
    dataset.settings = {"name": default_name(dataset.id), "description": description, "columns": columns, "load": load}


def _column(definition: Any, dialect: str, notes: list[str]) -> dict[str, Any]:
    declared: dict[str, Any] = {}
    sql_type = definition.args.get("kind")
    kind, length = _map_sql_type(sql_type, dialect) if sql_type else (None, None)
    if kind:
        declared["type"] = str(kind)
    elif sql_type:
        notes.append(f"{definition.name}: {sql_type.sql(dialect)} has no fixed counterpart, so its values will decide.")
    if length:
        declared["max_length"] = length
    for constraint in (each.args.get("kind") for each in definition.args.get("constraints") or ()):
        if isinstance(constraint, exp.NotNullColumnConstraint) and not constraint.args.get("allow_null"):
            declared["nullable"] = False
        elif isinstance(constraint, exp.UniqueColumnConstraint):
            declared["unique"] = True
        elif isinstance(constraint, exp.CommentColumnConstraint):
            declared["description"] = constraint.this.name
        elif isinstance(constraint, exp.DefaultColumnConstraint) and not isinstance(constraint.this, exp.Null):
            if (default := _constant(constraint.this, kind or STRING)) is None:
                notes.append(
                    f"{definition.name}: the default {constraint.this.sql(dialect)} is no constant, and was left out."
                )
            else:
                declared["default"] = default
    if "default" not in declared and definition.find(exp.DefaultColumnConstraint):
        declared.pop("nullable", None)  # the database would have filled it
    return declared


def _constant(value: Any, kind: ColumnType) -> str | None:
    while isinstance(value, exp.Paren | exp.Cast):
        value = value.this
    sign, value = ("-", value.this) if isinstance(value, exp.Neg) else ("", value)
    if not isinstance(value, exp.Literal | exp.Boolean | exp.National):
        return None
    text = sign + (str(value.this).lower() if isinstance(value, exp.Boolean) else value.name)
    text = {"0": "false", "1": "true"}.get(text, text) if kind == BOOLEAN else text
    try:
        parse_literal(text, kind)
    except ValueError:
        return None
    return text
