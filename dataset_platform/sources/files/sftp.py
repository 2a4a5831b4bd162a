"""A folder on an SFTP server. No credential is sent before the server's host key has been verified."""

import errno
import io
import logging
import posixpath
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from stat import S_IFDIR, S_IFMT, S_IFREG, S_ISDIR, S_ISLNK
from typing import TypeVar

import paramiko
from paramiko.common import cMSG_SERVICE_REQUEST

from dataset_platform import log
from dataset_platform.config.models.connections.files import SftpConnection
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import is_disk_full
from dataset_platform.sources.files.folder import FolderEntry, describe_folder, unreadable_path

T = TypeVar("T")

KEEPALIVE_SECONDS = 30
DOWNLOAD_CHUNK_BYTES = 4 * 2**20
"""How much is requested at once, and so the most that waits in memory."""
_PROTOCOL_ERRORS = (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError)
_CAUSES = {errno.ENOENT: "it does not exist", errno.EACCES: "permission denied"}

SftpContext = ConnectionContext[SftpConnection]


class SftpFolder:
    """A `Folder` over paramiko. It logs in on first use, and again when the session breaks."""

    shows_partial_files = True

    def __init__(self, context: SftpContext) -> None:
        self._context = context
        self._session: tuple[paramiko.Transport, paramiko.SFTPClient] | None = None

    def entries(self, path: str, *, recursive: bool = False) -> list[FolderEntry]:
        """Links to files are listed as those files. Links to folders are left out."""

        def list_entries(client: paramiko.SFTPClient) -> list[FolderEntry]:
            entries = []
            for attributes in client.listdir_attr(self._server_path(path)):
                if S_ISLNK(attributes.st_mode or 0):
                    target = self._stat(client, posixpath.join(path, attributes.filename))
                    entry = replace(target, is_link=True) if target and not target.is_folder else None
                else:
                    entry = _to_entry(attributes.filename, attributes)
                if entry and "/" not in entry.name:  # a name must not lead out of the folder
                    entries.append(entry)
            return entries

        return self._run(f"its {describe_folder(path)} cannot be listed", list_entries)

    def names(self, path: str) -> list[str]:
        failure = f"its {describe_folder(path)} cannot be listed"
        return self._run(failure, lambda client: client.listdir(self._server_path(path)))

    def stat(self, path: str) -> FolderEntry | None:
        return self._run(f"{path} cannot be inspected", lambda client: self._stat(client, path))

    def real_path(self, server_path: str) -> str:
        return self._run("a path cannot be resolved", lambda client: client.normalize(server_path))

    def download(self, path: str, target: Path, max_bytes: int | None = None) -> None:
        def copy(client: paramiko.SFTPClient) -> None:
            with client.open(self._server_path(path), "rb") as remote, target.open("wb") as local:
                # paramiko prefetches in a thread, which would print a traceback. The read itself fails too.
                remote._prefetch_thread = partial(_run_quietly, remote._prefetch_thread)  # type: ignore[attr-defined]
                size = max_bytes or remote.stat().st_size or 0
                for start in range(0, size, DOWNLOAD_CHUNK_BYTES):
                    local.writelines(remote.readv([(start, min(DOWNLOAD_CHUNK_BYTES, size - start))]))

        self._run(f"{path} cannot be downloaded", copy)

    def move(self, path: str, target: str) -> None:
        def rename(client: paramiko.SFTPClient) -> None:
            parts = target.split("/")
            for length in range(1, len(parts)):
                parent = "/".join(parts[:length])
                if self._stat(client, parent) is None:
                    client.mkdir(self._server_path(parent))
            client.rename(self._server_path(path), self._server_path(target))  # unlike posix_rename, never overwrites

        self._run(f"{path} cannot be moved", rename)

    def delete(self, path: str) -> None:
        self._run(f"{path} cannot be deleted", lambda client: client.remove(self._server_path(path)))

    def close(self) -> None:
        if self._session:
            transport, _ = self._session
            transport.close()
        self._session = None

    def _server_path(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._context.resolve(self._context.connection.path), path))

    def _stat(self, client: paramiko.SFTPClient, path: str) -> FolderEntry | None:
        try:
            return _to_entry(posixpath.basename(path), client.stat(self._server_path(path)))
        except FileNotFoundError:
            return None

    def _run(self, failure: str, operation: Callable[[paramiko.SFTPClient], T]) -> T:
        """Run an operation with retries. `failure` says what could not be done."""
        with self._context.redacting_errors():
            return self._context.retry(lambda: self._run_once(failure, operation))

    def _run_once(self, failure: str, operation: Callable[[paramiko.SFTPClient], T]) -> T:
        context = self._context
        if self._session is None:
            with log.step("log in to SFTP", connection=context.name):
                self._session = _log_in(context)
        transport, client = self._session
        try:
            return operation(client)
        except UnicodeDecodeError:
            raise context.error(f"{failure}: a name in it is not UTF-8", "Rename that file.") from None
        except _PROTOCOL_ERRORS as error:
            if is_disk_full(error):
                raise
            channel = client.get_channel()
            is_connected = transport.is_active() and channel is not None and not channel.closed
            if is_connected and isinstance(error, OSError) and not isinstance(error, TimeoutError | ConnectionError):
                raise unreadable_path(context, failure, _CAUSES.get(error.errno or 0, "the server refuses")) from None
            self.close()
            reason = f"{failure}: the server closed the connection or timed out"
            raise context.transient_error(reason, detail=error) from None


