"""Every route of the app, with every role, with none and with an ended session. Planted values must never show."""

import html
import re
import sqlite3
import time
from contextlib import closing
from io import BytesIO
from pathlib import Path
from urllib.parse import urlsplit
from zipfile import ZipFile, is_zipfile

import pytest
import time_machine
import yaml
from fastapi.routing import iter_route_contexts

from dataset_platform.api.sessions import log_out
from dataset_platform.config.project import ProjectConfig
from dataset_platform.server.app import create_app
from dataset_platform.server.site.viewer import SESSION_COOKIE
from dataset_platform_tests.projects import Sandbox
from dataset_platform_tests.server.clients import bearer, new_key
from dataset_platform_tests.server.site.forms import act
from dataset_platform_tests.server.site.visitors import session_of, visitor

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("every_route")]

# What each route needs. D stands for /catalog/{dataset_id}, and * for both GET and POST.
NEEDS = {
    "nothing": """GET /health, GET /static, GET /login, * /upload, POST /logout""",
    "a login in progress": """GET /login/openid, GET /login/callback, GET /login/proxy""",
    "a login link or a login": """GET /login/link""",
    "a share link": """GET /share/{token}""",
    "a key": """GET /metrics, GET /datasets, GET /datasets/{dataset_id}, GET /datasets/{dataset_id}/schema,
        GET /datasets/{dataset_id}/history, GET /datasets/{dataset_id}/rows, GET /datasets/{dataset_id}/download,
        POST /datasets/{dataset_id}/preview, POST /datasets/{dataset_id}/uploads, GET /odata/{dataset_id},
        GET /odata/{dataset_id}/, GET /odata/{dataset_id}/$metadata, GET /odata/{dataset_id}/{entity_set},
        GET /odata/{dataset_id}/{entity_set}/$count""",
    "a key or a login": """GET /openapi.json, GET /docs, GET /docs/{name}""",
    "a login": """GET /, GET /problems, GET /history, GET /inbox, POST /inbox/read, POST /inbox/decline,
        GET /subscriptions, * /request-access""",
    "its starter": """GET /actions/{question_id}""",
    "find": """* D/request-access, POST /subscriptions""",
    "view": """GET D, GET D/columns, GET D/quality, GET D/connect, GET D/history, GET D/history/{load_id},
        GET D/batches, GET D/backups, GET D/quarantine, * D/subscribe""",
    "view_rows": """GET D/rows, * D/export""",
    "view_sensitive": """GET D/quarantine/rows, GET D/quarantine/download""",
    "view_sensitive and load": """POST D/quarantine/rows, POST D/quarantine/file""",
    "load": """* D/actions/refresh, * D/actions/dismiss, * D/actions/backup, * D/actions/rename-backup,
        * D/actions/copy-backup, * D/upload, GET D/upload/{upload_id}, POST D/upload/{upload_id}/answer,
        POST D/upload/{upload_id}/columns, POST D/upload/{upload_id}/options, POST D/upload/{upload_id}/load,
        POST D/upload/{upload_id}/remove""",
    "overwrite": """* D/actions/undo, * D/actions/rollback""",
    "delete": """* D/actions/delete-batch, * D/actions/delete-backup""",
    "admin": """* D/share, * D/actions/revoke-link""",
    "admin of all": """GET /masking, * /masking/actions/rollback, * /masking/actions/rename-backup,
        * /masking/actions/copy-backup, * /masking/actions/delete-backup""",
}
ROUTES = {
    (method, path.replace("D", "/catalog/{dataset_id}")): need
    for need, text in NEEDS.items()
    for methods, path in map(str.split, text.split(","))
    for method in (("GET", "POST") if methods == "*" else (methods,))
}
API_NEEDS = {"a key", "a share link", "a key or a login"}

