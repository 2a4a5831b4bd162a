"""Fingerprints of what a cursor depends on outside the YAML: the server, and the variables of a REST request.

A cursor holds only where it was set. Logins and secrets are left out of both fingerprints, so they can be rotated.
"""

import json
import re
from pathlib import Path
from urllib.parse import parse_qsl

from dataset_platform.config.environment import VARIABLE_REFERENCE, expand_variables
from dataset_platform.config.models.base import Section
from dataset_platform.config.models.connections import Connection
from dataset_platform.config.models.connections.apis import RestConnection
from dataset_platform.config.models.connections.databases import dialect_of
from dataset_platform.config.models.pulls import PulledSource
from dataset_platform.config.models.rest import RestSource
from dataset_platform.connections.context import location_fingerprint
from dataset_platform.errors import ConfigError
from dataset_platform.store.ledger.fingerprints import digest

_LOGIN_IN_URL = re.compile(r"^([^:/]+://)(?:\$\{file:[^}]*\}|[^/?])*@")
_LOCATION_OPTIONS = ("host", "hostaddr", "port", "dbname", "service", "unix_socket", "service_name", "sid")
_DEFAULT_PORTS = {"postgres": 5432, "mysql": 3306, "tsql": 1433, "oracle": 1521, "http": 80, "https": 443}
_SECRET_NAME = re.compile(
    r"(?i)(?:token|secret|password|passwd|authorization|signature|cookie"
    r"|(?:^|[_-])(?:auth|pass|sig)"
    r"|(?:^|api|app|access|auth|private|secret|subscription)[_-]?key)$"
)
"""Only names that leave no doubt. If PROJECT_KEY or ASSIGNEE counted, a new value would keep the old cursor."""


def origin_fingerprint(connection: Section, root: Path) -> str | None:
    """Identifies the server and the database that a connection leads to.

    None if a ${NAME} has no value. A plan needs none, and a pull reports it.
    """
    settings = connection.model_dump()
    # The login goes before ${NAME} is expanded, since a password that comes that way may have any character.
    url = _LOGIN_IN_URL.sub(r"\1", settings.get("url") or settings.get("base_url") or "")
    names = [settings.get(key) or "" for key in ("tenant", "environment", "company")]
    try:
        url = expand_variables(url, root)
        names = [expand_variables(name, root).lower() for name in names]
    except ConfigError:
        return None
    return location_fingerprint([_normalized_location(url.strip()), names])


def request_fingerprint(source: PulledSource, connection: Connection, root: Path) -> str | None:
    """Identifies the values of the variables that choose a REST request's rows, as in /accounts/${ACCOUNT}/orders.

    None if there are no such variables, or if one has no value, which the pull itself reports.
    """
    if not isinstance(source, RestSource) or not isinstance(connection, RestConnection):
        return None
    texts = [source.base_url, connection.endpoint if source.endpoint is None else source.endpoint]
    for fields in (connection.params | source.params, connection.headers | source.headers, source.body or {}):
        texts += [json.dumps(value) for name, value in fields.items() if not _SECRET_NAME.search(name)]
    references = [reference for text in texts for reference in VARIABLE_REFERENCE.finditer(text or "")]
    try:
        values = {
            reference["name"]: expand_variables(reference[0], root)
            for reference in references
            if not _SECRET_NAME.search(reference["name"])
        }
    except ConfigError:
        return None
    return digest(json.dumps(values, sort_keys=True), 16) if values else None


def fingerprints_differ(before: str | None, now: str | None) -> bool:
    """Whether both are known and differ."""
    return bool(before and now and before != now)


def _normalized_location(url: str) -> list[object]:
    """The server, the path and the options that choose a database, without a default port or a final slash."""
    scheme, _, rest = _LOGIN_IN_URL.sub(r"\1", url).partition("://")
    location, _, query = rest.partition("?")
    server, _, path = location.partition("/")
    default_port = _DEFAULT_PORTS.get(dialect_of(url) or scheme.lower())
    options = sorted((name, value) for name, value in parse_qsl(query) if name in _LOCATION_OPTIONS)
    return [server.lower().removesuffix(f":{default_port}"), path.rstrip("/"), options]
