"""What FileConformer yields, and what it passes to a reader."""

import logging

import polars as pl
import pytest

from dataset_platform import log
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.conform.file import ConformTarget, FileConformer
from dataset_platform.conform.row_errors import InvalidRows
from dataset_platform.readers.parsed_file import ParsedFile, RawChunk
from dataset_platform.schema import types


@pytest.fixture(autouse=True)
def fast_paths_on(monkeypatch):
    monkeypatch.delenv("DSP_FAST_PATHS", raising=False)


def conformer_of(values, hints_seen=None, **dataset) -> FileConformer:
    """For a file with the column `v`, and one chunk per value."""

    def chunks(hints=dict):
        for line, value in enumerate(values, 2):
            if hints_seen is not None:
                hints_seen.append(hints())
            yield RawChunk([pl.Series([value])], pl.Series([line]))

    target = ConformTarget(DatasetConfig.model_validate(dataset), {}, {})
    return FileConformer(ParsedFile(["v"], chunks, hinted_chunks=chunks), target)


def summary(chunk):
    return chunk.starts_over, None if chunk.rows is None else chunk.rows["v"].to_list()


def test_a_file_whose_types_hold_takes_one_pass():
    conformer = conformer_of(["1", "2"])
    assert [summary(chunk) for chunk in conformer.chunks()] == [(True, [1]), (False, [2])]
    assert (conformer.result.rows_read, conformer.result.columns["v"].type) == (2, types.LONG)


def test_a_later_value_that_changes_the_type_starts_the_file_over():
    conformer = conformer_of(["1", "x"])
    chunks = [summary(chunk) for chunk in conformer.chunks()]
    assert chunks == [(True, [1]), (False, None), (True, ["1"]), (False, ["x"])]
    assert (conformer.result.rows_read, conformer.result.columns["v"].type) == (2, types.STRING)


def test_an_invalid_row_is_yielded_for_quarantine():
    conformer = conformer_of(["1", "x"], columns={"v": {"type": "long"}}, load={"on_invalid": "quarantine"})
    valid, invalid = conformer.chunks()
    assert valid.quarantined is None and invalid.rows.is_empty()
    assert invalid.quarantined.select("line", "value").rows() == [(3, "x")]


def test_a_rejected_file_still_has_its_result():
    conformer = conformer_of(["1", "x"], columns={"v": {"type": "long"}})
    with pytest.raises(InvalidRows):
        list(conformer.chunks())
    assert (conformer.result.rows_read, conformer.result.column_names) == (2, ["v"])


def test_a_reader_gets_the_hints_so_far_and_they_never_change_afterwards():
    hints_seen = []
    list(conformer_of(["1", "2"], hints_seen, columns={"v": {"type": "long"}}).chunks())
    assert [{position: hint.dtype for position, hint in hints.items()} for hints in hints_seen] == [{}, {0: pl.Int64}]


def test_the_switch_turns_type_hints_off_and_the_log_says_so(monkeypatch, caplog):
    monkeypatch.setenv("DSP_FAST_PATHS", "off")
    monkeypatch.setattr(logging.getLogger(log.LOGGER_NAME), "propagate", True)
    hints_seen = []
    with caplog.at_level(logging.DEBUG, log.LOGGER_NAME):
        list(conformer_of(["1", "2"], hints_seen, columns={"v": {"type": "long"}}).chunks())
    assert not any(hints_seen)
    assert "fast path name=type_hints allowed=False reason=DSP_FAST_PATHS" in caplog.text
