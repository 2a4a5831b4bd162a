"""Describes a new dataset from a CREATE TABLE statement, such as a schema dump in any common SQL dialect."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import SqlglotError

from dataset_platform.authoring.new_dataset import NewDataset, default_name
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.schema import types
from dataset_platform.schema.names import column_name, unique_name
from dataset_platform.schema.types import ColumnType, parse_literal

_STRING_OR_COMMENT = re.compile(r"(?s)('(?:[^']|'')*')|--[^\n]*|/\*.*?\*/")
_CREATE_TABLE = re.compile(r"(?im)(?:^|(?<=;))[ \t]*create\s+(?:\w+\s+){0,3}?table\b")
_ALTER_OR_COMMENT = re.compile(r"(?is)\b(?:alter\s+table|comment\s+on)\s(?:[^;']|'[^']*')*")
_DIALECT_HINTS = {
    "mysql": r"`|\bauto_increment\b|\bengine\s*=|\bunsigned\b",
    "tsql": r"\[\w[^\]]*\]|\bnvarchar\b|\bdatetime2\b|\bidentity\s*\(|^GO\b",
    "oracle": r"\bvarchar2\b",
    "snowflake": r"\btimestamp_[nl]?tz\b|\bvariant\b|\bnumber\b",
}
"""Syntax that suggests a dialect. The suggested dialects are tried first."""

_SIZED_TEXT_TYPES = "CHAR NCHAR VARCHAR NVARCHAR BPCHAR"
_OTHER_TEXT_TYPES = "TEXT TINYTEXT MEDIUMTEXT LONGTEXT UUID ENUM SET JSON JSONB XML INET TIME TIMETZ INTERVAL"
_SQL_TYPES_BY_COLUMN_TYPE = {
    types.STRING: f"{_SIZED_TEXT_TYPES} {_OTHER_TEXT_TYPES}",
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
}
"""The SQL types, by sqlglot's names, whose values each column type can hold."""


class _CreateTable(NamedTuple):
    """A parsed CREATE TABLE statement, and the dialect in which it parsed."""

    schema: exp.Schema
    dialect: str

    @property
    def name(self) -> str:
        return ".".join(part.name for part in self.schema.this.parts)

    def is_named(self, name: str) -> bool:
        """With or without the table's schema, ignoring case."""
        return name.lower() in (self.name.lower(), self.name.lower().rpartition(".")[2])


def dataset_from_sql(dataset: NewDataset, path: Path, table: str | None, encoding: str) -> NewDataset:
    """Fills in the dataset's columns, key and descriptions. Of several tables, it takes `table` or the dataset's id."""
    sql = _read_without_comments(path, encoding)
    wanted_name = table or dataset.id
    with _without_sqlglot_warnings():
        tables = list(_parse_tables(sql, path.name, wanted_name))
        if not tables:
            raise PlatformError(f"{path.name} has no CREATE TABLE statement with columns.")
        matches = [candidate for candidate in tables if candidate.is_named(wanted_name)]
        if len(matches) != 1 and (table or len(tables) > 1):
            names = ", ".join(candidate.name for candidate in tables)
            raise ConfigError(f"{path.name} creates {names}. Choose one with --table.")
        chosen = matches[0] if matches else tables[0]
        _fill_settings(dataset, chosen, list(_later_statements(sql, chosen)))
    return dataset


# Finding and parsing the statements


def _read_without_comments(path: Path, encoding: str) -> str:
    """Each comment is replaced by its line breaks, so that line numbers stay right."""
    try:
        sql = path.read_text(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        raise PlatformError(
            f"{path.name} is not {encoding} text. Give its encoding as in --set encoding=utf-16."
        ) from None
    return _STRING_OR_COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), sql)


@contextmanager
def _without_sqlglot_warnings() -> Iterator[None]:
    """sqlglot warns of each statement that it does not support, and trying dialects in turn meets many."""
    logger = logging.getLogger("sqlglot")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _parse_tables(sql: str, file: str, wanted_name: str) -> Iterator[_CreateTable]:
    """In a dump of many tables, one that does not parse is skipped, unless it may be the wanted one."""
    hinted = [dialect for dialect, hint in _DIALECT_HINTS.items() if re.search(hint, sql, re.I | re.M)]
    dialects = list(dict.fromkeys([*hinted, "postgres", "sqlite", *_DIALECT_HINTS, "spark"]))
    starts = [match.start() for match in _CREATE_TABLE.finditer(sql)]
    for start, end in zip(starts, [*starts[1:], len(sql)], strict=False):
        statement = sql[start:end]
        for dialect in dialects:
            if schema := _parse_columns(statement, dialect):
                yield _CreateTable(schema, dialect)
                break
        else:
            if len(starts) <= 2 or wanted_name.lower() in statement.partition("(")[0].lower():
                line = sql.count("\n", 0, start) + 1
                raise PlatformError(f"{file}, line {line}: this CREATE TABLE cannot be read.")


