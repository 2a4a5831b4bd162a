"""The site's sessions and one-time login links.

They lie in the lake, so that every worker and machine sees a login and a logout at once. The lake holds only the hash
of a token.
"""

import hashlib
import secrets
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel, ValidationError

from dataset_platform.config.access.roles import Person
from dataset_platform.config.project import ProjectConfig
from dataset_platform.storage.path import StoragePath

SESSION_LIFETIME = timedelta(hours=12)


class Session(BaseModel):
    """The stored record of a session."""

    person: Person
    expires_at: datetime


def start_session(project: ProjectConfig, person: Person) -> str:
    """Returns the token for the browser's cookie."""
    token = secrets.token_urlsafe(32)
    session = Session(person=person, expires_at=datetime.now(UTC) + SESSION_LIFETIME)
    path = _file(project, token)
    path.parent.mkdir()
    path.create(session.model_dump_json().encode())
    return token


def find_person(project: ProjectConfig, token: str) -> Person | None:
    """Who has this session, or None if it is unknown or has ended."""
    try:
        session = Session.model_validate_json(_file(project, token).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
    return session.person if session.expires_at > datetime.now(UTC) else None


def end_session(project: ProjectConfig, token: str) -> None:
    _file(project, token).unlink()


def _file(project: ProjectConfig, token: str) -> StoragePath:
    return project.lake / "_access" / "sessions" / f"{hashlib.sha256(token.encode(errors='replace')).hexdigest()}.json"
