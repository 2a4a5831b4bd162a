"""A database's URL, taken apart."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote

from dataset_platform.config.connections import SqlConnection, dialect_of
from dataset_platform.config.environment import VARIABLE_REFERENCE
from dataset_platform.sources.access import ConnectionContext

_URL = re.compile(
    r"[^:/]+://(?:(?P<user>[^:/?]*)(?::(?P<password>[^/?]*))?@)?(?P<host>\[[^\]]*\]|[^:/?@]*)(?::(?P<port>\d{1,5}))?"
    r"(?:/(?P<path>[^?]*))?(?:\?(?P<options>[\w.-]+=.*)?)?",
    re.S,
)
_LOGIN = re.compile(r"[^:/]+://[^/?]*@")


@dataclass(frozen=True, repr=False)
class DatabaseUrl:
    dialect: str
    host: str
    port: int | None
    user: str
    password: str
    database: str
    """All that follows the host's slash."""
    options: dict[str, str]


def parse_database_url(access: ConnectionContext[SqlConnection]) -> DatabaseUrl:
    """A ${NAME} that stands for a user or a password is taken as it is, whatever signs it has."""
    login = found[0] if (found := _LOGIN.match(access.connection.url)) else ""
    rest = access.resolve(access.connection.url.removeprefix(login))
    url = (VARIABLE_REFERENCE.sub(lambda reference: quote(access.resolve(reference[0]), safe=""), login) + rest).strip()
    parts, dialect = _URL.fullmatch(url), dialect_of(url)
    if not parts or not dialect or ("@" in (parts["path"] or "") and dialect != "sqlite"):
        fix = f"Write it as in postgresql://user@host/database. An awkward password goes in {access.setting_name('password')}."
        raise access.error("its url is not that of a known database", fix)
    options = dict(parse_qsl((parts["options"] or "").replace("+", "%2B")))
    password = unquote(parts["password"] or "") or access.resolve_optional(access.connection.password) or ""
    after_secret = re.split(r"(?i)(?:pass|pwd|token)\w*=", parts["options"] or "", maxsplit=1)[1:]
    for secret in (password, parts["password"], *(each for text in after_secret for each in re.split("[&=]", text))):
        access.add_secret(secret or "")
        access.add_secret(unquote(secret or ""))
    host, user, path = (unquote(parts[name] or "") for name in ("host", "user", "path"))
    return DatabaseUrl(dialect, host.strip("[]"), int(parts["port"] or 0) or None, user, password, path, options)
