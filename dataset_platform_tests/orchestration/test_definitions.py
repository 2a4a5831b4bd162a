import subprocess
import sys
from datetime import UTC, datetime

import dagster as dg
import pytest
import yaml

from dataset_platform import build_definitions
from dataset_platform_tests.projects import REPOSITORY


def test_the_example_has_these_definitions_all_switched_on():
    definitions = build_definitions(REPOSITORY / "example")
    dg.Definitions.validate_loadable(definitions)
    specs = {spec.key.to_user_string(): spec for spec in definitions.resolve_all_asset_specs()}
    assert {name: spec.group_name for name, spec in specs.items()} == {
        "airports": "reference",
        "products": "reference",
        "customers": "sales",
        "orders": "sales",
        **dict.fromkeys(["crm_contacts", "shop_accounts", "desk_callers"], "contacts"),
        **dict.fromkeys(["contacts", "contact_orders", "top_customers_france"], "contacts"),
    }
    assert {sensor.name for sensor in definitions.sensors} == {
        "dropzones",
        "freshness",
        "files_of_samples",
        "changed_inputs",
        "outside_loads",
        "shared_runs",
    }
    assert [(s.name, s.cron_schedule, s.execution_timezone) for s in definitions.schedules] == [
        ("refresh_products", "0 6 * * *", "Europe/Paris"),
        ("daily_maintenance", "30 3 * * *", "Europe/Paris"),
    ]
    assert {each.default_status.value for each in (*definitions.sensors, *definitions.schedules)} == {"RUNNING"}

    orders = specs["orders"]
    assert (list(orders.owners), orders.kinds) == (["team:sales"], {"bronze", "deltalake", "file"})
    assert {"label/sales": "", "classification": "bronze", "mode": "append"}.items() <= orders.tags.items()
    assert orders.metadata["dagster/code_references"].code_references[0].file_path.endswith("sales/orders.yaml")
    assert orders.metadata["dagster/column_schema"].columns[1].type == "decimal(19,2)"
    assert len({asset.op.pool for asset in definitions.assets}) == 10


def test_names_that_dagster_would_refuse_and_a_broken_dataset_do_not_stop_the_rest(project):
    for name in ("class", "config", "2024", "datasets", "Équipe R&D/context"):
        project.write(f"datasets/{name}.yaml", "labels: [été 2025, 売上]\nschedule: '*/5 1-3,7 * * mon#2'")
    project.write("datasets/broken.yaml", "nme: x")
    for number, cron in enumerate(["0 0 LW * *", "0 0 L/2 * *", "0 0 * * 5L", "0 0 * * 1#1,3"]):
        project.write(f"datasets/cron{number}.yaml", f"schedule: '{cron}'")
    project.write("datasets/class!.yaml", "")
    project.write("datasets/class?.yaml", "")
    definitions = build_definitions(project.root)
    dg.Definitions.validate_loadable(definitions)
    definitions.get_repository_def().load_all_definitions()
    specs = {spec.key.to_user_string(): spec for spec in definitions.resolve_all_asset_specs()}
    assert specs["context"].group_name == "Equipe_R_D"
    assert "datasets/broken.yaml:1" in specs["broken"].description


def test_definitions_merge_into_another_deployment(project):
    @dg.asset(deps=["d"])
    def downstream(): ...

    project.write("platform.yaml", "repository_url: https://git.example.com/data/blob/main/")
    merged = dg.Definitions.merge(build_definitions(project.root), dg.Definitions(assets=[downstream]))
    dg.Definitions.validate_loadable(merged)
    assert merged.resolve_job_def("load_datasets").asset_layer.executable_asset_keys == {dg.AssetKey("d")}
    (link,) = merged.resolve_assets_def("d").get_asset_spec().metadata["dagster/code_references"].code_references
    assert link.url == "https://git.example.com/data/blob/main/datasets/d.yaml"


def test_a_schedule_runs_its_own_dataset_in_its_own_zone(project, dagster):
    project.declare(schedule="* * * * *", timezone="Asia/Tokyo")
    project.write("datasets/e.yaml", "schedule: '* * * * *'\ntimezone: Asia/Seoul")
    definitions = dagster.definitions
    schedule = definitions.resolve_schedule_def("refresh_d")
    context = dg.build_schedule_context(
        dagster.instance, datetime.now(UTC), repository_def=definitions.get_repository_def()
    )
    (request,) = schedule.evaluate_tick(context).run_requests
    assert (schedule.execution_timezone, request.asset_selection) == ("Asia/Tokyo", [dg.AssetKey("d")])


def test_a_child_endpoint_runs_after_its_parent_on_their_schedule(project, dagster, serve):
    server = serve(lambda call: [{"id": call.path.count("/")}])
    project.connect(type="rest", base_url=server.url)
    project.other("z").pulls("rest", {"schedule": "@hourly"}, endpoint="/z")
    project.pulls("rest", {"schedule": "@hourly"}, parent="z", endpoint="/z/{parent.id}")
    repository = dagster.definitions.get_repository_def()
    assert not repository.has_schedule_def("refresh_d")
    schedule = repository.get_schedule_def("refresh_z")
    context = dg.build_schedule_context(dagster.instance, datetime.now(UTC), repository_def=repository)
    (request,) = schedule.evaluate_tick(context).run_requests
    job = repository.get_job(schedule.job_name)
    assert job.execute_in_process(instance=dagster.instance, asset_selection=request.asset_selection).success
    assert project.rows("id", "parent_id") == [(2, 1)]
    lineage = dagster.materializations()[0]["dagster/column_lineage"]
    assert lineage.deps_by_column["parent_id"] == [dg.TableColumnDep(dg.AssetKey("z"), "id")]


def test_every_dagster_yaml_has_the_same_settings():
    def settings(folder):
        return yaml.safe_load((REPOSITORY / folder / "dagster.yaml").read_text())

    template, server = settings("dataset_platform/template"), settings("deploy")
    assert template["telemetry"] == {"enabled": False}
    assert "postgres" in server.pop("storage")
    for only_on_servers in ("run_launcher", "compute_logs", "run_retries", "sensors"):
        del server[only_on_servers]
    del server["run_monitoring"]["start_timeout_seconds"]
    assert settings(".") == settings("example") == server == template


@pytest.mark.slow
def test_defining_datasets_imports_no_engine_that_only_runs_need(project):
    project.declare()
    code = "import sys, dataset_platform.orchestration.definitions; print({'duckdb', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=project.root, text=True) == "set()\n"


def test_jobs_say_when_they_run_and_assets_link_to_their_pages(project):
    project.write("platform.yaml", "api: {public_url: 'https://data.example.com'}")
    project.declare(schedule="@hourly", classification="gold")
    project.other("e").declare(schedule="30 6 * * 1-5", timezone="Europe/Paris")
    definitions = build_definitions(project.root)
    assert {schedule.job_name for schedule in definitions.schedules} >= {
        "load_at_the_start_of_every_hour_UTC",
        "load_at_06_30_on_Monday_through_Friday_Europe_Paris",
    }
    spec = definitions.resolve_assets_def("d").get_asset_spec()
    assert "gold" in spec.kinds and spec.metadata["page"].url == "https://data.example.com/catalog/d"
