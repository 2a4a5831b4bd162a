"""The connections of platform.yaml: how to reach a server, and how to log in. Any text in them may hold ${NAME}."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from dataset_platform.config.models.fields import ByType, Headers, Parameters, Scalar, Section, Sensitivity, Url
from dataset_platform.config.network import may_hold_secrets, refuse_remote_http

SQL_SCHEMES = {
    "postgresql": "postgres",
    "postgres": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
    "snowflake": "snowflake",
    "mssql": "tsql",
    "sqlserver": "tsql",
    "oracle": "oracle",
}
"""How a database's URL may start, with the name that sqlglot has for its dialect."""
SECRET_KEYS = {
    *("password", "passphrase", "private_key", "client_secret", "token", "key"),
    *("secret_access_key", "session_token", "account_key", "sas_token"),
}
"""Their values are hidden from messages even if the YAML holds them as they are."""


def local_folder(path: str) -> str:
    if "://" in path:
        raise ValueError("must be a folder on this machine, not a URL")
    return path


def dialect_of(url: str) -> str | None:
    """A driver's name after a plus sign, as SQLAlchemy has it, is ignored."""
    return SQL_SCHEMES.get(url.partition("://")[0].partition("+")[0].lower())


def _database_url(url: str) -> str:
    if not url.startswith("${") and dialect_of(url) is None:
        raise ValueError(
            "must start with postgresql://, mysql://, mariadb://, sqlite:///, snowflake://, mssql:// or oracle://"
        )
    return url


Folder = Annotated[str, Field(min_length=1), AfterValidator(local_folder)]
TlsMode = Literal["verify", "unverified", "none"]


class BaseConnection(Section):
    sensitivity: Sensitivity = "internal"
    """Its datasets inherit it. Above internal, a space needs a [grant](access.md) to use the connection."""


class FolderConnection(BaseConnection):
    type: Literal["folder"]
    """The kind of connection: a local or mounted folder."""
    path: Folder
    """The folder, absolute or from the project."""


class ServerConnection(BaseConnection):
    timeout_seconds: float = Field(60, gt=0, le=86_400)
    """How long the server may stay silent."""
    retries: int = Field(4, ge=0, le=20)
    """How often to try again after a failure that may pass, with pauses that grow from half a second."""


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


class SqlConnection(ServerConnection):
    type: Literal["sql"]
    """The kind of connection: a database."""
    url: Annotated[str, AfterValidator(_database_url)]
    """As in postgresql://user@host:5432/database."""
    password: Scalar | None = None
    """The user's password, if the URL has none."""
    private_key: str | None = None
    """For Snowflake, the user's key as PEM text."""
    private_key_file: str | None = None
    """For Snowflake, the user's key as a file."""
    passphrase: Scalar | None = None
    """If the key is encrypted."""
    tls: TlsMode | None = None
    """Whether the connection is [encrypted](#tls) and the server's certificate checked. For another host, by default
    `verify`."""
    ca_file: str | None = None
    """The certificates to trust, instead of the system's authorities."""
    query_timeout_seconds: int = Field(3600, ge=1, le=604_800)
    """How long one query may take."""
    allow_overwrite: bool = False
    """Let sinks and masking rules overwrite rows of tables that the platform did not create."""

    @model_validator(mode="after")
    def _uses_its_ca_file(self) -> Self:
        if self.ca_file and self.tls not in ("verify", None):
            raise ValueError(f"ca_file has no effect with tls: {self.tls}")
        return self


class ApiKeyAuth(Section):
    type: Literal["api_key"]
    """The kind of login."""
    key: Scalar
    """The key."""
    name: Scalar = "X-API-Key"
    """The header or parameter that carries it."""
    send_in: Literal["header", "query"] = "header"
    """Where it goes."""


class BasicAuth(Section):
    type: Literal["basic"]
    """The kind of login."""
    user: Scalar
    """Who logs in."""
    password: Scalar = ""
    """The user's password."""


class BearerAuth(Section):
    type: Literal["bearer"]
    """The kind of login."""
    token: Scalar
    """Sent as `Authorization: Bearer`."""


class OAuth2Auth(Section):
    type: Literal["oauth2"]
    """The kind of login: OAuth2 client credentials. The token is renewed when it expires or is refused."""
    token_url: Url
    """Where tokens are given out."""
    client_id: Scalar
    """The application's id."""
    client_secret: Scalar
    """The application's secret."""
    scope: Scalar | None = None
    """The scopes to ask for, with spaces between them."""
    audience: Scalar | None = None
    """For servers that need to know which API the token is for."""
    send_in: Literal["body", "header"] = "body"
    """Whether the id and secret go in the form, or in a Basic header."""


