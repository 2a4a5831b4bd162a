"""Scratch folders hold rows, so they must belong to the current user."""

import tempfile

import pytest

from dataset_platform.errors import describe_error
from dataset_platform.storage.scratch import scratch_root, sweep_scratch


def test_a_scratch_root_that_is_a_link_is_refused_by_its_path(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "elsewhere").mkdir()
    scratch_root().symlink_to(tmp_path / "elsewhere")
    with pytest.raises(OSError) as raised:
        sweep_scratch()
    assert describe_error(raised.value) == f"The storage failed: {scratch_root()} belongs to another user."
