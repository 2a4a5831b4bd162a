"""The product beside dbt, in the environment that .ci/install-servers makes. It follows docs/dbt.md and reading.md."""

import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from dataset_platform_tests.projects import REPOSITORY
from dataset_platform_tests.servers.processes import program
from dataset_platform_tests.servers.s3 import storage_settings

pytestmark = pytest.mark.slow

AWKWARD_TEXT = "{{ env_var('HOME') }} {% raw %}{{{ x }}} {% endraw %} {# c #} }} it's \"é\" \\n\nline two {"
TESTS_OF_SQLGLOT = [
    "authoring/test_from_sql.py",
    "config/test_incremental_sql.py",
    "config/test_sql_file.py",
    "sources/derived/test_query.py",
    "sources/sql/test_checksums.py",
    "sources/sql/test_sql_server_and_oracle.py",
    "exports/test_sql.py",
]
# Runs dbt's commands in one process, which saves seconds for each. A step may be Python instead.
RUN_STEPS = """
import json, sys
from pathlib import Path
from dbt.cli.main import dbtRunner
from dataset_platform import open_project

project = open_project(".")
outcomes = []
for step in json.loads(sys.argv[1]):
    if isinstance(step, str):
        exec(step)
        continue
    run = dbtRunner().invoke(step)
    if run.exception:
        outcomes.append(str(run.exception))
    elif step[0] == "docs":
        outcomes.append(sorted(run.result.sources))
    elif step[0] == "show":
        outcomes.append([list(map(str, row)) for row in run.result[0].agate_table])
    else:
        outcomes.append({each.node.name: each.message for each in run.result if each.status not in ("success", "pass")})
Path("outcomes.json").write_text(json.dumps(outcomes))
"""


