"""Each database's names, types and literals.

Text that a server's mode or a command-line client could read in two ways is written so that it has only one.

A script that creates a table and inserts the rows in one transaction, so that a script cut short inserts none.
"""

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

ExprFunction = Callable[[pl.Expr], pl.Expr]


@dataclass(frozen=True)
class ScriptDialect:
    title: str
    quotes: str
    name_fits: Callable[[str], bool]
    opening: str
    begin: str
    types: Mapping[str, str]
    text: ExprFunction
    floating: ExprFunction
    binary: tuple[str, str]
    refusals: Mapping[str, tuple[ExprFunction, str]]
    """By kind of column: the values that it cannot store, and what they are called."""
    booleans: tuple[str, str] = ("TRUE", "FALSE")
    greatest_scale: int = 38
    """A decimal with more places is stored as text."""
    utc: str = ""
    table_options: str = ""
    creates_in_transaction: bool = True
    """Then a failed CREATE TABLE also aborts the inserts in PostgreSQL, whose client goes on after an error."""

    def name(self, name: str) -> str:
        opening, closing = self.quotes[0], self.quotes[1]
        return opening + name.replace(closing, closing * 2) + closing

    def type(self, column_type: ColumnType) -> str:
        if column_type.kind == "decimal":
            return self.types["string"] if column_type.scale > self.greatest_scale else str(column_type).upper()
        return self.types["nested" if column_type.is_nested else column_type.kind]

    def literal(self, values: pl.Expr, column_type: ColumnType) -> pl.Expr:
        match column_type.kind:
            case "integer" | "long" | "decimal":
                digits = values.cast(pl.String)
                return _plain(digits) if self.type(column_type) == self.types["string"] else digits
            case "float" | "double":
                return self.floating(values.cast(pl.String))
            case "boolean":
                return pl.when(values).then(pl.lit(self.booleans[0])).when(~values).then(pl.lit(self.booleans[1]))
            case "binary":
                return enclose(self.binary[0], values.bin.encode("hex"), self.binary[1])
            case "timestamp" | "timestamp_tz":
                offset = self.utc if column_type.kind == "timestamp_tz" else ""
                return values.dt.to_string(f"'%Y-%m-%d %H:%M:%S%.f{offset}'")
            case "date":
                return values.dt.to_string("'%Y-%m-%d'")
        return self.text(as_text(values, column_type))


def _plain(text: pl.Expr, prefix: str = "") -> pl.Expr:
    return enclose(f"{prefix}'", text.str.replace_all("'", "''", literal=True), "'")


def _postgres_text(text: pl.Expr) -> pl.Expr:
    escaped = _plain(text.str.replace_many(["\\", "\r", "\x1a"], ["\\\\", "\\r", "\\x1a"]), "E")
    return pl.when(text.str.contains(r"[\\\r\x1a]")).then(escaped).otherwise(_plain(text))


def _hex_if(awkward: str, before: str, after: str) -> ExprFunction:
    def spelling(text: pl.Expr) -> pl.Expr:
        in_hex = pl.when(text.str.contains(awkward)).then(text).cast(pl.Binary).bin.encode("hex")
        return pl.coalesce(enclose(before, in_hex, after), _plain(text))

    return spelling


def _sql_server_text(text: pl.Expr) -> pl.Expr:
    """The server drops a backslash before a line end, and sqlcmd acts on `$(name)` and on a line such as `GO`."""
    awkward = pl.when(text.str.contains(r"[\x00\r\n\x1a]|\$\(")).then(text)
    in_hex = awkward.map_elements(lambda value: value.encode("utf-16-le").hex(), pl.String)  # Polars has no UTF-16
    return pl.coalesce(enclose("CAST(0x", in_hex, " AS NVARCHAR(MAX))"), _plain(text, "N"))


def _with_exponent(digits: pl.Expr) -> pl.Expr:
    """Without one, the literal would be a decimal."""
    return pl.when(digits.str.contains("e", literal=True)).then(digits).otherwise(digits + "e0")


def _sqlite_float(digits: pl.Expr) -> pl.Expr:
    """SQLite may read the shortest digits as the double next door, and so may it any digits of a tiny number."""
    values, step = digits.cast(pl.Float64), 2**62
    is_tiny = values.abs() < 1e-280
    in_full = pl.when(is_tiny).then(values * float(step**2)).otherwise(values).map_batches(_in_full, pl.String)
    return (
        pl.when(digits.str.contains(r"^-?(inf|\d{1,11}\.\d{1,4})$"))
        .then(digits.str.replace("inf", "9e999", literal=True))
        .when(is_tiny)
        .then(in_full + f" / {step} / {step}")
        .otherwise(in_full)
    )


def _in_full(values: pl.Series) -> pl.Series:
    lines = values.to_frame().write_csv(include_header=False, float_scientific=True, float_precision=17)
    return pl.Series(lines.splitlines(), dtype=pl.String).replace("", None)


def _floats(is_refused: ExprFunction, called: str) -> dict[str, tuple[ExprFunction, str]]:
    return dict.fromkeys(["float", "double"], (is_refused, called))


def _beyond_sql_server(least: float) -> tuple[ExprFunction, str]:
    return lambda values: ~values.is_finite() | ((values != 0) & (values.abs() < least)), "NaN, infinity or a subnormal"


_KINDS = ("string", "integer", "long", "float", "double", "boolean", "date", "timestamp", "timestamp_tz", "binary")


def _types(names: str) -> dict[str, str]:
    return dict(zip((*_KINDS, "nested"), names.split(", "), strict=True))


