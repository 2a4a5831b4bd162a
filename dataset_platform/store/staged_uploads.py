"""Files that were sent to the site and wait to be confirmed. They lie in the lake, which all server processes share.

Each upload has a folder `_uploads/<time>-<sender>-<random>/`. Its name alone tells when it expires and whose it is.
"""

import re
import secrets
import time
from collections.abc import Sequence
from pathlib import Path
from shutil import copyfileobj

from pydantic import BaseModel

from dataset_platform.config.models.modes import ModeName
from dataset_platform.errors import ConfigError
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.ledger.fingerprints import digest
from dataset_platform.store.ledger.ledger import FileOptions

UPLOADS_FOLDER = "_uploads"
LIFETIME_SECONDS = 3600
MAX_PER_SENDER = 5
"""A further upload takes the place of its sender's oldest."""
MAX_TOTAL_UPLOADS = 20
"""All waiting files together may be this many times as large as one upload may be."""
_ID = re.compile(r"(?P<time>[0-9]{13})-(?P<sender>[0-9a-f]{16})-[0-9a-f]{16}")
_SETTINGS = "upload.json"


class StagedFile(BaseModel):
    """One file of an upload, with what its sender has chosen for it."""

    number: int
    """Its name in the upload's folder."""
    name: str
    options: FileOptions = FileOptions()


class StagedUpload(BaseModel):
    """An upload's files, in the order in which they load, and its settings."""

    id: str
    dataset: str
    files: list[StagedFile]
    mode: ModeName | None = None
    force: bool = False
    """Load files that were loaded before, or are out of order."""

    @property
    def revision(self) -> str:
        """Changes with every setting."""
        return digest(self.model_dump_json())

    @property
    def is_correction(self) -> bool:
        return self.files[0].options.correction is not None

    def folder(self, lake: StoragePath) -> StoragePath:
        return lake / UPLOADS_FOLDER / self.id

    def save(self, lake: StoragePath) -> None:
        folder = self.folder(lake)
        (folder / _SETTINGS).write_atomically(self.model_dump_json().encode(), folder)

    def local_files(self, lake: StoragePath, scratch: Path) -> list[Path]:
        """The files on this machine, under the names that they were sent with."""
        paths = []
        for file in self.files:
            folder = scratch / str(file.number)
            folder.mkdir()
            paths.append(folder / file.name)
            paths[-1].symlink_to((self.folder(lake) / str(file.number)).local_copy(scratch))
        return paths

    def delete_files(self, lake: StoragePath) -> None:
        for file in self.files:
            (self.folder(lake) / str(file.number)).unlink()


def stage_upload(
    lake: StoragePath, sender: str, dataset_id: str, paths: Sequence[Path], *, max_bytes: int
) -> StagedUpload:
    """Copy the files into the lake. `max_bytes` is the limit for one upload. Raises ConfigError if it is full."""
    delete_uploads(lake, only_expired=True)
    own_ids = [upload_id for upload_id in _stored_ids(lake) if _is_sent_by(upload_id, sender)]
    for upload_id in own_ids[: 1 - MAX_PER_SENDER]:
        (lake / UPLOADS_FOLDER / upload_id).remove_folder()
    size = sum(path.stat().st_size for path in paths)
    if size + _stored_bytes(lake) > MAX_TOTAL_UPLOADS * max_bytes:
        raise ConfigError("Too many files are waiting to be confirmed. Try again later.")

    upload = StagedUpload(
        id=f"{time.time_ns() // 10**6}-{digest(sender)}-{secrets.token_hex(8)}",
        dataset=dataset_id,
        files=[StagedFile(number=number, name=path.name) for number, path in enumerate(paths)],
    )
    folder = upload.folder(lake)
    folder.mkdir()
    for number, path in enumerate(paths):
        with path.open("rb") as source, (folder / str(number)).open_new() as target:
            copyfileobj(source, target)
    upload.save(lake)
    return upload


def find_upload(lake: StoragePath, sender: str, dataset_id: str, upload_id: str) -> StagedUpload | None:
    """None if it has expired or was deleted, or is another sender's or another dataset's."""
    if not _is_sent_by(upload_id, sender):
        return None
    folder = lake / UPLOADS_FOLDER / upload_id
    if _has_expired(upload_id):
        folder.remove_folder()
        return None
    try:
        upload = StagedUpload.model_validate_json((folder / _SETTINGS).read_bytes())
    except FileNotFoundError:
        return None
    return upload if upload.dataset == dataset_id else None


def delete_uploads(lake: StoragePath, *, only_expired: bool = False) -> None:
    """Of all datasets. An erasure cannot search them, since it is not yet settled how they are read."""
    for upload_id in _stored_ids(lake):
        if not only_expired or _has_expired(upload_id):
            (lake / UPLOADS_FOLDER / upload_id).remove_folder()


def _stored_ids(lake: StoragePath) -> list[str]:
    """Oldest first."""
    return sorted(path.name for path in (lake / UPLOADS_FOLDER).glob("*") if _ID.fullmatch(path.name))


def _stored_bytes(lake: StoragePath) -> int:
    total = 0
    for path in (lake / UPLOADS_FOLDER).list_files():
        try:
            total += path.stat().size
        except FileNotFoundError:  # it was confirmed meanwhile
            continue
    return total


def _is_sent_by(upload_id: str, sender: str) -> bool:
    match = _ID.fullmatch(upload_id)
    return match is not None and match["sender"] == digest(sender)


def _has_expired(upload_id: str) -> bool:
    return int(upload_id.partition("-")[0]) / 1000 + LIFETIME_SECONDS < time.time()
