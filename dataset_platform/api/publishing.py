"""Where the server is reached.

Whether a dataset may be published. It is asked when a key or link is made, and again at each call.

Which modes a key may upload in. It is decided at each call, from the dataset's YAML as it is then.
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

LOCAL_URL = "http://127.0.0.1:8000"
SHARE_PATH = "/share"


def configured_public_url(project: ProjectConfig) -> str | None:
    stated = project.platform.api.public_url or os.environ.get("DSP_PUBLIC_URL") or None
    try:
        return stated and validate_base_url(expand_variables(stated, project.root))
    except ValueError as error:
        raise ConfigError(f"api.public_url {error}.") from None


KeyScope = Literal["read", "upload", "link", "metrics"]


def publishing_refusal(dataset: DatasetSpec, scope: KeyScope) -> str | None:
    if scope == "upload" and dataset.config.is_derived:
        return f"{dataset.id} is built from other datasets, so it takes no files."
    if scope == "link" and dataset.config.sensitivity == "restricted":
        return f"{dataset.id} has sensitivity: restricted, and a link works for whoever sees it. Use a key instead."
    return None if scope in ("upload", "metrics") else _ban(dataset, "links" if scope == "link" else "keys")


def _ban(dataset: DatasetSpec, outlet: PublishingChannel) -> str | None:
    """It reaches what is built from a space's datasets: else a copy in another space would get around it."""
    try:
        banned = {ban.space for ban in dataset.project.grants.no_publishing if outlet in ban.through}
    except InvalidConfig as error:
        return f"Nothing is published while {GRANTS_FILE} is wrong.\n{error}"
    origins = [dataset]
    for origin in origins if banned else ():
        if (space := origin.space or NO_SPACE) in banned:
            subject = dataset.id if origin is dataset else f"{dataset.id} is built from {origin.id}, which"
            return f"{subject} belongs to space {space}, and {GRANTS_FILE} forbids that to publish through {outlet}."
        origins += [each for each in origin.inputs if all(each is not seen for seen in origins)]
    return None


def allowed_upload_modes(dataset: DatasetSpec, granted: Sequence[ModeName]) -> list[ModeName]:
    """The dataset's own mode, unless that needs a grant, then those that `dsp keys create --mode` granted.

    Any other mode can do harm: replace removes rows, and append repeats keys.
    """
    own = dataset.config.mode
    if own in granted or not own_mode_refusal(dataset):
        return list(dict.fromkeys([own, *granted]))
    return list(granted)


def own_mode_refusal(dataset: DatasetSpec) -> str | None:
    """The mode of a dataset with a connection was chosen for the connection's deliveries, not for a key's."""
    config = dataset.config
    if config.source.connection and (effect := how_upload_removes_rows(config)):
        return (
            f"A connection feeds {dataset.id}, and an upload in its mode {effect}. "
            f"That needs a key made with --mode {config.mode}."
        )
    return None


def how_upload_removes_rows(config: DatasetConfig) -> str | None:
    """How an upload takes stored rows away, if it can."""
    if config.mode == "replace":
        return "replaces all rows"
    if config.mode == "history" and config.load.close_missing:
        return "closes every key that it lacks"
    if config.mode == "append" and config.load.supersede:
        return "can supersede earlier batches"
    if config.mode in ("append", "insert_new") and config.keep.batches:
        return "makes the oldest batches expire"
    return None
