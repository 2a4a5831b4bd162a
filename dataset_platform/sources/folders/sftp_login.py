"""Logs in to an SFTP server. Nothing is sent before its host key has been verified."""

import io
import logging
import socket
from contextlib import suppress

import paramiko

from dataset_platform.config.connections import SftpConnection
from dataset_platform.sources.access import ConnectionContext

KEEPALIVE_SECONDS = 30
logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or it prints its tracebacks


def log_in(access: ConnectionContext[SftpConnection]) -> tuple[paramiko.Transport, paramiko.SFTPClient]:
    settings, timeout = access.connection, access.timeout
    host, trusted, key = access.resolve(settings.host), _trusted(access), _own_key(access)
    check = f"Check {access.setting_name('host')} and its port."
    try:
        transport = paramiko.Transport(socket.create_connection((host, settings.port), timeout))
    except OSError as error:
        raise access.transient_error(f"the server cannot be reached: {error.strerror or 'no answer'}", check) from None
    try:
        transport.banner_timeout = transport.auth_timeout = transport.channel_timeout = timeout
        _agree_on_key(transport, trusted, access)
        _authenticate(transport, key, access)
        channel = transport.open_session(timeout=timeout)
        channel.settimeout(timeout)
        channel.invoke_subsystem("sftp")
        transport.set_keepalive(KEEPALIVE_SECONDS)
        return transport, paramiko.SFTPClient(channel)
    except BaseException as error:
        transport.close()
        if isinstance(error, paramiko.ssh_exception.IncompatiblePeer):
            fix = "SHA-1 and DSA are not offered: the server needs newer ones."
            raise access.error("the server has no algorithm in common with this client", fix, error) from None
        if isinstance(error, OSError | EOFError | paramiko.SSHException | paramiko.SFTPError):
            raise access.transient_error(
                "the server does not speak SFTP, hung up or fell silent", check, error
            ) from None
        raise


def _trusted(access: ConnectionContext[SftpConnection]) -> list[str]:
    """Each as "TYPE BASE64", or as a fingerprint."""
    settings = access.connection
    if settings.host_key:
        words = access.resolve(settings.host_key).split()
        kinds = [n for n, word in enumerate(words) if word.startswith(("ssh-", "ecdsa-"))]
        return [*(" ".join(words[n : n + 2]) for n in kinds), *(word for word in words if word.startswith("SHA256:"))]
    host, known = access.resolve(settings.host), paramiko.HostKeys()
    with suppress(OSError):
        for line in access.resolve_path(settings.known_hosts).read_text("latin-1").splitlines():
            with suppress(paramiko.SSHException, paramiko.hostkeys.InvalidHostKey):
                if not line.startswith(("#", "@")) and (entry := paramiko.hostkeys.HostKeyEntry.from_line(line)):
                    for name in entry.hostnames:
                        known.add(name, entry.key.get_name(), entry.key)
    keys = known.lookup(host if settings.port == 22 else f"[{host}]:{settings.port}")
    return [f"{key.get_name()} {key.get_base64()}" for key in keys.values()] if keys else []


def _agree_on_key(transport: paramiko.Transport, trusted: list[str], access: ConnectionContext[SftpConnection]) -> None:
    """A server has keys of several types, and shows the first that the client asks for."""
    options, kinds = transport.get_security_options(), {each.split()[0].replace("ssh-rsa", "rsa-") for each in trusted}
    options.key_types = sorted(options.key_types, key=lambda kind: not kind.startswith(tuple(kinds)))
    transport.start_client(timeout=access.timeout)
    key = transport.get_remote_server_key()
    if {f"{key.get_name()} {key.get_base64()}", key.fingerprint}.isdisjoint(trusted):
        shown = f"{key.fingerprint} ({key.get_name()})"
        if trusted:
            fix = f"Only if its owner confirms the new key, change {access.setting_name('host_key')}."
            raise access.error(f"the server's host key is {shown}, which is not the trusted one", fix)
        fix = f"Ask its owner whether that is right, then state the fingerprint in {access.setting_name('host_key')}."
        raise access.error(f"the server's host key is {shown}, which nothing vouches for", fix)


def _own_key(access: ConnectionContext[SftpConnection]) -> paramiko.PKey | None:
    if not (access.connection.private_key or access.connection.private_key_file):
        return None
    text, passphrase = access.private_key_text(), access.resolve_optional(access.connection.passphrase)
    for kind in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        with suppress(paramiko.SSHException, ValueError, IndexError):
            return kind.from_private_key(io.StringIO(text), passphrase)
    fix = f"It must be Ed25519, ECDSA or RSA, as ssh-keygen writes it. Check {access.setting_name('passphrase')} too."
    raise access.error("its private key cannot be read", fix)


def _authenticate(
    transport: paramiko.Transport, key: paramiko.PKey | None, access: ConnectionContext[SftpConnection]
) -> None:
    """Some servers want both the key and the password."""
    user, password = access.resolve(access.connection.user), access.resolve_optional(access.connection.password)
    with suppress(paramiko.AuthenticationException):
        if key:
            transport.auth_publickey(user, key)
    with suppress(paramiko.AuthenticationException):
        if password and not transport.is_authenticated():
            transport.auth_password(user, password)
    if not transport.is_authenticated():
        raise access.error(
            "the server refused the login", f"Check {access.setting_name('user')}, and its password or key."
        )
