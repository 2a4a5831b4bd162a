"""Connections to SQL databases."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from dataset_platform.config.models.connections.base import ServerConnection
from dataset_platform.config.models.fields import Scalar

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
"""The supported URL schemes, each with the name of its sqlglot dialect."""
TlsMode = Literal["verify", "unverified", "none"]


def dialect_of(url: str) -> str | None:
    """The sqlglot dialect of a database URL. A driver after a plus sign, as in SQLAlchemy's URLs, is ignored."""
    scheme = url.partition("://")[0].partition("+")[0]
    return SQL_SCHEMES.get(scheme.lower())


def _database_url(url: str) -> str:
    if not url.startswith("${") and dialect_of(url) is None:
        raise ValueError(
            "must start with postgresql://, mysql://, mariadb://, sqlite:///, snowflake://, mssql:// or oracle://"
        )
    return url


class SqlConnection(ServerConnection):
    """A database, for sources, sinks and masking in place."""

    type: Literal["sql"]
    """The connection type: a database."""
    url: Annotated[str, AfterValidator(_database_url)]
    """The database's URL, as in postgresql://user@host:5432/database."""
    password: Scalar | None = None
    """The user's password, if the URL has none."""
    private_key: str | None = None
    """For Snowflake, the user's private key as PEM text."""
    private_key_file: str | None = None
    """For Snowflake, the user's private key as a file."""
    passphrase: Scalar | None = None
    """The passphrase of an encrypted key."""
    tls: TlsMode | None = None
    """Whether the connection is [encrypted](#tls) and the server's certificate verified. For another host, by default
    `verify`."""
    ca_file: str | None = None
    """The certificates to trust, instead of the system's authorities."""
    query_timeout_seconds: int = Field(3600, ge=1, le=604_800)
    """How long one query may take."""
    max_retained_wal_mb: int = Field(1024, ge=1)
    """For [change data capture](cdc.md), how much WAL the slot may retain before that is a problem."""
    allow_overwrite: bool = False
    """Allow sinks and masking rules to overwrite rows of tables that the platform did not create."""

    @model_validator(mode="after")
    def _uses_its_ca_file(self) -> Self:
        if self.ca_file and self.tls not in ("verify", None):
            raise ValueError(f"ca_file has no effect with tls: {self.tls}")
        return self
