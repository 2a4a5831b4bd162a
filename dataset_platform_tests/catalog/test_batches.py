"""Reading selected batches, and the table as it was after a batch."""

import pytest

from dataset_platform import PlatformError


def test_batches_can_be_read_by_number_recency_sample_or_as_they_stood(project):
    project.declare(load={"key": "id"})
    project.loads({"a.csv": "id,v\n1,a\n2,a\n"})
    project.drop("b.csv", "id,v\n1,b\n3,b\n")
    project.refresh()
    project.loads({"c.csv": "id,v\n4,c\n", "d.csv": "id,v\n4,d\n"})

    def rows(**choice):
        return sorted(project.dataset.scan(**choice).drop("_batch").collect().rows())

    assert rows(batches=range(1, 3)) == [(1, "b"), (2, "a"), (3, "b")]
    assert (rows(latest=2), rows(as_of=1)) == ([(4, "d")], [(1, "a"), (2, "a")])
    assert len(rows(sample=3)) == 3 < len(rows(sample=9))
    with pytest.raises(PlatformError, match="together with batch 4"):
        rows(as_of=3)
    assert [batch.origin for batch in project.dataset.batches()] == ["named", "dropzone", "named", "named"]
    assert project.dsp_json("batches", "show", "d", "--as-of", "2", "--latest", "1")["total"] == 2
