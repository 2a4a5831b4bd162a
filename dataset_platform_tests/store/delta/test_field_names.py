"""Nested field names with which Spark refuses to commit."""

import json

import pytest


def spark_notes(report):
    return [note.message for note in report.all_notes() if "Spark" in note.message]


@pytest.mark.parametrize("field", ["zip code", "a,b", "a;b", "{a}", "size(m)", "a=b"])
def test_the_load_that_brings_such_a_field_says_so_and_keeps_its_name(project, field):
    def load(name, item):
        return project.loads({name: json.dumps({"Order No": name, "items": [{"at": item}]})})

    assert spark_notes(load("a.jsonl", {"city": "Lyon"})) == []
    (note,) = spark_notes(load("b.jsonl", {"city": "Nice", field: 1}))
    assert "columns.items.type: string" in note
    assert spark_notes(load("c.jsonl", {field: 2})) == []
    assert {items[0]["at"][field] for items in project.column("items")} == {None, 1, 2}


def test_the_setting_that_the_note_names_takes_the_field_out_of_the_schema(project):
    project.loads({"a.jsonl": '{"id": 1, "address": {"zip code": "69001"}}'})
    project.declare(columns={"address": {"type": "string"}})
    assert spark_notes(project.loads({"b.jsonl": '{"id": 2, "address": {"zip code": "06000"}}'})) == []
    assert project.types() == {"id": "long", "address": "string"}
    assert sorted(json.loads(text)["zip code"] for text in project.column("address")) == ["06000", "69001"]
