"""Which module serves which type of connection. It is imported when it is first needed."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, cast

from dataset_platform.connections.context import ConnectionContext
from dataset_platform.sources.pulls.options import ExtractOptions
from dataset_platform.sources.pulls.row_writer import RowWriter

_FILES = "files.connector"
CONNECTORS = {
    **dict.fromkeys(["folder", "sftp", "s3", "azure"], _FILES),
    "sql": "sql.connector",
    "rest": "rest.connector",
    "salesforce": "salesforce.connector",
    "business_central": "business_central.connector",
}


@dataclass(frozen=True)
class DiscoveredObject:
    """Something that a connection has."""

    name: str
    """As `dsp discover` and `dsp add --from` take it."""
    kind: str
    detail: str = ""


class Connector(Protocol):
    """A module. Its functions run inside `access.guarded()`."""

    def discover(self, access: ConnectionContext[Any], inside: str | None) -> list[DiscoveredObject]:
        """Log in, and list what there is: at the top, or inside a folder, schema or company."""

    def declare(self, access: ConnectionContext[Any], name: str) -> tuple[str, dict[str, Any]]:
        """What to name a dataset for it after, and its YAML less connection and schedule. Fails if it is not there."""

    def pull(self, access: ConnectionContext[Any], source: Any, ask: ExtractOptions, outlet: RowWriter) -> None:
        """Write the rows. If it raises Transient, the pull starts again with a new outlet. Files have no pull."""


def connector_for(access: ConnectionContext[Any]) -> Connector:
    return cast(Connector, import_module(f"{__package__}.{CONNECTORS[access.connection.type]}"))


def discover_objects(access: ConnectionContext[Any], inside: str | None = None) -> list[DiscoveredObject]:
    with access.redacting_errors():
        return access.retry(lambda: connector_for(access).discover(access, inside))
