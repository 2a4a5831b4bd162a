"""What must hold before a job or a rollback writes to a database."""

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.config.project import ProjectConfig
from dataset_platform.connections.context import connection_context, location_fingerprint
from dataset_platform.db.catalog import TableDescription, TableRef
from dataset_platform.db.settings import SqlContext, parse_database_url
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.masking_in_place.jobs import MaskedTable, MaskingJob
from dataset_platform.masking_in_place.session import MaskingSession

_LOCATION_OPTIONS = ("host", "port", "dbname", "service", "unix_socket")


def overwritable_connection(project: ProjectConfig, connection: str) -> SqlContext:
    """The connection, if it is a database that allows overwriting."""
    context = connection_context(project, connection)
    if not isinstance(context.connection, SqlConnection):
        raise ConfigError(f"Connection {connection} is not a database.")
    if not context.connection.allow_overwrite:
        setting = context.setting_name("allow_overwrite")
        raise ConfigError(f"Overwriting the tables of {connection} needs {setting}: true.")
    return context


def database_fingerprint(context: SqlContext) -> str:
    """A digest of where the connection leads. Jobs store it, so it must not change."""
    url = parse_database_url(context)
    return location_fingerprint([url.host, url.port, url.database, *map(url.options.get, _LOCATION_OPTIONS)])


def check_same_database(context: SqlContext, job: MaskingJob, *, has_moved: bool) -> None:
    if job.database != database_fingerprint(context) and not has_moved:
        raise PlatformError(
            f"{context.setting_name('url')} leads elsewhere than when {job.name} was made. "
            "If it is the same database at a new address, add --moved."
        )


def describe_maskable(session: MaskingSession, ref: TableRef) -> TableDescription:
    """The table's description. Raises if it cannot be masked in place."""
    if ref.kind != "table":
        raise ConfigError(f"{ref.display_name} is a view. Name the tables that it reads.")
    table = session.describe(ref)
    if problem := _table_problem(table) or session.key_problem(table):
        raise ConfigError(f"{ref.display_name} cannot be masked in place: it {problem}.")
    return table


def _table_problem(table: TableDescription) -> str | None:
    if not table.is_transactional:
        return "has an engine without transactions"
    if table.is_system_versioned:
        return "is system-versioned, so its history would keep the originals"
    if table.is_partition:
        return "is a partition. Name the table that it is part of"
    if table.is_inherited_from:
        return "is inherited from, so its key does not cover all of its rows"
    if not table.primary_key:
        return "has no primary key"
    return None


def find_masked_table(session: MaskingSession, masked: MaskedTable) -> TableDescription | None:
    """The table that a job has masked, as it is now. None if it is gone, or lacks that key or those columns."""
    for ref in session.list_tables():
        if ref.qualified_name == masked.name:
            table = describe_maskable(session, ref)
            if table.primary_key == masked.key and set(masked.columns) <= set(table.writable_columns):
                return table
    return None
