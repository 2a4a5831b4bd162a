"""Which server and database a connection leads to. A cursor holds only where it was set."""

import re
from pathlib import Path
from urllib.parse import parse_qsl

from dataset_platform.config.connections import dialect_of
from dataset_platform.config.environment import expand_variables
from dataset_platform.config.fields import Section
from dataset_platform.errors import ConfigError
from dataset_platform.sources.access import location_fingerprint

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
