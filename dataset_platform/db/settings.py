"""A database's URL, taken apart.

How a connection to a database is encrypted. Another host is verified, unless the settings say otherwise.
"""

import re
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote

from dataset_platform.config.environment import VARIABLE_REFERENCE
from dataset_platform.config.models.connections.databases import SqlConnection, TlsMode, dialect_of
from dataset_platform.config.network import is_local_host
from dataset_platform.connections.certificates import configured_ca_file, system_ca_file
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import SourceError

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
        fix = (
            "Write it as in postgresql://user@host/database. An awkward password goes "
            f"in {access.setting_name('password')}."
        )
        raise access.error("its url is not that of a known database", fix)
    options = dict(parse_qsl((parts["options"] or "").replace("+", "%2B")))
    password = unquote(parts["password"] or "") or access.resolve_optional(access.connection.password) or ""
    after_secret = re.split(r"(?i)(?:pass|pwd|token)\w*=", parts["options"] or "", maxsplit=1)[1:]
    for secret in (password, parts["password"], *(each for text in after_secret for each in re.split("[&=]", text))):
        access.add_secret(secret or "")
        access.add_secret(unquote(secret or ""))
    host, user, path = (unquote(parts[name] or "") for name in ("host", "user", "path"))
    return DatabaseUrl(dialect, host.strip("[]"), int(parts["port"] or 0) or None, user, password, path, options)


def tls_mode(
    access: ConnectionContext[SqlConnection], hosts: Iterable[str], *, url_decides: bool = False
) -> TlsMode | None:
    """None leaves it to the driver and the URL: on this machine, or if an option of the URL chooses the encryption.

    An empty host, or a path, is the driver's default or a Unix socket.
    """
    connection = access.connection
    if connection.tls:
        return connection.tls
    is_local = all(not host or host.startswith(("/", "@")) or is_local_host(host) for host in hosts)
    return "verify" if connection.ca_file or not (is_local or url_decides) else None


def tls_context(access: ConnectionContext[SqlConnection], mode: TlsMode) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configured_ca_file(access) or system_ca_file())
    if mode == "unverified":
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def untrusted_certificate(access: ConnectionContext[SqlConnection], said: object) -> SourceError:
    fix = (
        f"If a private authority signed it, set {access.setting_name('ca_file')}. "
        "The host in the url must be a name that "
        f"it has. To go without the check, set {access.setting_name('tls')}: unverified."
    )
    return access.error("the server's certificate cannot be verified", fix, said)


def no_tls(access: ConnectionContext[SqlConnection], said: object) -> SourceError:
    fix = (
        "Turn TLS on at the server. To send the login and the data unencrypted, set "
        f"{access.setting_name('tls')}: none."
    )
    return access.error("no TLS connection to the server can be made", fix, said)
