"""Ends the process without taking the interpreter apart, which costs a twentieth of a short load."""

import atexit
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class Done(SystemExit):
    """Only for a command that has closed all it opened, and has run none of the user's code."""


@contextmanager
def leaving_quickly() -> Iterator[None]:
    """Threads are still waited for, and the exit handlers that are registered within it still run."""
    status: int | None = None

    @atexit.register
    def leave() -> None:
        if status is not None:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(status)

    try:
        yield
    except Done as done:
        status = int(done.code or 0)
        raise
