import json

import dagster as dg
import pytest
from typer.testing import CliRunner

from dataset_platform.cli.main import app
from dataset_platform_tests.masking_in_place.conftest import (
    FIRST,
    source,  # noqa: F401
    sqlite,  # noqa: F401
)


def dsp(project, *arguments):
    return CliRunner().invoke(app, ["--project", str(project.root), *arguments])


def events(dagster):
    key = dg.AssetKey(["masked_in_place", "c"])
    return [r.asset_materialization for r in dagster.instance.fetch_materializations(key, 9, ascending=True).records]


def launch(dagster, job, **config):
    return dagster.definitions.resolve_job_def(job).execute_in_process(
        {"ops": {f"dsp_{job}": {"config": {"connection": "c", **config}}}},
        instance=dagster.instance,
        raise_on_error=False,
        tags={"user": "bob"},
    )


@pytest.mark.slow
def test_jobs_mask_and_restore_and_no_value_reaches_dagster(source, dagster):  # noqa: F811
    before = source.fill()
    source.rule(columns={"secret": "hash"}, include="secret::int > 0")
    results = [launch(dagster, "database_mask", rule="r")]
    source.rule(columns={"secret": "hash"})
    results.append(launch(dagster, "database_mask", rule="r"))
    assert not set(source.rows()) & set(before)
    results.append(launch(dagster, "database_rollback", name="backup-c-r-2"))
    dagster.tick("outside_overwrites")
    assert ([result.success for result in results], source.rows()) == ([False, True, True], before)
    assert [event.metadata["action"].value for event in events(dagster)] == ["mask", "restore"]
    assert "Restore of backup-c-r-2 by dagster bob (unverified): success" in events(dagster)[1].description
    logs = str([dagster.instance.all_logs(result.run_id) for result in results])
    assert "original1" not in logs
    assert "t: secret (hash)" in logs and "rows masked" not in logs  # the plan, but no event for each chunk


def test_dsp_asks_first_and_its_rollback_shows_as_a_restore(source, dagster, project):  # noqa: F811
    before = source.fill()
    assert f"t: secret (hash)\nThe originals go to {FIRST}." in str(dsp(project, "mask", "c", "r").exception)
    assert (source.rows(), source.backups()) == (before, {})
    source.mask()
    backups = json.loads(dsp(project, "backup", "list", "c", "--json").stdout)
    assert [(each["name"], each["rows"]) for each in backups] == [(FIRST, 5)]
    assert json.loads(dsp(project, "rollback", "c", FIRST, "--yes", "--json").stdout)["started_by"]["kind"] == "cli"
    assert dsp(project, "backup", "delete", "c", FIRST, "--yes").exit_code == 0
    dagster.tick("outside_overwrites")
    dagster.tick("outside_overwrites")
    assert [event.metadata["action"].value for event in events(dagster)] == ["mask", "restore"]
    assert (source.rows(), source.backups()) == (before, {})
    trail = json.loads(dsp(project, "audit", "--json").stdout)
    assert [(each["action"], each["details"]["backup"], each["outcome"]) for each in trail] == [
        (action, FIRST, "done") for action in ("delete_backup", "rollback", "mask")
    ]
    assert FIRST in dsp(project, "audit").stdout
