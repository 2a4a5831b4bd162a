"""How much one server process does at once. Together these limits bound its memory."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from fastapi import Depends, HTTPException, Request

from dataset_platform.server.access import Authenticated
from dataset_platform.server.keys import ApiKey
from dataset_platform.server.slots import FairLimiter

STALL_SECONDS = 60.0
"""How long a client may keep the server waiting: for a request, for more of its body, or to take more of an answer."""
CHUNK_BYTES = 64 * 1024
"""The least that a client must send or take in that time, unless less is left."""
HEAVY_WORK = threading.BoundedSemaphore(2)
"""Held by a thread while it reads a page or runs a load. Each uses all cores, so more would only take more memory."""


class ServerLimits:
    """Each kind of call has slots of its own, so that long downloads do not hold up pages or uploads."""

    def __init__(self) -> None:
        self.downloads = FairLimiter("downloads", 8, timeout_seconds=5)
        self.pages = FairLimiter("pages", 8, timeout_seconds=30)
        self.uploads = FairLimiter("uploads", 8, timeout_seconds=10)
        self.scrapes = FairLimiter("scrapes", 2, timeout_seconds=10)
        # A load uses all cores and hundreds of MB. Its files have arrived by then, so it is never refused.
        self.loads = FairLimiter("loads", 1, timeout_seconds=None)
        # Encoding a block of rows takes several times the memory of the bytes that result.
        self.encoders = anyio.CapacityLimiter(2)

    def all_slots(self) -> list[FairLimiter]:
        return [self.downloads, self.pages, self.uploads, self.loads, self.scrapes]


def limits_of(request: Request) -> ServerLimits:
    limits: ServerLimits = request.app.state.limits
    return limits


@asynccontextmanager
async def read_slot(request: Request, slots: FairLimiter, key: ApiKey) -> AsyncIterator[None]:
    """A slot for a call without a body. No work is done for a client that left while it waited."""
    async with slots.hold(key.id):
        if await request.is_disconnected():
            raise HTTPException(400, "The client has gone.")
        yield


async def _page_slot(request: Request, caller: Authenticated) -> AsyncIterator[None]:
    async with read_slot(request, limits_of(request).pages, caller.key):
        yield


PAGE_SLOT = Depends(_page_slot)
"""For a route that reads rows into memory. The slot is held until the answer has been sent."""
