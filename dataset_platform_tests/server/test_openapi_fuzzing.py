"""Schemathesis, from the OpenAPI schema. EXAMPLES=500 makes it a long run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from dataset_platform_tests.server.clients import new_key, running

SETTINGS = """
[dictionaries]
datasets = {{values = ["d"]}}
links = {{values = ["{link}"]}}

[parameters]
"path.dataset_id" = {{dictionary = "datasets", probability = 0.9}}
"path.entity_set" = {{dictionary = "datasets", probability = 0.9}}
"path.token" = {{dictionary = "links", probability = 0.9}}
"""


@pytest.mark.slow
def test_generated_calls_get_no_server_error_and_answers_fit_the_schema(project):
    project.declare(columns={"id": {"unique": True}})
    project.loads("id,note,day\n1,a,2025-01-31\n2,,\n")
    key = new_key(project, "read", "upload", modes=["replace", "upsert", "insert_new", "history"])
    project.write("schemathesis.toml", SETTINGS.format(link=new_key(project, "link")))
    examples = os.environ.get("EXAMPLES")
    options = {
        "--header": f"Authorization: Bearer {key}",
        "--checks": "not_a_server_error,response_schema_conformance",
        "--phases": "coverage,fuzzing" if examples else "fuzzing",
        "--max-examples": examples or "10",
        "--seed": "7",
        "--suppress-health-check": "all",
        "--request-timeout": "120",
    }
    with running(project) as url:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"]
        command += [f"{name}={value}" for name, value in options.items()]
        run = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    print(run.stdout + run.stderr)
    assert run.returncode == 0
    assert any(report.started_by.kind == "key" for report in project.dataset.history()), "no upload got through"
