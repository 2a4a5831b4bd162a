"""Rules for the settings of mode history."""

from dataset_platform.config.loader.documents import Violations
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.schema.columns import VALIDITY_COLUMNS

_WORDS = {"label", "description", "tags"}


def validate_history(config: DatasetConfig) -> Violations:
    load = config.load
    if config.mode != "history":
        if load.close_missing:
            yield ("load", "close_missing"), f"applies to mode history, and the mode is {config.mode}"
        return
    if load.close_missing and not config.takes_files and not config.is_full_extract:
        yield ("load", "close_missing"), "needs all rows in each delivery, so it does not go with a cursor"
    if config.keep.batches:
        yield ("keep", "batches"), "would remove rows that are still current in history mode. Use keep.age"
    for name in VALIDITY_COLUMNS:
        other = f'Give the source\'s column another name, as in source_{name}: {{from: "{name}"}}'
        if name in config.columns and config.columns[name].model_fields_set - _WORDS:
            yield ("columns", name), f"is filled by mode history, and takes only label, description and tags. {other}"
        for setting, names in (("key", load.key), ("updated_at", (load.updated_at,))):
            if name in names:
                yield ("load", setting), f"{name} is filled by mode history. {other}"
