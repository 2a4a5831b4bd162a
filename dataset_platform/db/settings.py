"""Turns the settings of a SQL connection into what a driver needs: the parts of its URL, and its TLS mode."""

import re
import ssl
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote

from dataset_platform.config.environment import VARIABLE_REFERENCE
from dataset_platform.config.models.connections.databases import SqlConnection, TlsMode, dialect_of
from dataset_platform.config.network import is_local_host
from dataset_platform.connections.certificates import configured_ca_file, system_ca_file
from dataset_platform.connections.context import ConnectionContext

SqlContext = ConnectionContext[SqlConnection]

_URL = re.compile(
    r"[^:/]+://(?:(?P<user>[^:/?]*)(?::(?P<password>[^/?]*))?@)?(?P<host>\[[^\]]*\]|[^:/?@]*)(?::(?P<port>\d{1,5}))?"
    r"(?:/(?P<path>[^?]*))?(?:\?(?P<options>[\w.-]+=.*)?)?",
    re.S,
)
_SCHEME_AND_LOGIN = re.compile(r"[^:/]+://(?:\$\{file:[^}]*\}|[^/?])*@")
_SECRET_OPTION = re.compile(r"(?i)(?:pass|pwd|token)\w*=")


@dataclass(frozen=True, repr=False)
class DatabaseUrl:
    """The parts of a connection's URL, decoded and with ${NAME} filled in."""

    dialect: str
    """The name that sqlglot has for this kind of database."""
    host: str
    port: int | None
    user: str
    password: str
    database: str
    """The URL's whole path: a database, a service, or SQLite's file."""
    options: dict[str, str]


def parse_database_url(context: SqlContext) -> DatabaseUrl:
    """Parse the connection's URL, and register the secrets in it so that no message shows them."""
    url = _resolve_variables(context)
    parts = _URL.fullmatch(url)
    dialect = dialect_of(url)
    # An @ in the path means that a password has a slash which was not escaped.
    if not parts or not dialect or ("@" in (parts["path"] or "") and dialect != "sqlite"):
        raise context.error(
            "its url is not that of a known database",
            "Write it as in postgresql://user@host/database. "
            f"A password with special characters goes in {context.setting_name('password')}.",
        )
    encoded_password = parts["password"] or ""
    encoded_options = parts["options"] or ""
    password = unquote(encoded_password) or context.resolve_optional(context.connection.password) or ""
    for secret in (password, encoded_password, *_secrets_in_options(encoded_options)):
        context.add_secret(secret)
        context.add_secret(unquote(secret))
    return DatabaseUrl(
        dialect=dialect,
        host=unquote(parts["host"]).strip("[]"),
        port=int(parts["port"] or 0) or None,
        user=unquote(parts["user"] or ""),
        password=password,
        database=unquote(parts["path"] or ""),
        options=dict(parse_qsl(encoded_options.replace("+", "%2B"))),
    )


def _resolve_variables(context: SqlContext) -> str:
    """The URL with ${NAME} filled in. A user or password from a variable is escaped, so it may have any character."""
    url = context.connection.url
    match = _SCHEME_AND_LOGIN.match(url)
    login = match[0] if match else ""
    rest = context.resolve(url.removeprefix(login))
    login = VARIABLE_REFERENCE.sub(lambda reference: quote(context.resolve(reference[0]), safe=""), login)
    return (login + rest).strip()


def _secrets_in_options(options: str) -> list[str]:
    """Everything after the first option that names a secret, since an unescaped & or = may be part of its value."""
    match = _SECRET_OPTION.search(options)
    return re.split("[&=]", options[match.end() :]) if match else []


def refuse_unknown_options(context: SqlContext, options: Iterable[str], known: Collection[str]) -> None:
    for name in options:
        if name not in known:
            raise context.error(f"its url has the unknown option {name}", f"The options are {', '.join(known)}.")


def tls_mode(context: SqlContext, hosts: Iterable[str], *, is_set_in_url: bool) -> TlsMode | None:
    """How to encrypt. Another host is verified unless the settings say otherwise.

    None leaves the choice to the driver: on this machine, or if an option of the URL sets the encryption.
    """
    if context.connection.tls:
        return context.connection.tls
    if context.connection.ca_file:
        return "verify"
    if is_set_in_url or all(map(_is_this_machine, hosts)):
        return None
    return "verify"


def _is_this_machine(host: str) -> bool:
    """An empty host is the driver's default, and a path is a Unix socket."""
    return not host or host.startswith(("/", "@")) or is_local_host(host)


def ssl_context(context: SqlContext, mode: TlsMode) -> ssl.SSLContext:
    """For drivers that encrypt with Python's own ssl module."""
    tls = ssl.create_default_context(cafile=configured_ca_file(context) or system_ca_file())
    if mode == "unverified":
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls
