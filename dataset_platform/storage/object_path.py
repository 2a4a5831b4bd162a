"""A path in S3 or Azure, with the part of pathlib's interface that the lake uses.

It is a Path so that one code serves every storage. It cannot be handed to the operating system or to a library:
storage/moving.py and store/delta/data_files.py have what they would do.
"""

import errno
import io
import os
import stat
import tempfile
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path, PosixPath
from typing import IO, Any, Self

from dataset_platform.storage.bucket import Bucket, bucket_at, bucket_of

PIECE = 8 * 2**20
CONDITIONAL_PUT_PAUSES = (0.1, 0.2, 0.5, 1, 2, 4, 8, 8, 8)
"""Seconds between the attempts of a conditional put that the store neither took nor refused for good."""


class ObjectPath(PosixPath):
    """A folder exists while it holds a file."""

    _listed: os.stat_result | None = None
    e_tag: str | None = None
    """Of a path that came from a listing: the version of the object that was listed."""

    @property
    def bucket(self) -> Bucket:
        return bucket_of(self.parts[1])

    @property
    def key(self) -> str:
        return "/".join(self.parts[2:])

    def __fspath__(self) -> str:
        raise TypeError(f"{self.as_uri()} is not on this machine")

    def as_uri(self) -> str:
        return f"{self.bucket.url}/{self.key}"

    def stat(self, **_: Any) -> os.stat_result:
        if self._listed:
            return self._listed
        with self.bucket.asking() as store:
            return _status(store.head(self.key))

    def is_file(self, **_: Any) -> bool:
        try:
            return stat.S_ISREG(self.stat().st_mode)
        except FileNotFoundError:
            return False

    def is_dir(self, **_: Any) -> bool:
        return stat.S_ISDIR(self._listed.st_mode) if self._listed else next(self.files(), None) is not None

    def exists(self, **_: Any) -> bool:
        return self.is_file() or self.is_dir()

    def mkdir(self, mode: int = 0, parents: bool = False, exist_ok: bool = False) -> None:
        pass

    def iterdir(self) -> Generator[Self, None, None]:
        with self.bucket.asking() as store:
            found = store.list_with_delimiter(self.key or None)
        folder = os.stat_result((stat.S_IFDIR, *[0] * 9))
        yield from (self._at(prefix, folder) for prefix in found["common_prefixes"])
        yield from (self._listed_file(meta) for meta in found["objects"] if meta["path"] != self.key)

    def files(self) -> Iterator[Self]:
        """All that lie below it, at any depth."""
        with self.bucket.asking() as store:
            for page in store.list(self.key or None):
                yield from (self._listed_file(meta) for meta in page)

    def glob(self, pattern: str, **_: Any) -> Generator[Self, None, None]:
        first, _slash, rest = pattern.partition("/")
        for path in self.iterdir():
            if not fnmatchcase(path.name, first):
                continue
            if rest:
                yield from path.glob(rest)
            elif not path.is_dir() or any(path.files()):  # some stores go on listing a folder that was emptied
                yield path

    def rglob(self, pattern: str, **_: Any) -> Generator[Self, None, None]:
        return (path for path in self.files() if fnmatchcase(path.name, pattern))

    def read_bytes(self) -> bytes:
        with self.bucket.asking() as store:
            return bytes(store.get(self.key).bytes())

    def read_text(self, encoding: str | None = None, errors: str | None = None, **_: Any) -> str:
        return self.read_bytes().decode(encoding or "utf-8", errors or "strict")

    def write_bytes(self, data: Any) -> int:
        with self.bucket.asking() as store:
            store.put(self.key, data)
        return len(data)

    def put_if(self, data: bytes, e_tag: str | None) -> str:
        """Write if the object still has that ETag or, without one, does not exist. Returns the new ETag.

        Of racing callers one succeeds, and the others get FileExistsError. An error does not prove that the put failed:
        its answer may have been lost, and S3 answers 409 while another put is under way. So the object itself decides.
        """
        from obstore.exceptions import PermissionDeniedError, UnauthenticatedError

        pauses = iter(CONDITIONAL_PUT_PAUSES)
        while True:
            try:
                with self.bucket.asking() as store:
                    return str(store.put(self.key, data, mode={"e_tag": e_tag} if e_tag else "create")["e_tag"])
            except OSError as error:
                if isinstance(error.__context__, PermissionDeniedError | UnauthenticatedError):
                    raise
                failure = error
            stored, stored_e_tag = self.read_with_e_tag()
            if stored_e_tag and stored == data:
                return stored_e_tag
            if stored_e_tag != e_tag:
                raise FileExistsError(errno.EEXIST, "Another writer came first")
            if (pause := next(pauses, None)) is None:
                raise OSError(errno.EIO, failure.strerror)
            time.sleep(pause)

    def read_with_e_tag(self) -> tuple[bytes | None, str | None]:
        with suppress(FileNotFoundError), self.bucket.asking() as store:
            found = store.get(self.key)
            e_tag = found.meta["e_tag"]
            return bytes(found.bytes()), e_tag
        return None, None

    def touch(self, mode: int = 0, exist_ok: bool = True) -> None:
        self.write_bytes(b"")

    def unlink(self, missing_ok: bool = False) -> None:
        with suppress(FileNotFoundError), self.bucket.asking() as store:
            store.delete(self.key)

    def open(self, mode: str = "r", *_: Any, **__: Any) -> Any:
        """It is read whole. What is written appears whole, when the `with` block ends."""
        if "r" in mode:
            return io.BytesIO(self.read_bytes()) if "b" in mode else io.StringIO(self.read_text())
        return self._uploading()

    def download(self, target: Path) -> None:
        with self.bucket.asking() as store, target.open("wb") as file:
            file.writelines(store.get(self.key).stream(PIECE))

    def upload(self, source: Path) -> None:
        with self.bucket.asking() as store:
            store.put(self.key, source, chunk_size=PIECE * 2, max_concurrency=4)

    @contextmanager
    def _uploading(self) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as file:
            yield file
            file.flush()
            file.seek(0)
            with self.bucket.asking() as store:
                store.put(self.key, file, chunk_size=PIECE * 2, max_concurrency=4)

    def _listed_file(self, meta: Mapping[str, Any]) -> Self:
        path = self._at(meta["path"], _status(meta))
        path.e_tag = meta["e_tag"]
        return path

    def _at(self, key: str, status: os.stat_result) -> Self:
        path = type(self)("/", self.parts[1], key)
        path._listed = status
        return path


def object_path(url: str, settings: Mapping[str, str]) -> ObjectPath:
    scheme, _, rest = url.partition("://")
    name, _, key = rest.partition("/")
    return ObjectPath("/", bucket_at(f"{scheme}://{name}", settings).token, key.strip("/"))


def _status(meta: Mapping[str, Any]) -> os.stat_result:
    modified = meta["last_modified"].timestamp()
    nanoseconds = {"st_mtime_ns": int(modified * 1e9), "st_ctime_ns": int(modified * 1e9)}
    return os.stat_result((stat.S_IFREG, 0, 0, 1, 0, 0, meta["size"], modified, modified, modified), nanoseconds)
