"""People with roles, and clients and browsers that are logged in as them."""

import os

import yaml
from fastapi.testclient import TestClient

from dataset_platform.api.sessions import start_session
from dataset_platform.config.access.roles import Person
from dataset_platform.config.project import ProjectConfig
from dataset_platform.server.site.viewer import SESSION_COOKIE
from dataset_platform_tests.server.clients import app_of

SITE = "http://127.0.0.1"


def give_roles(project, email, *roles, **scope):
    """Adds an entry to grants.yaml. `scope` is `space=` or `dataset=`."""
    path = project.root / "grants.yaml"
    grants = (yaml.safe_load(path.read_text()) if path.exists() else None) or {}
    grants.setdefault("roles", []).append({"role": list(roles), "people": [email], "reason": "A test.", **scope})
    path.write_text(yaml.safe_dump(grants))


def session_of(project, *roles, email=None, groups=(), **scope) -> str:
    """The token of a person with these roles. By default they are named after them, as in view@example.com."""
    email = email or f"{'.'.join([*roles, *scope.values()]) or 'nobody'}@example.com".lower()
    if roles:
        give_roles(project, email, *roles, **scope)
    return start_session(ProjectConfig(project.root), Person(email, email.partition("@")[0].title(), tuple(groups)))


def visitor(project) -> TestClient:
    """A client that is not logged in, and sends its forms as a browser does."""
    return TestClient(app_of(project), base_url=SITE, headers={"Origin": SITE, "Accept": "text/html"})


def logged_in(project, *roles, **options) -> TestClient:
    client = visitor(project)
    client.cookies.set(SESSION_COOKIE, session_of(project, *roles, **options))
    return client


def log_in(page, url, project, *roles, **options):
    """Logs the browser in to the server at `url`."""
    page.context.add_cookies([{"name": SESSION_COOKIE, "value": session_of(project, *roles, **options), "url": url}])


def screenshot(page, name):
    """With SCREENSHOTS=FOLDER, leaves pictures there: at desktop width, and in the dark at a phone's."""
    if folder := os.environ.get("SCREENSHOTS"):
        size = page.viewport_size
        page.screenshot(path=f"{folder}/{name}.png", full_page=True, animations="disabled")
        page.set_viewport_size({"width": 390, "height": 800})
        page.emulate_media(color_scheme="dark")
        page.screenshot(path=f"{folder}/{name}-phone.png", full_page=True, animations="disabled")
        page.set_viewport_size(size)
        page.emulate_media(color_scheme="light")


def is_logged_in(client) -> bool:
    return client.get("/login", follow_redirects=False).is_redirect
