"""The writer of SQL scripts, with each database's types and literals.

A script creates a table and inserts the rows in one transaction, so that a truncated script inserts none. Text that a
server mode or a command-line client could read in two ways is escaped so that it has only one reading.

sqlglot quotes the names. Literals are Polars expressions instead, because sqlglot would take a call per value.
"""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from dataset_platform.errors import ConfigError
from dataset_platform.exports.extract import Extract, ValueLimit, check_limits
from dataset_platform.exports.settings import DialectName, ExportSettings
from dataset_platform.schema.types import ColumnType
from dataset_platform.schema.value_text import as_text, enclose, join_rows, spell_infinity
from dataset_platform.text import quoted

MAX_STATEMENT_ROWS = 1000
"""SQL Server's limit for one INSERT."""
MAX_STATEMENT_BYTES = 256 * 1024

ExprFunction = Callable[[pl.Expr], pl.Expr]


def write_sql(extract: Extract, settings: ExportSettings) -> Iterator[bytes]:
    """Raises at once for a name or a value that the database cannot hold."""
    dialect = DIALECTS[settings.dialect]
    table = settings.table or extract.dataset_id
    if not dialect.name_fits(table):
        raise ConfigError(f"The name {quoted(table)} is too long for {dialect.title}. Set another table name.")
    limits = {}
    for name, column in extract.columns.items():
        if not dialect.name_fits(name):
            raise ConfigError(f"The name of column {name} is too long for {dialect.title}. Leave the column out.")
        if limit := dialect.value_limits.get(column.stored_type.kind):
            limits[name] = ValueLimit(limit.is_broken, f"{dialect.title} {limit.reason}")
    check_limits(limits, extract)
    return _script(extract, dialect, dialect.quote(table), create_table=settings.create_table)


def _script(extract: Extract, dialect: "ScriptDialect", table: str, *, create_table: bool) -> Iterator[bytes]:
    types = {name: column.stored_type for name, column in extract.columns.items()}
    create = ""
    if create_table:
        definitions = ",\n".join(f"  {dialect.quote(name)} {dialect.sql_type(types[name])}" for name in types)
        create = f"CREATE TABLE {table} (\n{definitions}\n){dialect.table_options};\n"
    begin = f"{dialect.begin};\n"
    start = begin + create if dialect.creates_in_transaction else create + begin
    yield f"{dialect.preamble}{start}".encode()
    insert = f"INSERT INTO {table} ({', '.join(map(dialect.quote, types))}) VALUES\n"
    literals = [dialect.literal(pl.col(name), types[name]).fill_null("NULL") for name in types]
    row = enclose("(", pl.concat_str(literals, separator=", "), ")").alias("row")
    for block in extract.blocks():
        yield _insert_statements(block.select(row), insert)
    yield b"COMMIT;\n"


def _insert_statements(rows: pl.DataFrame, insert: str) -> bytes:
    """Groups the rows into statements by size. A short row counts as longer, which also keeps the limit on rows."""
    min_row_bytes = math.ceil(MAX_STATEMENT_BYTES / MAX_STATEMENT_ROWS)
    row_bytes = pl.col("row").str.len_bytes().cast(pl.Int64).clip(min_row_bytes)
    statement_number = row_bytes.cum_sum() // MAX_STATEMENT_BYTES
    prefix = pl.when(statement_number.is_first_distinct()).then(pl.lit(insert)).otherwise(pl.lit(""))
    suffix = pl.when(statement_number.is_last_distinct()).then(pl.lit(";\n")).otherwise(pl.lit(",\n"))
    return join_rows(rows, pl.concat_str(prefix, "row", suffix))


