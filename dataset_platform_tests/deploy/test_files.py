import json
import os
import subprocess

import pytest
import yaml
from dotenv import dotenv_values

from dataset_platform_tests.deploy.stack import DEPLOY, SERVICES
from dataset_platform_tests.servers.processes import program

SETTINGS = {
    "DSP_PROJECT_FOLDER": "/srv/project",
    "DSP_RUN_AS": "1000:1000",
    "DSP_UI_URL": "https://dagster.example.com",
    "DSP_PUBLIC_URL": "https://data.example.com",
    "DSP_TLS": "internal",
    "DSP_USERS_FILE": "/srv/users",
    "DSP_OPERATORS": "olga omar",
    "POSTGRES_PASSWORD": "one",
    "REDIS_PASSWORD": "two",
}


def compose_config(settings):
    command = [program("docker-compose"), "--file", DEPLOY / "compose.yaml", "--env-file", os.devnull]
    return subprocess.run([*command, "config", "--format", "json"], env=settings, capture_output=True, text=True)


def test_compose_publishes_only_the_proxy_and_checks_the_health_of_every_service():
    done = compose_config(SETTINGS)
    assert (done.returncode, done.stderr) == (0, "")
    services = json.loads(done.stdout)["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["proxy"]
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["migrate"]
    assert {service["user"] for service in services.values() if service["image"] == "dataset-platform"} == {"1000:1000"}
    for outsider in ("worker", "api"):
        assert not services[outsider]["networks"].keys() & services["webserver"]["networks"].keys()


def test_only_the_proxy_and_the_site_know_their_shared_secret():
    services = json.loads(compose_config(SETTINGS | {"DSP_PROXY_SECRET": "three"}).stdout)["services"]
    assert {name for name, service in services.items() if "three" in service["environment"].values()} == {
        "proxy",
        "api",
    }


@pytest.mark.parametrize("setting", SETTINGS)
def test_compose_refuses_to_start_without_a_setting(setting):
    done = compose_config(SETTINGS | {setting: ""})
    assert done.returncode and setting in done.stderr


def test_the_example_names_every_setting_and_has_no_password():
    example = dotenv_values(DEPLOY / "env.example")
    assert example == dict.fromkeys([*SETTINGS, "DSP_PROXY_SECRET"], "") | {"DSP_RUN_AS": "1000:1000"}


def test_the_helm_values_avoid_what_keeps_the_charts_pods_from_starting():
    values = yaml.safe_load((DEPLOY / "helm-values.yaml").read_text())
    assert values["concurrency"]["pools"] == {"defaultLimit": 1, "granularity": "op"}
    assert "config" not in values["dagsterDaemon"]["runCoordinator"]  # Dagster refuses a limit there beside pools
    assert {values[part]["securityContext"]["runAsUser"] for part in ("dagsterDaemon", "dagsterWebserver")} == {1000}


def test_kubernetes_serves_the_site_from_the_image_of_the_runs():
    values = yaml.safe_load((DEPLOY / "helm-values.yaml").read_text())
    deployment, service = yaml.safe_load_all((DEPLOY / "kubernetes-site.yaml").read_text())
    pod = deployment["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    assert container["image"] == "{repository}:{tag}".format(**values["dagsterDaemon"]["image"])
    assert container["args"] == SERVICES["api"]["command"].split()
    assert service["spec"]["selector"] == pod["metadata"]["labels"]
