import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from dataset_platform.authoring.yaml_edits import flow_yaml, replace_file, with_list
from dataset_platform.errors import PlatformError

TEXT = st.text(max_size=8) | st.sampled_from(["no", "null", "1e3", "a: b", "a, b", "# x", "*a", "\x85"])
DOCUMENTS = [
    "# note\n",
    "name: x  # note\n",
    "columns:  # note\n",
    "columns:\n  c: {type: long}  # note\n",
    "columns:\n  c: {tags: [a, b]}  # note\n",
    "# note\ncolumns:\n  c:\n    tags:\n      - a\n      - b\n    type: long\n",
]


@pytest.mark.slow
@given(st.recursive(TEXT, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3)))
def test_flow_yaml_reads_back_as_the_same_value(value):
    assert yaml.safe_load(flow_yaml(value)) == value


@given(st.sampled_from(DOCUMENTS), st.lists(TEXT | st.sampled_from("ab"), min_size=1, max_size=3, unique=True))
def test_setting_a_list_keeps_comments_and_other_keys(text, tags):
    edited = with_list(text, ("columns", "c", "tags"), tags)
    before = yaml.safe_load(text) or {}
    after = yaml.safe_load(edited)
    column = after.pop("columns")["c"]
    assert sorted(column.pop("tags")) == sorted(tags)
    old_column = (before.pop("columns", None) or {}).get("c", {})
    assert column == {key: value for key, value in old_column.items() if key != "tags"}
    assert after == before
    assert "# note" in edited


def test_a_replaced_file_keeps_its_byte_order_mark(tmp_path):
    path = tmp_path / "d.yaml"
    path.write_text("name: a\n", "utf-8-sig")
    replace_file(path, "d.yaml", path.read_bytes(), "name: b\n")
    assert path.read_bytes() == "name: b\n".encode("utf-8-sig")


def test_a_file_that_changed_meanwhile_is_not_replaced(tmp_path):
    path = tmp_path / "d.yaml"
    path.write_text("name: edited\n")
    with pytest.raises(PlatformError, match="changed meanwhile"):
        replace_file(path, "d.yaml", b"name: a\n", "name: b\n")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("d.yaml", "name: edited\n")]