def _to_entry(name: str, attributes: paramiko.SFTPAttributes) -> FolderEntry | None:
    """The entry of a file or a folder, and otherwise None. Some servers give no type, which counts as a file."""
    mode = attributes.st_mode or 0
    if S_IFMT(mode) not in (0, S_IFREG, S_IFDIR):
        return None
    modified_seconds = int(attributes.st_mtime or 0)
    return FolderEntry(
        name,
        is_folder=S_ISDIR(mode),
        size=attributes.st_size or 0,
        modified_ns=modified_seconds * 10**9,
        version=str(modified_seconds),
    )


def _run_quietly(function: Callable[..., None], *arguments: object) -> None:
    with suppress(OSError, EOFError, paramiko.SSHException):
        function(*arguments)


class _Transport(paramiko.Transport):
    """Requests the login service once. paramiko does so before each login method, and strict servers then hang up.

    paramiko's own ServiceRequestingTransport can miss a quick answer, and then times out.
    """

    _has_requested_service = False

    def _send_message(self, data: paramiko.Message) -> None:
        if data.asbytes()[:1] == cMSG_SERVICE_REQUEST:
            if self._has_requested_service:
                # The server's earlier answer, on which the handler sends its credentials.
                acceptance = paramiko.Message(data.asbytes()[1:])
                self.auth_handler._parse_service_accept(acceptance)  # type: ignore[union-attr]
                return
            self._has_requested_service = True
        super()._send_message(data)  # type: ignore[misc]


def _log_in(context: SftpContext) -> tuple[paramiko.Transport, paramiko.SFTPClient]:
    """Connect, verify the host key, authenticate, and open the SFTP channel."""
    paramiko_logger = logging.getLogger("paramiko")
    if not paramiko_logger.handlers:
        paramiko_logger.addHandler(logging.NullHandler())  # or Python prints paramiko's tracebacks

    host = context.resolve(context.connection.host)
    trusted_keys = _trusted_host_keys(context)
    private_key = _private_key(context)
    check_host = f"Check {context.setting_name('host')} and its port."
    try:
        transport = _Transport(socket.create_connection((host, context.connection.port), context.timeout))
    except OSError as error:
        reason = f"the server cannot be reached: {error.strerror or 'no answer'}"
        raise context.transient_error(reason, check_host) from None
    try:
        transport.banner_timeout = context.timeout
        transport.auth_timeout = context.timeout
        transport.channel_timeout = context.timeout
        _verify_host_key(context, transport, trusted_keys)
        _authenticate(context, transport, private_key)
        channel = transport.open_session(timeout=context.timeout)
        channel.settimeout(context.timeout)
        channel.invoke_subsystem("sftp")
        transport.set_keepalive(KEEPALIVE_SECONDS)
        return transport, paramiko.SFTPClient(channel)
    except BaseException as error:
        transport.close()
        if isinstance(error, paramiko.ssh_exception.IncompatiblePeer):
            fix = "SHA-1 and DSA are not offered: the server needs newer ones."
            raise context.error("the server has no algorithm in common with this client", fix, error) from None
        if isinstance(error, _PROTOCOL_ERRORS):
            reason = "the server does not speak SFTP, closed the connection or timed out"
            raise context.transient_error(reason, check_host, error) from None
        raise


