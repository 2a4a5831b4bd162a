"""Other tools write to the table, and leave files in the lake."""

import json
import sqlite3

import polars as pl
import pytest
from deltalake import DeltaTable, Field, write_deltalake

from dataset_platform.store.external_changes import find_external_change
from dataset_platform.store.snapshot import Snapshot

LOADED = [(1, "a"), (2, "b"), (3, "c")]
NEW_ROW = pl.DataFrame({"id": [9], "v": ["Outsider"]})
CHANGES = {
    "delete": (lambda table: DeltaTable(table).delete("v = 'b'"), [(1, "a"), (3, "c")]),
    "update": (
        lambda table: DeltaTable(table).update(new_values={"v": "Outsider"}, predicate="id = 2"),
        [(1, "a"), (2, "Outsider"), (3, "c")],
    ),
    "append": (
        lambda table: write_deltalake(table, NEW_ROW, mode="append", schema_mode="merge"),
        [*LOADED, (9, "Outsider")],
    ),
    "overwrite": (
        lambda table: write_deltalake(table, NEW_ROW, mode="overwrite", schema_mode="overwrite"),
        [(9, "Outsider")],
    ),
}


@pytest.fixture
def loaded(project):
    project.loads({"a.csv": "id,v\n1,a\n2,b\n"})
    project.loads({"b.csv": "id,v\n3,c\n"})
    return project


def words(report):
    return " ".join(error.message for error in report.all_errors())


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("resolution", ["undo", "reload", "rollback", "accept"])
def test_another_tools_change_stops_loads_until_it_is_restored_or_accepted(loaded, change, resolution):
    apply, changed_rows = CHANGES[change]
    loaded.dataset.backup("good")
    apply(loaded.table)
    assert "Another tool changed the rows of d" in loaded.refresh_fails()
    dropped = loaded.drop("c.csv", "id,v\n4,d\n")
    said = loaded.refresh_fails()
    assert ("accept()" in said, "Outsider" in said, dropped.exists()) == (True, False, True)
    assert "Another tool" in words(loaded.dataset.backup("bad"))

    assert getattr(loaded.dataset, resolution)(*["good"] * (resolution == "rollback")).ok
    loaded.refreshes()
    assert loaded.rows() == sorted([*(changed_rows if resolution == "accept" else LOADED), (4, "d")])
    assert set(loaded.column("_batch")) <= {batch.number for batch in loaded.dataset.batches()}


def test_maintenance_and_erasure_do_not_hide_another_tools_change(loaded, wait):
    DeltaTable(loaded.table).delete("id = 2")
    wait(30)
    assert loaded.dataset.maintain().ok
    assert "Another tool" in loaded.refresh_fails()
    assert loaded.dataset.erase("id = 3").ok
    assert "undo()" not in loaded.refresh_fails()
    assert not loaded.dataset.undo().ok
    assert loaded.dataset.reload().ok and loaded.refreshes()
    assert loaded.rows() == LOADED[:2]


@pytest.mark.parametrize("who_cleans_the_log", ["maintenance", "the other tool"])
def test_a_change_is_noticed_after_its_log_entry_is_gone(loaded, wait, who_cleans_the_log):
    table = DeltaTable(loaded.table)
    if who_cleans_the_log == "maintenance":
        table.update(new_values={"v": "Outsider"}, predicate="id = 2")
        table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    else:
        table.delete("id = 2")
        clean_log(table)
    wait(30)
    assert loaded.dataset.maintain().ok
    assert "Another tool" in loaded.refresh_fails()
    assert loaded.dataset.reload().ok and loaded.refreshes()
    assert loaded.rows() == LOADED


def clean_log(table):
    table.alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
    table.create_checkpoint()
    table.cleanup_metadata()


def test_loads_go_on_after_a_compaction_without_statistics_and_a_clean_up_of_the_log(loaded):
    DeltaTable(loaded.table).optimize.compact()
    entry = loaded.table / "_delta_log" / f"{2:020}.json"
    actions = [json.loads(line) for line in entry.read_text().splitlines()]
    for action in actions:
        action.get("add", {}).pop("stats", None)
    entry.write_text("\n".join(map(json.dumps, actions)))
    clean_log(DeltaTable(loaded.table))
    assert not entry.exists()
    loaded.declare(load={"key": "id"})
    assert loaded.loads({"c.csv": "id,v\n3,d\n"}).table_rows == 3
    assert loaded.rows() == [*LOADED[:2], (3, "d")]


