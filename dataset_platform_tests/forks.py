"""Processes for tests to kill. They are forks of one that has imported the platform and run none of it."""

import multiprocessing
import os
import runpy
import sys

IMPORTED = [
    "__main__",
    "dataset_platform.cli.main",
    "dataset_platform.masking_in_place.run",
    "dataset_platform.db.postgres",
    "dataset_platform.sinks.push",
    "pytest",
]


def run_forked(script, *arguments, cwd) -> tuple[int, str]:
    """The script's exit code and standard error."""
    context, errors = multiprocessing.get_context("forkserver"), cwd.parent / "forked.stderr"
    context.set_forkserver_preload(IMPORTED)
    process = context.Process(target=_run, args=([*map(str, (script, *arguments))], cwd, errors, dict(os.environ)))
    process.start()
    process.join(120)
    code = process.exitcode
    process.kill()
    assert code is not None, "It hangs."
    return code, errors.read_text()


def _run(command, cwd, errors, environment):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    os.dup2(os.open(errors, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")
