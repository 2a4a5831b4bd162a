"""Turns libraries that write to a file, such as zipfile and PyArrow, into streams of byte chunks."""

import io
import stat
import time
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple


class StreamBuffer(io.RawIOBase):
    """A write-only file that cannot seek. It keeps the written bytes only until they are taken."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        chunk = bytes(data)
        self._chunks.append(chunk)
        return len(chunk)

    def take(self) -> bytes:
        """The bytes written since the last call."""
        data = b"".join(self._chunks)
        self._chunks.clear()
        return data


class ZipMember(NamedTuple):
    """A file to put into a ZIP archive."""

    name: str
    chunks: Iterable[bytes]
    size: int | None = None
    """With a known size, ZIP64 is used only if it is needed."""


def zip_stream(members: Iterable[ZipMember]) -> Iterator[bytes]:
    """A ZIP archive of the members, written while they are read."""
    buffer = StreamBuffer()
    with zipfile.ZipFile(buffer, "w") as archive:
        for member in members:
            entry = zipfile.ZipInfo(member.name, time.localtime()[:6])
            entry.compress_type = zipfile.ZIP_DEFLATED
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            entry.file_size = member.size or 0
            with archive.open(entry, "w", force_zip64=member.size is None) as file:
                for chunk in member.chunks:
                    file.write(chunk)
                    yield buffer.take()
    yield buffer.take()
