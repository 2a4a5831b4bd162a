"""What other Delta readers see in a table's history."""

import json
from importlib.metadata import version

import pytest
from deltalake import DeltaTable

APPEND = ("WRITE", {"mode": "Append"})
OVERWRITE = ("WRITE", {"mode": "Overwrite"})
MERGE = ("MERGE", {})


def operations(folder):
    """Oldest first."""
    commits = list(DeltaTable(folder).history())
    return [(commit["operation"], commit["operationParameters"]) for commit in reversed(commits)]


def test_a_commit_names_our_engine_and_its_report(project):
    report = project.loads("id\n1\n")
    (commit,) = DeltaTable(project.table).history()
    assert commit["engineInfo"] == f"dataset-platform/{version('dataset-platform')}"
    assert commit["userMetadata"] == report.id


@pytest.mark.parametrize(
    ("mode", "operation"),
    [("append", APPEND), ("replace", OVERWRITE), ("upsert", MERGE), ("insert_new", MERGE), ("history", MERGE)],
)
def test_a_load_is_named_after_its_mode(project, mode, operation):
    project.declare(load={"mode": mode, "key": "id"})
    project.loads({"a.csv": "id,v\n1,a\n"})
    project.loads({"b.csv": "id,v\n2,b\n"})
    assert operations(project.table)[-1] == operation


def test_a_superseding_file_overwrites_only_the_earlier_batch(project):
    project.declare(load={"supersede": "file_name"})
    project.loads({"a.csv": "id\n1\n"})
    project.loads({"a.csv": "id\n2\n"})
    assert operations(project.table) == [APPEND, ("WRITE", {"mode": "Overwrite", "predicate": "_batch IN (1)"})]


def test_other_changes_are_named_as_delta_readers_know_them(project):
    for number in range(12):
        project.loads({f"{number}.csv": f"id\n{number}\n"})
    project.dataset.backup("b")
    project.dataset.delete_batches(1)
    project.dataset.undo()
    project.dataset.maintain()
    project.dataset.reload()
    project.declare(columns={"id": {"description": "The key."}})
    project.refresh()
    project.dataset.rollback("b")
    names = [name for name, _ in operations(project.table)[12:]]
    assert names == ["DELETE", "RESTORE", "OPTIMIZE", "WRITE", "CHANGE COLUMN", "RESTORE"]
    assert operations(project.table / "_backups" / "b") == [("CLONE", {"sourceVersion": "11", "isShallow": "false"})]


def test_the_history_of_an_erasure_quotes_no_value(project):
    project.loads("name\nSecret\nAl\n")
    assert project.dataset.erase("name = 'Secret'").ok
    history = list(DeltaTable(project.table).history())
    assert history[0]["operation"] == "VACUUM START"
    assert "Secret" not in json.dumps(history)


def test_a_commit_without_engine_information_is_still_recognized_as_ours(project):
    project.loads("id\n1\n")
    (entry,) = project.table.glob("_delta_log/*.json")
    old_commit_info = {"commitInfo": {"timestamp": 1, "operation": "WRITE", "operationParameters": {}}}
    entry.write_text("\n".join([json.dumps(old_commit_info), *entry.read_text().splitlines()[1:]]))
    project.loads({"b.csv": "id\n2\n"})
    assert project.rows() == [(1,), (2,)]
