from contextlib import AsyncExitStack

import anyio
import pytest
from fastapi import HTTPException

from dataset_platform.server import limits as slots_module
from dataset_platform.server.limits import FairLimiter

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def status_of(slots, key, held) -> int:
    try:
        await held.enter_async_context(slots.hold(key))
    except HTTPException as refusal:
        assert int(refusal.headers["Retry-After"]) > 0
        return refusal.status_code
    return 200


async def test_each_key_gets_half_of_what_is_left_and_a_full_server_answers_503():
    slots = FairLimiter("downloads", 8, timeout_seconds=0)
    async with AsyncExitStack() as held:
        statuses = {key: [await status_of(slots, key, held) for _ in range(5)] for key in "abcde"}
    assert [each.count(200) for each in statuses.values()] == [4, 2, 1, 1, 0]
    assert [each[-1] for each in statuses.values()] == [429, 429, 429, 429, 503]
    assert (slots.active, slots.waiting, slots.refused) == (0, 0, 17)


async def test_keys_take_turns_however_many_calls_one_has_queued():
    slots, order = FairLimiter("loads", 1, timeout_seconds=None), []

    async def call(key):
        async with slots.hold(key):
            order.append(key)

    async with anyio.create_task_group() as calls, slots.hold("a"):
        for key in "aaab":
            calls.start_soon(call, key)
        await anyio.wait_all_tasks_blocked()
    assert order == list("baaa")


async def test_the_queue_is_bounded_and_a_cancelled_call_leaves_it(monkeypatch):
    monkeypatch.setattr(slots_module, "MAX_WAITING_PER_KEY", 2)
    slots = FairLimiter("pages", 1, timeout_seconds=None)
    async with AsyncExitStack() as held, anyio.create_task_group() as calls:
        for _ in range(3):
            calls.start_soon(status_of, slots, "a", held)
        await anyio.wait_all_tasks_blocked()
        assert (await status_of(slots, "a", held), slots.waiting) == (429, 2)
        calls.cancel_scope.cancel()
    assert (slots.active, slots.waiting) == (0, 0)