def _trusted_host_keys(context: SftpContext) -> list[str]:
    """The keys in host_key, or else in known_hosts. Each is "TYPE BASE64" or a SHA256 fingerprint."""
    connection = context.connection
    if connection.host_key:
        words = context.resolve(connection.host_key).split()
        keys = [" ".join(words[n : n + 2]) for n, word in enumerate(words) if word.startswith(("ssh-", "ecdsa-"))]
        fingerprints = [word for word in words if word.startswith("SHA256:")]
        return keys + fingerprints
    host = context.resolve(connection.host)
    known_hosts = _read_known_hosts(context.resolve_path(connection.known_hosts))
    known_keys = known_hosts.lookup(host if connection.port == 22 else f"[{host}]:{connection.port}")
    return [_key_line(key) for key in known_keys.values()] if known_keys else []


def _read_known_hosts(path: Path) -> paramiko.HostKeys:
    """Unlike paramiko's own loader, skip the lines that it cannot parse."""
    known_hosts = paramiko.HostKeys()
    try:
        lines = path.read_text("latin-1").splitlines()
    except OSError:
        return known_hosts
    for line in lines:
        if line.startswith(("#", "@")):
            continue
        with suppress(paramiko.SSHException, paramiko.hostkeys.InvalidHostKey):
            if entry := paramiko.hostkeys.HostKeyEntry.from_line(line):
                for hostname in entry.hostnames:
                    known_hosts.add(hostname, entry.key.get_name(), entry.key)
    return known_hosts


def _key_line(key: paramiko.PKey) -> str:
    return f"{key.get_name()} {key.get_base64()}"


def _verify_host_key(context: SftpContext, transport: paramiko.Transport, trusted_keys: list[str]) -> None:
    """Start the key exchange, and fail unless the server presents a trusted key."""
    # A server has keys of several types, and presents the first that the client asks for.
    trusted_types = tuple(key.split()[0].replace("ssh-rsa", "rsa-") for key in trusted_keys)
    options = transport.get_security_options()
    options.key_types = sorted(options.key_types, key=lambda key_type: not key_type.startswith(trusted_types))
    transport.start_client(timeout=context.timeout)

    key = transport.get_remote_server_key()
    if _key_line(key) in trusted_keys or key.fingerprint in trusted_keys:
        return
    subject = f"the server's host key is {key.fingerprint} ({key.get_name()})"
    setting = context.setting_name("host_key")
    if trusted_keys:
        fix = f"Only if its owner confirms the new key, change {setting}."
        raise context.error(f"{subject}, which is not the trusted one", fix)
    fix = f"Ask its owner whether that is right, then set {setting} to that fingerprint."
    raise context.error(f"{subject}, which is unknown", fix)


def _private_key(context: SftpContext) -> paramiko.PKey | None:
    if not (context.connection.private_key or context.connection.private_key_file):
        return None
    text = context.private_key_text()
    passphrase = context.resolve_optional(context.connection.passphrase)
    for key_class in (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey):
        with suppress(paramiko.SSHException, ValueError, IndexError):
            return key_class.from_private_key(io.StringIO(text), passphrase)
    fix = f"It must be Ed25519, ECDSA or RSA, as ssh-keygen writes it. Check {context.setting_name('passphrase')} too."
    raise context.error("its private key cannot be read", fix)


def _authenticate(context: SftpContext, transport: paramiko.Transport, private_key: paramiko.PKey | None) -> None:
    """Try the key and then the password. Some servers require both."""
    user = context.resolve(context.connection.user)
    password = context.resolve_optional(context.connection.password)
    if private_key:
        with suppress(paramiko.AuthenticationException):
            transport.auth_publickey(user, private_key)
    if password and not transport.is_authenticated():
        with suppress(paramiko.AuthenticationException):
            transport.auth_password(user, password)
    if not transport.is_authenticated():
        fix = f"Check {context.setting_name('user')}, and its password or key."
        raise context.error("the server refused the login", fix)
