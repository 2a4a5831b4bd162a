"""Renaming and copying the backups of masking in place."""

import pytest
import yaml

from dataset_platform import api
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.masking_in_place.jobs import MaskingJobStore
from dataset_platform.store.audit import read_audit_events
from dataset_platform_tests.masking_in_place.conftest import ANN, FIRST, SECOND
from dataset_platform_tests.servers.s3 import storage_settings

CALLER = api.Caller(ANN)


def names(source):
    return [backup["name"] for backup in api.masking.list_backups(source.config, "c")]


@pytest.mark.parametrize("lake", ["folder", pytest.param("s3", marks=pytest.mark.xdist_group("s3"))])
def test_the_originals_stay_until_the_last_copy_is_deleted(source, lake, request):
    if lake == "s3":
        platform = yaml.safe_load((source.project.root / "platform.yaml").read_text())
        platform |= storage_settings(request.getfixturevalue("s3"), "lake")
        source.project.write("platform.yaml", yaml.safe_dump(platform))
    originals = source.fill(2)
    source.mask()
    api.masking.rename_backup(source.config, CALLER, "c", FIRST, "june")
    api.masking.copy_backup(source.config, CALLER, "c", "june", "spare")
    assert names(source) == ["june", "spare"]
    api.masking.delete_backup(source.config, CALLER, "c", "june")
    assert source.roll_back("spare").backup == "spare"
    assert source.rows() == originals
    api.masking.delete_backup(source.config, CALLER, "c", "spare")
    assert names(source) == []
    assert not [path for path in source.config.lake.list_files() if path.suffix == ".rows"]
    assert {"rename_backup", "copy_backup"} <= {event.action for event in read_audit_events(source.config.lake)}


@pytest.mark.parametrize("name", ["../x", "", FIRST.upper(), SECOND])
def test_a_name_that_is_wrong_taken_or_due_to_a_later_job_is_refused(source, name):
    source.fill(1)
    source.mask()
    with pytest.raises(ConfigError):
        api.masking.copy_backup(source.config, CALLER, "c", FIRST, name)
    assert names(source) == [FIRST]


def test_an_unfinished_job_resumes_under_its_new_name_but_is_not_copied(source, stop_at):
    originals = source.fill()
    stop_at("000002.marks")
    with pytest.raises(KeyboardInterrupt):
        source.mask()
    with pytest.raises(PlatformError, match="unfinished"):
        api.masking.copy_backup(source.config, CALLER, "c", FIRST, "spare")
    api.masking.rename_backup(source.config, CALLER, "c", FIRST, "june")
    assert source.mask().backup == "june"
    source.roll_back("june")
    assert source.rows() == originals


def test_a_deletion_that_lost_its_lease_spares_a_copy_made_meanwhile(source):
    originals = source.fill(1)
    source.mask()
    jobs = MaskingJobStore(source.config, "c")

    def copy_meanwhile(_question):
        jobs.save(jobs.backup(FIRST).model_copy(update={"renamed_to": [FIRST, "spare"]}))

    assert api.masking.delete_backup(source.config, api.Caller(ANN, confirm=copy_meanwhile), "c", FIRST).errors
    source.roll_back("spare")
    assert source.rows() == originals


@pytest.mark.slow
def test_the_command_line_shows_versions_and_an_erasure_names_every_copy(source):
    project = source.project
    source.fill(1)
    source.run("update t set secret = 'ann@example.com'")
    project.loads("id,email\n1,ann@example.com\n")
    source.mask()
    project.dsp("backup", "rename", "c", FIRST, "june")
    project.dsp("backup", "copy", "c", "june", "spare")
    source.run("alter table t add column more text")
    source.mask()
    june, spare, second = (backup["schema_version"] for backup in project.dsp_json("backup", "list", "c"))
    assert june == spare != second
    said = project.dsp("erase", "d", "--where", "email = 'ann@example.com'", "--yes", status=1)
    assert "dsp backup delete c june && dsp backup delete c spare" in " ".join(said.split())