RestAuth = ApiKeyAuth | BasicAuth | BearerAuth | OAuth2Auth


class HttpConnection(ServerConnection):
    ca_file: str | None = None
    """The certificates to trust, instead of the system's authorities."""


class RestConnection(HttpConnection):
    type: Literal["rest"]
    """The kind of connection: an API that answers in JSON."""
    base_url: Url
    """What every endpoint starts with."""
    endpoint: Scalar = ""
    """For datasets that state none, and for `dsp discover`."""
    params: Parameters = Field(default_factory=dict)
    """Query parameters of every request."""
    headers: Headers = Field(default_factory=dict)
    """Headers of every request."""
    auth: Annotated[RestAuth, ByType()] | None = None
    """How to log in."""
    other_hosts: tuple[Url, ...] = ()
    """Further servers that links and redirects may lead to. They get none of the login, headers or parameters."""
    allow_http: bool = False
    """Let the login and other secrets go to another host over http://, unencrypted."""

    @property
    def sends_secrets(self) -> bool:
        return bool(self.auth) or may_hold_secrets([self.base_url, f"/{self.endpoint}"], self.headers, self.params)

    @model_validator(mode="after")
    def _is_encrypted(self) -> Self:
        if self.sends_secrets:
            refuse_remote_http("base_url", self.base_url, allow_http=self.allow_http)
        if isinstance(self.auth, OAuth2Auth):
            refuse_remote_http("auth.token_url", self.auth.token_url, allow_http=self.allow_http)
        return self


class SalesforceConnection(HttpConnection):
    type: Literal["salesforce"]
    """The kind of connection."""
    url: Url
    """The org's My Domain, as in https://acme.my.salesforce.com."""
    client_id: Scalar
    """The connected app's consumer key."""
    client_secret: Scalar | None = None
    """Its consumer secret, for the client credentials flow."""
    user: Scalar | None = None
    """For the JWT flow, the user to act as."""
    private_key: str | None = None
    """For the JWT flow, the app's key as PEM text."""
    private_key_file: str | None = None
    """For the JWT flow, the app's key as a file."""
    passphrase: Scalar | None = None
    """If the key is encrypted."""
    api_version: Scalar = Field("67.0", pattern=r"^\d{2,3}\.0$")
    """The version of Salesforce's API."""

    @model_validator(mode="after")
    def _has_one_flow(self) -> Self:
        has_key = bool(self.private_key or self.private_key_file)
        if bool(self.client_secret) == has_key or has_key != bool(self.user):
            raise ValueError("needs either a client_secret, or a user with a private_key or private_key_file")
        return self

    @model_validator(mode="after")
    def _is_encrypted(self) -> Self:
        refuse_remote_http("url", self.url)
        return self


class BusinessCentralConnection(HttpConnection):
    type: Literal["business_central"]
    """The kind of connection."""
    tenant: Scalar
    """The Entra tenant's id or domain."""
    environment: Scalar = "Production"
    """The environment's name."""
    client_id: Scalar
    """The Entra application's id."""
    client_secret: Scalar
    """Its secret."""
    company: Scalar | None = None
    """For datasets that state none: a company's name or id."""
    base_url: Url = "https://api.businesscentral.dynamics.com"
    """The server of the API."""
    login_url: Url = "https://login.microsoftonline.com"
    """The server that gives out tokens."""
    allow_http: bool = False
    """Let the token go to a base_url on another host over http://, unencrypted."""

    @model_validator(mode="after")
    def _is_encrypted(self) -> Self:
        refuse_remote_http("base_url", self.base_url, allow_http=self.allow_http)
        refuse_remote_http("login_url", self.login_url)
        return self


def data_selection_of(connection: Section) -> str:
    """The settings that choose among a server's data, as written."""
    if isinstance(connection, SqlConnection):
        return connection.url.partition("://")[2].partition("?")[0].partition("/")[2]
    return connection.model_dump_json(include={"url", "endpoint", "company", "environment"}, exclude_defaults=True)


FileConnection = FolderConnection | SftpConnection | S3Connection | AzureConnection
Connection = FileConnection | SqlConnection | RestConnection | SalesforceConnection | BusinessCentralConnection
