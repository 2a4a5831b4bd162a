"""A file on a server. It is downloaded when its bytes are first needed.

The folder of a connection, as one dataset uses it.
"""

import posixpath
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from time import monotonic, sleep

from dataset_platform.config.environment import expand_variables
from dataset_platform.config.file_formats import FILE_FORMATS
from dataset_platform.config.models.source import Format
from dataset_platform.config.project import DatasetSpec
from dataset_platform.connections.context import connection_context, location_fingerprint
from dataset_platform.errors import Finding, Rejected, SourceError
from dataset_platform.sources.files.access_guard import FolderAccessGuard
from dataset_platform.sources.files.folder import Folder, FolderEntry, UnreadablePath, open_folder
from dataset_platform.sources.files.local import LocalFolder
from dataset_platform.sources.files.removal import delete_if_same, finish_deletes, move_if_same
from dataset_platform.sources.files.source_file import LocalFile, SourceFile, is_temporary_name

SAMPLE_BYTES = 128 * 1024


class RemoteFile(SourceFile):
    def __init__(self, folder: Folder, key: str, listed: FolderEntry, place: str, downloads: Path | None) -> None:
        times = f"{listed.modified_ns}:{listed.modified_ns}"
        super().__init__(listed.name, place, f"{listed.size}:{times}:{listed.version}")
        self._folder, self._key, self._listed, self._downloads = folder, key, listed, downloads
        self._has_changed = False

    @cached_property
    def path(self) -> Path:  # type: ignore[override]
        return self.download()

    def download(self, most: int | None = None) -> Path:
        assert self._downloads is not None
        target = self._downloads / uuid.uuid4().hex
        try:
            self._folder.download(self._key, target, most)
        except UnreadablePath as refusal:
            self._has_changed, self.is_retryable = not self.matches_listing(), True
            raise Rejected(Finding(f"cannot be downloaded: {refusal.reason.rpartition(': ')[2].rstrip('.')}")) from None
        if target.stat().st_size != (most or self.size) or not self.matches_listing():
            self._has_changed = True
            raise Rejected(Finding("changed while it was downloaded"))
        return target

    def is_unchanged(self) -> bool:
        return not self._has_changed

    def matches_listing(self) -> bool:
        try:
            return self._listed.is_same_file(self._folder.stat(self._key))
        except UnreadablePath:  # a store may show a file in its listing only
            return True


def preview_sample(file: RemoteFile, settings: Format) -> SourceFile:
    """For a preview: the first whole lines, if the file can be read from those alone."""
    is_delimited = file.name.lower().endswith(FILE_FORMATS["csv"].extensions)
    has_lines = is_delimited or file.name.lower().endswith((".jsonl", ".ndjson"))
    is_cut = (
        has_lines and settings.type in (None, "csv", "fixed_width") and "\n".encode(settings.encoding)[-1:] == b"\n"
    )
    try:
        path = file.download(SAMPLE_BYTES if is_cut and file.size > SAMPLE_BYTES else None)
        if path.stat().st_size < file.size:
            start, quote = path.read_bytes().rpartition(b"\n")[0], settings.quote.encode()
            while is_delimited and quote and start.count(quote) % 2:  # it ends inside a value
                start = start.rpartition(b"\n")[0]
            path.write_bytes(start + b"\n")
            path = path if b"\n" in start else file.download()
    except Rejected as rejection:
        raise SourceError(rejection.findings[0].describe(file.name)) from None
    return LocalFile(path, name=file.name)


MAX_WATCH_SECONDS = 5
MAX_DEPTH = 32
_PLACING = ("host", "port", "endpoint", "bucket", "account", "container", "path")


