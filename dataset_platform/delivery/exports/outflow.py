"""Lets a library that writes to a file feed a stream."""

import io
from typing import Any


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
