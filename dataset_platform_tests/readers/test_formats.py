"""The registry of file formats, and the calls of readers through it."""

import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from pydantic import ValidationError

from dataset_platform.config.file_formats import FILE_FORMATS, FileFormat
from dataset_platform.config.models.source import Format
from dataset_platform.errors import Rejected
from dataset_platform.readers.byte_source import byte_sources
from dataset_platform.readers.formats import read_file
from dataset_platform.readers.parsed_file import MAX_COLUMNS, ParsedFile, RawChunk


@pytest.mark.parametrize("name", FILE_FORMATS)
def test_a_registered_format_has_a_reader_and_is_a_valid_type(name):
    assert callable(import_module(FILE_FORMATS[name].reader).read)
    assert Format(type=name).type == name


def test_an_unregistered_format_is_not_a_valid_type():
    with pytest.raises(ValidationError, match="'csv'"):
        Format(type="lines")


def test_no_extension_belongs_to_two_formats():
    extensions = [extension for file_format in FILE_FORMATS.values() for extension in file_format.extensions]
    assert len(extensions) == len(set(extensions))


@pytest.mark.parametrize("name", FILE_FORMATS)
def test_the_manual_lists_the_format_with_its_extensions(name):
    row = f"| `{name}` |"
    if FILE_FORMATS[name].extensions:
        row += f" `{' '.join(FILE_FORMATS[name].extensions)}` |"
    manual = Path(__file__).parents[2] / "docs" / "files.md"
    assert row in manual.read_text(), f"Add {row} to the first table of docs/files.md."


def test_a_new_format_needs_only_a_reader_and_its_registration(project, monkeypatch):
    def read(source, settings, known_headers):
        with source.open() as stream:
            header, *values = stream.read().decode().split()
        chunk = RawChunk([pl.Series(values)], pl.int_range(2, 2 + len(values), eager=True))
        return ParsedFile([header], lambda: iter([chunk]))

    monkeypatch.setitem(sys.modules, "words_reader", SimpleNamespace(read=read))
    monkeypatch.setitem(FILE_FORMATS, "words", FileFormat("words_reader", (".words",)))
    project.loads({"a.words": "Amount 1 2"})
    assert (project.types(), project.column("amount")) == ({"amount": "long"}, [1, 2])


def test_the_limit_on_columns_holds_for_a_reader_that_does_not_check_it(tmp_path, monkeypatch):
    too_wide = ParsedFile([f"c{number}" for number in range(MAX_COLUMNS + 1)], lambda: iter(()))
    monkeypatch.setitem(
        sys.modules, "words_reader", SimpleNamespace(read=lambda source, settings, known_headers: too_wide)
    )
    monkeypatch.setitem(FILE_FORMATS, "words", FileFormat("words_reader", (".words",)))
    path = tmp_path / "a.words"
    path.touch()
    with pytest.raises(Rejected, match="the limit is 5,000"):
        read_file(byte_sources(path, Format())[0], Format())