def _parse_columns(statement: str, dialect: str) -> exp.Schema | None:
    """Parses only up to the end of the column list, since the options after it are where dialects differ most."""
    # sqlglot cannot parse the index options and some number types in the dumps of SQL Server and Oracle.
    statement = re.sub(r"(?is)\s*WITH\s*\(\s*PAD_INDEX[^)]*\)(?:\s*ON\s*\[\w+\])?", "", statement)
    if dialect == "oracle":
        statement = re.sub(r"(?s)\s+USING INDEX\b.*?\bENABLE\b|\s+ENABLE\b", "", statement).replace("(*,", "(38,")
        statement = re.sub(r"NUMBER\(\d+,-\d+\)", "NUMBER(38,0)", statement)
    first_statement = re.split(r"(?m)(?<=;)\s*$", statement)[0]
    with suppress(SqlglotError):
        depth = 0
        for token in sqlglot.tokenize(first_statement, dialect):
            if token.token_type == TokenType.L_PAREN:
                depth += 1
            elif token.token_type == TokenType.R_PAREN:
                depth -= 1
                if depth == 0:
                    schema = sqlglot.parse_one(statement[: token.end + 1], dialect).this
                    return schema if isinstance(schema, exp.Schema) else None
    return None


def _later_statements(sql: str, table: _CreateTable) -> Iterator[Any]:
    """The table's ALTER TABLE and COMMENT ON statements, in which dumps give keys and comments."""
    name = table.schema.this
    for match in _ALTER_OR_COMMENT.finditer(re.sub(r"(?m)^GO\b", ";", sql)):
        with suppress(SqlglotError):
            statement = sqlglot.parse_one(match[0], table.dialect)
            target = statement.this
            target_table = target.table if isinstance(target, exp.Column) else getattr(target, "name", "")
            if target_table.lower() == name.name.lower() and getattr(target, "db", "") in ("", name.db):
                yield statement


# From the statements to settings


def _fill_settings(dataset: NewDataset, table: _CreateTable, later_statements: list[Any]) -> None:
    definitions = [item for item in table.schema.expressions if isinstance(item, exp.ColumnDef | exp.Identifier)]
    for statement in later_statements:
        definitions += [action for action in statement.args.get("actions") or () if isinstance(action, exp.ColumnDef)]

    columns: dict[str, dict[str, Any]] = {}
    names_by_sql_name: dict[str, str] = {}
    key: list[str] = []
    for definition in definitions:
        name = unique_name(column_name(definition.name) or "column", columns)
        names_by_sql_name[definition.name.lower()] = name
        columns[name] = _column_settings(definition, table.dialect, dataset.notes)
        if column_name(definition.name) != name:
            columns[name]["from"] = definition.name
        if definition.find(exp.PrimaryKeyColumnConstraint):
            key.append(name)

    description = None
    for statement in (table.schema, *later_statements):
        for key_parts in _primary_keys(statement):
            key = _column_names(key_parts, names_by_sql_name)
        for unique in statement.find_all(exp.UniqueColumnConstraint):
            unique_names = _column_names(unique.this.expressions, names_by_sql_name) if unique.this is not None else []
            if len(unique_names) == 1:
                columns[unique_names[0]]["unique"] = True
        if isinstance(statement, exp.Comment):
            if not isinstance(statement.this, exp.Column):
                description = statement.expression.name
            elif commented := names_by_sql_name.get(statement.this.name.lower()):
                columns[commented]["description"] = statement.expression.name
    for name in key:
        columns[name].pop("default", None)  # a key cannot have one
    dataset.settings = {
        "name": default_name(dataset.id),
        "description": description,
        "columns": columns,
        "load": {"key": key} if key else {},
    }


def _primary_keys(statement: Any) -> Iterator[list[Any]]:
    """The column lists of table-level PRIMARY KEY constraints, including SQL Server's CLUSTERED ones."""
    for primary_key in statement.find_all(exp.PrimaryKey):
        yield primary_key.expressions
    for index in statement.find_all(exp.ClusteredColumnConstraint, exp.NonClusteredColumnConstraint):
        if index.parent and index.parent.find(exp.PrimaryKeyColumnConstraint):
            yield index.this


