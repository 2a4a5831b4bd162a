"""DuckDB for users' SQL. It sees the tables that it is handed, and no file, network or Python variable."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import psutil
import pyarrow as pa

from dataset_platform.config.sql import strip_terminator
from dataset_platform.errors import SourceError, is_disk_full

DuckDbConnection = duckdb.DuckDBPyConnection
SHARE_OF_MEMORY = 0.25
"""What does not fit goes to the disk. Four runs may be at work side by side."""
BATCH_ROWS = 122_880
_AS_TEXT = {"interval", "time", "time with time zone", "time_ns", "uuid", "enum", "bit", "union", "bignum", "variant"}
_HOLDS_ODD_TYPES = re.compile(r"\b(?:INTERVAL|TIME|UUID|BIT|UNION)\b(?! ZONE)")


@contextmanager
def open_sandbox(
    scratch: Path | None, timezone: str, what: str, memory: str | None = None
) -> Iterator[DuckDbConnection]:
    """Errors say that `what` failed. DuckDB's own words may quote values, so they are kept apart."""
    limit = memory or f"{int(psutil.virtual_memory().total * SHARE_OF_MEMORY)}B"
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "memory_limit": limit,
    }
    with tempfile.TemporaryDirectory(dir=scratch) as spill:
        try:
            with duckdb.connect(config={**settings, "temp_directory": spill}) as database:
                database.execute("set TimeZone = ?", [timezone])
                database.execute("set enable_progress_bar = false; set python_enable_replacements = false")
                database.execute("set enable_external_access = false; set lock_configuration = true")
                yield database
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if is_disk_full(error) or getattr(error, "errno", None):
                raise
            words = " ".join(str(error).partition("\n\nLINE ")[0].split())
            if "INTERRUPT" in words[:20].upper():
                raise KeyboardInterrupt from None
            if isinstance(error, duckdb.BinderException | duckdb.ParserException | duckdb.CatalogException):
                raise SourceError(f"{what} failed: {words}") from None  # no row has been read yet
            raise SourceError(f"{what} failed.", words) from None


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def query_batches(database: DuckDbConnection, sql: str) -> pa.RecordBatchReader:
    reader: pa.RecordBatchReader = storable_relation(database, sql).to_arrow_reader(BATCH_ROWS)
    return reader


def storable_relation(database: DuckDbConnection, sql: str) -> duckdb.DuckDBPyRelation:
    """The result of one SELECT, in types that a table holds. A sum of whole numbers is a long, or fails."""
    statements = database.extract_statements(sql)
    if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
        raise SourceError("The SQL must be one SELECT. For PIVOT, list the values with IN.")
    result = database.sql(strip_terminator(sql))
    columns = []
    for position, (name, kind) in enumerate(zip(result.columns, result.types, strict=True), 1):
        cast = "::BIGINT" if kind.id == "hugeint" else "::VARCHAR" if kind.id in _AS_TEXT or kind == "JSON" else ""
        if kind.id in ("list", "array", "struct", "map") and _HOLDS_ODD_TYPES.search(str(kind)):
            cast = "::JSON::VARCHAR"
        columns.append(f"#{position}{cast} AS {quote_identifier(name)}")
    return result.select(", ".join(columns))
