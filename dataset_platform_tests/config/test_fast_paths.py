import pytest

from dataset_platform.config import fast_paths
from dataset_platform.config.fast_paths import COMPATIBLE, INCOMPATIBLE, FastPath, is_allowed
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.source import Format


@pytest.fixture(autouse=True)
def switched_on(monkeypatch):
    monkeypatch.delenv("DSP_FAST_PATHS", raising=False)


def ruled_out(config):
    return {fast_path for fast_path in FastPath if not is_allowed(fast_path, config)}


def test_every_setting_is_classified_once():
    sections = fast_paths.sections_of(DatasetConfig.model_validate({"columns": {"a": {}}}))
    settings = [prefix + key for prefix, section in sections for key in type(section).model_fields]
    classified = [*INCOMPATIBLE, *(prefix + key for prefix, keys in COMPATIBLE.items() for key in keys)]
    assert not set(settings) - set(classified), "Add these to COMPATIBLE or INCOMPATIBLE in config/fast_paths.py."
    assert sorted(classified) == sorted(settings)


def test_an_unclassified_setting_takes_the_general_path_once_it_is_used():
    class NewFormat(Format):
        is_strict: bool = True

    assert ruled_out(NewFormat()) == ruled_out(NewFormat(is_strict=True)) == set()
    assert ruled_out(NewFormat(is_strict=False)) == set(FastPath)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, set()),
        ({"load": {"mode": "replace"}, "columns": {"a": {"type": "long", "unique": False}}}, set()),
        ({"source": {"format": {"skip_rows": 0, "skip_footer": 0}}}, set()),
        ({"source": {"format": {"skip_footer": 1}}}, {FastPath.JOINED_FILES}),
        ({"source": {"format": {"path": "$.a"}}}, {FastPath.JSON_TEMPLATE}),
        ({"columns": {"a": {}, "b": {"default": ""}}}, {FastPath.STREAMING_WRITER}),
        ({"columns": {"a": {"index": True}}}, {FastPath.STREAMING_WRITER}),
        ({"load": {"key": ["a"]}}, {FastPath.STREAMING_WRITER}),
    ],
)
def test_a_setting_rules_out_only_the_fast_paths_that_cannot_honour_it(settings, expected):
    assert ruled_out(DatasetConfig.model_validate(settings)) == expected


def test_the_switch_turns_every_fast_path_off(monkeypatch):
    monkeypatch.setenv("DSP_FAST_PATHS", "off")
    assert ruled_out(DatasetConfig()) == set(FastPath)
