"""With `on_invalid: quarantine`, invalid rows are kept apart and the others load."""

import json

import pytest

from dataset_platform.readers import text_file

QUARANTINE = {"on_invalid": "quarantine"}


def rejects(project, **options):
    return project.dataset.rejects(**options).select("line", "column", "value").collect().rows()


@pytest.mark.slow
def test_every_kind_of_invalid_row_is_quarantined_with_line_and_reason(project, monkeypatch):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 20)
    columns = {"id": {"unique": True, "nullable": False}, "n": {"type": "long"}, "code": {"max_length": 2}}
    project.declare(load=QUARANTINE, columns=columns)
    project.loads({"old.csv": "id,n,code\n9,9,z\n"})
    report = project.load("id,n,code\n1,5,a\n2,lots,long\n,6,b\n3,7\n1,8,c\n9,9,d\n4,9,e\n")
    assert (report.status, report.ok, report.rows.read, report.rows.rejected) == ("warning", False, 7, 5)
    assert project.rows("id", "n") == [(1, 5), (4, 9), (9, 9)]
    assert rejects(project) == [
        (3, "n", "lots"),
        (3, "code", "long"),
        (4, "id", None),
        (5, None, None),
        (6, "id", "1"),
        (7, "id", "9"),
    ]
    first, *others = project.dsp_json("rejects", "d")["rejects"]
    assert (first["file"], first["batch"], first["reason"]) == ("a.csv", 2, "is not a long")
    assert (json.loads(first["row"]), others[2]["row"]) == ({"id": "2", "n": "lots", "code": "long"}, "3,7")
    assert "6 faults in quarantine; 1 shown" in project.dsp("rejects", "d", "--limit", "1")
    project.assert_consistent()


def test_a_rejection_lists_twenty_errors_from_all_columns_with_counts(project):
    project.declare(columns={"a": {"type": "long"}, "b": {"type": "date"}}, source={"format": {"header_rows": 1}})
    errors = project.load("a,b\n" + "x,2025-01-31\n" * 500 + "1,y\n" * 30 + "1\n2,2025-01-31\n").files[0].errors
    assert len(errors) <= 20
    assert {c: sum(e.count for e in errors if e.column == c) for c in ("a", "b", None)} == {"a": 500, "b": 30, None: 1}
    assert "load.on_invalid: quarantine" in errors[-1].message


def test_an_upsert_applies_the_newest_valid_version(project):
    project.declare(load=QUARANTINE | {"key": "id"}, columns={"n": {"type": "long"}, "mail": {"unique": True}})
    project.loads("id,n,mail\n1,1,a\n2,2,b\n")
    project.load("id,n,mail\n1,1,a\n2,3,b\n2,x,b\n,4,c\n3,5,a\n")
    assert project.rows() == [(1, 1, "a"), (2, 3, "b")]
    assert [line for line, *_ in rejects(project)] == [4, 5, 6]


def test_a_file_without_a_valid_row_is_rejected_and_replaces_nothing(project):
    project.declare(load=QUARANTINE | {"mode": "replace"}, columns={"n": {"type": "long"}})
    project.loads("n\n1\n")
    assert "no valid row" in project.refuses("n\nx\ny\n")
    assert (project.rows(), list(project.table.glob("_rejects/*"))) == ([(1,)], [])


def test_an_invalid_value_does_not_let_an_ambiguous_one_through(project):
    project.declare(load=QUARANTINE, columns={"day": {"type": "date"}})
    assert "locale" in project.refuses("id,day\n1,03/04/2025\n2,soon\n")
    assert "disagree" in project.refuses("id,day\n1,03/04/2025\n2,13/04/2025\n3,14/04/2025\n4,04/13/2025\n")


def test_quarantined_rows_leave_with_their_batch_and_never_count_twice(project):
    project.declare(load=QUARANTINE, columns={"n": {"type": "long"}})
    project.drop("a.csv", "id,n\n1,1\n2,2.5\n")
    project.refresh()
    assert project.loads("id,n\n1,1\n2,2.5\n").status == "warning"
    assert (len(rejects(project)), (project.dropzone / "processed" / "a.csv").exists()) == (1, True)
    project.declare(load=QUARANTINE, columns={"n": {"type": "double"}})
    project.loads("id,n\n1,1\n2,2.5\n", force=True)
    assert (project.rows(), rejects(project), len(rejects(project, only_live=False))) == ([(1, 1), (2, 2.5)], [], 1)


def test_json_lines_and_nested_values_are_quarantined_by_row(project):
    project.declare(load=QUARANTINE, columns={"v": {"type": "array<long>"}})
    project.load({"a.jsonl": '{"v": [1]}\n{"v": [2, "x"]}\n{oops\n{"v": [3]}\n'})
    assert (project.rows(), rejects(project)) == ([([1],), ([3],)], [(2, "v", "x"), (3, None, None)])


def test_ignored_columns_stay_out_of_quarantine_too(project):
    project.declare(load=QUARANTINE | {"extra_columns": "ignore"}, columns={"n": {"type": "long"}})
    project.load("n,card\n1,a\n2.5,SECRET\n3,SECRET,more\n4,b\n")
    assert project.dataset.rejects().collect()["row"].to_list() == ['{"n":"2.5"}', None]
