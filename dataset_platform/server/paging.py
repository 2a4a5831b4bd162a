"""Keeps all pages of one read on one version of a table. The server stores nothing: a next link's token has it all.

A token is signed. Otherwise a client could ask for any old version, with the rows that were undone or deleted since.
"""

import base64
import hmac
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from typing import Any

from fastapi import HTTPException

from dataset_platform import api
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.server.limits import HEAVY_WORK
from dataset_platform.store.snapshot import Snapshot

PAGE_BYTES = 16 * 2**20
"""A page ends with the row that reaches this size."""
MAX_LINK_MINUTES = 30
MAX_READ_HOURS = 6
_VERSION_GONE = "The version of the table that this read began with has been cleaned up or erased."


@dataclass(frozen=True)
class PinnedVersion:
    """The table version that a read's first page saw, and when."""

    table_id: str
    version: int
    started_at: float


@dataclass(frozen=True)
class PageTokens:
    """Issues and verifies the tokens of one key for one kind of read."""

    seal: str
    """The key's signing secret."""
    context: Sequence[str | None]
    """Whatever must stay the same from page to page, such as the dataset and the filter. It is signed too."""

    def issue(self, pinned: PinnedVersion, position: Sequence[int | None]) -> str:
        content = json.dumps([astuple(pinned), position, time.time()])
        body = base64.urlsafe_b64encode(content.encode()).decode().rstrip("=")
        return f"{body}.{self._signature(body)}"

    def redeem(self, token: str) -> tuple[PinnedVersion, list[Any]] | None:
        """What the token was issued for, or None if it is not genuine. An expired one raises a 410."""
        body, _, signature = token.partition(".")
        if not token.isascii() or not hmac.compare_digest(signature, self._signature(body)):
            return None
        pinned_fields, position, issued_at = json.loads(base64.urlsafe_b64decode(body + "=="))
        pinned = PinnedVersion(*pinned_fields)
        if time.time() > min(issued_at + MAX_LINK_MINUTES * 60, pinned.started_at + MAX_READ_HOURS * 3600):
            raise _gone(f"A next link lasts {MAX_LINK_MINUTES} minutes, and a whole read {MAX_READ_HOURS} hours.")
        return pinned, position

    def _signature(self, body: str) -> str:
        return hmac.new(self.seal.encode(), json.dumps([body, *self.context]).encode(), "sha256").hexdigest()[:32]


@contextmanager
def pinned_table(dataset: DatasetSpec, pinned: PinnedVersion | None) -> Iterator[tuple[Snapshot, PinnedVersion]]:
    """The pinned version of the table or, for a first page, the latest. Read its rows inside the block."""
    try:
        snapshot = api.reading.snapshot(dataset) if pinned is None else _open_pinned(dataset, pinned)
        with HEAVY_WORK:
            yield snapshot, pinned or PinnedVersion(snapshot.table_id, snapshot.version, time.time())
    except (PlatformError, OSError):
        # A version may be in the log without its data files: a clean-up deletes those first.
        if pinned and pinned.version != api.reading.snapshot(dataset).version:
            raise _gone(_VERSION_GONE) from None
        raise


def _open_pinned(dataset: DatasetSpec, pinned: PinnedVersion) -> Snapshot:
    snapshot = api.reading.snapshot_at(dataset, pinned.version)
    if snapshot is None or snapshot.table_id != pinned.table_id:
        raise _gone(_VERSION_GONE)
    return snapshot


def _gone(reason: str) -> HTTPException:
    return HTTPException(410, f"{reason} Read again from the first page.")
