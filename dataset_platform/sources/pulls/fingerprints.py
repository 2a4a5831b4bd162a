"""Which server and database a connection leads to. A cursor holds only where it was set.

The variables in a REST request that choose its rows, as in /accounts/${ACCOUNT}/orders.

A cursor holds only for the values under which it was set. Secrets are left out, so that they can be rotated.
"""

import hashlib
import json
import re
from pathlib import Path
from urllib.parse import parse_qsl

from dataset_platform.config.environment import VARIABLE_REFERENCE, expand_variables
from dataset_platform.config.models.base import Section
from dataset_platform.config.models.connections import Connection
from dataset_platform.config.models.connections.apis import RestConnection
from dataset_platform.config.models.connections.databases import dialect_of
from dataset_platform.config.models.pulls import PulledSource, RestSource
from dataset_platform.connections.context import location_fingerprint
from dataset_platform.errors import ConfigError

_LOGIN = re.compile(r"^([^:/]+://)[^/?]*@")
_PLACING_OPTIONS = ("host", "hostaddr", "port", "dbname", "service", "unix_socket", "service_name", "sid")
_USUAL_PORTS = {"postgres": 5432, "mysql": 3306, "tsql": 1433, "oracle": 1521, "http": 80, "https": 443}


def origin_fingerprint(connection: Section, root: Path) -> str | None:
    """A hash, in which no login has a part. None if a ${NAME} has no value: a plan needs none, and a pull says so."""
    settings = connection.model_dump()
    try:
        # The login goes before ${NAME} is read, since a password that comes that way may have any sign.
        url = expand_variables(_LOGIN.sub(r"\1", settings.get("url") or settings.get("base_url") or ""), root)
        names = [
            expand_variables(settings.get(key) or "", root).lower() for key in ("tenant", "environment", "company")
        ]
    except ConfigError:
        return None
    return location_fingerprint([_place(url.strip()), names])


def fingerprints_differ(before: str | None, now: str | None) -> bool:
    return bool(before and now and before != now)


def _place(url: str) -> list[object]:
    scheme, _, rest = _LOGIN.sub(r"\1", url).partition("://")
    location, _, options = rest.partition("?")
    server, _, path = location.partition("/")
    usual_port = _USUAL_PORTS.get(dialect_of(url) or scheme.lower())
    placing = sorted(option for option in parse_qsl(options) if option[0] in _PLACING_OPTIONS)
    return [server.lower().removesuffix(f":{usual_port}"), path.rstrip("/"), placing]


_SECRET_NAME = re.compile(
    r"(?i)(?:token|secret|password|passwd|authorization|signature|cookie"
    r"|(?:^|[_-])(?:auth|pass|sig)"
    r"|(?:^|api|app|access|auth|private|secret|subscription)[_-]?key)$"
)
"""Only names that leave no doubt. If PROJECT_KEY or ASSIGNEE counted, a new value would keep the old cursor."""


def request_fingerprint(source: PulledSource, connection: Connection, root: Path) -> str | None:
    """A hash of their values. None if there are none, or if one has no value, which the pull itself reports."""
    if not isinstance(source, RestSource) or not isinstance(connection, RestConnection):
        return None
    named = [*(connection.params | source.params).items(), *(connection.headers | source.headers).items()]
    named += (source.body or {}).items()
    texts = [source.base_url, connection.endpoint if source.endpoint is None else source.endpoint]
    texts += [json.dumps(value) for name, value in named if not _SECRET_NAME.search(name)]
    references = [reference for text in texts for reference in VARIABLE_REFERENCE.finditer(text or "")]
    try:
        values = {
            each["name"]: expand_variables(each[0], root)
            for each in references
            if not _SECRET_NAME.search(each["name"])
        }
    except ConfigError:
        return None
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16] if values else None