READER = {"find", "view", "view_rows"}
EVERYTHING = READER | {"view_sensitive", "load", "overwrite", "delete", "admin"}
TRUSTED = ["overwrite", "delete"]
"""All that leaves personal data closed."""
# The roles, their scope, the dataset that is walked, and what they are to allow there.
WALKS = [
    ([], {}, "staff", set()),
    (["view"], {}, "staff", READER),
    (["view_sensitive"], {}, "staff", READER | {"view_sensitive"}),
    (["load"], {}, "staff", READER | {"load"}),
    (["overwrite"], {}, "staff", READER | {"load", "overwrite"}),
    (["delete"], {}, "staff", READER | {"delete"}),
    (["admin"], {}, "staff", EVERYTHING | {"admin of all", "its starter"}),
    (["admin"], {"dataset": "staff"}, "staff", EVERYTHING),
    (["admin"], {"dataset": "d"}, "staff", {"find"}),
    (TRUSTED, {}, "payroll", {"find", "view", "load", "overwrite", "delete"}),
    (TRUSTED, {}, "hushed", set()),
]

PERSONAL = ["zebedee", "7654321"]
SENSITIVE = "quixote"
HIDDEN = "hushed"
NEVER = ["vetoed", "unmasked", "<blink>"]
"""A value under a ban on publishing, one in a masking backup, and markup that was not escaped."""
PLATFORM = """
defaults: {source: {settle_seconds: 0}}
connections: {crm: {type: sql, url: "sqlite:///crm.db", allow_overwrite: true}}
masking: {blank: {key: "${MASKING_KEY}", columns: {email: {method: redact}}, overwrite: {crm: {tables: [contacts]}}}}
"""
GRANTS = """
grants: [{space: ., dataset: hushed, reason: A test.}]
no_publishing: [{space: council, reason: A test.}]
"""


def plant(project, dataset_id, space, word, **settings):
    """Puts the word into rows, quarantined rows, a rejected file, a failing check and a backup."""
    settings |= {
        "name": f"<blink>{dataset_id}",
        "description": "<blink>",
        "columns": {
            "id": {"type": "integer"},
            "pay": {"type": "integer", "tags": ["pii"]},
            "city": {"label": "<blink>"},
        },
        "load": {"on_invalid": "quarantine"},
        "checks": [
            {"column": "contact", "pattern": "x.*", "severity": "warn"},
            {"column": "pay", "max": 9, "severity": "warn"},
        ],
    }
    project.write(f"datasets/{space}/{dataset_id}.yaml", yaml.safe_dump(settings))
    dataset = project.other(dataset_id)
    header = "id,city,contact,pay\n"
    city = "<blink>Oslo" if word == "zebedee" else word
    rows = f"1,{city},{word}@example.org,7654321\n{word}@example.org,{city},x,2\n3,{city},x,{word}\n"
    dataset.load({"<blink>.csv": header + rows})
    dataset.dataset.backup("kept")
    dataset.load({"more.csv": f"{header}4,{city},{word}2@example.org,7654321\n"})
    dataset.drop("broken.json", f'[{{"id": 5, "contact": {word}@example.org}}]')
    dataset.refresh()


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    project = Sandbox(tmp_path_factory.mktemp("walk"))
    project.write("platform.yaml", PLATFORM)
    project.write("grants.yaml", GRANTS)
    project.write(".env", "MASKING_KEY=" + "k" * 32)
    plant(project, "staff", "office", "zebedee")
    plant(project, "payroll", "hr", SENSITIVE, sensitivity="sensitive")
    plant(project, "hushed", "board", HIDDEN, visibility="space")
    plant(project, "votes", "council", "vetoed")
    # A table without personal columns whose quarantine has a personal value, and queries whose errors quote one.
    project.declare(columns={"id": {"type": "integer"}}, load={"on_invalid": "quarantine"})
    project.load("id,city\n1,Oslo\nzebedee@example.org,Bergen\n")
    for name, source in {"failing": "staff", "copy": "hushed"}.items():
        project.other(name).declare(source={"type": "query", "sql": f"select contact::int as n from {source}"})
        project.other(name).refresh()
    with closing(sqlite3.connect(project.root / "crm.db")) as database:
        database.executescript(
            "create table contacts (id integer primary key, email text);"
            "insert into contacts values (1, 'unmasked@example.org');"
        )
    project.dsp("mask", "crm", "blank", "--yes")
    project.link = new_key(project, "link", datasets=["staff"], name="shared")
    project.client = visitor(project)
    project.sessions = {repr(walk[:2]): session_of(project, *walk[0], **walk[1]) for walk in WALKS}
    project.action = act(client_for(project, ["admin"]), "/catalog/d/actions/backup", new_name="b").url.path
    return project


