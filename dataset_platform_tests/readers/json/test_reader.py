import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from dataset_platform.readers import text_file
from dataset_platform.readers.json import reader


def lines(*values) -> dict:
    return {"a.jsonl": "".join(json.dumps({"id": n, "v": value}) + "\n" for n, value in enumerate(values))}


def stored(project) -> list:
    table = project.dataset.scan().sort("_batch", "id").collect()
    assert table.equals(project.frame().sort("_batch", "id"))
    return table["v"].to_list()


@pytest.mark.parametrize(
    ("name", "content", "path"),
    [
        ("a.json", '\ufeff[{"id": 1},\r\n {"id": 2}]', None),
        ("a.json", '{"id": 1}\n{"id": 2}\n', None),
        ("a.json", '{\n "id": 1\n}\n{\n "id": 2\n}', None),
        ("a.ndjson", '{"id": 1}\r\n\r\n{"id": 2}', None),
        ("a.json", '{"orders": [{"id": 1}, {"id": 2}]}', None),
        ("a.json", '{"count": 2, "data": [{"id": 1}, {"id": 2}]}', None),
        ("a.json", '{"a-b": {"c": [{"id": 1}, {"id": 2}]}}', "$['a-b'].c"),
        ("a.json", '{"x": {"id": 1}, "y": {"id": 2}}', "$[*]"),
        ("a.json", '[{"r": [{"id": 1}, {"id": 9}]}, {"r": [{"id": 2}]}]', "$[*].r[?@.id < 5]"),
        ("a.jsonl", '{"r": [{"id": 1}]}\n{"r": []}\n{"r": [{"id": 2}]}\n', "$.r[*]"),
    ],
)
def test_records_are_found(project, name, content, path):
    project.reads_as(path=path)
    project.loads({name: content})
    assert project.rows() == [(1,), (2,)]


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([1, 2.5, None], "double", None),
        ([1.234], "double", None),
        (["12", "true", ""], "string", None),
        ([1, "a"], "string", ["1", "a"]),
        ([True, False], "boolean", None),
        (["2025-01-31T10:00:00Z", ""], "timestamp_tz", [datetime(2025, 1, 31, 10, tzinfo=UTC), None]),
        ([[1], [], None, [2.5, None]], "array<double>", None),
        ([[[1], []], [[2]]], "array<array<long>>", None),
        (
            [{"a": 1}, None, {"b": ["x"]}],
            "struct<a:long,b:array<string>>",
            [{"a": 1, "b": None}, None, {"a": None, "b": ["x"]}],
        ),
        ([[{"day": "2025-01-31"}]], "array<struct<day:date>>", [[{"day": date(2025, 1, 31)}]]),
        ([{f"k{n}": n for n in range(300)}, {}], "map<string,long>", None),
        ([{"a": 1, "A": 2}], "map<string,long>", None),
        ([1, {"a": [1.10]}, "x"], "string", ["1", '{"a":[1.1]}', "x"]),
    ],
)
def test_values_get_the_type_that_all_of_them_survive(project, values, kind, expected):
    project.loads(lines(*values))
    assert (project.types()["v"], stored(project)) == (kind, expected or values)


def test_numbers_are_exact_and_follow_no_locale(project):
    project.reads_as(locale="de_DE")
    project.loads({"a.json": '[{"big": 31415926535897932385, "fine": [98765432109876543.21], "x": 1.234, "e": 1E5}]'})
    assert project.rows() == [("31415926535897932385", [Decimal("98765432109876543.21")], 1.234, 1e5)]


def test_late_keys_and_late_fractions_count_at_any_depth(project, monkeypatch):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 2_000)
    monkeypatch.setattr(reader, "MAX_CHUNK_CHARACTERS", 500)
    content = lines(*[{"a": 1}] * 200, {"a": 2.5, "b": [True]})["a.jsonl"] + '{"id": 201, "tip": 5}\n'
    project.loads({"a.jsonl": content})
    assert project.types() == {"id": "long", "v": "struct<a:double,b:array<boolean>>", "tip": "long"}
    assert stored(project)[199:] == [{"a": 1, "b": None}, {"a": 2.5, "b": [True]}, None]


def test_later_files_add_fields_and_fill_what_was_empty(project):
    project.loads(lines({"tags": [], "who": None, "extra": {}}))
    project.loads(lines({"tags": [{"n": 1}], "who": 5, "extra": {"k": "v"}, "new": True}))
    assert project.types()["v"] == "struct<tags:array<struct<n:long>>,who:long,extra:struct<k:string>,new:boolean>"
    assert stored(project)[0] == {"tags": [], "who": None, "extra": None, "new": None}
    assert 'line 1, column v.who: "x" is not a long' in project.refuses(lines({"who": "x"}))
    assert "column v.tags" in project.refuses(lines({"tags": "x"}))