@dataclass(frozen=True)
class ScriptDialect:
    """How a script is written for one database."""

    title: str
    sqlglot_name: str
    name_fits: Callable[[str], bool]
    preamble: str
    begin: str
    types: Mapping[str, str]
    """The SQL type of each kind of column but decimals. All nested kinds are under "nested"."""
    text_literal: ExprFunction
    float_literal: ExprFunction
    """Takes the shortest digits of the floats, as text."""
    hex_literal: tuple[str, str]
    """What stands before and after the hex digits of a binary value."""
    value_limits: Mapping[str, ValueLimit]
    """By kind of column. Each reason follows the database's title."""
    true_literal: str = "TRUE"
    false_literal: str = "FALSE"
    max_decimal_scale: int = 38
    """A decimal with more places is stored as text."""
    utc_suffix: str = ""
    table_options: str = ""
    creates_in_transaction: bool = True
    """Then a failed CREATE TABLE also aborts the inserts in PostgreSQL, whose client goes on after an error."""

    def quote(self, name: str) -> str:
        from sqlglot import exp

        return exp.to_identifier(name, quoted=True).sql(self.sqlglot_name)

    def sql_type(self, column_type: ColumnType) -> str:
        if column_type.kind == "decimal":
            return self.types["string"] if column_type.scale > self.max_decimal_scale else str(column_type).upper()
        return self.types["nested" if column_type.is_nested else column_type.kind]

    def literal(self, values: pl.Expr, column_type: ColumnType) -> pl.Expr:
        """The values as SQL literals. Null stays null."""
        match column_type.kind:
            case "integer" | "long" | "decimal":
                digits = values.cast(pl.String)
                return _standard_string(digits) if self.sql_type(column_type) == self.types["string"] else digits
            case "float" | "double":
                return self.float_literal(values.cast(pl.String))
            case "boolean":
                return pl.when(values).then(pl.lit(self.true_literal)).when(~values).then(pl.lit(self.false_literal))
            case "binary":
                prefix, suffix = self.hex_literal
                return enclose(prefix, values.bin.encode("hex"), suffix)
            case "timestamp" | "timestamp_tz":
                offset = self.utc_suffix if column_type.kind == "timestamp_tz" else ""
                return values.dt.to_string(f"'%Y-%m-%d %H:%M:%S%.f{offset}'")
            case "date":
                return values.dt.to_string("'%Y-%m-%d'")
        return self.text_literal(as_text(values, column_type))


def _standard_string(text: pl.Expr, prefix: str = "") -> pl.Expr:
    return enclose(f"{prefix}'", text.str.replace_all("'", "''", literal=True), "'")


def _postgres_string(text: pl.Expr) -> pl.Expr:
    escaped = _standard_string(text.str.replace_many(["\\", "\r", "\x1a"], ["\\\\", "\\r", "\\x1a"]), "E")
    return pl.when(text.str.contains(r"[\\\r\x1a]")).then(escaped).otherwise(_standard_string(text))


def _hex_string_if(unsafe_pattern: str, prefix: str, suffix: str) -> ExprFunction:
    """String literals that are written in hex if they match the pattern."""

    def literal(text: pl.Expr) -> pl.Expr:
        hex_digits = pl.when(text.str.contains(unsafe_pattern)).then(text).cast(pl.Binary).bin.encode("hex")
        return pl.coalesce(enclose(prefix, hex_digits, suffix), _standard_string(text))

    return literal


def _sql_server_string(text: pl.Expr) -> pl.Expr:
    """The server drops a backslash before a line end, and sqlcmd acts on `$(name)` and on a line such as `GO`."""
    unsafe = pl.when(text.str.contains(r"[\x00\r\n\x1a]|\$\(")).then(text)
    hex_digits = unsafe.map_elements(lambda value: value.encode("utf-16-le").hex(), pl.String)  # Polars has no UTF-16
    return pl.coalesce(enclose("CAST(0x", hex_digits, " AS NVARCHAR(MAX))"), _standard_string(text, "N"))


def _float_with_exponent(digits: pl.Expr) -> pl.Expr:
    """Without an exponent, the literal would be a decimal."""
    return pl.when(digits.str.contains("e", literal=True)).then(digits).otherwise(digits + "e0")


def _sqlite_float(digits: pl.Expr) -> pl.Expr:
    """SQLite may parse the shortest digits as a neighbouring double, so all but simple numbers get 18 digits.

    It may misread a tiny number with any digits. That is scaled up, and divided by exact powers of two in the script.
    """
    values = digits.cast(pl.Float64)
    divisor = 2**62
    is_tiny = values.abs() < 1e-280
    scaled = pl.when(is_tiny).then(values * float(divisor**2)).otherwise(values)
    full_digits = scaled.map_batches(_with_18_digits, pl.String)
    return (
        pl.when(digits.str.contains(r"^-?(inf|\d{1,11}\.\d{1,4})$"))
        .then(digits.str.replace("inf", "9e999", literal=True))
        .when(is_tiny)
        .then(full_digits + f" / {divisor} / {divisor}")
        .otherwise(full_digits)
    )


def _with_18_digits(values: pl.Series) -> pl.Series:
    """Only the CSV writer of Polars can format floats to a given precision."""
    lines = values.to_frame().write_csv(include_header=False, float_scientific=True, float_precision=17)
    return pl.Series(lines.splitlines(), dtype=pl.String).replace("", None)


