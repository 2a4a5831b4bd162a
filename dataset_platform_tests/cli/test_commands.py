import os
import pty
import subprocess
import sys

import pytest

from dataset_platform_tests.projects import Sandbox


@pytest.mark.slow
def test_init_makes_a_project_that_loads_and_overwrites_nothing(project):
    project.write("new/.gitignore", "mine\n")
    assert "Kept as they were: .gitignore" in project.dsp("init", "new")
    project.dsp("--project", "new", "load", "orders", project.write("a.csv", "id\n1\n"))
    assert project.dsp_json("--project", "new", "show", "orders")["rows"] == 1
    assert (project.root / "new" / ".gitignore").read_text() == "mine\n"
    assert "a project already" in project.dsp("init", "new", status=2)


@pytest.mark.slow
def test_exit_status_tells_done_rejected_and_misused_apart(project):
    good, bad = project.write("a.csv", "id\n1\n"), project.write("b.csv", "id\ntwo\n")
    assert "The table has 1 row." in project.dsp("load", "d", good)
    assert project.dsp_json("load", "d", good)["status"] == "warning"
    assert "Nothing is new" in project.dsp("refresh", "d")
    assert 'b.csv, line 2, column id: "two" is not a long' in project.dsp("load", "d", bad, status=1)
    assert 'Did you mean "d"' in project.dsp("load", "dd", good, status=2)
    assert "is not a file" in project.dsp("load", "d", "datasets", status=2)
    assert "HEADER=COLUMN" in project.dsp("load", "d", good, "--map", "id", status=2)
    assert "append" in project.dsp("load", "d", good, "--mode", "apend", status=2)


@pytest.mark.slow
@pytest.mark.parametrize("command", [["validate"], ["load", "d", "a.csv"], ["list"]])
def test_bad_config_is_located_and_changes_nothing(project, command):
    project.write("a.csv", "id\n1\n")
    project.declare("name: D\nload:\n  mode: apend\n")
    before = set(project.root.rglob("*"))
    assert "datasets/d.yaml:3" in project.dsp(*command, status=2)
    assert set(project.root.rglob("*")) == before


def test_dev_stops_only_for_a_mistake_that_concerns_every_dataset(project):
    project.write("platform.yaml", "storge: lake")
    assert "platform.yaml:1" in project.dsp("dev", status=2)


def test_mistakes_come_as_json_too(project):
    project.declare("nme: D")
    (error,) = project.dsp_json("validate", status=2)["errors"]
    assert (error["file"], error["line"]) == ("datasets/d.yaml", 1)


@pytest.mark.slow
def test_replacing_against_the_yaml_asks_first(project):
    project.loads("id\n1\n")
    arguments = ("load", "d", project.write("b.csv", "id\n2\n"), "--mode", "replace")
    assert "removes the 1 row" in project.dsp(*arguments, status=2)
    for answer, rows in ((b"n\n", [(1,)]), (b"y\n", [(2,)])):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer)
        project.start(*arguments, stdin=terminal).communicate(timeout=60)
        os.close(keyboard), os.close(terminal)
        assert project.rows() == rows


@pytest.mark.slow
def test_list_searches_filters_and_sorts(project):
    project.write("datasets/sales/orders.yaml", "description: From the shop.\nlabels: [Web]\nowner: team:sales")
    project.write("datasets/sales/leads.yaml", "classification: gold")
    project.loads("Zip Code\n1\n2\n")
    project.dsp("load", "orders", project.write("a.csv", "id\n1\n"))

    def ids(*arguments):
        return [facts["id"] for facts in project.dsp_json("list", *arguments)]

    assert ids() == ["d", "leads", "orders"]
    assert (ids("SHOP"), ids("zip code"), ids("--label", "web")) == (["orders"], ["d"], ["orders"])
    assert ids("--space", "sales", "--classification", "gold") == ["leads"]
    assert ids("--status", "success", "--sort", "rows") == ["orders", "d"]
    assert ids("--sort", "rows", "--desc") == ["d", "orders", "leads"]
    assert "team:sales" in project.dsp("list")