def test_an_erasure_deletes_what_another_tool_compacted_into_a_subfolder(loaded):
    loaded.loads({"c.csv": "id,v\n4,Secret\n"})
    DeltaTable(loaded.table).optimize.compact()
    [name] = pl.DataFrame(DeltaTable(loaded.table).get_add_actions())["path"]
    (loaded.table / "Xy").mkdir()
    (loaded.table / name).rename(loaded.table / "Xy" / name)
    entry = loaded.table / "_delta_log" / f"{3:020}.json"
    entry.write_text(entry.read_text().replace(name, f"Xy/{name}"))
    assert loaded.dataset.backup("b").ok and loaded.dataset.erase("v = 'Secret'").ok
    assert (loaded.rows(), loaded.holders_of("Secret")) == (LOADED, [])


def test_an_erasure_ends_after_a_checkpoint_with_typed_statistics_and_a_change_of_type(project):
    project.loads("id,later,at\n1,,2025-01-02 03:04:05\n2,,\n")
    table = DeltaTable(project.table)
    table.alter.set_table_properties({"delta.checkpoint.writeStatsAsStruct": "true"})
    table.create_checkpoint()
    project.loads({"b.csv": "id,later,at\n3,5,\n"})
    assert project.dataset.erase("id = 1").ok
    project.loads({"c.csv": "id,later,at\n4,6,\n"})
    assert project.rows("id", "later") == [(2, None), (3, 5), (4, 6)]
    assert DeltaTable(project.table).metadata().id == table.metadata().id


@pytest.mark.parametrize("has_rows", [False, True])
def test_another_tools_small_integers_are_widened(loaded, has_rows):
    if has_rows:
        rows = NEW_ROW.with_columns(n=pl.lit(7, pl.Int16))
        write_deltalake(loaded.table, rows, mode="append", schema_mode="merge")
        assert loaded.dataset.accept().ok
    else:
        DeltaTable(loaded.table).alter.add_columns([Field("n", "short")])
    loaded.loads({"c.csv": "id,v,n\n4,d,100000\n"})
    assert loaded.frame()["n"].sum() == 100_000 + 7 * has_rows


@pytest.mark.slow
def test_undoing_an_acceptance_stops_loads_again(loaded):
    DeltaTable(loaded.table).delete("id = 2")
    assert "DELETE" in loaded.dsp("accept", "d", "--yes")
    assert "No other tool" in loaded.dsp("accept", "d", "--yes", status=1)
    assert loaded.dataset.undo().ok
    assert "Another tool" in loaded.refresh_fails()
    assert loaded.dataset.undo().ok and loaded.refreshes()
    assert loaded.rows() == LOADED


def test_a_load_that_replaces_the_table_resolves_an_external_change(loaded):
    DeltaTable(loaded.table).delete("id = 2")
    loaded.loads({"c.csv": "id,v\n4,d\n"}, mode="replace")
    assert find_external_change(Snapshot(loaded.table_folder)) is None


def test_compaction_and_changes_of_metadata_are_no_change_of_rows(loaded):
    DeltaTable(loaded.table).optimize.compact()
    DeltaTable(loaded.table).alter.set_table_description("Orders")
    DeltaTable(loaded.table).vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert find_external_change(Snapshot(loaded.table_folder)) is None


def test_derived_datasets_and_sinks_wait_and_then_follow_an_accepted_change(loaded):
    loaded.connect(type="sql", url="sqlite:///out.db")
    loaded.declare(sinks={"out": {"connection": "c", "table": "t", "mode": "replace"}})
    derived = loaded.other("e")
    source = {"type": "query", "sql": "select id, v from d", "inputs": {"d": {"rows": "new"}}}
    derived.declare(source=source, load={"mode": "append"})

    def followers():
        with sqlite3.connect(loaded.root / "out.db") as database:
            return derived.rows(), sorted(database.execute("select id, v from t"))

    assert derived.refresh().ok and loaded.dataset.push("out").ok
    DeltaTable(loaded.table).delete("id = 2")
    assert "accept()" in derived.refresh_fails(full=True)
    assert "accept()" in words(loaded.dataset.push("out", full=True))
    assert followers() == (LOADED, LOADED)
    assert loaded.dataset.accept().ok and derived.refresh().ok and loaded.dataset.push("out").ok
    assert followers() == ([(1, "a"), (3, "c")],) * 2


