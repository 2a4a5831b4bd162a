"""Whether a dataset may be published. It is asked when a key or link is made, and again at each call."""

from typing import Literal

from dataset_platform.config.project import Declaration

Scope = Literal["read", "upload", "link"]


def obstacle_to_publishing(dataset: Declaration, scope: Scope) -> str | None:
    if scope == "upload" and dataset.config.is_derived:
        return f"{dataset.id} is built from other datasets, so it takes no files."
    if scope == "link" and dataset.config.sensitivity == "restricted":
        return f"{dataset.id} has sensitivity: restricted, and a link works for whoever sees it. Use a key instead."
    return None
