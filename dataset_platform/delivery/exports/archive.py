"""A ZIP archive as a stream."""

import stat
import time
import zipfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dataset_platform.delivery.exports.outflow import StreamBuffer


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
