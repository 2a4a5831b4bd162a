import pytest

from dataset_platform.config.models.load import RetentionSettings


@pytest.mark.parametrize("age", ["12h", "9999h", "90d", "9999d", "9999w", "1y", "2y", "100y"])
def test_a_duration_is_stored_as_the_yaml_would_have_it(age):
    assert RetentionSettings.model_validate({"age": age}).model_dump(mode="json")["age"] == age
