"""The interface of a connector, and the registry that maps each connection type to its connector.

A connector is a package with up to four standard modules. `business_central` is the plainest example:

- `client.py` authenticates and sends requests.
- `catalog.py` reads the source's own description of its objects and fields.
- `types.py` maps the source's types to column types.
- `connector.py` has the three functions of `Connector`, and is listed in `CONNECTORS`.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, cast

from dataset_platform import log
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.sources.pulls.options import ExtractOptions
from dataset_platform.sources.pulls.row_writer import RowWriter

CONNECTORS = {
    "folder": "dataset_platform.sources.files.connector",
    "sftp": "dataset_platform.sources.files.connector",
    "s3": "dataset_platform.sources.files.connector",
    "azure": "dataset_platform.sources.files.connector",
    "sql": "dataset_platform.sources.sql.connector",
    "rest": "dataset_platform.sources.rest.connector",
    "salesforce": "dataset_platform.sources.salesforce.connector",
    "business_central": "dataset_platform.sources.business_central.connector",
}
"""The module for each connection type. It is imported on first use, because client libraries are slow to import."""


@dataclass(frozen=True)
class DiscoveredObject:
    """One line of `dsp discover`: a table, folder, file, endpoint or field that a connection has."""

    name: str
    """In the form that `dsp discover` and `dsp add --from` accept."""
    kind: str
    detail: str = ""


class Connector(Protocol):
    """The functions of a connector module. Callers run them inside `context.redacting_errors()`."""

    def discover(self, context: ConnectionContext[Any], inside: str | None, /) -> list[DiscoveredObject]:
        """For `dsp discover`: list the objects at the top level, or inside a folder, schema or company."""

    def declare(self, context: ConnectionContext[Any], name: str, /) -> tuple[str, dict[str, Any]]:
        """For `dsp add --from`: a title for the object's dataset, and its YAML without connection and schedule.

        Fails if the object does not exist. The connector for databases has none: `sql/catalog.py` describes its tables.
        """

    def pull(self, context: ConnectionContext[Any], source: Any, options: ExtractOptions, writer: RowWriter, /) -> None:
        """Extract the source's rows into the writer. After a TransientError, the pull restarts with a new writer.

        The connector for files has no `pull`. That for databases has `open_table` instead, for several fetches.
        """


def connector_for(context: ConnectionContext[Any]) -> Connector:
    return cast(Connector, import_module(CONNECTORS[context.connection.type]))


def discover_objects(context: ConnectionContext[Any], inside: str | None = None) -> list[DiscoveredObject]:
    """Run the connector's `discover`, with retries and with secrets redacted from its errors."""
    with log.step("discover", connection=context.name), context.redacting_errors():
        return context.retry(lambda: connector_for(context).discover(context, inside))
