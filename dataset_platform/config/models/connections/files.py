"""Connections that hold files: a folder, an SFTP server, S3 and Azure Blob Storage."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from dataset_platform.config.models.connections.base import BaseConnection, ServerConnection
from dataset_platform.config.models.fields import Scalar, Url
from dataset_platform.config.network import refuse_remote_http


def validate_local_folder(path: str) -> str:
    if "://" in path:
        raise ValueError("must be a folder on this machine, not a URL")
    return path


class FolderConnection(BaseConnection):
    """A local or mounted folder."""

    type: Literal["folder"]
    """The connection type: a local or mounted folder."""
    path: Annotated[str, Field(min_length=1), AfterValidator(validate_local_folder)]
    """The folder, absolute or relative to the project."""


class RemoteFileConnection(ServerConnection):
    """The base of the connections whose files are on a server."""

    poll_seconds: int = Field(60, ge=5, le=86_400)
    """How often the connection's sensor polls for new files."""


class SftpConnection(RemoteFileConnection):
    """An SFTP server."""

    type: Literal["sftp"]
    """The connection type."""
    host: Scalar
    """The server's host name or address."""
    port: int = Field(22, ge=1, le=65_535)
    """The server's port."""
    user: Scalar
    """The user name."""
    password: Scalar | None = None
    """The user's password."""
    private_key: str | None = None
    """The user's private key, as text."""
    private_key_file: str | None = None
    """The user's private key, as a file."""
    passphrase: Scalar | None = None
    """The passphrase of an encrypted key."""
    host_key: str | None = None
    """The server's public key, as in "ssh-ed25519 AAAA…", or its fingerprint, as in "SHA256:…"."""
    known_hosts: str = "~/.ssh/known_hosts"
    """The file to verify the server against if host_key is not set."""
    path: Scalar = ""
    """The base folder for datasets. By default the user's home."""

    @model_validator(mode="after")
    def _has_credentials(self) -> Self:
        if not (self.password or self.private_key or self.private_key_file):
            raise ValueError("needs a password, private_key or private_key_file")
        return self


class ObjectStoreConnection(RemoteFileConnection):
    """The base of the S3 and Azure connections."""

    ca_file: str | None = None
    """Certificates to trust in addition to the system's authorities."""
    allow_http: bool = False
    """Allow an http:// endpoint on another host. Credentials and data are then sent unencrypted."""


class S3Connection(ObjectStoreConnection):
    """A bucket of Amazon S3 or of a compatible server."""

    type: Literal["s3"]
    """The connection type: Amazon S3, or a compatible server."""
    bucket: Scalar
    """The bucket's name."""
    path: Scalar = ""
    """The base folder for datasets."""
    region: str | None = None
    """The bucket's region. By default $AWS_REGION, or us-east-1."""
    endpoint: Url | None = None
    """The URL of a server other than Amazon's."""
    access_key_id: Scalar | None = None
    """The access key. By default the AWS_ environment variables or the machine's role are used."""
    secret_access_key: Scalar | None = None
    """The secret of access_key_id."""
    session_token: Scalar | None = None
    """The token of temporary credentials."""
    anonymous: bool = False
    """Read a public bucket without credentials."""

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
    """A container of Azure Blob Storage."""

    type: Literal["azure"]
    """The connection type: Azure Blob Storage."""
    account: Scalar
    """The storage account's name."""
    container: Scalar
    """The container's name."""
    path: Scalar = ""
    """The base folder for datasets."""
    endpoint: Url | None = None
    """The account's URL, if it is not in Azure's public cloud."""
    account_key: Scalar | None = None
    """The account's key. Without it, a sas_token or a client_secret, the AZURE_ environment variables or the machine's
    managed identity are used."""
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
