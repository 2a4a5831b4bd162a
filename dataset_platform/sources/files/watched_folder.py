"""A connection's folder as one dataset sees it: which files it selects, and what happens to them after a load."""

import posixpath
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from time import monotonic, sleep

from dataset_platform import log
from dataset_platform.config.environment import expand_variables
from dataset_platform.config.file_formats import FILE_FORMATS
from dataset_platform.config.models.source import Format
from dataset_platform.config.project import DatasetSpec
from dataset_platform.connections.context import connection_context, location_fingerprint
from dataset_platform.errors import Finding, Rejected, SourceError
from dataset_platform.sources.files.access_guard import FolderAccessGuard
from dataset_platform.sources.files.folder import Folder, FolderEntry, UnreadablePath, open_folder
from dataset_platform.sources.files.local import LocalFolder
from dataset_platform.sources.files.removal import delete_if_same, finish_pending_deletes, move_if_same
from dataset_platform.sources.files.source_file import LocalFile, SourceFile, is_temporary_name

MAX_WATCH_SECONDS = 5
"""The longest wait between the two listings that show whether files are still changing."""
MAX_DEPTH = 32
SAMPLE_BYTES = 128 * 1024
_LOCATION_KEYS = ("host", "port", "endpoint", "bucket", "account", "container", "path")
"""The connection's settings that are hashed into `origin`. That is stored, so neither they nor their order change."""


class WatchedFolder:
    """Lists the files that a dataset's source selects. Remote files are downloaded to `downloads` when read."""

    def __init__(self, dataset: DatasetSpec, folder: Folder, downloads: Path | None = None) -> None:
        source = dataset.config.files_source
        self.place = f"{source.connection}:{source.path}"
        """The connection and path as the YAML has them. The ledger records it for each file."""
        self._project = dataset.project
        self._source = source
        self._folder = folder
        self._downloads = downloads
        path = posixpath.normpath(expand_variables(source.path, dataset.project.root))
        self._path = "" if path == "." else path
        self._move_to = posixpath.normpath(posixpath.join(self._path, source.move_to))
        self._guard = FolderAccessGuard(dataset, folder, source.connection)
        self._listing: dict[SourceFile, FolderEntry] = {}
        self._listed_at = 0.0

    @cached_property
    def origin(self) -> str:
        """A hash of where the folder really is. Unlike `place`, it follows the connection's settings and variables."""
        connection = self._project.platform.connections[self._source.connection or ""]
        settings = [str(getattr(connection, key, None) or "") for key in _LOCATION_KEYS]
        parts = [posixpath.normpath(expand_variables(setting, self._project.root)) for setting in settings]
        return location_fingerprint([*parts, self._path])

    def files(self) -> list[SourceFile]:
        """List the selected files. The methods below refer to this listing."""
        with log.step("list folder", connection=self._source.connection):
            self._listing = {self._source_file(entry): entry for entry in self._walk()}
        self._listed_at = monotonic()
        return list(self._listing)

    def growing_files(self, files: list[SourceFile]) -> list[SourceFile]:
        """The files that differ in a second listing. Their age is not enough, as the server's clock may be wrong."""
        listed_files = [file for file in files if file in self._listing]
        if not listed_files or not self._folder.shows_partial_files or not self._source.settle_seconds:
            return []
        later = self._list_again()
        return [
            file for file in listed_files if not self._listing[file].is_same_file(later.get(self._listing[file].name))
        ]

    def is_changing(self) -> bool:
        """Whether a second listing has other names."""
        return self._list_again().keys() != {entry.name for entry in self._listing.values()}

    def names(self, subfolder: str) -> list[str]:
        """Every name in a subfolder, whether or not the source selects it."""
        return self._folder.names(self._full_path(subfolder))

    def changed_ns(self, name: str) -> int | None:
        """When a file was last written or, if the folder shows that, renamed. None if it does not exist."""
        entry = self._folder.stat(self._full_path(name))
        return self._source_file(entry).changed_ns if entry else None

    def move_or_delete(self, file: SourceFile, was_loaded: bool) -> None:
        """Apply source.after. A file that has changed stays, and one that never loaded is moved, not deleted."""
        self._project.environment.require("source_files")
        entry = self._listing[file]
        path = self._full_path(entry.name)
        if self._source.after == "delete" and was_loaded:
            delete_if_same(self._folder, path, entry, file.sha256)
        else:
            move_if_same(self._folder, path, posixpath.join(self._move_to, entry.name), entry, file.sha256)

    def _full_path(self, name: str) -> str:
        """From a path below source.path to one below the connection's folder."""
        return posixpath.join(self._path, name).rstrip("/")

    def _list_again(self) -> dict[str, FolderEntry]:
        """A second listing, once settle_seconds have passed since the first."""
        due_at = self._listed_at + min(self._source.settle_seconds, MAX_WATCH_SECONDS)
        sleep(max(0, due_at - monotonic()))
        return {entry.name: entry for entry in self._walk()}

    def _walk(self, subfolder: str = "") -> Iterator[FolderEntry]:
        """The selected files, each named by its path below source.path."""
        source = self._source
        if subfolder.count("/") > MAX_DEPTH:
            raise SourceError(f"Connection {source.connection} has more than {MAX_DEPTH} levels of subfolders.")
        path = self._full_path(subfolder)
        entries = self._folder.entries(path, recursive=source.subfolders)
        deletes = source.after == "delete" and self._project.environment.allows("source_files")
        if deletes and finish_pending_deletes(self._folder, path, entries):
            entries = self._folder.entries(path, recursive=source.subfolders)
        for entry in entries:
            name = posixpath.join(subfolder, entry.name)
            if self._is_excluded(name):
                continue
            if entry.is_folder:
                if source.subfolders:
                    yield from self._walk(name)
            elif fnmatchcase(posixpath.basename(name).lower(), source.pattern.lower()):
                self._guard.check(self._full_path(name), entry)
                yield replace(entry, name=name)

    def _is_excluded(self, name: str) -> bool:
        """Whether a path is temporary, lies where loaded files are moved to, or matches source.exclude."""
        parts = name.lower().split("/")
        if any(is_temporary_name(part) for part in parts):
            return True
        move_to = posixpath.relpath(self._move_to, self._path or ".")
        if self._source.after != "leave" and f"{name}/".startswith(f"{move_to}/"):
            return True
        prefixes = ["/".join(parts[:length]) for length in range(2, len(parts) + 1)]
        patterns = [pattern.lower().rstrip("/") for pattern in self._source.exclude]
        return any(fnmatchcase(text, pattern) for pattern in patterns for text in (*parts, *prefixes))

    def _source_file(self, entry: FolderEntry) -> SourceFile:
        path = self._full_path(entry.name)
        file: SourceFile
        if isinstance(self._folder, LocalFolder):
            file = LocalFile(self._folder.root / path, self.place, entry.name, f"{entry.size}:{entry.version}")
        else:
            file = RemoteFile(self._folder, path, entry, self.place, self._downloads)
        file.origin = self.origin
        return file


