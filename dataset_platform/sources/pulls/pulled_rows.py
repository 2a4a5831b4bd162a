"""A finished pull, as a load takes it in."""

from functools import cached_property
from pathlib import Path

from dataset_platform.config.models.source import Format
from dataset_platform.readers.byte_source import ByteSource, byte_sources
from dataset_platform.sources.files.source_file import printable_name, sha256_of, stamp_of


class PulledRows:
    """The Parquet file of a pull, fresh from a `RowWriter` or kept as an original. It implements `Loadable`."""

    def __init__(self, path: Path, name: str, place: str | None) -> None:
        """`name` is that of the table or endpoint, and `place` names the connection."""
        status = path.stat()
        self.path = path
        self.name = printable_name(name)
        self.place = place
        self.size = status.st_size
        self.stamp = stamp_of(status)

    @cached_property
    def sha256(self) -> str:
        return sha256_of(self.path, self.size)

    @property
    def original_path(self) -> Path:
        return self.path

    def contents(self, settings: Format) -> list[ByteSource]:
        return byte_sources(self.path, settings, self.name, is_pull=True)
