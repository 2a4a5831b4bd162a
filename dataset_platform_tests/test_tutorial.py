import re
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import openpyxl
from typer.testing import CliRunner

from dataset_platform.cli.main import app
from dataset_platform_tests.projects import REPOSITORY

BLOCK = re.compile(r"(?:this as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.S)


def output_of(command: str, monkeypatch) -> str:
    match shlex.split(command):
        case ["cd", folder]:
            monkeypatch.chdir(folder)
        case ["sqlite3", file, sql]:
            with closing(sqlite3.connect(file)) as database:
                database.executescript(sql)
        case ["dsp", *arguments]:
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == (": failure." in result.output), result.output
            return "".join(f"{line.rstrip()}\n" for line in result.output.splitlines())
        case _:
            raise AssertionError(f"The test cannot run: {command}")
    return ""


def test_each_command_of_the_tutorial_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DSP_PROJECT", raising=False)
    for name, language, text in BLOCK.findall((REPOSITORY / "docs/tutorial.md").read_text()):
        if language != "console":
            Path(name or text.splitlines()[0].removeprefix("# ")).write_text(text)
            continue
        for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
            command, _, shown = step.partition("\n")
            printed = output_of(command, monkeypatch)
            assert re.fullmatch(re.escape(shown).replace("…", ".*"), printed, re.S), f"$ {command}\n{printed}"
    rows = list(openpyxl.load_workbook("revenue.xlsx").active.values)
    assert rows == [("country", "total"), ("DE", 80), ("FR", 225.5)]