def test_a_schema_change_keeps_other_tools_metadata(project):
    project.loads({"a.jsonl": '{"id": 1, "who": {"name": "Al"}, "tags": [{"k": "x"}]}\n'})
    table = DeltaTable(project.table)
    table.alter.set_table_properties({"owner": "finance"}, raise_if_not_exists=False)
    table.alter.set_column_metadata("id", {"comment": "Set in the catalog.", "unit": "none"})
    log = project.table / "_delta_log"
    actions = map(json.loads, (log / f"{2:020}.json").read_text().splitlines())
    metadata = next(action for action in actions if "metaData" in action)
    schema = json.loads(metadata["metaData"]["schemaString"])
    schema["fields"][1]["type"]["fields"][0]["metadata"] = {"pii": True}
    schema["fields"][2]["type"]["elementType"]["fields"][0]["metadata"] = {"comment": "A key."}
    metadata["metaData"]["schemaString"] = json.dumps(schema)
    (log / f"{3:020}.json").write_text(json.dumps(metadata) + "\n")

    def kept(folder):
        number, who, tags, *_ = json.loads(DeltaTable(folder).schema().to_json())["fields"]
        nested = (who["type"]["fields"][0], tags["type"]["elementType"]["fields"][0])
        return [number["metadata"].get("comment"), number["metadata"].get("unit"), *(f["metadata"] for f in nested)]

    expected = ["Set in the catalog.", "none", {"pii": True}, {"comment": "A key."}]
    assert not project.refreshes().changed
    project.loads({"b.jsonl": '{"id": 2, "who": {"name": "Bo", "age": 3}, "at": "2025-01-02 03:04:05"}\n'})
    assert kept(project.table) == expected
    assert project.dataset.reload().ok and project.dataset.backup("b").ok
    assert kept(project.table) == kept(project.table / "_backups" / "b") == expected
    assert DeltaTable(project.table).metadata().configuration["owner"] == "finance"
    project.declare(columns={"id": {"description": "From the YAML."}})
    project.refreshes()
    assert kept(project.table) == ["From the YAML.", *expected[1:]]


@pytest.mark.slow
def test_stray_files_in_any_folder_of_the_lake_break_nothing(project, wait):
    project.declare(
        load={"on_invalid": "quarantine", "backup": True}, columns={"id": {"type": "long"}}, keep={"age": "90d"}
    )
    project.load({"a.csv": "id,v\n1,a\n2,Secret\nx,b\n"})
    project.load({"b.csv": "id,v\n3,c\n"})
    project.dsp("keys", "create", "reader", "--dataset", "d")
    lake = project.table.parent
    for folder in [lake, *(path for path in lake.rglob("*") if path.is_dir())]:
        companions = [f"._{path.name}" for path in folder.iterdir() if path.is_file()]
        for name in (".DS_Store", "Thumbs.db", "notes.json", "README", *companions):
            (folder / name).write_bytes(b"\0\5\x16\7")

    dataset = project.dataset
    assert project.loads({"c.csv": "id,v\n4,d\n"}) and dataset.undo().ok
    assert dataset.reload().table_rows == 3
    assert dataset.rollback(dataset.backups()[-1].name).ok and dataset.erase("v = 'Secret'").ok
    assert (len(list(dataset.history())), dataset.rejects().collect().height) == (7, 1)
    assert "unreadable" not in project.dsp("audit")
    for command in (["list"], ["plan"], ["keys", "list"], ["rename", "d", "e"], ["rename", "e", "d"]):
        project.dsp(*command)
    wait(30)
    assert dataset.maintain().ok
    assert project.rows() == [(1, "a"), (3, "c")]
