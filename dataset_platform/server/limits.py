"""How many requests one server process serves at once, shared fairly between keys. These limits bound its memory."""

import threading
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio
from fastapi import Depends, HTTPException, Request

from dataset_platform.api.keys import ApiKey
from dataset_platform.server.auth import Authenticated

RETRY_AFTER_SECONDS = 10
MAX_WAIT_SECONDS = 60
MAX_WAITING = 100
MAX_WAITING_PER_KEY = 50
STALL_SECONDS = 60.0
"""How long a client may keep the server waiting: for a request, for more of its body, or to read more of a response."""
CHUNK_BYTES = 64 * 1024
"""The least that a client must send or read in that time, unless less is left."""
HEAVY_WORK = threading.BoundedSemaphore(2)
"""Held by a thread while it reads a page or runs a load. Each uses all cores, so more would only take more memory."""


@dataclass(eq=False)
class _Waiter:
    """A request in the queue for a slot."""

    key_id: str
    admitted: anyio.Event = field(default_factory=anyio.Event)


class FairLimiter:
    """A fixed number of slots for one kind of request. Use it from the event loop only.

    A key gets a slot only while it holds fewer than are free, so it can take half of them at most. Other requests wait
    as long as slots keep being released, and are refused once none has been for `timeout_seconds`. With None they wait
    without limit.
    """

    def __init__(self, name: str, capacity: int, timeout_seconds: float | None) -> None:
        self.name = name
        self.capacity = capacity
        self.refused = 0
        self._timeout_seconds = timeout_seconds
        self._held: Counter[str] = Counter()
        self._waiters: list[_Waiter] = []
        self._releases = 0

    @property
    def active(self) -> int:
        return self._held.total()

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    @asynccontextmanager
    async def hold(self, key_id: str) -> AsyncIterator[None]:
        """Raises a 429 if the key's own requests are in the way, and a 503 if those of others are."""
        if self._has_room_for(key_id):
            self._held[key_id] += 1
        else:
            await self._wait(key_id)
        try:
            yield
        finally:
            self._release(key_id)

    def _has_room_for(self, key_id: str) -> bool:
        return self._held[key_id] < self.capacity - self.active

    async def _wait(self, key_id: str) -> None:
        waiters_of_key = sum(waiter.key_id == key_id for waiter in self._waiters)
        if waiters_of_key >= MAX_WAITING_PER_KEY or self.waiting >= MAX_WAITING:
            raise self._refusal(key_id)
        waiter = _Waiter(key_id)
        self._waiters.append(waiter)
        try:
            await self._wait_while_queue_moves(waiter)
        except BaseException:
            if waiter.admitted.is_set():
                self._release(key_id)
            raise
        finally:
            if not waiter.admitted.is_set():
                self._waiters.remove(waiter)
        if not waiter.admitted.is_set():
            raise self._refusal(key_id)

    async def _wait_while_queue_moves(self, waiter: _Waiter) -> None:
        with anyio.move_on_after(None if self._timeout_seconds is None else MAX_WAIT_SECONDS):
            releases_seen = None
            while releases_seen != self._releases and not waiter.admitted.is_set():
                releases_seen = self._releases
                with anyio.move_on_after(self._timeout_seconds):
                    await waiter.admitted.wait()

    def _release(self, key_id: str) -> None:
        """The next slot goes to the key that holds fewest. In a tie, the key that just had one comes last."""
        self._held -= Counter([key_id])
        self._releases += 1
        while eligible := [waiter for waiter in self._waiters if self._has_room_for(waiter.key_id)]:
            chosen = min(eligible, key=lambda waiter: (self._held[waiter.key_id], waiter.key_id == key_id))
            self._waiters.remove(chosen)
            self._held[chosen.key_id] += 1
            chosen.admitted.set()

    def _refusal(self, key_id: str) -> HTTPException:
        self.refused += 1
        headers = {"Retry-After": str(RETRY_AFTER_SECONDS)}
        if self._held[key_id]:
            return HTTPException(429, f"This key or link has too many {self.name} running. Try again soon.", headers)
        return HTTPException(503, f"The server has too many {self.name} running. Try again soon.", headers)


class ServerLimits:
    """The limiters of one process: one for each kind of request, so that long downloads hold up nothing else."""

    def __init__(self) -> None:
        self.downloads = FairLimiter("downloads", 8, timeout_seconds=5)
        self.pages = FairLimiter("pages", 8, timeout_seconds=30)
        self.uploads = FairLimiter("uploads", 8, timeout_seconds=10)
        self.scrapes = FairLimiter("scrapes", 2, timeout_seconds=10)
        # A load uses all cores and hundreds of MB. Its files have arrived by then, so it is never refused.
        self.loads = FairLimiter("loads", 1, timeout_seconds=None)
        # Encoding a block of rows takes several times the memory of the bytes that result.
        self.encoders = anyio.CapacityLimiter(2)

    def limiters(self) -> list[FairLimiter]:
        return [self.downloads, self.pages, self.uploads, self.loads, self.scrapes]


def limits_of(request: Request) -> ServerLimits:
    limits: ServerLimits = request.app.state.limits
    return limits


@asynccontextmanager
async def read_slot(request: Request, limiter: FairLimiter, key: ApiKey) -> AsyncIterator[None]:
    """A slot for a request without a body. No work is done for a client that left while it waited."""
    async with limiter.hold(key.id):
        if await request.is_disconnected():
            raise HTTPException(400, "The client has gone.")
        yield


async def _page_slot(request: Request, principal: Authenticated) -> AsyncIterator[None]:
    async with read_slot(request, limits_of(request).pages, principal.key):
        yield


PAGE_SLOT = Depends(_page_slot)
"""For a route that reads rows into memory. The slot is held until the response has been sent."""
