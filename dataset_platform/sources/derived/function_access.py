"""Which datasets the function of a Python dataset may open through the Python API while it runs.

Grants and inherited sensitivity follow `source.inputs`. Opening a guarded dataset in code would get round both.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from dataset_platform.config.models.fields import sensitivity_rank
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import SourceError

_in_this_context: ContextVar[tuple[DatasetSpec, ...]] = ContextVar("running_functions", default=())
_in_this_process: dict[object, DatasetSpec] = {}


@contextmanager
def running_function_of(dataset: DatasetSpec) -> Iterator[None]:
    run = object()
    _in_this_process[run] = dataset
    token = _in_this_context.set((*_in_this_context.get(), dataset))
    try:
        yield
    finally:
        _in_this_context.reset(token)
        del _in_this_process[run]


def check_function_may_open(dataset: DatasetSpec) -> None:
    """Does nothing outside the function of a Python dataset."""
    for caller in _possible_callers():
        if _may_open(caller, dataset):
            continue
        reason = "needs a grant" if dataset.config.sensitivity == "internal" else f"is {dataset.config.sensitivity}"
        raise SourceError(
            f"The function of {caller.id} cannot open {dataset.id}, which {reason}. "
            f"List it under source.inputs, so that grants are checked and {caller.id} inherits its sensitivity."
        )


def _possible_callers() -> tuple[DatasetSpec, ...]:
    """A thread does not know who started it, so any thread but the main one may work for any running function."""
    if callers := _in_this_context.get():
        return callers
    if threading.current_thread() is threading.main_thread():
        return ()
    return tuple(_in_this_process.values())


def _may_open(caller: DatasetSpec, dataset: DatasetSpec) -> bool:
    clearance = dataset.project.access_policy.access_of(dataset.id)
    if not clearance.needs_grant and not clearance.granted_upstream:
        return True
    if dataset.project.root != caller.project.root:
        return False
    if dataset.id == caller.id or dataset.id.lower() in caller.config.selections:
        return True
    is_labelled_high_enough = sensitivity_rank(caller.config.sensitivity) >= sensitivity_rank(clearance.sensitivity)
    return dataset.space == caller.space and is_labelled_high_enough and not clearance.granted_upstream
