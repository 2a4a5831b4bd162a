"""A project that was stored in format 1 must open whole for ever. Never make its archive again."""

import tarfile
from datetime import date
from pathlib import Path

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
