"""platform.yaml: the settings that all datasets of a project share, and its `api` section."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from dataset_platform.config.environment import MALFORMED_REFERENCE, VARIABLE_REFERENCE, has_malformed_reference
from dataset_platform.config.models.alerts import AlertSettings
from dataset_platform.config.models.base import ByType, Section
from dataset_platform.config.models.connections import Connection
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.environments import BASE, EnvironmentConfig, EnvironmentName
from dataset_platform.config.models.fields import Scalar, TimeZone, matching
from dataset_platform.config.models.login import LoginSettings
from dataset_platform.config.models.masking import MaskingRule, RuleName
from dataset_platform.config.network import checked_storage_options

StorageOption = Literal[
    "endpoint", "region", "access_key_id", "secret_access_key", "session_token",
    "account", "account_key", "sas_token", "tenant", "client_id", "client_secret", "allow_http",
]  # fmt: skip
ConnectionName = Annotated[str, matching(r"[A-Za-z0-9_]+", "a connection's name has only ASCII letters, digits and _")]
_BYTES_PER_UNIT = {"KB": 10**3, "MB": 10**6, "GB": 10**9}


def parse_size(size: str) -> int:
    """The number of bytes in a size such as 500MB."""
    match = re.fullmatch(r"([1-9][0-9]{0,5}) ?([KMG]B)", size.upper())
    if not match:
        raise ValueError("must be a size in KB, MB or GB, such as 500MB")
    return int(match[1]) * _BYTES_PER_UNIT[match[2]]


def _size(text: str) -> str:
    parse_size(text)
    return text


def validate_base_url(text: str) -> str:
    """Returns the URL without a trailing slash."""
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", text, re.ASCII):
        raise ValueError("must be an address such as https://data.example.com, without a login, ? or #")
    return text.rstrip("/")


def _public_url(text: str) -> str:
    """A URL with a variable is validated when it is expanded."""
    return text if "${" in text else validate_base_url(text)


class ApiSettings(Section):
    """The settings of `dsp serve`."""

    public_url: Annotated[str, AfterValidator(_public_url)] | None = None
    """The server's public address, for the site, share links and pagination. Needed behind a proxy. May hold ${NAME}.
    By default the variable DSP_PUBLIC_URL."""
    max_upload: Annotated[str, AfterValidator(_size)] = "500MB"
    """The maximum total size of one upload, in KB, MB or GB."""


def validate_lake_location(text: str) -> str:
    is_bucket_url = re.fullmatch(r"(?:s3|az)://[^/@\s]+(?:/[\w./${}=-]*)?", text, re.ASCII)
    if not text or ("://" in text and not is_bucket_url):
        raise ValueError("must be a folder, s3://BUCKET/PATH or az://CONTAINER/PATH, with a PATH of plain ASCII")
    return text


def _storage_setting(text: str) -> str:
    """Refuses other tools' syntax for variables. Left unexpanded, it would name a new, empty lake."""
    if has_malformed_reference(text):
        raise ValueError(MALFORMED_REFERENCE)
    if re.search(r"(?:^|/)(?:\$\w|\$\(|%\w+%)|\{\{", text):
        raise ValueError("seems to name a variable. Write that as ${NAME} or ${NAME:-default}")
    validate_lake_location(VARIABLE_REFERENCE.sub("variable", text))
    return text


class PlatformConfig(Section):
    """The contents of platform.yaml."""

    storage: Annotated[str, Field(min_length=1), AfterValidator(_storage_setting)] = "lake"
    """Where the Delta tables are stored: a folder, s3://BUCKET/PATH or az://CONTAINER/PATH. May hold ${NAME}."""
    storage_options: dict[StorageOption, Scalar] = Field(default_factory=dict)
    """Settings for S3 or Azure, with the keys of such a connection. Unset keys come from the environment."""
    dropzones: bool = True
    """Whether Dagster loads from dropzones. Turn it off if its machines do not share the project's folder."""
    timezone: TimeZone = "UTC"
    """The time zone of schedules."""
    repository_url: str | None = Field(None, pattern="^https?://")
    """Where the project's files can be browsed, for Dagster's links to the YAML. By default it links to local files."""
    defaults: DatasetConfig = Field(default_factory=DatasetConfig)
    """Settings that every dataset inherits, key by key, unless it sets its own."""
    connections: dict[ConnectionName, Annotated[Connection, ByType()]] = Field(default_factory=dict)
    """Folders, servers, databases and APIs, by name."""
    masking: dict[RuleName, MaskingRule] = Field(default_factory=dict)
    """[Rules](masking.md) that subset and mask data, by name."""
    alerts: AlertSettings = Field(default_factory=AlertSettings)
    """The mail server, channels and teams for alerts."""
    api: ApiSettings = Field(default_factory=ApiSettings)
    """The settings of `dsp serve`."""
    login: LoginSettings = Field(default_factory=LoginSettings)
    """How people [log in](logins.md) to the site."""
    environments: dict[EnvironmentName, EnvironmentConfig] = Field(default_factory=dict)
    """[Environments](environments.md) with their own storage and connections, chosen by `--env` or DSP_ENV."""

    @model_validator(mode="after")
    def _base_is_not_redefined(self) -> Self:
        if BASE in self.environments:
            raise ValueError(f"environments.{BASE}: that is the name of the top level. Choose another")
        return self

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
