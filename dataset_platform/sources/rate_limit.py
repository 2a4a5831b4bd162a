"""Holds a connection to its `requests_per_second`, across all threads of this process."""

from pathlib import Path
from threading import Lock
from time import monotonic, sleep

from dataset_platform.config.models.connections.apis import HttpConnection
from dataset_platform.connections.context import ConnectionContext

_locks: dict[tuple[Path, str], Lock] = {}
_latest_starts: dict[tuple[Path, str], float] = {}


def wait_for_turn(context: ConnectionContext[HttpConnection]) -> None:
    """Return when the next request may start. Requests are spaced evenly, so a pause earns no burst."""
    rate = context.connection.requests_per_second
    if rate is None:
        return
    key = (context.root, context.name)
    with _locks.setdefault(key, Lock()):
        if key in _latest_starts:
            sleep(max(0, _latest_starts[key] + 1 / rate - monotonic()))
        _latest_starts[key] = monotonic()
