"""The settings of `dsp serve`.

platform.yaml: what all datasets of a project share.
"""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from dataset_platform.config.environment import MALFORMED_REFERENCE, VARIABLE_REFERENCE, has_malformed_reference
from dataset_platform.config.models.alerts import AlertSettings
from dataset_platform.config.models.base import ByType, Section
from dataset_platform.config.models.connections import Connection
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.fields import Scalar, TimeZone
from dataset_platform.config.models.masking import MaskingRule, RuleName
from dataset_platform.config.network import checked_storage_options

_UNITS = {"KB": 10**3, "MB": 10**6, "GB": 10**9}


def parse_size(size: str) -> int:
    if not (found := re.fullmatch(r"([1-9][0-9]{0,5}) ?([KMG]B)", size.upper())):
        raise ValueError("must be a size in KB, MB or GB, such as 500MB")
    return int(found[1]) * _UNITS[found[2]]


def _size(text: str) -> str:
    parse_size(text)
    return text


def validate_base_url(text: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", text, re.ASCII):
        raise ValueError("must be an address such as https://data.example.com, without a login, ? or #")
    return text.rstrip("/")


class ApiSettings(Section):
    public_url: (
        Annotated[str, AfterValidator(lambda text: text if "${" in text else validate_base_url(text))] | None
    ) = None
    """The address that callers reach the server at, for share links and next pages. Behind a proxy it is needed. May
    hold ${NAME}. By default the variable DSP_PUBLIC_URL."""
    max_upload: Annotated[str, AfterValidator(_size)] = "500MB"
    """The size of one upload's files together, in KB, MB or GB."""


StorageOption = Literal[
    "endpoint", "region", "access_key_id", "secret_access_key", "session_token",
    "account", "account_key", "sas_token", "tenant", "client_id", "client_secret", "allow_http",
]  # fmt: skip


def validate_lake_location(text: str) -> str:
    if not text or ("://" in text and not re.fullmatch(r"(?:s3|az)://[^/@\s]+(?:/[\w./${}=-]*)?", text, re.ASCII)):
        raise ValueError("must be a folder, s3://BUCKET/PATH or az://CONTAINER/PATH, with a PATH of plain ASCII")
    return text


def _storage_setting(text: str) -> str:
    """A variable that is not read would become the name of a new, empty lake."""
    if has_malformed_reference(text):
        raise ValueError(MALFORMED_REFERENCE)
    if re.search(r"(?:^|/)(?:\$\w|\$\(|%\w+%)|\{\{", text):
        raise ValueError("seems to name a variable. Write that as ${NAME} or ${NAME:-default}")
    validate_lake_location(VARIABLE_REFERENCE.sub("variable", text))
    return text


def _connection_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_]+", name):
        raise ValueError("a connection's name has only ASCII letters, digits and _")
    return name


ConnectionName = Annotated[str, AfterValidator(_connection_name)]


class PlatformConfig(Section):
    storage: Annotated[str, Field(min_length=1), AfterValidator(_storage_setting)] = "lake"
    """Where the Delta tables lie: a folder, s3://BUCKET/PATH or az://CONTAINER/PATH. May hold ${NAME}."""
    storage_options: dict[StorageOption, Scalar] = Field(default_factory=dict)
    """How to reach S3 or Azure, by the keys of such a connection. The environment gives what is not stated."""
    dropzones: bool = True
    """Whether Dagster loads from dropzones. Turn it off where its machines do not share the project's folder."""
    timezone: TimeZone = "UTC"
    """The time zone of schedules."""
    repository_url: str | None = Field(None, pattern="^https?://")
    """Where the project's files can be browsed. Dagster links each dataset's YAML there, or else to the local file."""
    defaults: DatasetConfig = Field(default_factory=DatasetConfig)
    """Settings that every dataset inherits, key by key, unless it states its own."""
    connections: dict[ConnectionName, Annotated[Connection, ByType()]] = Field(default_factory=dict)
    """The folders, servers, databases and APIs that datasets take data from, by name."""
    masking: dict[RuleName, MaskingRule] = Field(default_factory=dict)
    """[Rules](masking.md) that subset and mask data, by name."""
    alerts: AlertSettings = Field(default_factory=AlertSettings)
    """The mail server, channels and teams that alerts go to."""
    api: ApiSettings = Field(default_factory=ApiSettings)
    """How `dsp serve` is reached, and what it takes."""

    @model_validator(mode="after")
    def _storage_is_encrypted(self) -> Self:
        checked_storage_options(self.storage_options)
        return self

    @model_validator(mode="after")
    def _overwrites_only_databases(self) -> Self:
        for name, rule in self.masking.items():
            for connection in rule.overwrite:
                if connection not in self.connections or self.connections[connection].type != "sql":
                    raise ValueError(f'masking.{name}.overwrite: there is no connection "{connection}" of type sql')
        return self
