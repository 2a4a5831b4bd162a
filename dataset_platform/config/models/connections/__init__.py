"""The `connections` of platform.yaml."""

from dataset_platform.config.models.base import ByType as ByType
from dataset_platform.config.models.base import Section
from dataset_platform.config.models.connections.apis import ApiKeyAuth as ApiKeyAuth
from dataset_platform.config.models.connections.apis import BasicAuth as BasicAuth
from dataset_platform.config.models.connections.apis import BearerAuth as BearerAuth
from dataset_platform.config.models.connections.apis import (
    BusinessCentralConnection,
    RestConnection,
    SalesforceConnection,
)
from dataset_platform.config.models.connections.apis import HttpConnection as HttpConnection
from dataset_platform.config.models.connections.apis import OAuth2Auth as OAuth2Auth
from dataset_platform.config.models.connections.apis import RestAuth as RestAuth
from dataset_platform.config.models.connections.base import SECRET_KEYS as SECRET_KEYS
from dataset_platform.config.models.connections.base import BaseConnection as BaseConnection
from dataset_platform.config.models.connections.base import ServerConnection as ServerConnection
from dataset_platform.config.models.connections.databases import SQL_SCHEMES as SQL_SCHEMES
from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.config.models.connections.databases import TlsMode as TlsMode
from dataset_platform.config.models.connections.databases import _database_url as _database_url
from dataset_platform.config.models.connections.databases import dialect_of as dialect_of
from dataset_platform.config.models.connections.files import AzureConnection as AzureConnection
from dataset_platform.config.models.connections.files import FileConnection
from dataset_platform.config.models.connections.files import Folder as Folder
from dataset_platform.config.models.connections.files import FolderConnection as FolderConnection
from dataset_platform.config.models.connections.files import ObjectStoreConnection as ObjectStoreConnection
from dataset_platform.config.models.connections.files import RemoteFileConnection as RemoteFileConnection
from dataset_platform.config.models.connections.files import S3Connection as S3Connection
from dataset_platform.config.models.connections.files import SftpConnection as SftpConnection
from dataset_platform.config.models.connections.files import local_folder as local_folder
from dataset_platform.config.models.fields import Headers as Headers
from dataset_platform.config.models.fields import Parameters as Parameters
from dataset_platform.config.models.fields import Scalar as Scalar
from dataset_platform.config.models.fields import Sensitivity as Sensitivity
from dataset_platform.config.models.fields import Url as Url
from dataset_platform.config.network import may_hold_secrets as may_hold_secrets
from dataset_platform.config.network import refuse_remote_http as refuse_remote_http


def data_selection_of(connection: Section) -> str:
    """The settings that choose among a server's data, as written."""
    if isinstance(connection, SqlConnection):
        return connection.url.partition("://")[2].partition("?")[0].partition("/")[2]
    return connection.model_dump_json(include={"url", "endpoint", "company", "environment"}, exclude_defaults=True)


Connection = FileConnection | SqlConnection | RestConnection | SalesforceConnection | BusinessCentralConnection
