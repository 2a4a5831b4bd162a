import pytest

from dataset_platform.config import json_schema  # noqa: F401 (it imports every section)
from dataset_platform.config.models.base import Section, key_descriptions


def subclasses(base: type[Section]) -> list[type[Section]]:
    children = [child for child in base.__subclasses__() if child.__module__.startswith("dataset_platform.")]
    return [*children, *(descendant for child in children for descendant in subclasses(child))]


@pytest.mark.parametrize("model", subclasses(Section), ids=lambda model: model.__name__)
def test_every_section_and_key_has_a_description_for_editors(model):
    assert model.__doc__
    assert model.yaml_keys().keys() <= key_descriptions(model).keys()
