"""Work on several cores: the next items are made while this one is used."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
WORKERS = 2


def one_ahead(items: Iterator[Item]) -> Iterator[Item]:
    item = next(items, None)
    with ThreadPoolExecutor(1) as reader:
        while item is not None:
            coming = reader.submit(next, items, None)
            yield item
            item = coming.result()


def mapped_ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """In their order. Unlike an executor's `map`, it takes only a few items more than were asked for."""
    coming: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(WORKERS) as workers:
        for item in items:
            coming.append(workers.submit(function, item))
            if len(coming) > WORKERS:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
