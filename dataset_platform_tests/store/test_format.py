"""A project that was stored in format 1 must open whole for ever. Never make its archive again."""

import json
import tarfile
from datetime import date
from pathlib import Path

from dataset_platform.store.ledger.state import LedgerState
from dataset_platform_tests.store.delta.test_tables import FRAME


def test_a_lake_of_format_1_still_opens_and_goes_on(project):
    with tarfile.open(Path(__file__).with_name("format_1.tar.gz")) as archive:
        archive.extractall(project.root, filter="data")
    dataset = project.dataset

    def ids():
        return [key for (key,) in project.rows("id")]

    assert ids() == [0, 1, 2, 3, 4, 7]
    assert dataset.scan().sort("id").head(3).select(FRAME.columns).collect().equals(FRAME)
    first = dataset.columns()[0]
    assert (first.label, first.description, first.tags) == ("Text", "Any text.", ("sample",))
    assert (project.types()["list"], project.types()["later"]) == ("array<unknown>", None)
    assert [batch.files for batch in dataset.batches()] == [["a.parquet"], ["gone.csv"], ["b.jsonl"], ["c.csv"]]
    assert [r.action for r in dataset.history()] == ["load", "reload", "load", "backup", "erase", "load", "load"]
    assert dataset.rejects().select("file", "line", "value").collect().rows() == [("b.jsonl", 2, "x")]

    assert project.loads({"c.csv": "id,c0\n4,last\n"}).status == "warning"
    assert project.loads("id,day\n5,13/04/2025\n").files[0].batch == 5
    dataset.undo(), dataset.undo()
    assert ids() == [0, 1, 2, 3, 7]
    assert dataset.reload().table_rows == 5
    dataset.rollback("early")
    assert project.rows("id", "day")[3:] == [(7, date(2025, 3, 28))]


def test_a_ledger_state_is_written_with_the_keys_that_it_was_read_with():
    with tarfile.open(Path(__file__).with_name("format_1_every_state.tar.gz")) as archive:
        members = [member for member in archive if "/_ledger/" in member.name and member.name.endswith(".json")]
        texts = [archive.extractfile(member).read() for member in members]

    def key_paths(value, prefix=""):
        if isinstance(value, dict):
            for key, item in value.items():
                yield f"{prefix}/{key}"
                yield from key_paths(item, f"{prefix}/{key}")

    stored_keys = set()
    for text in texts:
        keys = set(key_paths(json.loads(text)))
        assert keys <= set(key_paths(json.loads(LedgerState.model_validate_json(text).model_dump_json())))
        stored_keys |= {key.rpartition("/")[2] for key in keys}
    assert {"proven", "position", "seen", "consumption", "taken", "has_own_past", "answered"} <= stored_keys
