"""A `StoragePath` behaves the same in a folder and in an object store."""

import os

import pytest
from filelock import Timeout

from dataset_platform.storage.path import StoragePath
from dataset_platform_tests.servers.s3 import storage_settings


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.xdist_group("s3"))])
def root(request, tmp_path):
    if request.param == "folder":
        return StoragePath.local(tmp_path / "lake")
    settings = storage_settings(request.getfixturevalue("s3"), "lake")
    return StoragePath.from_url(settings["storage"], settings["storage_options"])


def names(paths, root):
    return sorted(path.relative_to(root) for path in paths)


def test_a_path_cannot_be_handed_to_the_operating_system(tmp_path):
    with pytest.raises(TypeError):
        os.fspath(StoragePath.local(tmp_path))


def test_a_url_names_a_bucket_and_a_key_and_shows_no_secret():
    lake = StoragePath.from_url("s3://bucket/my//lake/", {"secret_access_key": "SECRET"})
    path = lake / "d" / "part-1.parquet"
    assert (path.as_uri(), path.local_path) == ("s3://bucket/my/lake/d/part-1.parquet", None)
    assert (path.name, path.stem, path.suffix, path.parent.parent) == ("part-1.parquet", "part-1", ".parquet", lake)
    assert "SECRET" not in f"{path} {path!r}"


def test_a_lake_may_be_a_whole_bucket():
    lake = StoragePath.from_url("az://container", {})
    table = lake / "d"
    assert (table.key, table.parent, table.relative_to(lake)) == ("d", lake, "d")


def test_a_missing_file_or_folder_is_empty_and_can_be_deleted(root):
    missing = root / "missing"
    assert not missing.exists()
    assert list(missing.glob("*")) == list(missing.list_files()) == []
    with pytest.raises(FileNotFoundError):
        missing.read_bytes()
    missing.unlink()
    missing.remove_folder()


def test_files_are_listed_by_pattern_and_at_any_depth(root):
    for name in ("a.json", "b.txt", "sub/c.json", "sub/deep/d.json"):
        (root / name).write_atomically(b"12")
    assert names(root.glob("*"), root) == ["a.json", "b.txt", "sub"]
    assert names(root.glob("*/*.json"), root) == ["sub/c.json"]
    assert names(root.list_files(), root) == ["a.json", "b.txt", "sub/c.json", "sub/deep/d.json"]
    assert {path.name: path.is_dir() for path in root.glob("[as]*")} == {"a.json": False, "sub": True}
    assert (list(root.glob("a.*")), (root / "a.json").stat().size) == ([root / "a.json"], 2)
    (root / "sub").remove_folder()
    assert names(root.glob("*"), root) == ["a.json", "b.txt"]


def test_only_the_first_creation_succeeds(root):
    (root / "a").create(b"first")
    with pytest.raises(FileExistsError):
        (root / "a").create(b"second")
    assert [path.read_bytes() for path in root.list_files()] == [b"first"]


def test_an_update_starts_from_the_stored_content(root):
    for _ in range(2):
        (root / "a").update(lambda stored: (stored or b"") + b"x", None, lock=root / "a.lock")
    assert (root / "a").read_text() == "xx"


def test_files_move_between_this_machine_and_the_storage(root, tmp_path):
    root.mkdir()
    (tmp_path / "scratch").write_bytes(b"rows")
    (root / "a").move_from(tmp_path / "scratch")
    (root / "a").copy_to(root / "b")
    (root / "b").copy_to(StoragePath.local(tmp_path / "copy"))
    assert not (tmp_path / "scratch").exists()
    assert (tmp_path / "copy").read_bytes() == (root / "b").local_copy(tmp_path).read_bytes() == b"rows"


@pytest.mark.parametrize("root", [pytest.param("s3", marks=pytest.mark.xdist_group("s3"))], indirect=True)
def test_an_object_that_changed_since_its_listing_is_not_overwritten(root):
    (root / "a").write_bytes(b"listed")
    (listed,) = root.glob("a")
    (root / "a").write_bytes(b"newer")
    with pytest.raises(FileExistsError):
        listed.write_if_unchanged(b"late")
    assert (root / "a").read_bytes() == b"newer"


def test_a_lock_keeps_others_out_until_it_is_released(root):
    path = root / "a.lock"
    with path.lock():
        assert path.is_locked()
        with pytest.raises(Timeout):
            path.lock(timeout=0).acquire()
    assert not path.is_locked()
