"""The fixture `dsp`, which runs a command without starting a process."""

import json

import pytest
from typer.testing import CliRunner

from dataset_platform.cli.main import app


@pytest.fixture
def dsp(project):
    """Runs a command in this process, and gives its JSON."""

    def run(*arguments):
        words = ["--project", str(project.root), *map(str, arguments), "--json"]
        return json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)

    return run