@contextmanager
def open_watched_folder(dataset: DatasetSpec, downloads: Path, wanted: bool = True) -> Iterator[WatchedFolder | None]:
    """The dataset's watched folder. None if it has no file connection, or the caller does not want it."""
    connection_name = dataset.config.files_source.connection
    if not wanted or not connection_name:
        yield None
        return
    with closing(open_folder(connection_context(dataset.project, connection_name))) as folder:
        yield WatchedFolder(dataset, folder, downloads)


class RemoteFile(SourceFile):
    """A file on a server. It is downloaded when its `path` is first used."""

    def __init__(
        self, folder: Folder, remote_path: str, entry: FolderEntry, place: str, downloads: Path | None
    ) -> None:
        # Servers show no time of the last change, so the stamp has the modification time twice.
        super().__init__(entry.name, place, f"{entry.size}:{entry.modified_ns}:{entry.modified_ns}:{entry.version}")
        self._folder = folder
        self._remote_path = remote_path
        self._entry = entry
        self._downloads = downloads
        self._has_changed = False

    @cached_property
    def path(self) -> Path:  # type: ignore[override]
        return self.download()

    def download(self, max_bytes: int | None = None) -> Path:
        """Download the file, or its start. Raises Rejected if it is unreadable or has changed since the listing."""
        assert self._downloads is not None
        target = self._downloads / uuid.uuid4().hex
        size = max_bytes or self.size
        try:
            with log.step("download file", bytes=size):
                self._folder.download(self._remote_path, target, max_bytes)
        except UnreadablePath as error:
            self._has_changed = not self.matches_listing()
            self.is_retryable = True
            raise Rejected(Finding(f"cannot be downloaded: {error.cause}")) from None
        if target.stat().st_size != size or not self.matches_listing():
            self._has_changed = True
            raise Rejected(Finding("changed while it was downloaded"))
        return target

    def is_unchanged(self) -> bool:
        return not self._has_changed

    def matches_listing(self) -> bool:
        """Ask the server whether the file is still the one that was listed."""
        try:
            return self._entry.is_same_file(self._folder.stat(self._remote_path))
        except UnreadablePath:  # a store may allow listing a file, but not inspecting it
            return True


def preview_sample(file: RemoteFile, settings: Format) -> SourceFile:
    """A local copy for a preview. Of a large file with one row per line, it has only the first lines."""
    is_delimited = file.name.lower().endswith(FILE_FORMATS["csv"].extensions)
    has_lines = any(file.name.lower().endswith(known.line_extensions) for known in FILE_FORMATS.values())
    line_ends_with_newline_byte = "\n".encode(settings.encoding).endswith(b"\n")
    can_truncate = has_lines and settings.type in (None, "csv", "fixed_width") and line_ends_with_newline_byte
    try:
        if can_truncate and file.size > SAMPLE_BYTES and not settings.pgp:  # a PGP message is checked as a whole
            path = file.download(SAMPLE_BYTES)
            lines = _complete_lines(path.read_bytes(), settings.quote.encode() if is_delimited else b"")
            if b"\n" in lines:  # more than a header
                path.write_bytes(lines + b"\n")
                return LocalFile(path, name=file.name)
        return LocalFile(file.download(), name=file.name)
    except Rejected as rejection:
        raise SourceError(rejection.findings[0].describe(file.name)) from None


def _complete_lines(start: bytes, quote: bytes) -> bytes:
    """Cut at the last line end that is not inside a quoted value."""
    lines = start.rpartition(b"\n")[0]
    while quote and lines.count(quote) % 2:
        lines = lines.rpartition(b"\n")[0]
    return lines
