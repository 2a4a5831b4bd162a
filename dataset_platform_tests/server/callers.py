"""Keys, and clients that call a project's API in this process."""

from fastapi.testclient import TestClient

from dataset_platform.config.project import ProjectConfig
from dataset_platform.server.app import create_app
from dataset_platform.server.keys import Keys


def keys_of(project) -> Keys:
    return Keys(ProjectConfig(project.root))


def new_key(project, *scopes, datasets=None, name=None, **options) -> str:
    keys = keys_of(project)
    name = name or f"k{len(keys.all('key')) + len(keys.all('link'))}"
    return keys.create(name, datasets or [project.id], scopes or ["read"], by="test", **options)[1]


def bearer(key) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"}


def client_of(project, key=None) -> TestClient:
    return TestClient(create_app(project.root), headers=bearer(key) if key else None)
