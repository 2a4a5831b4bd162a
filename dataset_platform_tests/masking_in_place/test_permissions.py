"""Who can read the backups of masking in place."""

import os

import pytest

from dataset_platform.errors import PlatformError
from dataset_platform.masking_in_place.jobs import make_backups_private
from dataset_platform_tests.masking_in_place.conftest import FIRST


def backup_paths(source):
    folder = source.project.root / "lake" / "_overwrites" / "c" / FIRST
    return [folder, folder.with_name("scratch"), *folder.iterdir()]


def modes(source):
    return {path.stat().st_mode & 0o777 for path in backup_paths(source)}


def test_a_backup_is_private_to_its_owner(source):
    source.fill()
    source.mask()
    assert modes(source) == {0o700, 0o600}


@pytest.mark.parametrize("touch", [lambda source: source.backups(), lambda source: make_backups_private(source.config)])
def test_a_backup_that_others_can_read_is_made_private(source, touch):
    originals = source.fill()
    source.mask()
    for path in backup_paths(source):
        path.chmod(0o755 if path.is_dir() else 0o644)
    touch(source)
    assert modes(source) == {0o700, 0o600}
    source.roll_back()
    assert source.rows() == originals


def test_a_backup_of_another_user_does_not_pass_for_none(source, monkeypatch):
    source.fill()
    source.mask()
    monkeypatch.setattr(os, "access", lambda path, mode: FIRST not in str(path))
    with pytest.raises(PlatformError, match="Run the command as that user"):
        source.backups()
