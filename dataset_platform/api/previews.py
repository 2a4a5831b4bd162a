"""Showing what a load or a refresh would do, and how a table differs from its source."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dataset_platform.api.caller import Caller
from dataset_platform.config.models.modes import ModeName
from dataset_platform.config.project import DatasetSpec
from dataset_platform.loading import preview as previews
from dataset_platform.loading.request import LoadRequest
from dataset_platform.store.audit import audit_read

if TYPE_CHECKING:
    from dataset_platform.loading.verify import Verification


def preview(
    dataset: DatasetSpec,
    caller: Caller,
    files: Sequence[Path] = (),
    *,
    mode: ModeName | None = None,
    mapping: Mapping[str, str] | None = None,
    first_rows: int = previews.FIRST_ROWS,
    audit_as: str | None = None,
) -> previews.Preview:
    """What loading the files, or else the source, would do. Changes nothing.

    With `audit_as`, the name of a command, reading a sensitive source is put on the audit trail.
    """
    if audit_as and not files:
        audit_read("show", [dataset], caller.started_by, audit_as)
    request = LoadRequest(caller.started_by, files or None, mode=mode, mapped=mapping or {}, progress=caller.progress)
    result = previews.preview(dataset, request, first_rows)
    if caller.wording is not None:
        for message in result.all_messages():
            message.reword(caller.wording)
    return result


def verify(dataset: DatasetSpec, caller: Caller, *, audit_as: str | None = None) -> "Verification":
    """Compare all values of the table with its source. Changes nothing. See `preview` for `audit_as`."""
    from dataset_platform.loading import verify as verifying

    if audit_as:
        audit_read("show", [dataset], caller.started_by, audit_as)
    return verifying.verify(dataset, LoadRequest(caller.started_by, progress=caller.progress))
