"""Limits which datasets the function of a Python dataset may open through the Python API while it runs.

Grants and inherited sensitivity follow `source.inputs`. Opening a protected dataset in code would bypass both.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from dataset_platform.config.models.fields import sensitivity_rank
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import SourceError

_running_in_context: ContextVar[tuple[DatasetSpec, ...]] = ContextVar("running_functions", default=())
_running_in_process: dict[object, DatasetSpec] = {}


@contextmanager
def running_function_of(dataset: DatasetSpec) -> Iterator[None]:
    """Record, for `check_function_may_open`, that the dataset's function runs inside the block."""
    run_id = object()
    _running_in_process[run_id] = dataset
    token = _running_in_context.set((*_running_in_context.get(), dataset))
    try:
        yield
    finally:
        _running_in_context.reset(token)
        del _running_in_process[run_id]


def check_function_may_open(dataset: DatasetSpec) -> None:
    """Fail if a running function may not read the dataset. Outside such a function, do nothing."""
    for caller in _possible_callers():
        if _may_open(caller, dataset):
            continue
        reason = "needs a grant" if dataset.config.sensitivity == "internal" else f"is {dataset.config.sensitivity}"
        raise SourceError(
            f"The function of {caller.id} cannot open {dataset.id}, which {reason}. "
            f"List it under source.inputs, so that grants are checked and {caller.id} inherits its sensitivity."
        )


def environment_of_running_function(root: Path) -> str | None:
    """A function that opens its own project stays in the environment that runs it."""
    projects = [caller.project for caller in _possible_callers() if caller.project.root == root]
    return projects[-1].environment_name if projects else None


def _possible_callers() -> tuple[DatasetSpec, ...]:
    """The datasets whose function may be calling. A thread other than the main one may work for any that is running."""
    if callers := _running_in_context.get():
        return callers
    if threading.current_thread() is threading.main_thread():
        return ()
    return tuple(_running_in_process.values())


def _may_open(caller: DatasetSpec, dataset: DatasetSpec) -> bool:
    """It may open unprotected datasets, itself, its inputs, and those of its space that are not more sensitive."""
    access = dataset.project.access_policy.access_of(dataset.id)
    if not access.needs_grant and not access.granted_upstream:
        return True
    if dataset.project.root != caller.project.root:
        return False
    if dataset.id == caller.id or dataset.id.lower() in caller.config.selections:
        return True
    is_sensitive_enough = sensitivity_rank(caller.config.sensitivity) >= sensitivity_rank(access.sensitivity)
    return dataset.space == caller.space and is_sensitive_enough and not access.granted_upstream