def client_for(world, roles, scope=None, token=None):
    """The one client, whose app keeps its caches from one person to the next."""
    world.client.cookies.clear()
    world.client.cookies.set(SESSION_COOKIE, token or world.sessions[repr((roles, scope or {}))])
    return world.client


def call(world, client, method, path, dataset_id, headers=None):
    """The request, with real values for its parameters. An upload is the caller's own, if they may make one."""
    values = {
        "dataset_id": dataset_id,
        "entity_set": dataset_id,
        "name": "swagger-ui.css",
        "token": "dsp_link_unknown",
        "question_id": world.action.rpartition("/")[2],
    }
    files = {"files": ("new.csv", b"id,city,contact,pay\n9,Bergen,x,1\n")}
    if "{load_id}" in path:
        values["load_id"] = min(report.id for report in world.other(dataset_id).dataset.history())
    if "{upload_id}" in path:
        sent = client.post(f"/catalog/{dataset_id}/upload", files=files, follow_redirects=False)
        values["upload_id"] = sent.headers.get("location", "/unknown").rpartition("/")[2]
    query = {"batch": 1, "file": "<blink>.csv", "backup": "kept", "connection": "crm", "link": "shared"}
    is_upload = path.endswith(("}/upload", "/file"))
    form = {"dataset": dataset_id, "file": "0", "columns": "city"}
    body = {} if method == "GET" else {"files": files} if is_upload else {"data": form}
    address = "/static/site.css" if path == "/static" else path.format(**values)
    return client.request(method, address, params=query, headers=headers, follow_redirects=False, **body)


def outcome(answer) -> str:
    if answer.status_code == 401 or urlsplit(answer.headers.get("location", "")).path == "/login":
        return "log in"
    return {403: "forbidden", 404: "not found"}.get(answer.status_code, "error" if answer.is_server_error else "open")


def expected(need: str, allowed: set[str] | None) -> set[str]:
    """`allowed` is None without a session."""
    if need == "nothing":
        return {"open"}
    if need in ("a login in progress", "a share link"):
        return {"forbidden", "not found"}
    if need == "a login link or a login":
        return {"forbidden" if allowed is None else "open"}
    if need == "a key" or allowed is None:
        return {"log in"}
    if need in ("a login", "a key or a login") or allowed.issuperset(need.split(" and ")):
        return {"open"}
    can_find = need == "admin of all" or (need != "its starter" and "find" in allowed)
    return {"forbidden" if can_find else "not found"}


def leaks(answer, words) -> list[str]:
    content = answer.content
    if is_zipfile(BytesIO(content)):
        with ZipFile(BytesIO(content)) as archive:
            content = b"".join(map(archive.read, archive.namelist()))
    text = f"{answer.headers} {content.decode(errors='replace')}".lower()
    is_page = answer.headers.get("content-type", "").startswith("text/html")
    return [word for word in words if word in text and (is_page or "<" not in word)]


def walk(world, client, dataset_id, allowed, secrets):
    """The logout is left out, since it would end the walk."""
    faults = []
    for (method, path), need in ROUTES.items():
        if path != "/logout":
            answer = call(world, client, method, path, dataset_id)
            if outcome(answer) not in expected(need, allowed):
                faults.append(f"{method} {path} needs {need}, but answered {answer.status_code}")
            faults += [f"{method} {path} shows {word}" for word in leaks(answer, secrets)]
    assert not faults, "\n".join(faults)


def test_the_table_has_every_route():
    routes = iter_route_contexts(create_app(Path()).routes)
    assert {(method, route.path) for route in routes for method in route.methods or ["GET"]} == ROUTES.keys()


@pytest.mark.parametrize(("roles", "scope", "dataset_id", "allowed"), WALKS, ids=[repr(each[:3]) for each in WALKS])
def test_each_role_opens_its_routes_and_no_others(world, roles, scope, dataset_id, allowed):
    secrets = list(NEVER)
    if "view_sensitive" not in allowed:
        secrets += [*PERSONAL, SENSITIVE]
    if "admin of all" not in allowed:
        secrets.append(HIDDEN if dataset_id != HIDDEN else f"{HIDDEN}@")  # an address may repeat the id in it
    walk(world, client_for(world, roles, scope), dataset_id, allowed, secrets)


