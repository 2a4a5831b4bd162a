"""What must hold before a job writes to a database."""

from dataset_platform.config.connections import SqlConnection
from dataset_platform.config.project import ProjectConfig
from dataset_platform.delivery.overwriting.jobs import Job, Target
from dataset_platform.delivery.overwriting.session import Session, Shape
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.sources.access import Access, access_to, place_digest
from dataset_platform.sources.sql.address import address_of
from dataset_platform.sources.sql.database import Table


class Reshaped(PlatformError):
    """A table is no longer what a job masked."""


def writable(project: ProjectConfig, connection: str) -> Access[SqlConnection]:
    access = access_to(project, connection)
    if not isinstance(access.connection, SqlConnection):
        raise ConfigError(f"Connection {connection} is not a database.")
    if not access.connection.allow_overwrite:
        raise ConfigError(f"Overwriting the tables of {connection} needs {access.setting('allow_overwrite')}: true.")
    return access


def database_of(access: Access[SqlConnection]) -> str:
    address = address_of(access)
    places = [address.options.get(name) for name in ("host", "port", "dbname", "service", "unix_socket")]
    return place_digest([address.host, address.port, address.database, *places])


def check_database(access: Access[SqlConnection], job: Job, *, has_moved: bool) -> None:
    if job.database != database_of(access) and not has_moved:
        raise PlatformError(
            f"{access.setting('url')} leads elsewhere than when {job.name} was made. "
            "If it is the same database at a new address, add --moved."
        )


def maskable_shape(session: Session, table: Table) -> Shape:
    if table.kind != "table":
        raise ConfigError(f"{table.shown} is a view. Name the tables that it reads.")
    shape = session.shape(table)
    if shape.obstacle or not shape.key:
        raise ConfigError(f"{table.shown} cannot be masked in place: it {shape.obstacle or 'has no primary key'}.")
    return shape


def shape_now(session: Session, job: Job, target: Target) -> Shape:
    table = next((table for table in session.tables() if (table.schema, table.name) == target.name), None)
    shape = table and maskable_shape(session, table)
    if not shape or shape.key != target.key or not target.signatures.keys() <= set(shape.stored):
        raise Reshaped(
            f"{job.name} needs the table {target.shown} with the primary key {', '.join(target.key)} "
            f"and the columns {', '.join(target.signatures)}."
        )
    return shape
