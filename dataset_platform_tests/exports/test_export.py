"""Extracts, the settings of an export, and its output file."""

import json
import os
import pty
import select
import zipfile
from contextlib import redirect_stdout

import polars as pl
import pytest

from dataset_platform import ConfigError, PlatformError
from dataset_platform.cli.main import app
from dataset_platform.config.project import ProjectConfig
from dataset_platform.exports import extract as extracts
from dataset_platform.exports.settings import ExportSettings
from dataset_platform.store import pending_commit
from dataset_platform_tests.exports.samples import exported
from dataset_platform_tests.projects import Sandbox


def filled(project):
    project.loads({"a.csv": "id,empty\n1,\n2,\n", "b.csv": "id,note\n3,x\n"})
    project.loads({"c.csv": "id,note\n4,y\n"})
    return project


@pytest.fixture
def loaded(project):
    return filled(project)


@pytest.fixture(scope="module")
def unchanging(tmp_path_factory):
    return filled(Sandbox(tmp_path_factory.mktemp("exports")))


def export_command(project, *options):
    app(["--project", str(project.root), "export", "d", *map(str, options)], standalone_mode=False)


def extract(project, **options):
    return extracts.extract_dataset(ProjectConfig(project.root).dataset("d"), **options)


def test_an_extract_is_one_version_and_its_untyped_columns_are_null_text(loaded):
    rows = extract(loaded)
    loaded.loads({"d.csv": "id,empty\n5,7\n"})
    frame = pl.concat(rows.blocks())
    assert frame.schema == rows.schema == {"id": pl.Int64, "empty": pl.String, "note": pl.String}
    assert (rows.row_count, frame.rows()) == (4, [(1, None, None), (2, None, None), (3, None, "x"), (4, None, "y")])


def test_columns_and_batches_can_be_chosen(loaded):
    rows = extract(loaded, columns=["_batch", "id"], batches=[3, 1])
    assert (rows.row_count, pl.concat(rows.blocks()).rows()) == (3, [(1, 1), (1, 2), (3, 4)])
    assert exported(loaded, format="jsonl", columns=["empty"], batches=[1]) == b'{"empty":null}\n' * 2


def test_blocks_are_bounded_and_keep_the_order_of_the_rows(project, monkeypatch):
    monkeypatch.setattr(pending_commit, "TARGET_FILE_BYTES", 1)
    monkeypatch.setattr(extracts, "READ_ROWS", 30_000)
    monkeypatch.setattr(extracts, "BLOCK_BYTES", 200_000)
    project.loads(pl.select(n=pl.int_range(400_000)))
    assert len(list(project.table.glob("*.parquet"))) > 4
    blocks = list(extract(project).blocks())
    assert pl.concat(blocks)["n"].equals(pl.int_range(400_000, eager=True))
    assert max(block.estimated_size() for block in blocks) <= 200_000


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("o.csv", {"columns": ["notes"]}, 'no column "notes". Did you mean "note"'),
        ("o.csv", {"columns": ["id", "id"]}, "chosen twice"),
        ("o.csv", {"batches": [1, 9]}, "no batch 9"),
        ("o.csv", {"batches": []}, "batches is empty"),
        ("o.csv", {"columns": []}, "columns is empty"),
        ("o.csv", {"rule": "unknown"}, "unknown"),
        ("o.csv", {"delimiter": '"'}, "delimiter"),
        ("o.csv", {"format": "pdf"}, "is not one of csv"),
        ("o.csv", {"delimeter": ";"}, "no setting delimeter"),
        ("o.json", {"delimiter": ";"}, "delimiter is a setting of csv"),
        ("o.sql", {"table": "a\nb"}, "is not a name"),
        ("o.csv.gz", {}, "Set the format"),
        ("nowhere/o.csv", {}, "does not exist"),
        ("", {}, "is a folder"),
    ],
)
def test_wrong_usage_is_named_and_writes_nothing(unchanging, tmp_path, name, options, message):
    with pytest.raises(ConfigError, match=message):
        unchanging.dataset.export(tmp_path / name, **options)
    assert list(tmp_path.iterdir()) == []


def test_a_dataset_that_was_never_loaded_is_not_an_empty_file(project):
    with pytest.raises(PlatformError, match="nothing has been loaded"):
        exported(project)


@pytest.mark.parametrize(
    ("output", "name", "media_type"),
    [
        (None, "a_b.csv", "text/csv; charset=utf-8"),
        ("o.tsv", "a_b.tsv", "text/csv; charset=utf-8"),
        ("O.NDJSON", "a_b.jsonl", "application/x-ndjson"),
        ("o.json.zip", "a_b.json.zip", "application/zip"),
    ],
)
def test_the_extension_decides_and_file_names_are_safe(output, name, media_type):
    settings = ExportSettings.for_file(output)
    assert (settings.file_name('../a"\r\né b'), settings.media_type) == (name, media_type)


def test_a_file_is_replaced_only_on_success_and_keeps_its_permissions(loaded, monkeypatch):
    monkeypatch.setattr(extracts, "BLOCK_ROWS", 1)
    output = loaded.write("out/o.jsonl", "old")
    output.chmod(0o600)
    assert loaded.dataset.export(output) == 4
    before = output.read_text()
    assert (before.count("\n"), output.stat().st_mode & 0o777) == (4, 0o600)
    max(loaded.table.glob("*.parquet"), key=lambda path: pl.read_parquet(path)["_batch"].max()).unlink()
    for path in (output, output.with_name("new.csv")):
        with pytest.raises(PlatformError, match="cannot be read"):
            loaded.dataset.export(path)
    assert (list(output.parent.iterdir()), output.read_text()) == ([output], before)


def test_the_command_writes_a_file_and_reports(unchanging, tmp_path, capsys):
    export_command(unchanging, "-o", tmp_path / "o.json.zip", "--columns", "note, id", "--batches", "2-3", "--json")
    report = json.loads(capsys.readouterr().out)
    assert (report["rows"], report["format"]) == (2, "json")
    with zipfile.ZipFile(tmp_path / "o.json.zip") as archive:
        assert json.loads(archive.read("d.json")) == [{"note": "x", "id": 3}, {"note": "y", "id": 4}]


def test_a_closed_pipe_ends_the_command_quietly(project):
    project.loads(pl.select(n=pl.int_range(200_000)))
    with project.start("export", "d") as process:
        assert process.stdout.readline() == '"n"\n'
        process.stdout.close()
        assert (process.stderr.read(), process.wait(120)) == ("", 1)


def test_a_terminal_gets_neither_binary_formats_nor_control_characters(project):
    project.loads("note\na\x1b[2Jb\n")
    screen, terminal = pty.openpty()
    try:
        with os.fdopen(terminal, "w", closefd=False) as output, redirect_stdout(output):
            with pytest.raises(ConfigError, match="--output"):
                export_command(project, "--format", "parquet")
            export_command(project)
        assert select.select([screen], [], [], 120)[0]
        assert os.read(screen, 1000) == b'"note"\r\n"a\\x1b[2Jb"\r\n'
    finally:
        os.close(screen)
        os.close(terminal)
