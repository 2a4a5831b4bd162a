import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from dataset_platform.cli.setup import init
from dataset_platform.errors import ConfigError
from dataset_platform_tests.planning.plans import commit
from dataset_platform_tests.projects import DSP
from dataset_platform_tests.servers.processes import program

WORKFLOW = ".github/workflows/plan.yml"
FAKE_GH = """#!/bin/bash
if [ "$2" = --paginate ]; then exec jq -r "$5" "$RUNNER_TEMP/comments.json"; fi
[ -z "$REFUSES" ] || exit 1
echo "$4 $5" >>"$RUNNER_TEMP/calls"
cp "${7#body=@}" "$RUNNER_TEMP/posted"
"""


@pytest.fixture
def repository(tmp_path):
    """With the project in its subfolder `data`."""
    (tmp_path / "repository").mkdir()
    commit(tmp_path / "repository")
    init(tmp_path / "repository" / "data")
    return tmp_path / "repository"


def run_step(repository, name, **variables):
    workflow, temporary = yaml.safe_load((repository / "data" / WORKFLOW).read_text()), repository.parent
    (script,) = (step["run"] for job in workflow["jobs"].values() for step in job["steps"] if step.get("name") == name)
    runner = {
        "RUNNER_TEMP": temporary,
        "GITHUB_OUTPUT": temporary / "out",
        "GITHUB_STEP_SUMMARY": temporary / "summary",
    }
    runner["PATH"] = os.pathsep.join([str(temporary), str(Path(DSP).parent), os.environ["PATH"]])
    variables = os.environ | workflow["env"] | runner | variables
    return subprocess.run(["bash", "-ec", script], cwd=repository, env=variables, capture_output=True, text=True)


def test_the_workflow_passes_actionlint_and_puts_no_expression_in_a_script(tmp_path):
    init(tmp_path, package="git+https://example.com/dataset-platform@v1")
    linted = subprocess.run([program("actionlint"), tmp_path / WORKFLOW], capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")
    workflow = yaml.safe_load((tmp_path / WORKFLOW).read_text())
    assert workflow["env"]["DSP_PACKAGE"] == "git+https://example.com/dataset-platform@v1"
    assert [job["permissions"] for job in workflow["jobs"].values()] == [
        {"contents": "read"},
        {"pull-requests": "write"},
    ]
    assert not any("${{" in step.get("run", "") for job in workflow["jobs"].values() for step in job["steps"])


def test_no_package_is_installed_by_a_bare_name(repository, tmp_path):
    refused = run_step(repository, "Install")
    assert refused.returncode == 1 and "Set DSP_PACKAGE" in refused.stdout
    with pytest.raises(ConfigError, match="--package"):
        init(tmp_path / "new", package="dataset-platform")
    assert not (tmp_path / "new").exists()


def test_the_codeowners_example_follows_the_folder_and_hides_no_real_one(repository, tmp_path):
    assert "# /data/grants.yaml" in (repository / "data/.github/CODEOWNERS").read_text()
    (tmp_path / "CODEOWNERS").write_text("* @us\n")
    init(tmp_path)
    assert (tmp_path / "CODEOWNERS").read_text() == "* @us\n"
    assert not (tmp_path / ".github/CODEOWNERS").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "status", "words"),
    [("load: {mode: history, key: id}", 1, "Cannot be applied"), ("lod: 1", 2, "1 mistake")],
)
def test_a_failing_plan_fails_the_job_and_reaches_the_summary_and_one_comment(repository, text, status, words):
    program("jq")
    temporary = repository.parent
    (repository / "data/datasets/orders.yaml").write_text("")
    commit(repository)
    (repository / "data/datasets/orders.yaml").write_text(text)
    commit(repository)
    assert run_step(repository, "Plan").returncode == status
    assert words in (temporary / "summary").read_text()

    (temporary / "gh").write_text(FAKE_GH)
    (temporary / "gh").chmod(0o755)
    markdown = (temporary / "out").read_text().strip().removeprefix("markdown=")

    def comment(comments, **more):
        (temporary / "comments.json").write_text(json.dumps(comments))
        return run_step(repository, "Comment", MARKDOWN=markdown, NUMBER="7", GITHUB_REPOSITORY="o/r", **more)

    comment([])
    body = (temporary / "posted").read_text()
    comment([{"id": n, "user": {"login": who}, "body": body} for n, who in enumerate(["ann", "github-actions[bot]"])])
    assert words in body
    assert (temporary / "calls").read_text() == "POST repos/o/r/issues/7/comments\nPATCH repos/o/r/issues/comments/1\n"
    refused = comment([], REFUSES="yes")
    assert refused.returncode == 0 and "::warning::" in refused.stdout
