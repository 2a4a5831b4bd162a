"""Lets a library that writes to a file feed a stream.

A ZIP archive as a stream.
"""

import io
import stat
import time
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple


class StreamBuffer(io.RawIOBase):
    """A file that cannot seek, and keeps only what has not been taken yet."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._chunks.append(bytes(data))
        return len(self._chunks[-1])

    def take(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)


class ZipMember(NamedTuple):
    name: str
    chunks: Iterable[bytes]
    size: int | None = None
    """With a known size, ZIP64 is used only if it is needed."""


def zip_stream(members: Iterable[ZipMember]) -> Iterator[bytes]:
    outflow = StreamBuffer()
    with zipfile.ZipFile(outflow, "w") as archive:
        for member in members:
            entry = zipfile.ZipInfo(member.name, time.localtime()[:6])
            entry.compress_type = zipfile.ZIP_DEFLATED
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            entry.file_size = member.size or 0
            with archive.open(entry, "w", force_zip64=member.size is None) as file:
                for chunk in member.chunks:
                    file.write(chunk)
                    yield outflow.take()
    yield outflow.take()
