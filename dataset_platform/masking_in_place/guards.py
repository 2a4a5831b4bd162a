"""What must hold before a job writes to a database."""

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.config.project import ProjectConfig
from dataset_platform.connections.context import ConnectionContext, connection_context, location_fingerprint
from dataset_platform.db.settings import parse_database_url
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.masking_in_place.jobs import MaskedTable, MaskingJob
from dataset_platform.masking_in_place.session import Session, Shape
from dataset_platform.sources.sql.reader import TableRef


class Reshaped(PlatformError):
    """A table is no longer what a job masked."""


def writable(project: ProjectConfig, connection: str) -> ConnectionContext[SqlConnection]:
    access = connection_context(project, connection)
    if not isinstance(access.connection, SqlConnection):
        raise ConfigError(f"Connection {connection} is not a database.")
    if not access.connection.allow_overwrite:
        raise ConfigError(
            f"Overwriting the tables of {connection} needs {access.setting_name('allow_overwrite')}: true."
        )
    return access


def database_of(access: ConnectionContext[SqlConnection]) -> str:
    address = parse_database_url(access)
    places = [address.options.get(name) for name in ("host", "port", "dbname", "service", "unix_socket")]
    return location_fingerprint([address.host, address.port, address.database, *places])


def check_database(access: ConnectionContext[SqlConnection], job: MaskingJob, *, has_moved: bool) -> None:
    if job.database != database_of(access) and not has_moved:
        raise PlatformError(
            f"{access.setting_name('url')} leads elsewhere than when {job.name} was made. "
            "If it is the same database at a new address, add --moved."
        )


def maskable_shape(session: Session, table: TableRef) -> Shape:
    if table.kind != "table":
        raise ConfigError(f"{table.display_name} is a view. Name the tables that it reads.")
    shape = session.shape(table)
    if shape.obstacle or not shape.key:
        raise ConfigError(
            f"{table.display_name} cannot be masked in place: it {shape.obstacle or 'has no primary key'}."
        )
    return shape


def shape_now(session: Session, job: MaskingJob, target: MaskedTable) -> Shape:
    table = next((table for table in session.tables() if (table.schema, table.name) == target.name), None)
    shape = table and maskable_shape(session, table)
    if not shape or shape.key != target.key or not target.signatures.keys() <= set(shape.stored):
        raise Reshaped(
            f"{job.name} needs the table {target.shown} with the primary key {', '.join(target.key)} "
            f"and the columns {', '.join(target.signatures)}."
        )
    return shape