def _not_normal(smallest_normal: float) -> ValueLimit:
    def test(values: pl.Expr) -> pl.Expr:
        return ~values.is_finite() | ((values != 0) & (values.abs() < smallest_normal))

    return ValueLimit(test, "cannot store NaN, infinity or a subnormal")


_NUL_TEXT = ValueLimit(lambda text: text.str.contains("\x00", literal=True), "cannot store text with a NUL character")
_NOT_FINITE = ValueLimit(lambda values: ~values.is_finite(), "cannot store NaN or infinity")
_NAN = ValueLimit(lambda values: values.is_nan(), "cannot store NaN")

_SQL_TYPES = {
    # kind: (PostgreSQL, MySQL, SQLite, SQL Server)
    "string": ("TEXT", "LONGTEXT", "TEXT", "NVARCHAR(MAX)"),
    "integer": ("INTEGER", "INT", "INTEGER", "INT"),
    "long": ("BIGINT", "BIGINT", "INTEGER", "BIGINT"),
    "float": ("REAL", "DOUBLE", "REAL", "REAL"),
    "double": ("DOUBLE PRECISION", "DOUBLE", "REAL", "FLOAT"),
    "boolean": ("BOOLEAN", "BOOLEAN", "INTEGER", "BIT"),
    "date": ("DATE", "DATE", "TEXT", "DATE"),
    "timestamp": ("TIMESTAMP", "DATETIME(6)", "TEXT", "DATETIME2(6)"),
    "timestamp_tz": ("TIMESTAMPTZ", "DATETIME(6)", "TEXT", "DATETIMEOFFSET(6)"),
    "binary": ("BYTEA", "LONGBLOB", "BLOB", "VARBINARY(MAX)"),
    "nested": ("JSON", "JSON", "TEXT", "NVARCHAR(MAX)"),
}

DIALECTS: dict[DialectName, ScriptDialect] = {
    "postgres": ScriptDialect(
        title="PostgreSQL",
        sqlglot_name="postgres",
        name_fits=lambda name: len(name.encode()) <= 63,
        preamble="SET client_encoding = 'UTF8';\n",
        begin="BEGIN",
        types={kind: names[0] for kind, names in _SQL_TYPES.items()},
        text_literal=_postgres_string,
        float_literal=lambda digits: enclose("'", spell_infinity(digits), "'"),
        hex_literal=("decode('", "', 'hex')"),
        value_limits={"string": _NUL_TEXT},
        utc_suffix="+00:00",
    ),
    "mysql": ScriptDialect(
        title="MySQL",
        sqlglot_name="mysql",
        name_fits=lambda name: len(name) <= 64,
        preamble="SET NAMES utf8mb4;\n",
        begin="START TRANSACTION",
        creates_in_transaction=False,
        types={kind: names[1] for kind, names in _SQL_TYPES.items()},
        text_literal=_hex_string_if(r"[\\\x00\r\x1a]", "_utf8mb4 X'", "'"),
        float_literal=_float_with_exponent,
        hex_literal=("X'", "'"),
        value_limits={"float": _NOT_FINITE, "double": _NOT_FINITE},
        max_decimal_scale=30,
        table_options=" CHARACTER SET utf8mb4",
    ),
    "sqlite": ScriptDialect(
        title="SQLite",
        sqlglot_name="sqlite",
        name_fits=lambda name: True,
        preamble="",
        begin="BEGIN",
        types={kind: names[2] for kind, names in _SQL_TYPES.items()},
        text_literal=_hex_string_if(r"[\x00\r\x1a]", "CAST(X'", "' AS TEXT)"),
        float_literal=_sqlite_float,
        hex_literal=("X'", "'"),
        value_limits={"float": _NAN, "double": _NAN},
        true_literal="1",
        false_literal="0",
        max_decimal_scale=-1,  # it has no exact decimals
        utc_suffix="+00:00",
    ),
    "sqlserver": ScriptDialect(
        title="SQL Server",
        sqlglot_name="tsql",
        name_fits=lambda name: len(name) <= 128,
        preamble="SET NOCOUNT ON;\nSET XACT_ABORT ON;\n",
        begin="BEGIN TRANSACTION",
        types={kind: names[3] for kind, names in _SQL_TYPES.items()},
        text_literal=_sql_server_string,
        float_literal=_float_with_exponent,
        hex_literal=("0x", ""),
        value_limits={"float": _not_normal(2.0**-126), "double": _not_normal(sys.float_info.min)},
        true_literal="1",
        false_literal="0",
        utc_suffix="+00:00",
    ),
}
