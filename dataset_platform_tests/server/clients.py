"""Keys, and clients that call a project's API in this process."""

import copy
import socket
import threading
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.testclient import TestClient

from dataset_platform.api.key_usage import read_key_usage
from dataset_platform.api.keys import KeyStore
from dataset_platform.config.project import ProjectConfig
from dataset_platform.server.app import CONNECTION_OPTIONS, create_app
from dataset_platform.store.reports.report import Trigger

ADMIN = Trigger(kind="cli", name="test")


def keys_of(project) -> KeyStore:
    return KeyStore(ProjectConfig(project.root))


def new_key(project, *scopes, datasets=None, name=None, **options) -> str:
    keys = keys_of(project)
    name = name or f"k{len(keys.all('key')) + len(keys.all('link'))}"
    return keys.create(name, datasets or [project.id], scopes or ["read"], by=ADMIN, **options)[1]


def bearer(key) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"}


@cache
def _prepared() -> FastAPI:
    app = create_app(Path())
    app.openapi()
    return app


def app_of(project) -> FastAPI:
    """With a state of its own. Routes and their schema are shared: building them costs more than most tests."""
    app = copy.copy(_prepared())
    app.state = create_app(project.root).state
    return app


def client_of(project, key=None) -> TestClient:
    return TestClient(app_of(project), headers=bearer(key) if key else None)


def upload(client, files, route="uploads", dataset="d", **params):
    """`files` maps names to contents, or is the content of one CSV file."""
    named = files if isinstance(files, dict) else {"a.csv": files}
    parts = [("files", (name, content.encode())) for name, content in named.items()]
    return client.post(f"/datasets/{dataset}/{route}", files=parts, params=params)


def calls_of(project) -> dict[str, int]:
    keys = keys_of(project)
    used = read_key_usage(keys.folder)
    return {key.name: used[key.id].calls for key in keys.all("key") + keys.all("link") if key.id in used}


@contextmanager
def running(project, app=None):
    """The address of a server in a thread of this process."""
    with socket.create_server(("127.0.0.1", 0)) as listening:
        server = uvicorn.Server(uvicorn.Config(app or app_of(project), log_config=None, **CONNECTION_OPTIONS))
        thread = threading.Thread(target=server.run, args=([listening],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
