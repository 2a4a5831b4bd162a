"""Turns a library's failure on a damaged file into a rejection.

Any other exception of a reader is a bug of ours. It fails the load, and leaves the file where it is. So put only the
library's own call inside these guards.
"""

import errno
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from dataset_platform.errors import Finding, Rejected, is_disk_full

ExplainError = Callable[[BaseException], Finding]
_Item = TypeVar("_Item")


@contextmanager
def rejecting_parser_errors(explain: ExplainError) -> Iterator[None]:
    """Parsers raise all kinds of errors on bytes that they did not expect, and those written in Rust may panic."""
    try:
        yield
    except BaseException as error:
        if not _is_about_the_file(error):
            raise
        raise Rejected(explain(error)) from None


def iter_rejecting_parser_errors(items: Iterable[_Item], explain: ExplainError) -> Iterator[_Item]:
    """For a library's iterator. What its consumer raises does not pass through here."""
    with rejecting_parser_errors(explain):
        yield from items


def _is_about_the_file(error: BaseException) -> bool:
    if isinstance(error, Rejected | MemoryError | ImportError) or is_disk_full(error):
        return False
    if isinstance(error, OSError):
        return error.errno in (None, errno.EINVAL)  # a damaged offset makes for an invalid seek
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"  # each library has its own class
