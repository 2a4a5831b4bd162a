"""A large file is hashed while it loads, unless the ledger knows its size."""

import hashlib

import pytest

from dataset_platform.loading.deliveries import files, loaded_files

FIRST, SAME_SIZE, LONGER = "id,v\n1,a\n", "id,v\n2,b\n", "id,v\n3,ccc\n"


@pytest.fixture(autouse=True)
def every_file_is_large(monkeypatch):
    for module in (files, loaded_files):
        monkeypatch.setattr(module, "LARGE_FILE_BYTES", 1)


def outcome(project, name, content):
    (file,) = project.load({name: content}).files
    assert file.sha256 == hashlib.sha256(content.encode()).hexdigest()
    return file.status


def test_an_append_tells_a_copy_from_another_file_of_the_same_size(project):
    project.declare()
    deliveries = [("a.csv", FIRST), ("b.csv", SAME_SIZE), ("c.csv", FIRST), ("d.csv", LONGER), ("e.csv", "id,v\nx,y\n")]
    statuses = [outcome(project, *delivery) for delivery in deliveries]
    assert statuses == ["loaded", "loaded", "skipped", "loaded", "rejected"]
    assert project.dataset.reload().ok
    assert project.rows() == [(1, "a"), (2, "b"), (3, "ccc")]
    project.assert_consistent()


@pytest.mark.parametrize("mode", ["replace", "upsert"])
def test_a_file_that_is_sent_again_under_its_name_loads_only_if_its_bytes_differ(project, mode):
    project.declare(load={"mode": mode, "key": ["id"] if mode == "upsert" else None})
    statuses = [outcome(project, "a.csv", content) for content in (FIRST, FIRST, SAME_SIZE, LONGER, LONGER)]
    assert statuses == ["loaded", "skipped", "loaded", "loaded", "skipped"]
