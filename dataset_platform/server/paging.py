"""Keeps the pages of one read to one version of a table. The server stores nothing: a next link's token says it all.

A token is signed, or a caller could ask for any old version, with the rows that were undone or deleted since.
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

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.server.limits import HEAVY_WORK
from dataset_platform.store.delta import delta_log
from dataset_platform.store.snapshot import Snapshot

LINK_MINUTES = 30
READ_HOURS = 6
_VERSION_GONE = "The version of the table that this read began with has been cleaned up or erased."


@dataclass(frozen=True)
class PinnedVersion:
    table_id: str
    version: int
    started_at: float


@dataclass(frozen=True)
class PageTokens:
    """Those of one key for one kind of read. `context` is whatever else must stay as it was."""

    seal: str
    context: Sequence[str | None]

    def issue(self, pin: PinnedVersion, place: Sequence[int | None]) -> str:
        body = base64.urlsafe_b64encode(json.dumps([astuple(pin), place, time.time()]).encode()).decode().rstrip("=")
        return f"{body}.{self._signature(body)}"

    def redeem(self, token: str) -> tuple[PinnedVersion, list[Any]] | None:
        """None for one that was not issued."""
        body, _, signature = token.partition(".")
        if not token.isascii() or not hmac.compare_digest(signature, self._signature(body)):
            return None
        pinned, place, issued_at = json.loads(base64.urlsafe_b64decode(body + "=="))
        pin = PinnedVersion(*pinned)
        if time.time() > min(issued_at + LINK_MINUTES * 60, pin.started_at + READ_HOURS * 3600):
            raise _gone(f"A next link lasts {LINK_MINUTES} minutes, and a whole read {READ_HOURS} hours.")
        return pin, place

    def _signature(self, body: str) -> str:
        return hmac.new(self.seal.encode(), json.dumps([body, *self.context]).encode(), "sha256").hexdigest()[:32]


@contextmanager
def pinned_table(dataset: DatasetSpec, pin: PinnedVersion | None) -> Iterator[tuple[Snapshot, PinnedVersion]]:
    """Without a pin, the latest version. Its rows must be read inside the block."""
    folder = dataset.table_folder
    try:
        if pin and pin.version not in delta_log.available_versions(folder):
            raise _gone(_VERSION_GONE)
        snapshot = Snapshot(folder, pin.version if pin else None)
        if pin and snapshot.table_id != pin.table_id:
            raise _gone(_VERSION_GONE)
        with HEAVY_WORK:
            yield snapshot, pin or PinnedVersion(snapshot.table_id, snapshot.version, time.time())
    except (PlatformError, OSError):
        # A clean-up deletes data files first and the log last, and another tool's leaves the log.
        if pin and pin.version != Snapshot(folder).version:
            raise _gone(_VERSION_GONE) from None
        raise


def _gone(reason: str) -> HTTPException:
    return HTTPException(410, f"{reason} Read again from the first page.")
