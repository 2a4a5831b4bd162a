"""The settings that all connections share."""

from pydantic import Field

from dataset_platform.config.models.base import Section
from dataset_platform.config.models.fields import Sensitivity

SECRET_KEYS = {
    "password",
    "passphrase",
    "private_key",
    "client_secret",
    "token",
    "refresh_token",
    "key",
    "secret_access_key",
    "session_token",
    "account_key",
    "sas_token",
}
"""The keys whose values are hidden from messages and plans, even if the YAML has them in plain text."""


class BaseConnection(Section):
    """The base of all connections."""

    sensitivity: Sensitivity = "internal"
    """The level that its datasets inherit. Above internal, a space needs a [grant](access.md) to use the connection."""


class ServerConnection(BaseConnection):
    """The base of the connections that go over a network."""

    timeout_seconds: float = Field(60, gt=0, le=86_400)
    """How long to wait for the server to respond."""
    retries: int = Field(4, ge=0, le=20)
    """How often to retry a transient failure, with a back-off that starts at half a second."""
