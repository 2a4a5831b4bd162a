"""What all connections share."""

from pydantic import Field

from dataset_platform.config.models.base import Section
from dataset_platform.config.models.fields import Sensitivity

SECRET_KEYS = {
    *("password", "passphrase", "private_key", "client_secret", "token", "key"),
    *("secret_access_key", "session_token", "account_key", "sas_token"),
}
"""Their values are hidden from messages even if the YAML holds them as they are."""


class BaseConnection(Section):
    sensitivity: Sensitivity = "internal"
    """Its datasets inherit it. Above internal, a space needs a [grant](access.md) to use the connection."""


class ServerConnection(BaseConnection):
    timeout_seconds: float = Field(60, gt=0, le=86_400)
    """How long the server may stay silent."""
    retries: int = Field(4, ge=0, le=20)
    """How often to try again after a failure that may pass, with pauses that grow from half a second."""
