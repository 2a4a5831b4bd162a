"""A load samples the keys of records from the first ones. Later records still count."""

import json

import pytest

from dataset_platform.readers import records, text_file
from dataset_platform.readers.json import reader, template
from dataset_platform.readers.xml import reader as xml_reader
from dataset_platform.store import pending_commit

COUNT = 60


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.delenv("DSP_FAST_PATHS", raising=False)
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 64)
    monkeypatch.setattr(reader, "MAX_CHUNK_CHARACTERS", 64)
    monkeypatch.setattr(template, "MIN_CHUNK_BYTES", 0)
    monkeypatch.setattr(xml_reader, "CHUNK_BYTES", -1)
    monkeypatch.setattr(pending_commit, "TARGET_FILE_BYTES", 200)


def lines(last: str) -> dict[str, str]:
    return {"a.jsonl": "".join(json.dumps({"id": n, "v": n, "w": None}) + "\n" for n in range(COUNT)) + last}


def elements(last: str) -> dict[str, str]:
    return {"a.xml": "<a>\n" + "".join(f"<r><id>{n}</id></r>\n" for n in range(COUNT)) + f"{last}</a>"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("last", "column", "first_value", "last_value"),
    [
        ('{"id": 99, "late": "x"}', "late", None, "x"),
        ('{"id": 99, "w": 5}', "w", None, 5),
        ('{"id": 99, "w": {"n": 5}}', "w", None, {"n": 5}),
        ('{"id": 99, "v": [1]}', "v", "0", "[1]"),
    ],
)
def test_the_last_record_may_bring_a_key_or_a_shape(project, last, column, first_value, last_value):
    report = project.loads(lines(last))
    table = project.dataset.scan().sort("id").collect()
    assert table["id"].to_list() == [*range(COUNT), 99]
    assert (table[column][0], table[column][-1], report.rows.read) == (first_value, last_value, COUNT + 1)
    project.assert_consistent()


@pytest.mark.parametrize("max_bytes", [0, 2**20])
def test_the_last_element_may_bring_a_child(project, monkeypatch, max_bytes):
    monkeypatch.setattr(records, "MAX_CACHED_BYTES", max_bytes)
    project.loads(elements("<r><id>99</id><tag>a</tag><tag>b</tag></r>"))
    assert project.rows("id", "tag") == [*((n, None) for n in range(COUNT)), (99, ["a", "b"])]


def test_a_file_is_not_rejected_for_a_column_that_only_its_start_lacks(project):
    project.declare(columns={"late": {"type": "string"}}, load={"extra_columns": "ignore"})
    project.loads(lines('{"id": 99, "late": "x"}'))
    assert sorted(project.column("late"), key=bool) == [None] * COUNT + ["x"]


def test_a_late_key_is_an_extra_column_like_any_other(project):
    project.declare(columns={"id": {}, "v": {}, "w": {}}, load={"extra_columns": "reject"})
    assert '"late" is not among' in project.refuses(lines('{"id": 99, "late": "x"}'))


def test_a_file_that_breaks_late_is_rejected_with_its_line(project):
    assert f"line {COUNT + 2}:" in project.refuses(elements("<r><id>99</r>"))
    assert "nests more than" in project.refuses(lines('{"id": ' + "[" * 100_000))


def test_a_file_that_matches_its_sample_is_parsed_once(project, monkeypatch):
    passes = []
    read_records = reader._JsonLines.records
    monkeypatch.setattr(reader._JsonLines, "records", lambda self: passes.append(self) or read_records(self))
    project.loads(lines(""))
    assert (len(passes), len(project.rows())) == (1, COUNT)