def beside_dbt(folder: Path, name: str, *arguments: str) -> str:
    """Runs a program of that environment on the code of this repository."""
    command = program(name, ".servers/dbt/bin")
    path = os.pathsep.join([str(Path(command).parent), *os.get_exec_path()])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(REPOSITORY), "DO_NOT_TRACK": "1"}
    process = subprocess.run([command, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def follow_the_guide(project):
    guide = (REPOSITORY / "docs/dbt.md").read_text()
    for name, text in re.findall(r"```\w+\n(?:#|--) (\S+)\n(.*?)```", guide, re.S):
        project.write(name, text)
    project.dsp(*re.search(r"^dsp (dbt sources .*)", guide, re.M)[1].split())


def show(sql: str) -> list[str]:
    return ["show", "--inline", sql]


def run_steps(project, *steps) -> list:
    beside_dbt(project.root / "dbt", "python", "-c", RUN_STEPS, json.dumps(steps))
    return json.loads((project.root / "dbt/outcomes.json").read_text())


def test_one_dagster_run_loads_a_dataset_and_builds_the_dbt_model_on_it(project):
    orders = project.other("orders")
    orders.declare(description=AWKWARD_TEXT, columns={"amount": {"type": "decimal", "description": AWKWARD_TEXT}})
    orders.drop("a.csv", "country,amount\nFR,0.10\nFR,0.20\nDE,5\n")
    follow_the_guide(project)
    beside_dbt(project.root / "dbt", "dbt", "parse")

    source = json.loads((project.root / "dbt/target/manifest.json").read_text())["sources"]["source.shop.dsp.orders"]
    assert source["description"] == source["columns"]["amount"]["description"] == AWKWARD_TEXT
    script = """
import dagster as dg, duckdb
from definitions import defs
print([key.path for key in defs.resolve_asset_graph().get(dg.AssetKey("revenue")).parent_keys])
job = defs.resolve_implicit_global_asset_job_def()
assert job.execute_in_process(asset_selection=[dg.AssetKey("orders"), dg.AssetKey("revenue")]).success
print(duckdb.connect("dbt/shop.duckdb").sql("select country, total::text from revenue order by 1").fetchall())
"""
    lines = beside_dbt(project.root, "python", "-c", script).splitlines()
    assert (lines[0], lines[-1]) == ("[['orders']]", "[('DE', '5.00'), ('FR', '0.30')]")


def test_models_follow_a_lake_in_s3_and_its_grants(project, s3):
    project.write("platform.yaml", yaml.safe_dump(storage_settings(s3, "lake")))
    project.write("datasets/hr/2024_pay.yaml", "sensitivity: sensitive")
    project.write("datasets/finance/orders.yaml", "load: {mode: upsert, key: [id]}")
    project.write("grants.yaml", "grants: [{space: finance, dataset: 2024_pay, reason: Costs.}]")
    project.other("orders").loads("id,country,amount,later\n1,FR,1,\n2,DE,2,\n")
    project.other("2024_pay").loads("id,order\n1,7\n")
    follow_the_guide(project)
    profile = project.root / "dbt/profiles.yml"
    profile.write_text(profile.read_text().replace("alias: dsp", "alias: dsp, config: {space: finance}"))
    for number in range(6):
        project.write(f"dbt/models/staged_{number}.sql", "select * from {{ source('dsp', 'orders') }}")
    # The second source is first rendered inside the transaction that the question about the first has begun.
    columns = "{{ adapter.get_columns_in_relation(source('dsp', 'orders')) | length }}"
    project.write("dbt/models/pay.sql", f"""select "order", {columns} as n from {{{{ source('dsp', '2024_pay') }}}}""")
    later = project.write("later.csv", "id,country,amount,later,note\n2,DE,2.5,4,x\n3,IT,3,,\n")
    through_view = show("select id, amount, later from {{ ref('staged_0') }} order by id")

    built, pay, before_load, after_load, documented, after_undo, refused, view_refused = run_steps(
        project,
        ["build"],
        show("select * from {{ ref('pay') }}"),
        through_view,
        f"project.dataset('orders').load([{str(later)!r}]); assert project.dataset('orders').maintain().ok",
        through_view,
        ["docs", "generate", "--no-compile"],
        "project.dataset('orders').undo()",
        show("select count(*) from {{ source('dsp', 'orders') }}"),
        "Path('../grants.yaml').unlink()",
        ["run", "--select", "pay"],
        show("select * from {{ ref('pay') }}"),
    )
    assert (built, pay) == ({}, [["7", "5"]])
    assert before_load == [["1", "1", "None"], ["2", "2", "None"]]
    assert after_load == [["1", "1.0", "None"], ["2", "2.5", "4"], ["3", "3.0", "None"]]
    assert documented == ["source.shop.dsp.2024_pay", "source.shop.dsp.orders"]  # d has no table
    assert after_undo == [["2"]]
    assert "finance needs a grant for 2024_pay" in refused["pay"]
    assert "dsp_2024_pay does not exist" in view_refused
    events = project.dsp_json("audit", "--action", "query")
    assert events and all(
        (event["datasets"], event["details"]) == (["2024_pay"], {"command": "dbt"}) for event in events
    )
    for file in (project.root / "dbt").rglob("*.*"):
        assert file.is_dir() or s3.secret_access_key.encode() not in file.read_bytes()


def test_each_example_of_reading_the_lake_sees_only_the_current_rows(project):
    orders = project.other("orders")
    orders.declare(load={"mode": "upsert", "key": ["id"]})
    orders.loads("id,amount,empty\n1,100,\n2,,\n")
    orders.loads("id,amount,note\n1,9007199254740993,x\n3,2,\n")
    examples = re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs/reading.md").read_text(), re.S)
    script = "".join(f"{example}print(result)\ndel result\n" for example in examples)
    assert beside_dbt(project.root, "python", "-c", script).split() == ["9007199254740995"] * 4


def test_the_lowest_sqlglot_that_we_allow_passes_the_tests_that_use_it(tmp_path):
    dependencies = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    (lowest,) = re.findall(r"sqlglot>=([\d.]+)", " ".join(dependencies))
    installed = beside_dbt(tmp_path, "python", "-c", "import sqlglot; print(sqlglot.__version__)")
    assert installed.strip() == f"{lowest}.0"
    options = ["-q", "-m", "not slow", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'tests'}"]
    beside_dbt(REPOSITORY / "dataset_platform_tests", "pytest", *options, *TESTS_OF_SQLGLOT)
