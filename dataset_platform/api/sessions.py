"""The site's sessions and one-time login links.

They lie in the lake, so that every worker and machine sees a login and a logout at once. The lake holds only the hash
of a token.
"""

import secrets
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import BaseModel, ValidationError

from dataset_platform.api.caller import Caller
from dataset_platform.api.keys import ACCESS_FOLDER, hash_secret
from dataset_platform.config.access.roles import Person, person_id
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import PlatformError, describe_error
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.audit import audit_event, record_audit_event
from dataset_platform.store.reports.report import Trigger

LoginMethod = Literal["openid", "proxy", "link"]
LINK_PATH = "/login/link"
LINK_MINUTES = 30
_Kind = Literal["session", "link"]


class _Login(BaseModel):
    """The stored record of a session or a link."""

    person: Person
    started_at: datetime
    expires_at: datetime


def log_in(project: ProjectConfig, person: Person, method: LoginMethod) -> str:
    """Audit a login and start its session. Returns the token for the browser's cookie."""
    record_audit_event(project.lake, audit_event("login", [], site_trigger(person), method=method))
    _delete_expired(project)
    return start_session(project, person)


def start_session(project: ProjectConfig, person: Person) -> str:
    return _create(project, "session", person, project.platform.login.session)


def find_person(project: ProjectConfig, token: str) -> Person | None:
    """Who has this session, or None if it is unknown or has ended."""
    return _read(project, _file(project, "session", token))


def log_out(project: ProjectConfig, token: str) -> None:
    """The session ends even if the audit trail cannot be written."""
    if person := find_person(project, token):
        _file(project, "session", token).unlink()
        record_audit_event(project.lake, audit_event("logout", [], site_trigger(person)))


def create_link(project: ProjectConfig, caller: Caller, site_url: str) -> str:
    """A link that logs the caller in once, as an admin of everything. Whoever can write to the lake is that anyway."""
    name = caller.started_by.name
    operator = Person(person_id(name), name, is_operator=True)
    return f"{site_url}{LINK_PATH}?token={_create(project, 'link', operator, timedelta(minutes=LINK_MINUTES))}"


def link_announcement(project: ProjectConfig, url: str) -> str:
    """A line with a one-time link. The API can serve a lake that is read-only, so that does not stop the server."""
    try:
        link = create_link(project, Caller.user("cli"), url)
    except (OSError, PlatformError) as error:
        return f"Nobody can log in to the site, since sessions cannot be stored in the lake: {describe_error(error)}"
    return f"To log in, open this link within {LINK_MINUTES} minutes. It works once: {link}"


def use_link(project: ProjectConfig, token: str) -> Person | None:
    """Who the link is for, or None if it is unknown, expired or used. Of racing requests, one gets the person."""
    path = _file(project, "link", token)
    person = _read(project, path)
    if person:
        try:
            # An object store takes a write of the same bytes for a retry, and lets it succeed.
            path.with_suffix(".used").create(secrets.token_bytes(16))
        except FileExistsError:
            return None
    return person


def site_trigger(person: Person) -> Trigger:
    """How reports and the audit trail name a person."""
    return Trigger(kind="site", name=person.id)


def _create(project: ProjectConfig, kind: _Kind, person: Person, lifetime: timedelta) -> str:
    token = secrets.token_hex(24)
    now = datetime.now(UTC)
    _folder(project).mkdir()
    login = _Login(person=person, started_at=now, expires_at=now + lifetime)
    _file(project, kind, token).create(login.model_dump_json().encode())
    return token


def _read(project: ProjectConfig, path: StoragePath) -> Person | None:
    """A shorter `login.session` applies to running sessions too. A longer one revives none."""
    try:
        login = _Login.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
    expires_at = min(login.expires_at, login.started_at + project.platform.login.session)
    return login.person if datetime.now(UTC) < expires_at else None


def _delete_expired(project: ProjectConfig) -> None:
    """A day late, so that the clocks of this machine and of the storage need not agree."""
    deadline = datetime.now(UTC) - project.platform.login.session - timedelta(days=1)
    for path in _folder(project).glob("*"):
        with suppress(FileNotFoundError):
            if path.stat().modified_at < deadline.timestamp():
                path.unlink()


def _folder(project: ProjectConfig) -> StoragePath:
    return project.lake / ACCESS_FOLDER / "sessions"


def _file(project: ProjectConfig, kind: _Kind, token: str) -> StoragePath:
    return _folder(project) / f"{kind}-{hash_secret(token)}.json"
