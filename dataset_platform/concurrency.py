"""Work on several cores: the next items are made while this one is used."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from threading import Thread
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
PREFETCH_WORKERS = 3


def prefetch(items: Iterator[Item]) -> Generator[Item]:
    """From the second item on, since what the first one teaches may change how the others are made."""
    yield from islice(items, 1)
    item = next(items, None)
    with ThreadPoolExecutor(1) as reader:
        while item is not None:
            coming = reader.submit(next, items, None)
            yield item
            item = coming.result()


def prefetch_map(function: Callable[[Item], Result], items: Iterator[Item], first: int = 0) -> Iterator[Result]:
    """In their order. Unlike an executor's `map`, it takes only a few items more than were asked for.

    No other item is begun until the `first` ones have been used, which may teach the function something.
    """
    if first:
        yield from prefetch_map(function, islice(items, first))
    if len(opening := list(islice(items, 2))) < 2:
        yield from map(function, opening)
        return
    with ThreadPoolExecutor(PREFETCH_WORKERS) as workers:
        coming = deque(workers.submit(function, opening.pop(0)) for _ in range(2))
        for item in items:
            coming.append(workers.submit(function, item))
            if len(coming) > PREFETCH_WORKERS:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()


def run_in_background(function: Callable[[], Result]) -> Future[Result]:
    """Unlike an executor's, its thread does not keep the program from ending."""
    result = Future[Result]()

    def run() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)

    Thread(target=run, daemon=True).start()
    return result
