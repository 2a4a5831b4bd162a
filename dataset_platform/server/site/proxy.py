"""The person whom a proxy has logged in. Anyone can send headers, so they count only beside a shared secret."""

import secrets

from fastapi import Request

from dataset_platform.config.access.roles import Person, person_id
from dataset_platform.config.environment import variable_value
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import ConfigError

SECRET_VARIABLE = "DSP_PROXY_SECRET"
SECRET_HEADER = "X-Proxy-Secret"
MIN_SECRET_LENGTH = 32


def shared_secret(project: ProjectConfig) -> str | None:
    """None if no proxy logs people in."""
    secret = variable_value(SECRET_VARIABLE, project.root)
    if secret and len(secret) < MIN_SECRET_LENGTH:
        raise ConfigError(f"{SECRET_VARIABLE} needs {MIN_SECRET_LENGTH} characters or more: openssl rand -hex 24")
    return secret or None


def person_from_proxy(request: Request, project: ProjectConfig) -> Person | None:
    sent = _header(request, SECRET_HEADER)
    secret = shared_secret(project) if sent else None
    if not secret or not secrets.compare_digest(sent.encode(), secret.encode()):
        return None
    settings = project.platform.login.proxy
    user = _header(request, settings.user_header)
    if not user or "," in user:  # a proxy that appends to the client's header joins them with a comma
        return None
    groups = _header(request, settings.groups_header).split(",") if settings.groups_header else []
    return Person(person_id(user), user, tuple(filter(None, map(str.strip, groups))))


def _header(request: Request, name: str) -> str:
    """Empty unless it was sent exactly once, in UTF-8."""
    values = request.headers.getlist(name)
    try:
        return values[0].encode("latin-1").decode().strip() if len(values) == 1 else ""
    except UnicodeDecodeError:
        return ""
