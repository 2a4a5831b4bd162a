"""Every route of the API, those still to come included, against every caller who must not get in."""

import re
from datetime import timedelta
from pathlib import Path

import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.lifecycle import drop_rename
from dataset_platform.loading.request import user_trigger
from dataset_platform.server.app import create_app
from dataset_platform_tests.projects import Sandbox, holds
from dataset_platform_tests.server.clients import ADMIN, bearer, client_of, keys_of, new_key, upload

ROUTES = sorted(
    (method.upper(), path)
    for path, methods in create_app(Path()).openapi()["paths"].items()
    if path not in ("/health", "/share/{token}")
    for method in methods
)
"""site/test_every_route.py has the others."""
every_route = pytest.mark.parametrize(("method", "path"), ROUTES)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    project = Sandbox(tmp_path_factory.mktemp("access")).other("salaries")
    project.declare()
    project.loads("person,pay\nZebedee,1\n")
    project.keys = {
        "good": new_key(project, "read", "upload"),
        "read": new_key(project, "read"),
        "upload": new_key(project, "upload"),
        "other": new_key(project, "read", "upload", datasets=["d"]),
        "expired": new_key(project, "read", "upload", lifetime=timedelta(microseconds=1)),
        "revoked": new_key(project, "read", "upload", name="old"),
        "link": new_key(project, "link"),
        "unknown": "dsp_key_" + "0" * 48,
    }
    keys_of(project).revoke("key", "old", by=ADMIN)
    project.client = client_of(project)
    return project


def call(world, method, path, who, dataset="salaries"):
    files = {"files": ("a.csv", b"person,pay\nMallory,2\n")} if method == "POST" else None
    headers = bearer(world.keys[who]) if who else None
    return world.client.request(method, re.sub(r"\{.*?\}", dataset, path), headers=headers, files=files)


@every_route
@pytest.mark.parametrize("who", [None, "unknown", "expired", "revoked", "link"])
def test_a_route_asks_for_a_key_unless_it_gets_a_valid_one(world, method, path, who):
    answer = call(world, method, path, who)
    assert answer.status_code == 401
    assert answer.headers["www-authenticate"].startswith("Basic ")
    assert "dsp_" not in answer.text


@every_route
def test_another_datasets_key_cannot_tell_that_a_dataset_exists(world, method, path):
    answer, absent = (call(world, method, path, "other", dataset) for dataset in ("salaries", "nothing"))
    assert answer.status_code == (404 if "{" in path else 200)
    assert "{" not in path or (answer.status_code, answer.text) == (absent.status_code, absent.text)
    assert "salaries" not in answer.text


@every_route
def test_a_key_keeps_to_its_scope(world, method, path):
    if method == "POST":
        assert call(world, method, path, "read").status_code == 404
    elif path in ("/datasets", "/datasets/{dataset_id}", "/datasets/{dataset_id}/schema") or "{" not in path:
        assert "Zebedee" not in call(world, method, path, "upload").text
    else:
        assert call(world, method, path, "upload").status_code == 404


@pytest.mark.parametrize(("method", "path"), [route for route in ROUTES if route[1].startswith("/datasets")])
def test_the_same_calls_succeed_with_the_right_key(world, method, path):
    answer = call(world, method, path, "good")
    assert (answer.status_code, answer.headers["cache-control"]) == (200, "no-store")


@pytest.mark.parametrize("who", ["unknown", "good"])
def test_a_key_is_no_share_link(world, who):
    assert world.client.get(f"/share/{world.keys[who]}").status_code == 404


def test_basic_takes_the_key_as_password_or_as_user(world):
    key = world.keys["read"]
    assert [world.client.get("/datasets", auth=auth).status_code for auth in [("é", key), (key, "")]] == [200, 200]
    for header in (b"Basic !!!", b"Basic \xe9", b"Bearer \xe9", b"Basic", b"Digest x"):
        assert world.client.get("/datasets", headers={b"Authorization": header}).status_code == 401


def test_the_lake_holds_no_secret(world):
    files = [path for path in (world.root / "lake").rglob("*") if path.is_file() and path.suffix != ".tmp"]
    assert not [
        path for path in files for key in world.keys.values() if key in str(path) or holds(path.read_bytes(), key)
    ]


def test_revocation_and_expiry_count_at_the_next_call(project, wait):
    client, hourly = client_of(project, new_key(project, name="a")), new_key(project, lifetime=timedelta(hours=1))
    assert client.get("/datasets").is_success and client.get("/datasets", headers=bearer(hourly)).is_success
    keys_of(project).revoke("key", "a", by=ADMIN)
    wait(1)
    assert client.get("/datasets").json() == {"detail": "The key was revoked."}
    assert client.get("/datasets", headers=bearer(hourly)).json() == {"detail": "The key has expired."}


def listed(client):
    return [dataset["id"] for dataset in client.get("/datasets").json()["datasets"]]


def test_a_key_follows_a_rename_and_does_not_open_what_takes_the_old_id(project):
    project.loads("a\n1\n")
    client = client_of(project, new_key(project))
    drop_rename.rename_dataset(ProjectConfig(project.root), "d", "e", user_trigger("cli"))
    project.declare()
    project.loads("a\n2\n")
    assert listed(client) == ["e"]
    assert client.get("/datasets/E/rows").json()["rows"] == [{"a": 1}]
    assert client.get("/datasets/d/rows").status_code == 404


def test_a_drop_ends_a_datasets_keys_even_before_its_first_load(project):
    client = client_of(project, new_key(project, "read", "upload"))
    folder = drop_rename.find_table_folder(ProjectConfig(project.root), "d")
    assert "keys and share links will no longer open it" in drop_rename.describe_drop(folder)
    drop_rename.drop_dataset(folder, user_trigger("cli"))
    project.loads("a\n2\n")
    assert listed(client) == []
    assert upload(client, "a\n3\n").status_code == 404


def test_a_key_outlasts_undo_rollback_and_maintenance(project, wait):
    project.loads("a\n1\n")
    project.dataset.backup("b")
    client = client_of(project, new_key(project))
    project.loads("a\n2\n")
    assert project.dataset.undo().ok and project.dataset.rollback("b").ok
    wait(30)
    assert project.dataset.maintain().ok
    assert client.get("/datasets/d/rows").json()["rows"] == [{"a": 1}]


def test_edits_count_at_once_and_a_broken_dataset_stops_no_other(project, caplog):
    project.other("e").declare()
    client, stranger = client_of(project, new_key(project, datasets=["d", "e"])), new_key(project)
    project.declare(description="New words")
    project.other("e").declare("lod: hunter2")
    assert [(each["id"], each["description"]) for each in client.get("/datasets").json()["datasets"]] == [
        ("d", "New words")
    ]
    broken = client.get("/datasets/e/rows")
    assert broken.status_code == 503 and "lod" not in broken.text and "e.yaml:1" in caplog.text
    assert client.get("/datasets/e/rows", headers=bearer(stranger)).status_code == 404
