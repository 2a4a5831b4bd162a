import pytest

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.load import validate_history, validate_load, validate_retention

MODES = ("append", "replace", "upsert", "insert_new", "history")


def is_valid(mode: str, load: dict, keep: dict) -> bool:
    config = DatasetConfig.model_validate({"load": {"mode": mode, "key": "id", **load}, "keep": keep})
    return not [*validate_load(config), *validate_history(config), *validate_retention(config)]


@pytest.mark.parametrize(
    ("load", "keep", "allowed_modes"),
    [
        ({}, {}, MODES),
        ({"key": []}, {}, ("append", "replace")),
        ({"updated_at": "at"}, {}, ("upsert", "history")),
        ({"supersede": "file_name"}, {}, ("append",)),
        ({"close_missing": True}, {}, ("history",)),
        ({}, {"batches": 2}, ("append", "replace", "insert_new")),
        ({}, {"age": "1d"}, ("append", "replace", "insert_new", "history")),
        ({}, {"until_processed": True}, ("append",)),
    ],
)
def test_a_setting_is_allowed_only_in_the_modes_that_can_honour_it(load, keep, allowed_modes):
    assert tuple(mode for mode in MODES if is_valid(mode, load, keep)) == allowed_modes
