"""The commands, and real server processes."""

import io
import json
import re
import signal
import socket
import zipfile
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from typer.testing import CliRunner

from dataset_platform.api import key_usage
from dataset_platform.cli.main import app
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.server.app import create_app
from dataset_platform.storage.path import StoragePath
from dataset_platform_tests.dev import eventually
from dataset_platform_tests.server.clients import bearer, calls_of, client_of, keys_of, new_key


def dsp(project, *arguments):
    return CliRunner().invoke(app, ["--project", str(project.root), *arguments], catch_exceptions=False).stdout


def test_a_key_is_shown_once_listed_and_revoked(project):
    made = json.loads(dsp(project, "keys", "create", "bi", "--dataset", "D", "--expires", "30d", "--json"))
    with client_of(project, made["key"]) as client:
        assert client.get("/datasets/d").json()["scopes"] == ["read"]
    (listed,) = json.loads(dsp(project, "keys", "list", "--json"))
    assert (listed["datasets"], listed["calls"], listed["expires_at"]) == (["d"], 1, made["expires_at"])
    assert "key" not in listed
    with pytest.raises(ConfigError, match='There is a key "bi" already'):
        dsp(project, "keys", "create", "bi", "--dataset", "d")
    dsp(project, "keys", "revoke", "bi")
    successor = dsp(project, "keys", "create", "bi", "--dataset", "d", "--scope", "upload", "--mode", "replace").strip()
    assert client_of(project, successor).get("/datasets/d").json()["modes"] == ["append", "replace"]
    assert [line.split()[1] for line in dsp(project, "keys", "list").splitlines()] == ["status", "revoked", "active"]


def test_a_link_has_the_public_url_and_expires_unless_told_otherwise(project):
    project.write("platform.yaml", "api: {public_url: 'https://data.example.com/api/'}")
    made = json.loads(dsp(project, "links", "create", "d", "--json"))
    assert made["url"].startswith("https://data.example.com/api/share/dsp_link_") and made["expires_at"]
    dsp(project, "links", "revoke", made["name"])
    assert "revoked" in dsp(project, "links", "list") and dsp(project, "keys", "list") == "There are no keys.\n"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("keys create a/b --dataset d", "A name has"),
        ("keys create k --dataset dd", 'Did you mean "d"'),
        ("keys create k --dataset d --mode replace", "--scope upload"),
        ("keys create k --dataset d --dataset sums --scope upload", "takes no files"),
        ("keys revoke dsp_key_0123", 'no key named "…"'),
        ("links create d --expires never", "--expires must be"),
        ("links create sums", "sensitivity: restricted"),
    ],
)
def test_a_wrong_command_makes_nothing(project, command, said):
    project.other("sums").declare(source={"type": "query", "sql": "select * from d"}, sensitivity="restricted")
    with pytest.raises(ConfigError, match=said):
        dsp(project, *command.split())
    assert not (project.root / "lake").exists()


def test_a_port_in_use_is_reported(project):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(PlatformError, match="already in use"):
        dsp(project, "serve", "--port", str(taken.getsockname()[1]))


def test_racing_counters_lose_no_call_and_keep_what_they_could_not_save(project, monkeypatch):
    new_key(project, name="k")
    folder, (key,) = keys_of(project).folder, keys_of(project).all("key")
    counters = [key_usage.UsageCounter() for _ in range(3)]

    def call(number):
        counters[number % 3].count(folder, key.id)
        if number % 10 == 0:
            counters[number % 3].save()

    def full(*_):
        raise OSError("The disk is full")

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(call, range(300)))
    with monkeypatch.context() as patch:
        patch.setattr(StoragePath, "write_atomically", full)
        call(0)
    for counter in counters:
        counter.save()
    assert calls_of(project) == {"k": 301}


@pytest.mark.slow
def test_two_processes_count_every_call_and_log_no_secret(project):
    project.loads("id\n1\n")
    key, link = new_key(project, name="k"), new_key(project, "link", name="l")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = project.root / "serve.log"
    with log.open("w") as output:
        server = project.start("serve", "--port", port, "--workers", 2, stdout=output, stderr=output)
    try:
        eventually(lambda: log.read_text().count("startup complete") == 2 or server.poll() is not None)
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as client:
            with ThreadPoolExecutor(8) as threads:
                answers = threads.map(lambda _: client.get("/datasets/d/rows", headers=bearer(key)), range(16))
                assert [answer.json()["rows"] for answer in answers] == [[{"id": 1}]] * 16
            login = re.search(r"It works once: (\S+)", log.read_text())[1]
            assert client.get(login).headers["location"] == "/"
            fresh = {"Connection": "close"}  # so that both workers are asked
            assert {client.get("/docs", headers=fresh).status_code for _ in range(8)} == {200}
            session = {"Cookie": f"dsp_session={client.cookies['dsp_session']}"}
            client.post("/logout", headers={"Sec-Fetch-Site": "same-origin"})
            assert {client.get("/docs", headers=fresh | session).status_code for _ in range(8)} == {401}
            assert zipfile.ZipFile(io.BytesIO(client.get(f"/share/{link}").content)).namelist() == ["d.csv"]
            for slip in (f"/share/{link[9:]}", f"/shared/{link}", f"/datasets?key={key}", f"/datasets/{key}"):
                assert client.get(slip).is_client_error
    finally:
        server.send_signal(signal.SIGTERM)
        assert server.wait(120) == 0, log.read_text()
    assert calls_of(project) == {"k": 16, "l": 1}
    assert "GET /share/*** " in log.read_text() and f"127.0.0.1:{port}" in log.read_text()
    assert key[-20:] not in log.read_text() and link[-20:] not in log.read_text()
    assert log.read_text().count(login[-20:]) == 1


def test_the_catalog_entry_keeps_its_name_for_generated_clients(project):
    schema = create_app(project.root).openapi()["components"]["schemas"]["Dataset"]
    assert schema["title"] == "Dataset" and schema["properties"]["rows"]["description"]
