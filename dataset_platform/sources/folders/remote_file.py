"""A file on a server. It is downloaded when its bytes are first needed."""

import uuid
from functools import cached_property
from pathlib import Path

from dataset_platform.config.source import Format
from dataset_platform.errors import Finding, Rejected, SourceError
from dataset_platform.readers.formats import FILE_FORMATS
from dataset_platform.sources.files import LocalFile, SourceFile
from dataset_platform.sources.folders.folder import Folder, FolderEntry, UnreadablePath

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
