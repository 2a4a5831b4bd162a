"""The tags that datasets declare for a table that is masked in place."""

import pytest

from dataset_platform.errors import ConfigError


def test_a_mistake_in_the_yaml_that_tags_a_table_stops_its_masking(source, project):
    before = source.fill()
    source.rule(columns={"secret": "hash"}, tags={"salary": "null"})
    project.write("datasets/unrelated.yaml", "lod: {}")
    tagged = {"columns": {"n": {"tags": ["salary"]}}}
    project.pulls("sql", tagged | {"lod": {}}, table="t")
    with pytest.raises(ConfigError, match=r"d\.yaml has a mistake"):
        source.try_mask()
    assert source.rows() == before
    project.pulls("sql", tagged, table="t")
    source.mask()
    assert set(source.rows("select n from t")) == {(None,)}
