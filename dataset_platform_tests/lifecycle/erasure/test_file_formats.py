"""An erasure searches every registered format through its reader, and reports a file that it cannot search."""

import base64
import gzip
import io
import zipfile
import zlib

import polars as pl
import pytest

from dataset_platform import open_project
from dataset_platform.config.file_formats import FILE_FORMATS, FileFormat
from dataset_platform.readers.parsed_file import ParsedFile, RawChunk
from dataset_platform_tests.lifecycle.erasure.scenarios import JO, PEOPLE, WHERE, failure, zipped

OTHERS = "id,email\n3,cy@example.com\n"
SCAN = b"\x89PNG\0\0 a scanned letter"


def encoded(text: str) -> bytes:
    """A file of a binary format that only this module knows."""
    return b"\0" + zlib.compress(text.encode())


def encoded_as_text(text: str) -> bytes:
    return base64.b64encode(encoded(text))


def read(source, settings, known_headers) -> ParsedFile:
    with source.open() as stream:
        data = stream.read()
    if not data.startswith(b"\0"):
        data = base64.b64decode(data)
    rows = pl.read_csv(io.BytesIO(zlib.decompress(data[1:])))
    chunk = RawChunk(rows.get_columns(), pl.int_range(1, rows.height + 1, eager=True))
    return ParsedFile(rows.columns, lambda: iter([chunk]), value_kind="typed")


@pytest.fixture(autouse=True)
def new_format(monkeypatch):
    monkeypatch.setitem(FILE_FORMATS, "new", FileFormat(__name__, (".new",)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("b.new", encoded),
        ("b.new", encoded_as_text),
        ("b.new.gz", lambda text: gzip.compress(encoded(text))),
        ("b.zip", lambda text: zipped(b_new=encoded(text))),
    ],
    ids=["binary", "looks like text", "compressed", "archived"],
)
def test_a_rejected_file_of_a_new_format_is_searched_under_any_header(project, name, encode):
    project.declare(load={"key": "id"})
    project.loads(PEOPLE)
    project.drop(name, encode(f"other\n{JO}\n"))
    project.drop(f"clean_{name}", encode("other\nal@example.com\n"))
    project.refresh()
    assert project.dataset.erase(WHERE).status == "success"
    assert not (project.dropzone / "rejected" / name).exists()
    assert (project.dropzone / "rejected" / f"clean_{name}").exists()


def test_an_original_of_a_new_format_is_searched_for_a_person(project):
    project.declare(columns={"id": {}, "work": {"tags": ["email"]}}, load={"extra_columns": "ignore"})
    project.loads({"a.new": encoded(f"id,work,private\n1,info@example.com,{JO}\n")})
    assert open_project(project.root).erase_person("email", "al@example.com").ok
    (problem,) = open_project(project.root).erase_person("email", JO).problems
    assert "a kept file of d has the value" in problem


def test_an_unsearchable_part_of_a_loaded_file_keeps_the_erasure_open(project):
    project.reads_as(member="*.csv")
    project.loads(PEOPLE)
    project.drop("b.zip", zipped(b_csv=OTHERS, scan_png=SCAN))
    project.refreshes()
    for report in (project.dataset.erase(WHERE), project.dataset.maintain()):
        assert "Not searched: the kept original of batch 2" in failure(report)
        assert "Not searched: processed/" in failure(report)


def test_the_metadata_that_macos_adds_to_an_archive_keeps_no_erasure_open(project):
    project.loads(PEOPLE)
    archive = io.BytesIO(zipped(c_csv=OTHERS))
    with zipfile.ZipFile(archive, "a") as members:
        members.writestr("__MACOSX/._c.csv", b"\0\5\x16\7")
    project.loads({"c.zip": archive.getvalue()})
    assert project.dataset.erase(WHERE).status == "success"


@pytest.mark.parametrize(
    ("name", "content"),
    [("b.png", SCAN), ("b.xlsb", zipped(**{"[Content_Types].xml": "", "mimetype": "", "xl/worksheets/1.bin": SCAN}))],
    ids=["image", "binary workbook"],
)
def test_maintenance_does_not_close_an_erasure_over_an_unsearchable_file(project, name, content):
    project.declare(keep={"originals": False})
    project.loads(PEOPLE)
    project.drop(f"rejected/{name}", content)
    assert f"Not searched: rejected/{name}" in failure(project.dataset.erase(WHERE))
    assert f"Not searched: rejected/{name}" in failure(project.dataset.maintain())


def test_an_erasure_by_tag_names_an_unsearchable_file_of_a_dataset_without_the_tag(project):
    project.declare(columns={"email": {"tags": ["email"]}})
    project.loads(PEOPLE)
    letters = project.other("letters")
    letters.declare()
    letters.loads("n\n1\n")
    letters.drop("rejected/b.png", SCAN)
    (problem,) = open_project(project.root).erase_person("email", JO).problems
    assert problem.startswith("Not searched: b.png in rejected/ of letters")
