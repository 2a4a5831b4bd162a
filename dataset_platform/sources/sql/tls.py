"""How a connection to a database is encrypted. Another host is verified, unless the settings say otherwise."""

import ssl
from collections.abc import Iterable

from dataset_platform.config.connections import SqlConnection, TlsMode
from dataset_platform.config.network import is_local_host
from dataset_platform.errors import SourceError
from dataset_platform.sources.access import ConnectionContext
from dataset_platform.sources.certificates import configured_ca_file, system_ca_file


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
        f"If a private authority signed it, set {access.setting_name('ca_file')}. The host in the url must be a name that "
        f"it has. To go without the check, set {access.setting_name('tls')}: unverified."
    )
    return access.error("the server's certificate cannot be verified", fix, said)


def no_tls(access: ConnectionContext[SqlConnection], said: object) -> SourceError:
    fix = f"Turn TLS on at the server. To send the login and the data unencrypted, set {access.setting_name('tls')}: none."
    return access.error("no TLS connection to the server can be made", fix, said)
