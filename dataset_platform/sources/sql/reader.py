"""What every database offers, and which module has which."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol

from sqlglot import exp

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.db.settings import parse_database_url
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn

_MODULES = {
    "postgres": "postgres",
    "mysql": "mysql",
    "sqlite": "sqlite",
    "snowflake": "snowflake",
    "tsql": "sql_server",
    "oracle": "oracle",
}
_EXTRAS = {"tsql": "sqlserver", "oracle": "oracle"}
BATCH_ROWS = 20_000
BATCH_BYTES = 16 * 2**20


@dataclass(frozen=True)
class TableRef:
    schema: str
    name: str
    kind: str
    """table or view."""
    is_in_default_schema: bool
    """Whether its name alone finds it."""

    @property
    def display_name(self) -> str:
        return self.name if self.is_in_default_schema else f"{self.schema}.{self.name}"


@dataclass(frozen=True)
class Advice:
    """What to tell the user when the database refuses a statement."""

    if_denied: str
    otherwise: str | None = None


FOR_READING = Advice("Grant its user SELECT on the table.", "Check source.query.")


class SqlReader(Protocol):
    """A session that only reads. Its errors are those of `access`, and Transient if they may pass."""

    dialect: str

    def tables(self) -> list[TableRef]: ...

    def key_of(self, table: TableRef) -> list[str]:
        """Its primary key, if that is enforced and known."""

    def columns(self, select: exp.Select) -> list[SourceColumn]:
        """What the statement gives, without running it. Only a column of text has neither a type nor a meaning."""

    def at_least(self, column: exp.Column, field: SourceColumn, value: Any) -> exp.Expr:
        """The condition that a column which is not text has reached an int, a date or a datetime."""

    def fetch(self, select: exp.Select, fields: Sequence[SourceColumn], cursor: str | None, outlet: RowWriter) -> None:
        """Start the outlet, and write the rows to it in batches. `select` is `SELECT * FROM (…) AS q …`."""


def open_database(access: ConnectionContext[SqlConnection]) -> AbstractContextManager[SqlReader]:
    address = parse_database_url(access)
    try:
        module = import_module(f"{__package__}.{_MODULES[address.dialect]}")
    except ImportError as error:
        extra = _EXTRAS.get(address.dialect)
        fix = extra and f'Install dataset-platform with its extra "{extra}".'
        raise access.error("its driver is not installed", fix, error) from None
    opened: AbstractContextManager[SqlReader] = module.connect(access, address)
    return opened


def quoted_column(name: str) -> exp.Column:
    return exp.column(name, quoted=True)


def selecting(select: exp.Select, forms: Iterable[tuple[str, str]], dialect: str) -> exp.Select:
    """Each column under its own name, in its form: SQL with a place for the column."""
    selected = (exp.var(form.format(quoted_column(name).sql(dialect))).as_(name, quoted=True) for name, form in forms)
    return select.select(*selected, append=False)


def tables_of(rows: Iterable[Sequence[Any]]) -> list[TableRef]:
    return [TableRef(schema, name, kind, bool(at_home)) for schema, name, kind, at_home in rows]


def in_batches(cursor: Any) -> Iterator[list[tuple[Any, ...]]]:
    """A DB-API cursor's rows as columns. Batches start small and follow the size of the rows, which bounds memory."""
    size = 64
    while rows := cursor.fetchmany(size):
        yield list(zip(*rows, strict=True))
        probe = rows[:: max(1, len(rows) // 64)]
        width = sum(len(v) + 50 if isinstance(v, str | bytes) else 50 for row in probe for v in row) // len(probe)
        size = max(1, min(size * 4, BATCH_ROWS, BATCH_BYTES // width))