@pytest.mark.parametrize(
    ("kind", "value", "expected", "bad"),
    [
        ("map<long,decimal(3,1)>", {"7": 1.5}, {7: Decimal("1.5")}, {"x": 1.5}),
        ("struct<a:integer>", {"a": "1"}, {"a": 1}, {"a": 1, "b": 2}),
        ("array<date>", ["2025-01-31"], [date(2025, 1, 31)], {"a": 1}),
    ],
)
def test_a_declared_nested_type_is_enforced_in_json_and_in_csv_cells(project, kind, value, expected, bad):
    project.declare(columns={"v": {"type": kind}})
    project.loads(lines(value))
    project.loads('id,v\n1,"' + json.dumps(value).replace('"', '""') + '"\n')
    assert stored(project) == [expected, expected]
    assert "column v" in project.refuses(lines(bad))


def test_nested_values_stay_json_text_on_request(project):
    project.reads_as(all_text=True)
    project.loads({"a.jsonl": '{"id": 1, "v": {"x": 1.10, "é": [null]}}\n'})
    assert project.rows() == [("1", '{"x":1.10,"é":[null]}')]


def test_very_deep_values_end_in_json_text(project):
    project.loads({"a.json": '[{"id": 1, "v": ' + '{"a":' * 30 + "1" + "}" * 30 + "}]"})
    assert project.types()["v"].count("struct") == 16
    assert str(stored(project)).count('"a"') == 14


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.jsonl", '{"id": 1}\n{"id": 2\n{"id": 3}\n', ["line 2", "not valid JSON"]),
        ("a.json", '[\n{"id": 1},\n{id: 2}]', ["line 3", "not valid JSON"]),
        ("a.json", '[{"id": 1, "id": 2}]', ['"id" twice']),
        ("a.json", '{"id": 1, "lines": [{"n": 1}]}', ["source.format.path", '"$.lines[*]"', '"$"']),
        ("a.json", '{"errors": [{"id": 9}]}', ["source.format.path"]),
        ("a.json", '[{"a\\ud83d": 1}]', ["half a character"]),
        ("a.json", '[{"o": {"k\\u0000": 1}}]', ["NUL"]),
        ("a.json", "[[1, 2], [3, 4]]", ["record 1", "not an object"]),
        ("a.json", '[{"v": "\\ud83d"}]', ["column v", "surrogate"]),
        ("a.json", '[{"v": "é"}]'.encode("cp1252"), ["source.format.encoding"]),
        pytest.param("a.json", '[{"v": ' + "[" * 300 + "]" * 300 + "}]", ["200 levels"], id="deep"),
        pytest.param("a.json", "[" * 100_000, ["200 levels"], id="deeper than Python"),
        pytest.param("a.jsonl", "".join(f'{{"k{n}": 1}}\n' for n in range(6000)), ["5,000"], id="wide"),
    ],
)
def test_what_cannot_be_read_is_rejected(project, name, content, words):
    message = project.refuses({name: content})
    assert all(word in message for word in words), message


def test_a_path_that_leads_nowhere_is_no_empty_delivery(project):
    project.reads_as(path="$.itemz[*]")
    assert '"$.items[*]"' in project.refuses({"a.json": '{"items": [{"id": 1}]}'})
    assert project.loads({"a.json": '{"itemz": []}'}).rows.read == 0


@pytest.mark.parametrize(
    ("value", "kind", "migrated"),
    [
        ({"p": 10, "day": "2025-01-31"}, "struct<p:double,day:date>", {"p": 10.0, "day": date(2025, 1, 31)}),
        ([1, 2], "array<decimal(5,2)>", [Decimal(1), Decimal(2)]),
        ({"p": 1.5}, "map<string,double>", {"p": 1.5}),
        ({"p": [1]}, "string", '{"p":[1]}'),
    ],
)
def test_a_nested_column_migrates_to_a_declared_type_if_nothing_is_lost(project, value, kind, migrated):
    project.loads(lines(value))
    project.declare(columns={"v": {"type": "array<boolean>"}})
    assert project.refresh().status == "failure"
    project.declare(columns={"v": {"type": kind}})
    assert project.refresh().ok
    assert stored(project) == [migrated]


def test_a_column_of_json_text_takes_objects_from_later_files(project):
    project.loads(lines(1, {"a": 1}))
    project.loads(lines({"a": 2}))
    assert stored(project) == ["1", '{"a":1}', '{"a":2}']
