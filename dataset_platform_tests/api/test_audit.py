import getpass
import io
import signal
from datetime import datetime, timedelta

import pytest

from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform_tests.loading.test_exactly_once import paused
from dataset_platform_tests.server.clients import client_of


def trail(dsp, *filters, keys=("action", "via", "outcome")):
    return [tuple(event[key] for key in keys) for event in reversed(dsp("audit", *filters))]


def test_destructive_acts_are_recorded_without_values_and_outlive_the_dataset(project, dsp):
    project.loads({"secrets.csv": "name\nsecret\n", "b.csv": "name\nother\n"})
    d = project.dataset
    d.backup("b")
    d.delete_batches(2)
    dsp("undo", "d", "--yes")
    project.loads({"c.csv": "name\nnew\n"}, mode="replace")
    d.rollback("b")
    d.rollback("none")
    d.erase("name = 'secret'")
    d.reload()
    dsp("backup", "delete", "d", "b", "--yes")
    dsp("rename", "d", "e")
    dsp("drop", "e", "--yes")
    assert trail(dsp) == [
        ("create_backup", "python", "done"),
        ("delete_batches", "python", "done"),
        ("undo", "cli", "done"),
        ("overwrite", "python", "done"),
        ("rollback", "python", "done"),
        ("rollback", "python", "failed"),
        ("erase", "python", "done"),
        ("reload", "python", "done"),
        ("delete_backup", "cli", "done"),
        ("rename", "cli", "done"),
        ("drop", "cli", "done"),
    ]
    (erasure,) = dsp("audit", "D", "--action", "erase")
    assert (erasure["by"], erasure["details"]["rows_deleted"]) == (getpass.getuser(), 1)
    assert project.holders_of("secret") == []
    assert trail(dsp, "e", "--by", "cli", keys=["action"]) == [("rename",), ("drop",)]
    assert len(dsp("audit", "--outcome", "failed")) == len(dsp("audit", "--limit", 1)) == 1


def test_whatever_leaves_is_recorded_with_who_took_it(project, dsp, tmp_path):
    project.loads("id\n1\n2\n")
    dsp("export", "d", "--output", tmp_path / "d.parquet")
    project.dataset.export(io.BytesIO())
    key = dsp("keys", "create", "bi", "--dataset", "d")["key"]
    url = dsp("links", "create", "d", "--name", "auditor")["url"]
    client = client_of(project, key)
    assert client.get(client.get("/datasets/d/rows?limit=1").json()["next"]).json()["rows"] == [{"id": 2}]
    assert client.get("/datasets/d/download").is_success and client_of(project).get(url).is_success
    assert client.get("/odata/d/d").is_success
    dsp("keys", "revoke", "bi")
    assert client.get("/datasets/d/download").status_code == 401
    me = getpass.getuser()
    assert trail(dsp, keys=("action", "via", "by")) == [
        ("export", "cli", me),
        ("export", "python", me),
        ("create_key", "cli", me),
        ("create_link", "cli", me),
        ("download", "key", "bi"),
        ("download", "key", "bi"),
        ("download", "link", "auditor"),
        ("download", "key", "bi"),
        ("revoke_key", "cli", me),
    ]
    assert project.holders_of(key) == project.holders_of(url.rpartition("/")[2]) == []


def test_a_push_is_recorded_with_whether_it_overwrote_the_table(project, dsp):
    project.connect(type="sql", url="sqlite:///out.db")
    project.declare(sinks={"s": {"connection": "c", "table": "copy"}})
    project.loads("id\n1\n")
    dsp("push", "d", "s")
    dsp("push", "d", "s", "--full", "--yes")
    pushes = [(each["table"], each["overwrote"]) for (each,) in trail(dsp, "--outcome", "done", keys=["details"])]
    assert pushes == [("copy", False), ("copy", True)]


def test_an_act_is_on_the_trail_if_its_process_dies_right_after_the_commit(project, dsp):
    project.loads("id\n1\n")
    process = paused(project, "_reports/unannounced/", "undo", "d", "--yes")
    process.send_signal(signal.SIGKILL)
    process.communicate()
    (event,) = dsp("audit")
    assert (project.rows(), event["action"], event["outcome"]) == ([], "undo", "unconfirmed")
    assert dsp("history", "d", event["details"]["report"])["status"] == "success"


def test_nothing_is_destroyed_while_the_trail_cannot_be_written(project, dsp, caplog):
    project.loads("id\n1\n")
    project.write("lake/_audit", "a file in the way")
    assert "audit trail cannot be written" in project.dataset.undo().errors[0].message
    with pytest.raises(PlatformError, match="audit trail cannot be written"):
        dsp("drop", "d", "--yes")
    assert project.dataset.export(io.BytesIO()) == 1
    assert "not recorded" in caplog.text


def test_the_trail_is_read_by_period_and_past_a_damaged_file(project, dsp, wait):
    project.loads("id\n1\n")
    project.dataset.export(io.BytesIO())
    between = f"{datetime.now() + timedelta(days=1):%Y-%m-%d}"
    wait(2)
    project.dataset.undo()
    assert [trail(dsp, option, between, keys=["action"]) for option in ("--until", "--since")] == [
        [("export",)],
        [("undo",)],
    ]
    max(project.root.glob("lake/_audit/*/*.end.json")).write_text("{")
    assert trail(dsp, keys=["action"]) == [("export",), ("unreadable",)]


def test_the_keys_and_the_trail_cannot_be_dropped_like_a_dataset(project, dsp):
    dsp("keys", "create", "bi", "--dataset", "d")
    for folder in ("_access", "_audit"):
        with pytest.raises(ConfigError, match="no stored data"):
            dsp("drop", folder, "--yes")