DIALECTS: dict[DialectName, ScriptDialect] = {
    "postgres": ScriptDialect(
        title="PostgreSQL",
        quotes='""',
        name_fits=lambda name: len(name.encode()) <= 63,
        opening="SET client_encoding = 'UTF8';\n",
        begin="BEGIN",
        types=_types(
            "TEXT, INTEGER, BIGINT, REAL, DOUBLE PRECISION, BOOLEAN, DATE, TIMESTAMP, TIMESTAMPTZ, BYTEA, JSON"
        ),
        text=_postgres_text,
        floating=lambda digits: enclose("'", spell_infinity(digits), "'"),
        binary=("decode('", "', 'hex')"),
        refusals={"string": (lambda text: text.str.contains("\x00", literal=True), "text with a NUL character")},
        utc="+00:00",
    ),
    "mysql": ScriptDialect(
        title="MySQL",
        quotes="``",
        name_fits=lambda name: len(name) <= 64,
        opening="SET NAMES utf8mb4;\n",
        begin="START TRANSACTION",
        creates_in_transaction=False,
        types=_types("LONGTEXT, INT, BIGINT, DOUBLE, DOUBLE, BOOLEAN, DATE, DATETIME(6), DATETIME(6), LONGBLOB, JSON"),
        text=_hex_if(r"[\\\x00\r\x1a]", "_utf8mb4 X'", "'"),
        floating=_with_exponent,
        binary=("X'", "'"),
        refusals=_floats(lambda values: ~values.is_finite(), "NaN or infinity"),
        greatest_scale=30,
        table_options=" CHARACTER SET utf8mb4",
    ),
    "sqlite": ScriptDialect(
        title="SQLite",
        quotes='""',
        name_fits=lambda name: True,
        opening="",
        begin="BEGIN",
        types=_types("TEXT, INTEGER, INTEGER, REAL, REAL, INTEGER, TEXT, TEXT, TEXT, BLOB, TEXT"),
        text=_hex_if(r"[\x00\r\x1a]", "CAST(X'", "' AS TEXT)"),
        floating=_sqlite_float,
        binary=("X'", "'"),
        refusals=_floats(lambda values: values.is_nan(), "NaN"),
        booleans=("1", "0"),
        greatest_scale=-1,
        utc="+00:00",
    ),
    "sqlserver": ScriptDialect(
        title="SQL Server",
        quotes="[]",
        name_fits=lambda name: len(name) <= 128,
        opening="SET NOCOUNT ON;\nSET XACT_ABORT ON;\n",
        begin="BEGIN TRANSACTION",
        types=_types(
            "NVARCHAR(MAX), INT, BIGINT, REAL, FLOAT, BIT, DATE, DATETIME2(6), DATETIMEOFFSET(6), VARBINARY(MAX), "
            "NVARCHAR(MAX)"
        ),
        text=_sql_server_text,
        floating=_with_exponent,
        binary=("0x", ""),
        refusals={"float": _beyond_sql_server(2.0**-126), "double": _beyond_sql_server(sys.float_info.min)},
        booleans=("1", "0"),
        utc="+00:00",
    ),
}


STATEMENT_ROWS = 1000
"""SQL Server takes no more."""
STATEMENT_BYTES = 256 * 1024


def write_sql(extract: Extract, settings: ExportSettings) -> Iterator[bytes]:
    dialect, table = DIALECTS[settings.dialect], settings.table or extract.dataset_id
    if not dialect.name_fits(table):
        raise ConfigError(f"The name {quoted(table)} is too long for {dialect.title}. State another with --table.")
    limits = []
    for name, column in extract.columns.items():
        if not dialect.name_fits(name):
            raise ConfigError(
                f"The name of column {name} is too long for {dialect.title}. Leave it out with --columns."
            )
        if refusal := dialect.refusals.get(column.stored_type.kind):
            is_refused, called = refusal
            limits.append(ValueLimit(name, is_refused(pl.col(name)), f"{dialect.title} cannot store {called}"))
    check_limits(limits, extract)
    return _script(extract, dialect, dialect.name(table), settings.create_table)


def _script(extract: Extract, dialect: ScriptDialect, table: str, creates: bool) -> Iterator[bytes]:
    types = {name: column.stored_type for name, column in extract.columns.items()}
    definitions = ",\n".join(f"  {dialect.name(name)} {dialect.type(each)}" for name, each in types.items())
    create = f"CREATE TABLE {table} (\n{definitions}\n){dialect.table_options};\n" if creates else ""
    begin = f"{dialect.begin};\n"
    start = begin + create if dialect.creates_in_transaction else create + begin
    yield f"{dialect.opening}{start}".encode()
    insert = f"INSERT INTO {table} ({', '.join(map(dialect.name, types))}) VALUES\n"
    literals = (dialect.literal(pl.col(name), each).fill_null("NULL") for name, each in types.items())
    row = enclose("(", pl.concat_str(literals, separator=", "), ")").alias("row")
    for block in extract.blocks():
        yield _statements(block.select(row), insert)
    yield b"COMMIT;\n"


def _statements(rows: pl.DataFrame, insert: str) -> bytes:
    """Each row counts for at least its share of a full statement, which keeps to both limits at once."""
    share = -(-STATEMENT_BYTES // STATEMENT_ROWS)
    statement = pl.col("row").str.len_bytes().cast(pl.Int64).clip(share).cum_sum() // STATEMENT_BYTES
    before = pl.when(statement.is_first_distinct()).then(pl.lit(insert)).otherwise(pl.lit(""))
    after = pl.when(statement.is_last_distinct()).then(pl.lit(";\n")).otherwise(pl.lit(",\n"))
    return join_rows(rows, pl.concat_str(before, "row", after))
