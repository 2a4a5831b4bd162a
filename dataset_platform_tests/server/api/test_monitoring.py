import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from dataset_platform.errors import ConfigError
from dataset_platform_tests.server.clients import client_of, new_key
from dataset_platform_tests.server.test_serving import dsp


def scrape(project, key) -> dict[tuple[str, ...], float]:
    """The datasets' samples, by their name and labels."""
    answer = client_of(project, key).get("/metrics")
    assert answer.status_code == 200
    samples = [sample for family in text_string_to_metric_families(answer.text) for sample in family.samples]
    return {(each.name, *each.labels.values()): each.value for each in samples if "dataset" in each.labels}


def monitoring_key(project) -> str:
    return dsp(project, "keys", "create", "prometheus", "--scope", "metrics").strip()


def test_health_needs_no_key_and_tells_nothing_even_of_a_broken_project(project):
    project.write("platform.yaml", "storage: [")
    assert client_of(project).get("/health").json() == {"status": "ok"}


def test_metrics_show_rows_the_last_success_and_problems_until_they_are_solved(project):
    key = new_key(project)
    loaded = project.loads("id\n1\n2\n")
    project.load({"bad.csv": "id\nx\n"})
    assert scrape(project, key) == {
        ("dsp_open_problems", "d", "rejected_file"): 1,
        ("dsp_dataset_healthy", "d"): 0,
        ("dsp_dataset_rows", "d"): 2,
        ("dsp_dataset_last_success_timestamp_seconds", "d"): pytest.approx(loaded.finished_at.timestamp(), abs=0.001),
    }
    project.loads({"bad.csv": "id\n3\n"})
    solved = scrape(project, key)
    assert solved["dsp_dataset_healthy", "d"] == 1 and ("dsp_open_problems", "d", "rejected_file") not in solved


def test_a_key_gets_the_metrics_of_its_own_datasets_only(project):
    project.other("secret").write("datasets/secret.yaml", "load: [")
    for scope, seen in [("read", {"d"}), ("metrics", {"d"}), ("upload", set())]:
        assert {labels[1] for labels in scrape(project, new_key(project, scope))} == seen


def test_a_monitoring_key_sees_later_datasets_too_and_reads_none(project):
    key = monitoring_key(project)
    (later := project.other("later")).declare()
    later.loads("id\n1\n")
    assert scrape(project, key)["dsp_dataset_rows", "later"] == 1
    client = client_of(project, key)
    assert client.get("/datasets").json()["datasets"] == []
    assert [client.get(f"/datasets/later/{route}").status_code for route in ("rows", "schema")] == [404, 404]
    assert [each["status"] for each in json.loads(dsp(project, "keys", "list", "--json"))] == ["active"]
    with pytest.raises(ConfigError, match="--dataset"):
        dsp(project, "keys", "create", "both", "--scope", "metrics", "--scope", "read")


def test_broken_yaml_and_a_damaged_table_are_problems_and_hide_no_other_dataset(project):
    broken, damaged = project.other("broken"), project.other("damaged")
    for each in (project, broken, damaged):
        each.declare()
        each.loads("id\n1\n")
    keys = [monitoring_key(project), new_key(project, datasets=["d", "broken", "damaged"])]
    project.write("datasets/broken.yaml", "load: [")
    next((damaged.table / "_delta_log").glob("*.json")).write_text("{")
    for key in keys:
        samples = scrape(project, key)
        assert samples["dsp_open_problems", "broken", "invalid_config"] == 1
        assert samples["dsp_open_problems", "damaged", "unreadable"] == 1
        assert (samples["dsp_dataset_rows", "d"], samples["dsp_dataset_healthy", "d"]) == (1, 1)
    assert [each["id"] for each in client_of(project, keys[1]).get("/datasets").json()["datasets"]] == ["d"]
