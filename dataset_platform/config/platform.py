"""platform.yaml: what all datasets of a project share."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from dataset_platform.config.alerts import AlertSettings
from dataset_platform.config.connections import Connection, Folder
from dataset_platform.config.dataset import DatasetConfig
from dataset_platform.config.fields import ByType, Section, TimeZone


def _connection_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_]+", name):
        raise ValueError("a connection's name has only ASCII letters, digits and _")
    return name


ConnectionName = Annotated[str, AfterValidator(_connection_name)]


class PlatformConfig(Section):
    storage: Folder = "lake"
    """The folder of the Delta tables, absolute or from the project. May hold ${NAME}."""
    timezone: TimeZone = "UTC"
    """The time zone of schedules."""
    repository_url: str | None = Field(None, pattern="^https?://")
    """Where the project's files can be browsed. Dagster links each dataset's YAML there, or else to the local file."""
    defaults: DatasetConfig = Field(default_factory=DatasetConfig)
    """Settings that every dataset inherits, key by key, unless it states its own."""
    connections: dict[ConnectionName, Annotated[Connection, ByType()]] = Field(default_factory=dict)
    """The folders, servers, databases and APIs that datasets take data from, by name."""
    alerts: AlertSettings = Field(default_factory=AlertSettings)
    """The mail server, channels and teams that alerts go to."""
