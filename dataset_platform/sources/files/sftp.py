"""Logs in to an SFTP server. Nothing is sent before its host key has been verified.

A folder on an SFTP server.
"""

import errno
import io
import logging
import posixpath
import socket
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import paramiko

from dataset_platform.config.models.connections.files import SftpConnection
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import is_disk_full
from dataset_platform.sources.files.folder import FolderEntry, UnreadablePath, describe_folder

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


T = TypeVar("T")
PIECE = 4 * 2**20
"""How much is asked for at once. That many bytes at most wait in memory."""


class SftpFolder:
    shows_partial_files = True

    def __init__(self, access: ConnectionContext[SftpConnection]) -> None:
        self._access = access
        self._session: tuple[paramiko.Transport, paramiko.SFTPClient] | None = None

    def entries(self, path: str, deep: bool = False) -> list[FolderEntry]:
        def listed(client: paramiko.SFTPClient) -> list[FolderEntry]:
            found = []
            for entry in client.listdir_attr(self._at(path)):
                if not stat.S_ISLNK(entry.st_mode or 0):
                    found.append(_listed(entry.filename, entry))
                elif (file := self._look(client, posixpath.join(path, entry.filename))) and not file.is_folder:
                    found.append(replace(file, is_link=True))
            return [each for each in found if each and "/" not in each.name]

        return self._do(f"its {describe_folder(path)} cannot be listed", listed)

    def names(self, path: str) -> list[str]:
        return self._do(f"its {describe_folder(path)} cannot be listed", lambda client: client.listdir(self._at(path)))

    def stat(self, path: str) -> FolderEntry | None:
        return self._do(f"{path} cannot be looked at", lambda client: self._look(client, path))

    def real_path(self, path: str) -> str:
        return self._do("a path cannot be resolved", lambda client: client.normalize(path))

    def download(self, path: str, target: Path, most: int | None = None) -> None:
        def fetch(client: paramiko.SFTPClient) -> None:
            with client.open(self._at(path), "rb") as remote, target.open("wb") as local:
                # paramiko asks ahead in a thread, which would print a traceback. The read itself fails too.
                remote._prefetch_thread = partial(_quietly, remote._prefetch_thread)  # type: ignore[attr-defined]
                size = most or remote.stat().st_size or 0
                for start in range(0, size, PIECE):
                    local.writelines(remote.readv([(start, min(PIECE, size - start))]))

        self._do(f"{path} cannot be downloaded", fetch)

    def move(self, path: str, target: str) -> None:
        def rename(client: paramiko.SFTPClient) -> None:
            folders = target.split("/")[:-1]
            for folder in ("/".join(folders[:n]) for n in range(1, len(folders) + 1)):
                if self._look(client, folder) is None:
                    client.mkdir(self._at(folder))
            client.rename(self._at(path), self._at(target))  # unlike posix_rename, it overwrites nothing

        self._do(f"{path} cannot be moved", rename)

    def delete(self, path: str) -> None:
        self._do(f"{path} cannot be deleted", lambda client: client.remove(self._at(path)))

    def close(self) -> None:
        if self._session:
            self._session[0].close()
        self._session = None

    def _at(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._access.resolve(self._access.connection.path), path))

    def _look(self, client: paramiko.SFTPClient, path: str) -> FolderEntry | None:
        with suppress(FileNotFoundError):
            return _listed(posixpath.basename(path), client.stat(self._at(path)))
        return None

    def _do(self, failure: str, work: Callable[[paramiko.SFTPClient], T]) -> T:
        access = self._access

        def once() -> T:
            self._session = transport, client = self._session or log_in(access)
            try:
                return work(client)
            except UnicodeDecodeError:
                raise access.error(f"{failure}: a name in it is not UTF-8", "Rename that file.") from None
            except (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError) as error:
                if is_disk_full(error):
                    raise
                channel = client.get_channel()
                is_alive = transport.is_active() and channel is not None and not channel.closed
                if is_alive and isinstance(error, OSError) and not isinstance(error, TimeoutError | ConnectionError):
                    words = {errno.ENOENT: "it is not there", errno.EACCES: "the user may not"}
                    refusal = access.error(f"{failure}: {words.get(error.errno or 0, 'the server refuses')}")
                    raise UnreadablePath(refusal.reason) from None
                self.close()
                raise access.transient_error(f"{failure}: the server hung up or fell silent", said=error) from None

        with access.redacting_errors():
            return access.retry(once)


def _quietly(work: Callable[..., None], *arguments: object) -> None:
    with suppress(OSError, EOFError, paramiko.SSHException):
        work(*arguments)


def _listed(name: str, entry: paramiko.SFTPAttributes) -> FolderEntry | None:
    mode, modified = entry.st_mode or 0, int(entry.st_mtime or 0)
    if stat.S_IFMT(mode) not in (0, stat.S_IFREG, stat.S_IFDIR):
        return None
    return FolderEntry(name, stat.S_ISDIR(mode), entry.st_size or 0, modified * 10**9, str(modified))


open_folder = SftpFolder
