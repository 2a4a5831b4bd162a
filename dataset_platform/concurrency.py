"""Small thread helpers: prefetch the next items of an iterator, or run one call in the background.

Threads give real parallelism here, because Polars and Arrow release the GIL.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from threading import Thread
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
PREFETCH_WORKERS = min(3, os.cpu_count() or 1)
"""More threads than cores only take turns."""


def prefetch(items: Iterator[Item]) -> Generator[Item]:
    """Yield the items, and compute each next one in a thread while the caller uses the current one.

    The second item is not prefetched, so it can depend on what the caller learnt from the first. No item may be None.
    """
    yield from islice(items, 1)
    item = next(items, None)
    with ThreadPoolExecutor(1) as executor:
        while item is not None:
            next_item = executor.submit(next, items, None)
            yield item
            item = next_item.result()


def prefetch_map(function: Callable[[Item], Result], items: Iterator[Item], *, warm_up: int = 0) -> Iterator[Result]:
    """Like `map`, on several threads. Unlike an executor's `map`, it runs only a few items ahead of the caller.

    No later item starts until the caller has used the first `warm_up` results.
    """
    if warm_up:
        yield from prefetch_map(function, islice(items, warm_up))
    first_items = list(islice(items, 2))
    if len(first_items) < 2:  # not worth a thread
        yield from map(function, first_items)
        return
    with ThreadPoolExecutor(PREFETCH_WORKERS) as executor:
        pending = deque(executor.submit(function, item) for item in first_items)
        first_items.clear()  # they may be large
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > PREFETCH_WORKERS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def run_in_background(function: Callable[[], Result]) -> Future[Result]:
    """Run a function in a daemon thread. Unlike an executor's thread, it does not keep the program from exiting."""
    result = Future[Result]()

    def run() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)

    Thread(target=run, daemon=True).start()
    return result
