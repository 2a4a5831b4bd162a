"""Shorthands for the tests of open problems."""

import subprocess
import sys

from dataset_platform import open_project
from dataset_platform_tests.projects import REPOSITORY

NUMBERS = {"n": {"type": "long"}}
GOOD, BAD = "id,n\n1,1\n", "id,n\n1,secret7\n"


def problems(project) -> list[tuple]:
    """Kind and subject of each open problem of the sandbox's dataset."""
    return [(problem.kind, problem.subject) for problem in open_project(project.root).status(project.id)]


def kill_before_commit(project, *arguments):
    faulty = REPOSITORY / "dataset_platform_tests/loading/faulty.py"
    command = [sys.executable, faulty, "pause", "intent.json", *arguments]
    with subprocess.Popen(command, cwd=project.root, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr.readline() == "paused\n"
        process.kill()