@pytest.mark.parametrize("session", ["none", "logged out", "expired"])
def test_without_a_session_nothing_opens(world, session):
    with time_machine.travel(time.time() - (13 * 3600 if session == "expired" else 0)):
        token = session_of(world, email="admin@example.com")
    if session == "logged out":
        log_out(ProjectConfig(world.root), token)
    client = client_for(world, [], token=token)
    if session == "none":
        client.cookies.clear()
    walk(world, client, "staff", None, [*NEVER, *PERSONAL, SENSITIVE, HIDDEN, "oslo", "payroll"])


def test_no_page_answers_another_site_another_host_or_a_key_in_place_of_a_login(world):
    client = client_for(world, ["admin"])
    key = bearer(new_key(world, "read", "upload", datasets=["staff"])) | {"Cookie": ""}
    for (method, path), need in ROUTES.items():
        if need in API_NEEDS or path in ("/health", "/static"):
            continue
        path = path.replace("{upload_id}", "unknown")
        assert call(world, client, method, path, "staff", {"Host": "example.org"}).status_code == 400, path
        if method == "POST":
            assert call(world, client, method, path, "staff", {"Origin": "https://example.org"}).status_code == 403, (
                path
            )
        if need not in ("nothing", "a login in progress", "a login link or a login"):
            assert outcome(call(world, client, method, path, "staff", key)) == "log in", path


def crawl(client, *starts):
    """Every page that links lead to. A page with parameters is visited once for each set of their names."""
    pending, seen = list(starts), set()
    while pending:
        address = pending.pop()
        shape = re.sub(r"=[^&]*", "", address)
        if shape not in seen:
            seen.add(shape)
            answer = client.get(address)
            yield answer
            links = map(html.unescape, re.findall(r'href="(/[^"#]*)', answer.text))
            pending += [link for link in links if not link.startswith("/static/")]


def test_no_link_filter_export_or_failed_action_leads_to_a_planted_value(world):
    client = client_for(world, TRUSTED)
    names = ("failing", "staff", "payroll")
    for name in names:
        client.post(f"/catalog/{name}/subscribe", data={"topics": ["failures", "quality"]})
    answers = [act(client, f"/catalog/{name}/actions/refresh") for name in names]
    assert "Inbox (" in client.get("/").text
    assert all(answer.url.path.startswith("/actions/") for answer in answers)
    for file_format in ("csv", "xlsx", "sql"):
        for columns in (["city"], ["contact"], []):
            answers.append(client.post("/catalog/staff/export", data={"format": file_format, "columns": columns}))
    for query in ("sort=pay", "column=contact&operator=contains&value=z", "column=PAY&operator=is&value=1"):
        assert client.get(f"/catalog/staff/rows?{query}").status_code == 422
    answers += crawl(client, "/")
    assert any("Oslo" in answer.text for answer in answers)
    secrets = [*NEVER, *PERSONAL, SENSITIVE, HIDDEN]
    assert [(str(answer.url), words) for answer in answers if (words := leaks(answer, secrets))] == []
    assert [str(answer.url) for answer in answers if outcome(answer) in ("error", "not found", "log in")] == []


def test_an_admin_sees_the_planted_values_but_none_under_a_ban(world):
    client = client_for(world, ["admin"])
    for name, words in {"staff": PERSONAL, "payroll": [SENSITIVE], "hushed": [HIDDEN]}.items():
        assert leaks(client.get(f"/catalog/{name}/rows"), words) == words
    assert "crm" in client.get("/masking").text
    paths = [(method, path) for (method, path), need in ROUTES.items() if "/catalog/" in path]
    answers = [call(world, client, method, path, "votes") for method, path in paths]
    answers += [client.get(f"/catalog/votes/history/{report.id}") for report in world.other("votes").dataset.history()]
    assert [str(answer.url) for answer in answers if leaks(answer, NEVER)] == []
