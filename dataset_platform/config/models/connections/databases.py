"""The connections of platform.yaml: how to reach a server, and how to log in. Any text in them may hold ${NAME}."""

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
"""How a database's URL may start, with the name that sqlglot has for its dialect."""


def dialect_of(url: str) -> str | None:
    """A driver's name after a plus sign, as SQLAlchemy has it, is ignored."""
    return SQL_SCHEMES.get(url.partition("://")[0].partition("+")[0].lower())


def _database_url(url: str) -> str:
    if not url.startswith("${") and dialect_of(url) is None:
        raise ValueError(
            "must start with postgresql://, mysql://, mariadb://, sqlite:///, snowflake://, mssql:// or oracle://"
        )
    return url


TlsMode = Literal["verify", "unverified", "none"]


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