@pytest.mark.slow
def test_show_history_and_batches(project):
    assert "no batches" in project.dsp("batches", "list", "d")
    project.loads({"a.csv": "Order ID,note\n1,[bold]\x1b[2J\n", "b.csv": "Order ID\n2\n3\n"})
    failed = project.load({"bad.csv": "Order ID\none\n"})
    shown = project.dsp("show", "d", "--rows", "1")
    assert all(word in shown for word in ("order_id", "long", "Order ID", r"[bold]\x1b[2J"))
    assert [(b["number"], b["rows"], b["files"]) for b in project.dsp_json("batches", "list", "d")] == [
        (1, 1, ["a.csv"]),
        (2, 2, ["b.csv"]),
    ]
    assert "2 runs: 1 failure, 1 success." in project.dsp("history", "d", "--limit", "1")
    for arguments, totals in {
        ("--status", "failure"): {"failure": 1},
        ("--file", "B.CSV"): {"success": 1},
        ("--by", "sensor"): {},
        ("--until", "2001-01-01"): {},
        ("--since", "2001-01-01"): {"failure": 1, "success": 1},
    }.items():
        assert project.dsp_json("history", "d", *arguments)["totals"] == totals
    assert "is not a long" in project.dsp("history", "d", failed.id)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"polars", "pydantic"}),
        (["validate"], {"polars"}),
        (["list"], set()),
        (["load", "d", "a.csv"], {"duckdb", "sqlglot", "adbc_driver_postgresql", "psycopg2", "pymysql"}),
    ],
)
def test_commands_import_only_what_they_need(project, arguments, unwanted):
    """Importing Dagster alone takes longer than a small load."""
    project.write("a.csv", "id\n1\n")
    command = [sys.executable, "-X", "importtime", "-c", "from dataset_platform.cli.main import main; main()"]
    done = subprocess.run([*command, *arguments], cwd=project.root, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not {*unwanted, "dagster", "fastapi"} & imported


@pytest.mark.slow
@pytest.mark.parametrize(("content", "status"), [("id\n1\n", 0), ("id,name\n1\n", 1)])
def test_a_load_ends_normally_and_leaves_the_interpreters_settings_alone(project, content, status):
    script = """
import gc, os, threading
before = gc.get_threshold(), dict(os.environ)
from dataset_platform.cli.main import main
try:
    main()
finally:
    assert (gc.get_threshold(), gc.get_freeze_count()) == (before[0], 0)
    assert not {name for name in os.environ.keys() - before[1].keys() if "POLARS" not in name}
    assert all(thread.daemon or thread is threading.main_thread() for thread in threading.enumerate())
    print("ended normally")
"""
    command = [sys.executable, "-c", script, "load", "d", project.write("a.csv", content)]
    done = subprocess.run(command, cwd=project.root, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (status, "")
    assert done.stdout.endswith("ended normally\n")


def test_the_list_of_commands_has_whole_sentences(project):
    listed = " ".join(project.dsp("--help").partition("Setting up:")[2].split())
    assert "export Write a dataset as CSV, JSON, JSON Lines, Parquet, a workbook or SQL." in listed
    assert "..." not in listed


@pytest.mark.slow
def test_the_project_may_be_named_after_the_command(project, tmp_path):
    other = Sandbox(tmp_path / "elsewhere")
    other.loads("id\n7\n")
    for option in (["--project", str(other.root)], [f"--project={other.root}"]):
        assert project.dsp("query", "select id from d", *option).split() == ["id", "7"]
    assert "requires an argument" in project.dsp("list", "--project", status=2)


def test_list_keeps_a_rejection_in_sight_and_goes_on_past_a_broken_dataset(project):
    project.load("id,v\n1\n")
    project.refresh()
    project.write("datasets/e.yaml", "nme: x")
    assert [(facts["id"], facts["status"]) for facts in project.dsp_json("list", status=2)] == [("d", "failure")]
