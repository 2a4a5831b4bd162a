"""The entries that grants.yaml gains and loses. One that opens something is a warning, for its reviewer."""

from collections.abc import Iterator

from dataset_platform.config.grants import (
    Grant,
    GrantsConfig,
    GrantsEntry,
    PublishingBan,
    SensitivityOverride,
    SinkGrant,
)
from dataset_platform.planning.plan import Effect, effect


def grant_effects(before: GrantsConfig, after: GrantsConfig) -> Iterator[Effect]:
    old, new = (
        {text: entry for _, entries in each for entry in entries for text in _meanings(entry)}
        for each in (before, after)
    )
    for text, entry in new.items():
        if text not in old:
            opens = not isinstance(entry, PublishingBan)
            yield effect("grant", "warns" if opens else "informs", f"Added: {text}. Reason: {entry.reason}")
    for text, entry in old.items():
        if text not in new:
            yield effect("grant", "warns" if isinstance(entry, PublishingBan) else "informs", f"Removed: {text}.")


def _meanings(entry: GrantsEntry) -> list[str]:
    match entry:
        case Grant():
            what = f"dataset {entry.dataset}" if entry.dataset else f"connection {entry.connection}"
            return [f"space {entry.space} may use {what}"]
        case SensitivityOverride():
            return [f"for {entry.dataset}, {origin} counts as {entry.to}" for origin in entry.from_]
        case SinkGrant():
            return [f"{entry.dataset} may be pushed into connection {entry.connection}"]
        case PublishingBan():
            return [f"space {entry.space} may not publish through {outlet}" for outlet in entry.through]
    return [entry.model_dump_json(by_alias=True, exclude=set(GrantsEntry.model_fields))]