class WatchedFolder:
    def __init__(self, dataset: DatasetSpec, folder: Folder, downloads: Path | None = None) -> None:
        """`downloads` is where files go when they are read."""
        self._source = source = dataset.config.files_source
        self._folder, self._downloads = folder, downloads
        path = posixpath.normpath(expand_variables(source.path, dataset.project.root))
        self._path = "" if path == "." else path
        self._moved_to = posixpath.normpath(posixpath.join(self._path, source.move_to))
        self.place = f"{source.connection}:{source.path}"
        self._project = dataset.project
        self._guard = FolderAccessGuard(dataset, folder, source.connection)
        self._listed: dict[SourceFile, FolderEntry] = {}
        self._listed_at = 0.0

    @cached_property
    def origin(self) -> str:
        """Unlike `place`, it changes with the connection's settings and with a ${NAME}."""
        connection = self._project.platform.connections[self._source.connection or ""]
        parts = [expand_variables(str(getattr(connection, key, None) or ""), self._project.root) for key in _PLACING]
        return location_fingerprint([*map(posixpath.normpath, parts), self._path])

    def files(self) -> list[SourceFile]:
        self._listed = {self._file(listed): listed for listed in self._walk()}
        self._listed_at = monotonic()
        return list(self._listed)

    def growing_files(self, files: list[SourceFile]) -> list[SourceFile]:
        """Those that change while they are watched for a moment. The server's clock may make an upload look old."""
        own = [file for file in files if file in self._listed]
        if not own or not self._folder.shows_partial_files or not self._source.settle_seconds:
            return []
        now = self._a_moment_later()
        return [file for file in own if not self._listed[file].is_same_file(now.get(self._listed[file].name))]

    def is_changing(self) -> bool:
        """Whether files come or go while the folder is watched for a moment."""
        return self._a_moment_later().keys() != {listed.name for listed in self._listed.values()}

    def names(self, inside: str) -> list[str]:
        """Whatever the dataset's settings leave out."""
        return self._folder.names(posixpath.join(self._path, inside).rstrip("/"))

    def changed_ns(self, name: str) -> int | None:
        """When a file was last written or, if the folder tells that, renamed."""
        listed = self._folder.stat(posixpath.join(self._path, name))
        return self._file(listed).changed_ns if listed else None

    def move_or_delete(self, file: SourceFile, was_loaded: bool) -> None:
        """As source.after says. A file that has changed stays, and one that never loaded is moved, not deleted."""
        listed = self._listed[file]
        key = posixpath.join(self._path, listed.name)
        if self._source.after == "delete" and was_loaded:
            delete_if_same(self._folder, key, listed, file.sha256)
        else:
            move_if_same(self._folder, key, posixpath.join(self._moved_to, listed.name), listed, file.sha256)

    def _a_moment_later(self) -> dict[str, FolderEntry]:
        sleep(max(0, self._listed_at + min(self._source.settle_seconds, MAX_WATCH_SECONDS) - monotonic()))
        return {listed.name: listed for listed in self._walk()}

    def _walk(self, inside: str = "") -> Iterator[FolderEntry]:
        source, folder = self._source, posixpath.join(self._path, inside).rstrip("/")
        if inside.count("/") > MAX_DEPTH:
            raise SourceError(f"Connection {source.connection} has more than {MAX_DEPTH} levels of subfolders.")
        entries = self._folder.entries(folder, deep=source.subfolders)
        if source.after == "delete" and finish_deletes(self._folder, folder, entries):
            entries = self._folder.entries(folder, deep=source.subfolders)
        for entry in entries:
            name = posixpath.join(inside, entry.name)
            if self._is_left_out(name):
                continue
            if entry.is_folder and source.subfolders:
                yield from self._walk(name)
            elif not entry.is_folder and fnmatchcase(posixpath.basename(name).lower(), source.pattern.lower()):
                self._guard.check(posixpath.join(self._path, name), entry)
                yield FolderEntry(name, False, entry.size, entry.modified_ns, entry.version)

    def _is_left_out(self, name: str) -> bool:
        parts = name.lower().split("/")
        texts = {*parts, *("/".join(parts[:n]) for n in range(2, len(parts) + 1))}
        is_put_away = f"{name}/".startswith(f"{posixpath.relpath(self._moved_to, self._path or '.')}/")
        return (
            any(map(is_temporary_name, parts))
            or any(fnmatchcase(text, pattern.lower().rstrip("/")) for pattern in self._source.exclude for text in texts)
            or (is_put_away and self._source.after != "leave")
        )

    def _file(self, listed: FolderEntry) -> SourceFile:
        key = posixpath.join(self._path, listed.name)
        file: SourceFile
        if isinstance(self._folder, LocalFolder):
            file = LocalFile(self._folder.root / key, self.place, listed.name, f"{listed.size}:{listed.version}")
        else:
            file = RemoteFile(self._folder, key, listed, self.place, self._downloads)
        file.origin = self.origin
        return file


@contextmanager
def open_watched_folder(dataset: DatasetSpec, downloads: Path, wanted: bool = True) -> Iterator[WatchedFolder | None]:
    """None if the dataset has no connection to take files from."""
    if not wanted or not (name := dataset.config.files_source.connection):
        yield None
        return
    with closing(open_folder(connection_context(dataset.project, name))) as folder:
        yield WatchedFolder(dataset, folder, downloads)
