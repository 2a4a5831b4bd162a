"""`--debug` and DSP_LOG, through the real command."""

import os
import re
import subprocess
import sys

import pytest

VALUE = "Zoe-Confidential"
PASSWORD = "hunter2-confidential"


def run(project, *arguments, status=0, **environment) -> tuple[str, str]:
    """The command's standard output, and its debug log."""
    process = project.start(*arguments, env=os.environ | environment)
    out, err = process.communicate(timeout=120)
    assert process.returncode == status, out + err
    return out, "\n".join(line for line in err.splitlines() if re.match(r"\d\d:\d\d:\d\d\.\d+ debug ", line))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "environment"),
    [
        (["--debug", "load", "d", "a.csv"], {}),
        (["load", "d", "--debug", "a.csv"], {}),
        (["load", "d", "a.csv"], {"DSP_LOG": "debug"}),
    ],
    ids=["before the command", "after the command", "variable"],
)
def test_a_load_logs_its_steps_their_times_and_the_path_taken(project, arguments, environment):
    project.write("a.csv", f"id,name\n1,{VALUE}\n")
    out, log = run(project, *arguments, **environment)
    assert "command name=load" in log and "exit status=0" in log
    assert re.search(r"commit: done in \d+\.\d+ s", log)
    assert "fast path name=plain_csv" in log
    assert VALUE not in log and "debug" not in out


def test_the_log_is_off_by_default(project):
    assert run(project, "load", "d", project.write("a.csv", "id\n1\n"), DSP_LOG="")[1] == ""


@pytest.mark.slow
def test_an_error_is_logged_by_its_stack_and_never_by_its_text(project):
    project.loads(f"id,name\n1,{VALUE}\n")
    _, log = run(project, "query", "select cast(name as int) from d", "--debug", status=1)
    assert "raised SourceError" in log and re.search(r"inspecting\.py:\d+ in query", log)
    assert VALUE not in log


@pytest.mark.slow
def test_no_value_is_logged_from_a_rejected_file_or_from_the_arguments(project):
    project.declare(columns={"id": {"type": "long"}})
    project.loads(f"id,name\n1,{VALUE}\n")
    out, rejected = run(project, "load", "d", project.write("b.csv", f"id\n{VALUE}\n"), "--debug", status=1)
    _, erased = run(project, "erase", "d", "--where", f"name = '{VALUE}'", "--yes", "--debug")
    assert VALUE in out and rejected and erased
    assert VALUE not in rejected + erased


@pytest.mark.slow
def test_no_secret_is_logged(project):
    project.connect(type="sql", url="sqlite:///${DB_SECRET}/missing.db")
    project.pulls("sql", table="t")
    _, pulled = run(project, "refresh", "d", "--debug", status=1, DB_SECRET=PASSWORD)
    key, created = run(project, "keys", "create", "k", "--dataset", "d", "--debug")
    assert "raised" in pulled and PASSWORD not in pulled
    assert key.startswith("dsp_key_") and created and "dsp_key_" not in created


def test_the_variable_turns_the_log_on_for_python(project):
    script = "import dataset_platform; dataset_platform.open_project().dataset('d').load('a.csv')"
    project.write("a.csv", "id\n1\n")
    environment = os.environ | {"DSP_LOG": "debug"}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=project.root, env=environment, capture_output=True, text=True, check=True
    )
    assert "commit: done in" in done.stderr
