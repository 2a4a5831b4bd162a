"""The `connections` of platform.yaml: how to reach a server and log in. Any text in them may hold ${NAME}.

There is one module per family: `files`, `databases` and `apis`. A new type must also join the `Connection` union here.
"""

from dataset_platform.config.models.connections.apis import (
    BusinessCentralConnection,
    RestConnection,
    SalesforceConnection,
)
from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.config.models.connections.files import FileConnection

Connection = FileConnection | SqlConnection | RestConnection | SalesforceConnection | BusinessCentralConnection
