"""Whether a dataset may be published. It is asked when a key or link is made, and again at each call."""

from typing import Literal

from dataset_platform.config.grants import GRANTS_FILE, NO_SPACE, PublishingChannel
from dataset_platform.config.project import DatasetSpec, InvalidConfig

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
