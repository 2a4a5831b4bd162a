"""Real processes that die, race and run out of disk."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

from dataset_platform_tests.projects import Sandbox, lacking

FAULTY = str(Path(__file__).with_name("faulty.py"))
WITHOUT_LOCK = {"WITHOUT_LOCK": "1"}


def faulty(project, fault, at, *arguments, env=None) -> subprocess.Popen:
    command = [sys.executable, FAULTY, fault, str(at), *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=project.root, env=os.environ | (env or {}), **pipes)


def paused(project, at, *arguments, env=None) -> subprocess.Popen:
    process = faulty(project, "pause", at, *arguments, env=env)
    assert process.stderr.readline() == "paused\n"
    return process


def resume(project, *processes) -> list[dict]:
    project.write("go", "")
    return [json.loads(process.communicate(timeout=60)[0]) for process in processes]


def first_load(project):
    project.drop("a.csv", "id,v\n1,a\n")
    project.drop("b.csv", "id,v\n2,b\n")
    project.drop("bad.csv", "id,v\n3\n")
    return [], [(1, "a"), (2, "b")]


def upsert_with_a_new_column_and_a_backup(project):
    project.declare(load={"key": "id", "backup": True})
    project.loads("id,v\n1,a\n2,b\n")
    project.drop("b.csv", "id,at\n1,x\n3,y\n")
    return [(1, "a"), (2, "b")], [(1, "a", "x"), (2, "b", None), (3, None, "y")]


def replace(project):
    project.declare(load={"mode": "replace"})
    project.loads("id,v\n1,a\n")
    project.drop("b.csv", "id,v\n2,b\n")
    return [(1, "a")], [(2, "b")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "scenario"),
    [
        ("kill", first_load),
        ("kill", upsert_with_a_new_column_and_a_backup),
        ("kill", replace),
        ("full", first_load),
        ("cancel", replace),
    ],
)
def test_a_crash_at_any_step_leaves_all_or_nothing_and_the_next_load_finishes_it(tmp_path, fault, scenario):
    def run_to(step):
        project = Sandbox(tmp_path / str(step))
        states = scenario(project)
        dropped = sorted(path.read_text() for path in project.dropzone.iterdir())
        process = faulty(project, fault, step, "refresh", "d")
        return project, states, dropped, process, "".join(process.communicate(timeout=120))

    steps = [line for line in run_to(0)[-1].splitlines() if line.startswith(("open /", "os."))]
    assert any("_delta_log" in step for step in steps)
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(run_to, range(1, len(steps) + 1)))

    outcomes = set()
    for step, (project, (before, after), dropped, process, output) in zip(steps, runs, strict=True):
        assert "Traceback" not in output, step
        assert fault != "kill" or process.returncode == -signal.SIGKILL, step
        assert project.rows() in (before, after), step
        committed = project.rows() == after
        outcomes.add(committed)
        reports = [report for report in project.dataset.history() if report.started_by.kind == "cli"]
        assert [report.changed for report in reports] in ([[True]] if committed else [[False], []]), step
        assert all(report.status != "running" for report in reports), step

        project.refresh()
        assert project.rows() == after, step
        project.assert_consistent()
        assert sorted(path.read_text() for path in project.dropzone.glob("*/*.csv")) == dropped, step
        assert not list(project.dropzone.glob("*.csv")), step
        loaded = [f.name for report in project.dataset.history() for f in report.files if f.status == "loaded"]
        assert len(loaded) == len(set(loaded)), step
    assert outcomes == {False, True}


@pytest.mark.slow
@pytest.mark.parametrize("is_first_load", [True, False])
@pytest.mark.parametrize("mode", ["append", "upsert", "insert_new"])
def test_of_two_writers_at_the_same_commit_the_loser_plans_again(project, mode, is_first_load):
    project.declare(load={"mode": mode, "key": "id"})
    if not is_first_load:
        project.loads({"old.csv": "id\n0\n"})
    shared = project.write("shared.csv", "id\n1\n")
    own = [project.write(f"{n}.csv", f"id,c{n}\n{n},x\n") for n in (2, 3)]
    writers = [paused(project, "_delta_log/0", "load", "d", shared, path, "--json", env=WITHOUT_LOCK) for path in own]
    reports = resume(project, *writers)
    assert sorted(report["rows"]["inserted"] for report in reports) == [1, 2]
    assert project.rows("id", "c2", "c3")[-3:] == [(1, None, None), (2, "x", None), (3, None, "x")]
    assert project.frame().height == 4 - is_first_load
    project.assert_consistent()


def test_a_replace_that_loses_a_race_removes_the_winners_rows_too(project):
    project.loads("id\n1\n")
    file = project.write("b.csv", "id\n2\n")
    slow = paused(project, "_delta_log/0", "load", "d", file, "--mode", "replace", "--yes", "--json", env=WITHOUT_LOCK)
    project.loads({"c.csv": "id\n3\n"})
    resume(project, slow)
    assert project.rows() == [(2,)]
    project.assert_consistent()


@pytest.mark.slow
@pytest.mark.parametrize("env", [{}, WITHOUT_LOCK], ids=["taking turns", "racing"])
def test_many_writers_on_one_dropzone_land_each_file_once(project, env):
    for n in range(30):
        project.drop(f"{n}.csv", f"id\n{n}\n")
    writers = [faulty(project, "kill", -1, "refresh", "d", env=env) for _ in range(4)]
    assert [(writer.communicate(timeout=120)[1], writer.returncode) for writer in writers] == [("", 0)] * 4
    assert project.rows() == [(n,) for n in range(30)]
    assert len(list(project.dropzone.glob("processed/*"))) == 30
    project.assert_consistent()


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGTERM, "cancelled"), (signal.SIGKILL, "failure")])
def test_history_shows_a_running_load_and_then_how_it_was_stopped(project, stop, status):
    project.loads("id\n1\n")
    load = paused(project, "_delta_log/0", "load", "d", project.write("b.csv", "id\n2\n"))
    running = project.dsp_json("history", "d")["loads"][0]
    assert (running["status"], running["files"][0]["name"]) == ("running", "b.csv")
    load.send_signal(stop)
    load.communicate(timeout=60)
    assert project.dsp_json("history", "d")["totals"] == {"success": 1, status: 1}
    assert project.rows() == [(1,)]
    project.refresh()
    project.assert_consistent()


def test_a_file_that_changes_after_its_commit_is_not_moved(project):
    path = project.drop("a.csv", "id\n1\n")
    load = paused(project, "_delta_log/0", "refresh", "d", "--json")
    path.write_text("id\n1\n2\n")
    resume(project, load)
    assert path.exists()
    project.refresh()
    assert project.rows() == [(1,), (2,)]


@pytest.mark.slow
@pytest.mark.parametrize("source", [{}, {"connection": "inbox", "after": "move"}], ids=["dropzone", "connection"])
def test_a_new_file_that_takes_the_name_just_before_the_move_is_loaded_too(project, source):
    project.declare(source=source)
    folder = project.inbox if source else project.dropzone
    path = project.write(folder / "a.csv", "id\n1\n")
    load = paused(project, "processed/a.csv", "refresh", "d", "--json")
    project.write("new.csv", "id\n22\n").replace(path)
    resume(project, load)
    project.refresh()
    assert project.rows() == [(1,), (22,)]


@pytest.fixture
def small_disk(project):
    lake = project.root / "lake"
    lake.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", lake], capture_output=True).returncode:
        lacking("Mounting a small disk needs root on Linux")
    yield lake
    subprocess.run(["umount", "--lazy", lake], check=True)


def test_the_copy_of_a_rejected_file_leaves_room_for_the_others(project, small_disk):
    report = project.load({"a.csv": "1,2\n" * 1_000_000, "b.csv": "id\n1\n"})
    assert [file.status for file in report.files] == ["rejected", "loaded"]
    assert project.rows() == [(1,)]


@pytest.mark.slow
def test_a_disk_that_really_fills_up_loses_nothing(project, small_disk):
    project.loads("id\n-1\n")
    path = project.drop("b.parquet", pl.select(id=pl.int_range(20_000).hash().reinterpret(signed=True)))
    failures = 0
    for free in (0, 4, 8, 64, *range(150, 400, 4)):
        (small_disk / "filler").write_bytes(bytes(max(0, shutil.disk_usage(small_disk).free - free * 1024)))
        report = project.refresh()
        (small_disk / "filler").unlink()
        if report.ok:
            break
        failures += 1
        assert "The disk is full" in report.errors[0].message
        assert (project.rows(), path.exists()) == ([(-1,)], True)
    project.refresh()
    assert failures > 4
    assert project.frame().height == 20_001
    project.assert_consistent()
