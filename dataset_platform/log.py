"""The debug log: the steps of a command, their times, the decisions taken and the stacks of errors.

`dsp --debug` and `DSP_LOG=debug` turn it on. It is safe to share because it holds no value of a dataset and no secret:
callers pass only names, counts and settings, and an error is logged by its type and stack, never by its text.
"""

import logging
import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TextIO

VARIABLE = "DSP_LOG"
LOGGER_NAME = "dataset_platform.debug"
_OFF_VALUES = ("", "0", "off", "false", "no")
_LOGGED_MARK = "_is_in_debug_log"

_logger = logging.getLogger(LOGGER_NAME)
_depth: ContextVar[int] = ContextVar("depth", default=0)


class _StandardErrorHandler(logging.Handler):
    """Writes to whatever `sys.stderr` is at the time, which progress bars and Dagster replace."""

    stream: TextIO | None = None
    """Takes the place of `sys.stderr` inside `kept_on_standard_error`."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=self.stream or sys.stderr, flush=True)


_handler = _StandardErrorHandler()


def configure(debug: bool = False) -> None:
    """Turn the log on, to standard error, if `debug` or the environment variable DSP_LOG asks for it. Otherwise off."""
    is_on = debug or os.environ.get(VARIABLE, "").lower() not in _OFF_VALUES
    _logger.setLevel(logging.DEBUG if is_on else logging.INFO)
    if is_on and _handler not in _logger.handlers:
        _handler.setFormatter(logging.Formatter("%(asctime)s.%(msecs)03d debug %(message)s", "%H:%M:%S"))
        _logger.addHandler(_handler)
        _logger.propagate = False


def is_enabled() -> bool:
    """Only this log's own level counts: neither the root logger's nor `logging.disable`."""
    return _logger.level == logging.DEBUG


@contextmanager
def kept_on_standard_error() -> Iterator[None]:
    """Inside the block, the log goes where standard error goes now, even if the block redirects that."""
    previous = _handler.stream
    with os.fdopen(os.dup(2), "w", errors="backslashreplace") as stream:
        _handler.stream = stream
        try:
            yield
        finally:
            _handler.stream = previous


def debug(event: str, /, **facts: object) -> None:
    """Log a decision or a fact, such as whether a fast path was taken."""
    if is_enabled():
        details = "".join(f" {name}={value}" for name, value in facts.items())
        line = "  " * _depth.get() + event + details
        _logger.handle(_logger.makeRecord(LOGGER_NAME, logging.DEBUG, "", 0, line, (), None))


@contextmanager
def step(name: str, /, **facts: object) -> Iterator[None]:
    """Log the start and the end of a step, with its time, and the stack of an error that ends it."""
    if not is_enabled():
        yield
        return
    debug(name, **facts)
    depth = _depth.get()
    _depth.set(depth + 1)
    started = time.perf_counter()
    outcome = "done in"
    try:
        yield
    except Exception as error:
        outcome = "failed after"
        stack(error)
        raise
    finally:
        _depth.set(depth)
        debug(f"{name}: {outcome} {time.perf_counter() - started:.3f} s")


def stack(error: BaseException) -> None:
    """Log where an error and its causes were raised, once for each error. Its text is left out."""
    if not is_enabled() or _LOGGED_MARK in vars(error):
        return
    vars(error)[_LOGGED_MARK] = True
    seen: set[int] = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        debug(f"{'caused by' if seen else 'raised'} {type(cause).__name__}")
        for frame in traceback.extract_tb(cause.__traceback__):
            debug(f"  {frame.filename}:{frame.lineno} in {frame.name}")
        seen.add(id(cause))
        cause = cause.__cause__ or cause.__context__
