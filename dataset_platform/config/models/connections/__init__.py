"""The `connections` of platform.yaml: how to reach a server and log in. Any text in them may hold ${NAME}.

There is one module per family: `files`, `databases` and `apis`. A new type must also join the `Connection` union here.
"""

from dataset_platform.config.models.base import Section
from dataset_platform.config.models.connections.apis import (
    BusinessCentralConnection,
    RestConnection,
    SalesforceConnection,
)
from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.config.models.connections.files import FileConnection

Connection = FileConnection | SqlConnection | RestConnection | SalesforceConnection | BusinessCentralConnection


def data_selection_of(connection: Section) -> str:
    """The connection's settings that select data on its server, such as the database's name, as written.

    The text is hashed into the stored scope of a cursor, so it must not change.
    """
    if isinstance(connection, SqlConnection):
        host_and_path = connection.url.partition("://")[2].partition("?")[0]
        return host_and_path.partition("/")[2]
    return connection.model_dump_json(include={"url", "endpoint", "company", "environment"}, exclude_defaults=True)
