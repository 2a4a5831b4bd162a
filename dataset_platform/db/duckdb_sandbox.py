"""An in-memory DuckDB for users' SQL: in derived datasets, checks, masking conditions and ad hoc queries.

It sees only the tables that are registered with it, and no file, network or Python variable.
"""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import psutil
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from dataset_platform.config.sql import DIALECT, strip_terminator
from dataset_platform.errors import SourceError, is_disk_full

DuckDbConnection = duckdb.DuckDBPyConnection
MEMORY_SHARE = 0.25
"""The share of the machine's memory that one sandbox may use before it spills to disk. Four may run side by side."""
BATCH_ROWS = 122_880
"""The size of one DuckDB row group."""

_TYPES_STORED_AS_TEXT = {
    *("interval", "time", "time with time zone", "time_ns"),
    *("uuid", "enum", "bit", "union", "bignum", "variant"),
}
_STATEMENT_ERRORS = (duckdb.BinderException, duckdb.ParserException, duckdb.CatalogException)
"""Those that are raised before any row is read."""
_NESTED_TYPES = ("list", "array", "struct", "map")
_UNSTORABLE_INNER_TYPE = re.compile(r"\b(?:INTERVAL|TIME|UUID|BIT|UNION)\b(?! ZONE)")


@contextmanager
def open_sandbox(
    scratch: Path | None, timezone: str, subject: str, memory: str | None = None, file: str | None = None
) -> Iterator[DuckDbConnection]:
    """Open a sandbox that spills to `scratch`. A DuckDB error inside the block becomes "`subject` failed".

    If the SQL comes from a `file`, the error names it, with the line that DuckDB gives.
    """
    with tempfile.TemporaryDirectory(dir=scratch) as spill_folder:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": memory or f"{int(psutil.virtual_memory().total * MEMORY_SHARE)}B",
            "temp_directory": spill_folder,
        }
        try:
            with duckdb.connect(config=settings) as database:
                database.execute("set TimeZone = ?", [timezone])
                database.execute("set enable_progress_bar = false; set python_enable_replacements = false")
                database.execute("set enable_external_access = false; set lock_configuration = true")
                yield database
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if is_disk_full(error) or getattr(error, "errno", None):
                raise
            if file:
                # Once a query runs, DuckDB counts the lines of a statement that it has generated.
                line = isinstance(error, _STATEMENT_ERRORS) and re.search(r"\n\nLINE (\d+):", str(error))
                subject += f" at {file}:{line[1]}" if line else f" in {file}"
            raise _translate_error(error, subject) from None


def quote_identifier(name: str) -> str:
    from sqlglot import exp

    return exp.to_identifier(name, quoted=True).sql(DIALECT)


def quote_literal(text: str) -> str:
    from sqlglot import exp

    return exp.Literal.string(text).sql(DIALECT)


def query_batches(database: DuckDbConnection, sql: str) -> pa.RecordBatchReader:
    """Run one SELECT, and stream its rows in types that a table can store."""
    reader: pa.RecordBatchReader = storable_relation(database, sql).to_arrow_reader(BATCH_ROWS)
    return reader


def storable_relation(database: DuckDbConnection, sql: str) -> duckdb.DuckDBPyRelation:
    """Bind one SELECT without running it, with its columns cast to types that a table can store."""
    statements = database.extract_statements(sql)
    if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
        raise SourceError("The SQL must be one SELECT. For PIVOT, list the values with IN.")
    try:
        relation = database.sql(strip_terminator(sql))
    except _STATEMENT_ERRORS:
        database.execute(f"DESCRIBE {sql}")  # it raises the same error, but with its line
        raise
    columns = [
        f"#{position}{_storage_cast(column_type)} AS {quote_identifier(name)}"
        for position, (name, column_type) in enumerate(zip(relation.columns, relation.types, strict=True), start=1)
    ]
    return relation.select(", ".join(columns))


def _storage_cast(column_type: DuckDBPyType) -> str:
    """The cast that a column needs to be stored, or "" if it needs none."""
    if column_type.id == "hugeint":  # a sum of integers: it fits a long, or the query fails
        return "::BIGINT"
    if column_type.id in _NESTED_TYPES and _UNSTORABLE_INNER_TYPE.search(str(column_type)):
        return "::JSON::VARCHAR"
    if column_type.id in _TYPES_STORED_AS_TEXT or column_type == "JSON":
        return "::VARCHAR"
    return ""


def _translate_error(error: Exception, subject: str) -> BaseException:
    """DuckDB's text may quote values once it has read rows. It then goes into the detail, which can be withheld."""
    text = " ".join(str(error).partition("\n\nLINE ")[0].split())
    if "INTERRUPT" in text[:20].upper():
        return KeyboardInterrupt()
    if isinstance(error, _STATEMENT_ERRORS):
        return SourceError(f"{subject} failed: {text}")
    return SourceError(f"{subject} failed.", text)
