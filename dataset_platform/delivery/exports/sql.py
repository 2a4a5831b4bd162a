"""A script that creates a table and inserts the rows in one transaction, so that a script cut short inserts none."""

from collections.abc import Iterator

import polars as pl

from dataset_platform.delivery.exports.dialects import DIALECTS, ScriptDialect
from dataset_platform.delivery.exports.limits import ValueLimit, check_limits
from dataset_platform.delivery.exports.settings import ExportSettings
from dataset_platform.delivery.exports.text import enclose, join_rows
from dataset_platform.delivery.extract import Extract
from dataset_platform.errors import ConfigError, quoted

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
