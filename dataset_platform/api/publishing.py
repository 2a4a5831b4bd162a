"""The rules for what an API key or share link may do with a dataset, and the URL at which the server is reached.

The rules apply when a key is created, and again at each request, because the YAML may have changed in between.
"""

import os
from collections.abc import Sequence
from typing import Literal

from dataset_platform.config.environment import expand_variables
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.grants import GRANTS_FILE, NO_SPACE, PublishingChannel
from dataset_platform.config.models.modes import ModeName
from dataset_platform.config.models.platform import validate_base_url
from dataset_platform.config.project import DatasetSpec, InvalidConfig, ProjectConfig
from dataset_platform.errors import ConfigError

KeyScope = Literal["read", "upload", "link", "metrics"]
LOCAL_URL = "http://127.0.0.1:8000"
"""Where `dsp serve` listens by default."""
SHARE_PATH = "/share"
DEV_URL_VARIABLE = "DSP_DEV_URL"
"""Set by `dsp dev`, whose own site takes the place of the project's public one."""


def configured_public_url(project: ProjectConfig) -> str | None:
    """`api.public_url`, or else the variable DSP_PUBLIC_URL, without a slash at its end."""
    url = os.environ.get(DEV_URL_VARIABLE) or project.platform.api.public_url or os.environ.get("DSP_PUBLIC_URL")
    if not url:
        return None
    try:
        return validate_base_url(expand_variables(url, project.root))
    except ValueError as error:
        raise ConfigError(f"api.public_url {error}.") from None


def publishing_refusal(dataset: DatasetSpec, scope: KeyScope) -> str | None:
    """Why no key may have this scope on the dataset, or None if one may."""
    if scope == "read":
        return publishing_ban(dataset, "keys")
    if scope == "link":
        if dataset.config.sensitivity == "restricted":
            return f"{dataset.id} has sensitivity: restricted, and a link works for whoever sees it. Use a key instead."
        return publishing_ban(dataset, "links")
    if scope == "upload" and dataset.config.is_derived:
        return f"{dataset.id} is built from other datasets, so it takes no files."
    return None


def publishing_ban(dataset: DatasetSpec, channel: PublishingChannel) -> str | None:
    """A ban also covers what is built from a space's datasets, or a copy in another space would get around it."""
    try:
        banned_spaces = {ban.space for ban in dataset.project.grants.no_publishing if channel in ban.through}
    except InvalidConfig as error:
        return f"Nothing is published while {GRANTS_FILE} is wrong.\n{error}"
    if not banned_spaces:
        return None
    for origin in (dataset, *dataset.upstream):
        space = origin.space or NO_SPACE
        if space in banned_spaces:
            subject = dataset.id if origin is dataset else f"{dataset.id} is built from {origin.id}, which"
            return f"{subject} belongs to space {space}, and {GRANTS_FILE} forbids that to publish through {channel}."
    return None


def allowed_upload_modes(dataset: DatasetSpec, granted: Sequence[ModeName]) -> list[ModeName]:
    """The dataset's own mode, unless that needs a grant, then the modes that `dsp keys create --mode` granted.

    Any other mode can do harm: replace removes rows, and append duplicates keys.
    """
    own_mode = dataset.config.mode
    if own_mode in granted or not own_mode_refusal(dataset):
        return list(dict.fromkeys([own_mode, *granted]))
    return list(granted)


def own_mode_refusal(dataset: DatasetSpec) -> str | None:
    """Why an upload needs a grant even for the dataset's own mode, which was chosen for a connection's deliveries."""
    config = dataset.config
    effect = how_upload_removes_rows(config)
    if not config.source.connection or effect is None:
        return None
    return (
        f"A connection feeds {dataset.id}, and an upload in its mode {effect}. "
        f"That needs a key made with --mode {config.mode}."
    )


def how_upload_removes_rows(config: DatasetConfig) -> str | None:
    """How an upload can remove stored rows, as in "replaces all rows", or None if it cannot."""
    mode = config.load_mode
    if mode.replaces:
        return "replaces all rows"
    if mode.keeps_history and config.load.close_missing:
        return "closes every key that it lacks"
    if mode.appends and config.load.supersede:
        return "can supersede earlier batches"
    if mode.only_inserts and config.keep.batches:
        return "makes the oldest batches expire"
    return None
