"""Keeps errors from spreading, and their text from reaching Dagster.

Libraries quote the values that they fail on. Dagster stores an exception's text, its chained causes and whatever a step
prints, and nothing can be erased from there. So no exception of a sensor or a step gets to Dagster as it was raised.
"""

import functools
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import dagster as dg
from polars.exceptions import PanicException

from dataset_platform import log
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import describe_error
from dataset_platform.privacy.redaction import shows_all_values

_ERRORS = (Exception, PanicException)
_STDOUT_AND_STDERR = (1, 2)


@contextmanager
def isolating(subject: str, errors: list[str]) -> Iterator[None]:
    """An error ends the block and adds a line about `subject` to `errors`, so that one failure stops no other work."""
    try:
        yield
    except _ERRORS as error:
        log.stack(error)
        errors.append(f"{subject}: {describe_error(error)}")


def guarded_step(step: Callable[..., Any]) -> Callable[..., Iterator[Any]]:
    """Wraps the body of an op or an asset, so that it can only fail with a message that we have worded."""

    @functools.wraps(step)
    def guarded(*arguments: Any, **keywords: Any) -> Iterator[Any]:
        failure: BaseException
        try:
            yield from step(*arguments, **keywords) or ()
            return
        except dg.Failure as worded_failure:
            failure = worded_failure
        except _ERRORS as error:
            log.stack(error)
            failure = dg.Failure(describe_error(error))
        except (KeyboardInterrupt, dg.DagsterExecutionInterruptedError) as interruption:
            failure = interruption
        # Raised outside the handlers: Dagster stores an exception's context even after `raise ... from None`.
        failure.__context__ = None
        raise failure from None

    return guarded


def output_withheld(dataset: DatasetSpec) -> AbstractContextManager[None]:
    """For work on a dataset's rows: what it prints reaches Dagster only if the dataset shows all its values."""
    return nullcontext() if shows_all_values(dataset) else output_discarded()


@contextmanager
def output_discarded(*, keep_logging: bool = False) -> Iterator[None]:
    """Drops what is printed or logged, such as a Python dataset's `print`, a warning, or a panic of native code.

    The debug log stays, since it holds no values. This acts on the whole process, so it is for steps, which have
    theirs to themselves, and not for sensors.
    """
    with ExitStack() as restore:
        null_device = restore.enter_context(Path(os.devnull).open("w", encoding="utf-8", errors="replace"))
        restore.enter_context(log.kept_on_standard_error())
        if not keep_logging:
            restore.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.CRITICAL)
        _flush()
        for descriptor in _STDOUT_AND_STDERR:
            original = os.dup(descriptor)
            restore.callback(os.close, original)
            restore.callback(os.dup2, original, descriptor)
            os.dup2(null_device.fileno(), descriptor)
        restore.callback(_flush)
        restore.enter_context(redirect_stdout(null_device))
        restore.enter_context(redirect_stderr(null_device))
        yield


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        if stream is not None:
            stream.flush()
