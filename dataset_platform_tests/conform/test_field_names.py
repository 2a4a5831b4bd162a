"""Nested fields get names with which Spark can write the table."""

import io
import json

import polars as pl
import pytest

from dataset_platform.conform import field_names

FORMATS = pytest.mark.parametrize("kind", ["jsonl", "parquet"])


def file(kind, number, **values) -> dict:
    record = {"id": number, **values}
    if kind == "jsonl":
        return {f"{number}.jsonl": json.dumps(record)}
    buffer = io.BytesIO()
    pl.DataFrame([record]).write_parquet(buffer)
    return {f"{number}.parquet": buffer.getvalue()}


def values(project, column="at") -> list:
    return [value for _, value in project.rows("id", column)]


@FORMATS
def test_a_key_that_spark_refuses_gets_the_name_of_a_column_at_any_depth(project, kind):
    inner = {"Zip Code": 1, "a,b": 2, "size(m)": 3, "x=y;{z}": 4, "camelCase": 5, "e-mail": 6, "()": 7}
    project.loads(file(kind, 1, at=[{"Home Address": inner}, None, {"Home Address": None}]))
    named = {"zip_code": 1, "a_b": 2, "size_m": 3, "x_y_z": 4, "camelCase": 5, "e-mail": 6, "field": 7}
    assert values(project) == [[{"home_address": named}, None, {"home_address": None}]]


@FORMATS
def test_each_key_keeps_its_own_field_through_later_files_and_a_reload(project, kind):
    project.loads(file(kind, 1, at={"fee (%)": 1, "a b": 2, "a_b": 3}))
    project.loads(file(kind, 2, at={"fee ($)": 4, "a b": 5}))
    project.loads(file(kind, 3, at={"fee": 6, "fee ($)": 7, "fee (%)": 8}))
    expected = [{"fee": 1, "a_b_2": 2, "a_b": 3}, {"fee_2": 4, "a_b_2": 5}, {"fee_3": 6, "fee_2": 7, "fee": 8}]

    def present():
        return [{name: value for name, value in row.items() if value} for row in values(project)]

    assert present() == expected
    assert project.dataset.reload(without=[1]).ok
    assert present() == expected[1:]


@FORMATS
@pytest.mark.parametrize("name", ["zip code", "zip_code"])
def test_a_declared_field_keeps_its_name_and_takes_the_key(project, kind, name):
    project.declare(columns={"at": {"type": f"struct<{name}:long>"}})
    project.loads(file(kind, 1, at={"zip code": 1}))
    project.loads(file(kind, 2, at={name: 2}))
    assert values(project) == [{name: 1}, {name: 2}]
    assert "at" in project.refuses(file(kind, 3, at={"zip code": 1, "zip_code": 2}))


def test_text_and_the_keys_of_a_map_stay_as_they_are(project):
    project.declare(columns={"text": {"type": "string"}, "map": {"type": "map<string,long>"}})
    project.loads(file("jsonl", 1, text={"a b": 1}, map={"a b": 1}, at={"a b": 1}))
    project.loads({"2.csv": 'id,at\n2,"{""a b"": 2}"\n'})
    assert json.loads(values(project, "text")[0]) == {"a b": 1}
    assert values(project, "map")[0] == {"a b": 1}
    assert values(project) == [{"a_b": 1}, {"a_b": 2}]


@FORMATS
@pytest.mark.parametrize("name", ["full name", "full_name"])
def test_stored_names_survive_loads_erasure_and_reload(project, kind, name, monkeypatch):
    with monkeypatch.context() as patch:
        if name == "full name":  # as version 0.3.0 stored it
            patch.setattr(field_names, "_ILLEGAL_CHARACTERS", frozenset())
        project.loads(file(kind, 1, at={"full name": "Ann Quill"}))
    project.loads(file(kind, 2, at={"full name": "Bob Reed", "zip code": 7}))
    expected = [{name: "Ann Quill", "zip_code": None}, {name: "Bob Reed", "zip_code": 7}]
    assert values(project) == expected
    assert project.dataset.erase(where=f""""at"."{name}" = 'Ann Quill'""").ok
    assert project.holders_of("Ann Quill") == []
    assert project.dataset.reload().ok
    assert values(project) == expected[1:]


def test_declaring_the_type_renames_a_stored_field_in_a_reload(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(field_names, "_ILLEGAL_CHARACTERS", frozenset())
        project.loads(file("jsonl", 1, at={"zip code": 1}))
    project.declare(columns={"at": {"type": "struct<zip_code:long>"}})
    assert project.dataset.reload().ok
    project.declare()
    project.loads(file("jsonl", 2, at={"zip code": 2}))
    assert values(project) == [{"zip_code": 1}, {"zip_code": 2}]


def test_xml_gives_only_legal_names(project):
    row = '<row><at xmlns:n="urn:a=b" n:kind="x"><zip xmlns="urn:c;d">1</zip></at></row>'
    project.loads({"a.xml": f"<rows>{row}{row}</rows>"})
    assert not set("".join(project.column("at")[0])) & set(" ,;{}()=")


@pytest.mark.parametrize("key", ["member_no", "Member No"])
def test_an_erasure_by_a_field_reaches_quarantined_rows_and_older_backups(project, key):
    project.declare(columns={"id": {"type": "long"}}, load={"on_invalid": "quarantine"})
    project.loads(file("jsonl", 1, at={key: 4711}, name="Ann Quill"))
    project.dataset.backup("before")
    project.loads(file("jsonl", 2, at={key: 5, "new field": 1}, name="Bob Reed"))
    invalid = {"id": "x", "at": {key: 4711, "other": 1}, "name": "Ann Quilt"}
    project.load({"3.jsonl": f'{json.dumps(invalid)}\n{{"id": 3, "name": "Cy"}}'})
    assert project.holders_of("Ann Quilt")
    assert project.dataset.erase(where='"at".member_no = 4711').ok
    assert project.holders_of("Ann Quil") == []
    assert values(project, "name") == ["Bob Reed", "Cy"]