def _column_names(parts: list[Any], names_by_sql_name: dict[str, str]) -> list[str]:
    """Our names for the columns that a constraint lists."""
    identifiers = filter(None, (part.find(exp.Identifier) for part in parts))
    sql_names = [identifier.name.lower() for identifier in identifiers]
    return [names_by_sql_name[name] for name in sql_names if name in names_by_sql_name]


def _column_settings(definition: Any, dialect: str, notes: list[str]) -> dict[str, Any]:
    """The YAML of one column. What cannot be carried over is added to `notes`."""
    settings: dict[str, Any] = {}
    sql_type = definition.args.get("kind")
    column_type = _column_type(sql_type, dialect) if sql_type else None
    if column_type:
        settings["type"] = str(column_type)
    elif sql_type:
        notes.append(f"{definition.name}: {sql_type.sql(dialect)} has no fixed counterpart, so its type is inferred.")
    if sql_type and (max_length := _max_length(sql_type)):
        settings["max_length"] = max_length

    for wrapper in definition.args.get("constraints") or ():
        constraint = wrapper.args.get("kind")
        if isinstance(constraint, exp.NotNullColumnConstraint) and not constraint.args.get("allow_null"):
            settings["nullable"] = False
        elif isinstance(constraint, exp.UniqueColumnConstraint):
            settings["unique"] = True
        elif isinstance(constraint, exp.CommentColumnConstraint):
            settings["description"] = constraint.this.name
        elif isinstance(constraint, exp.DefaultColumnConstraint) and not isinstance(constraint.this, exp.Null):
            default = _constant_text(constraint.this, column_type or types.STRING)
            if default is None:
                expression = constraint.this.sql(dialect)
                notes.append(f"{definition.name}: the default {expression} is not a constant, and was left out.")
            else:
                settings["default"] = default
    if "default" not in settings and definition.find(exp.DefaultColumnConstraint):
        settings.pop("nullable", None)  # the database would have filled in missing values, and we cannot
    return settings


def _constant_text(value: Any, column_type: ColumnType) -> str | None:
    """A DEFAULT expression as a YAML literal, or None unless it is a constant of the column's type."""
    while isinstance(value, exp.Paren | exp.Cast):
        value = value.this
    sign = ""
    if isinstance(value, exp.Neg):
        sign = "-"
        value = value.this
    if not isinstance(value, exp.Literal | exp.Boolean | exp.National):
        return None
    text = sign + (str(value.this).lower() if isinstance(value, exp.Boolean) else value.name)
    if column_type == types.BOOLEAN:
        text = {"0": "false", "1": "true"}.get(text, text)
    try:
        parse_literal(text, column_type)
    except ValueError:
        return None
    return text


def _column_type(sql_type: exp.DataType, dialect: str) -> ColumnType | None:
    """The column type that holds every value of a SQL type, or None if there is none."""
    name = sql_type.this.name
    sizes = _sizes(sql_type)
    if name in ("DECIMAL", "UDECIMAL"):
        if not sizes:
            return None
        precision = sizes[0]
        scale = sizes[1] if len(sizes) > 1 else 0
        return types.decimal_type(precision, scale) if scale <= precision <= types.MAX_PRECISION else None
    if (name == "BIT" and sizes in ([], [1])) or (name == "TINYINT" and sizes == [1]):
        return types.BOOLEAN
    if name == "DATE" and dialect == "oracle":
        return types.TIMESTAMP
    if name == "INT" and dialect in ("sqlite", "snowflake", "oracle"):
        return types.LONG
    if name == "ARRAY" and sql_type.expressions:
        element_type = _column_type(sql_type.expressions[0], dialect)
        return ColumnType("array", children=(element_type,)) if element_type else None
    for column_type, sql_names in _SQL_TYPES_BY_COLUMN_TYPE.items():
        if name in sql_names.split():
            return column_type
    return None


def _max_length(sql_type: exp.DataType) -> int | None:
    sizes = _sizes(sql_type)
    return sizes[0] if sizes and sql_type.this.name in _SIZED_TEXT_TYPES.split() else None


def _sizes(sql_type: exp.DataType) -> list[int]:
    """The numbers in the type's parentheses."""
    return [int(size.name) for size in sql_type.expressions if size.name.isdecimal()]
