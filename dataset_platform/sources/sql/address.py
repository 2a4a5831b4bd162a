"""A database's URL, taken apart."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote

from dataset_platform.config.connections import SqlConnection, dialect_of
from dataset_platform.config.environment import REFERENCE
from dataset_platform.sources.access import Access

_URL = re.compile(
    r"[^:/]+://(?:(?P<user>[^:/]*)(?::(?P<password>.*))?@)?(?P<host>\[[^\]]*\]|[^:/?@]*)(?::(?P<port>\d{1,5}))?"
    r"(?:/(?P<path>[^?]*))?(?:\?(?P<options>.*))?",
    re.S,
)


@dataclass(frozen=True, repr=False)
class Address:
    dialect: str
    host: str
    port: int | None
    user: str
    password: str
    database: str
    """All that follows the host's slash."""
    options: dict[str, str]


def address_of(access: Access[SqlConnection]) -> Address:
    """A ${NAME} that stands for a user or a password is taken as it is, whatever signs it has."""
    login, at, rest = access.connection.url.rpartition("@")
    if "://" in login:
        login = REFERENCE.sub(lambda reference: quote(access.text(reference[0]), safe=""), login)
    url = (access.text(login) + at + access.text(rest)).strip()
    parts, dialect = _URL.fullmatch(url), dialect_of(url)
    if not parts or not dialect:
        raise access.error("its url is not that of a known database", "Write it as in postgresql://user@host/database.")
    options = dict(parse_qsl(parts["options"] or ""))
    password = unquote(parts["password"] or "") or access.optional(access.connection.password) or ""
    for secret in (password, parts["password"], *(v for k, v in options.items() if re.search("(?i)pass|pwd|token", k))):
        access.conceal(secret or "")
    host, user, path = (unquote(parts[name] or "") for name in ("host", "user", "path"))
    return Address(dialect, host.strip("[]"), int(parts["port"] or 0) or None, user, password, path, options)
