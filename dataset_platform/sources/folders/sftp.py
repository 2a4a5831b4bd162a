"""A folder on an SFTP server."""

import errno
import posixpath
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import paramiko

from dataset_platform.config.connections import SftpConnection
from dataset_platform.errors import is_disk_full
from dataset_platform.sources.access import ConnectionContext
from dataset_platform.sources.folders.folder import FolderEntry, UnreadablePath, describe_folder
from dataset_platform.sources.folders.sftp_login import log_in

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
