"""The files that a Python dataset imports are part of its source."""

import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.sources.derived import fingerprint, upstream_status
from dataset_platform.store.snapshot import Snapshot


@pytest.fixture
def scaled(project, derive):
    project.loads("k,n\nx,1\n")
    project.write("shop/rates.py", "RATE = 2\n")
    project.write("code.py", "from shop import rates\ndef build(d): return d.select('k', rate=rates.RATE)")
    source = {"type": "python", "function": "code.py:build", "inputs": {"d": {"rows": "new"}}}
    return derive(source, load={"mode": "append"})


def is_due(sandbox):
    dataset = ProjectConfig(sandbox.root).dataset(sandbox.id)
    return upstream_status.UpstreamStatus(dataset, Snapshot(dataset.table_folder)).is_due({})


def test_a_change_in_an_imported_file_rebuilds_the_table(project, scaled):
    scaled.refreshes()
    assert not is_due(scaled)
    project.write("shop/rates.py", "RATE = 30\n")
    assert is_due(scaled)
    scaled.refreshes()
    assert scaled.rows() == [("x", 30)]


def test_a_table_whose_fingerprint_lacks_the_imports_is_not_rebuilt(project, scaled, monkeypatch):
    with monkeypatch.context() as released:
        released.setattr(
            upstream_status,
            "source_fingerprint",
            lambda dataset, **_: fingerprint.source_fingerprint(dataset, with_imports=False),
        )
        scaled.refreshes()
    assert not is_due(scaled)
    project.loads({"b.csv": "k,n\ny,1\n"})
    assert scaled.refreshes().rows.read == 1
    project.write("shop/rates.py", "RATE = 30\n")
    assert is_due(scaled)
