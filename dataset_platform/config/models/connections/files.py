"""Connections that hold files."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from dataset_platform.config.models.connections.base import BaseConnection, ServerConnection
from dataset_platform.config.models.fields import Scalar, Url
from dataset_platform.config.network import refuse_remote_http


def local_folder(path: str) -> str:
    if "://" in path:
        raise ValueError("must be a folder on this machine, not a URL")
    return path


Folder = Annotated[str, Field(min_length=1), AfterValidator(local_folder)]


class FolderConnection(BaseConnection):
    type: Literal["folder"]
    """The kind of connection: a local or mounted folder."""
    path: Folder
    """The folder, absolute or from the project."""


class RemoteFileConnection(ServerConnection):
    poll_seconds: int = Field(60, ge=5, le=86_400)
    """How often the connection's sensor looks for new files."""


class SftpConnection(RemoteFileConnection):
    type: Literal["sftp"]
    """The kind of connection."""
    host: Scalar
    """The server's name or address."""
    port: int = Field(22, ge=1, le=65_535)
    """The server's port."""
    user: Scalar
    """Who logs in."""
    password: Scalar | None = None
    """The user's password."""
    private_key: str | None = None
    """The user's key, as text."""
    private_key_file: str | None = None
    """The user's key, as a file."""
    passphrase: Scalar | None = None
    """If the key is encrypted."""
    host_key: str | None = None
    """The server's public key, as in "ssh-ed25519 AAAA…", or its fingerprint, as in "SHA256:…"."""
    known_hosts: str = "~/.ssh/known_hosts"
    """The file that vouches for the server if host_key is not stated."""
    path: Scalar = ""
    """The folder that datasets start from. By default the user's own."""

    @model_validator(mode="after")
    def _can_log_in(self) -> Self:
        if not (self.password or self.private_key or self.private_key_file):
            raise ValueError("needs a password, private_key or private_key_file")
        return self


class ObjectStoreConnection(RemoteFileConnection):
    ca_file: str | None = None
    """Certificates to trust besides the system's authorities."""
    allow_http: bool = False
    """Let an http:// endpoint be on another host. Logins and data then travel unencrypted."""


class S3Connection(ObjectStoreConnection):
    type: Literal["s3"]
    """The kind of connection: Amazon S3, or a server that works like it."""
    bucket: Scalar
    """The bucket's name."""
    path: Scalar = ""
    """The folder that datasets start from."""
    region: str | None = None
    """The bucket's region. By default $AWS_REGION, or us-east-1."""
    endpoint: Url | None = None
    """The URL of a server other than Amazon's."""
    access_key_id: Scalar | None = None
    """Without it, the AWS_ variables of the environment log in, or the machine's role."""
    secret_access_key: Scalar | None = None
    """Goes with access_key_id."""
    session_token: Scalar | None = None
    """For temporary keys."""
    anonymous: bool = False
    """Read a public bucket without logging in."""

    @model_validator(mode="after")
    def _has_both_keys(self) -> Self:
        if bool(self.access_key_id) != bool(self.secret_access_key):
            raise ValueError("access_key_id and secret_access_key go together")
        return self

    @model_validator(mode="after")
    def _is_encrypted(self) -> Self:
        refuse_remote_http("endpoint", self.endpoint, allow_http=self.allow_http or self.anonymous)
        return self


class AzureConnection(ObjectStoreConnection):
    type: Literal["azure"]
    """The kind of connection: Azure Blob Storage."""
    account: Scalar
    """The storage account's name."""
    container: Scalar
    """The container's name."""
    path: Scalar = ""
    """The folder that datasets start from."""
    endpoint: Url | None = None
    """The account's URL, if it is not in Azure's public cloud."""
    account_key: Scalar | None = None
    """Without it, a sas_token or a client_secret, the AZURE_ variables log in, or the machine's managed identity."""
    sas_token: Scalar | None = None
    """A shared access signature."""
    tenant: Scalar | None = None
    """The Entra tenant of an application."""
    client_id: Scalar | None = None
    """The application's id."""
    client_secret: Scalar | None = None
    """The application's secret."""

    @model_validator(mode="after")
    def _names_the_application(self) -> Self:
        if self.client_secret and not (self.tenant and self.client_id):
            raise ValueError("client_secret needs tenant and client_id")
        return self

    @model_validator(mode="after")
    def _is_encrypted(self) -> Self:
        refuse_remote_http("endpoint", self.endpoint, allow_http=self.allow_http)
        return self


FileConnection = FolderConnection | SftpConnection | S3Connection | AzureConnection
