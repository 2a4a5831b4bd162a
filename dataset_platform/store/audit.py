"""The audit trail: who undid, deleted, overwrote, exported or shared what, and who read sensitive rows.

An action is recorded before it starts, and again when it ends. Neither file ever changes. They lie outside the tables,
so they survive a drop and no erasure reaches them. They must therefore hold no value, condition or data file name.
"""

import logging
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field, JsonValue, ValidationError

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.reports.report import Report, Trigger

AUDIT_FOLDER = "_audit"
AuditAction = Literal[
    "undo", "rollback", "reload", "delete_batches", "delete_backup", "expire_backup", "erase", "drop", "rename",
    "overwrite", "export", "download", "push", "mask", "create_key", "revoke_key", "create_link", "revoke_link",
    "query", "show", "dismiss", "accept", "unblock", "login", "logout", "refresh", "create_backup", "copy_backup",
    "rename_backup", "subscribe", "unsubscribe", "request_access", "decline_access", "upload",
]  # fmt: skip
AuditOutcome = Literal["done", "failed", "unconfirmed"]
_DAY_LENGTH = len("YYYYMMDD")


class AuditWriteError(PlatformError):
    """The audit trail cannot be written, so the action must not start."""


class AuditEvent(BaseModel):
    """One audited action. The field names are stored, and shown by `dsp audit --json`."""

    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    action: str
    datasets: list[str]
    by: str
    via: str
    """How the action was requested: the `kind` of a `Trigger`, or `link`."""
    outcome: AuditOutcome = "unconfirmed"
    """It is unconfirmed while the action runs, and stays so if its process dies."""
    details: dict[str, JsonValue] = {}

    def set_outcome(self, report: Report) -> None:
        """Take the outcome and the row counts from the action's report."""
        self.outcome = "done" if report.status in ("success", "warning") else "failed"
        counts = report.rows.model_dump(include={"inserted", "updated", "deleted"}, exclude_defaults=True)
        self.details |= {f"rows_{name}": count for name, count in counts.items()}


def audit_event(action: AuditAction, datasets: str | Sequence[str], by: Trigger, **details: JsonValue) -> AuditEvent:
    """Build an event without recording it. Details that are None are left out."""
    details["dagster_run"] = by.dagster_run
    return AuditEvent(
        action=action,
        datasets=[datasets] if isinstance(datasets, str) else list(datasets),
        by=by.name,
        via=by.kind,
        details={name: value for name, value in details.items() if value is not None},
    )


def record_audit_event(lake: StoragePath, event: AuditEvent) -> None:
    """Record an action that has no separate end, such as handing out a download."""
    _write_start(lake, event.model_copy(update={"outcome": "done"}))


@contextmanager
def audit_scope(lake: StoragePath, event: AuditEvent) -> Iterator[AuditEvent]:
    """Record an action before and after the block. It is done unless the block raises or sets another outcome."""
    start_path = _write_start(lake, event)
    try:
        yield event
    except Exception:
        event.outcome = "failed"
        raise
    else:
        if event.outcome == "unconfirmed":
            event.outcome = "done"
    finally:
        if event.outcome != "unconfirmed":  # an interruption may have come just after a commit
            _write_end(start_path, event)


def audit_read(
    action: Literal["query", "show"], datasets: Sequence[DatasetSpec], trigger: Trigger, command: str | None = None
) -> None:
    """Record a read of sensitive or restricted datasets. Call it first: it raises if the event cannot be written.

    The event names the datasets that are not internal. It never holds SQL, whose text may quote values.
    """
    audited = [dataset for dataset in datasets if dataset.config.sensitivity != "internal"]
    if audited:
        ids = [dataset.id for dataset in audited]
        record_audit_event(audited[0].project.lake, audit_event(action, ids, trigger, command=command))


def read_audit_events(
    lake: StoragePath, since: datetime | None = None, until: datetime | None = None
) -> Iterator[AuditEvent]:
    """Newest first. Files outside the period are not read."""
    first = _sortable_time(since) if since else ""
    last = _sortable_time(until) if until else "~"  # sorts after every digit
    for day in sorted((lake / AUDIT_FOLDER).glob("[0-9]*"), reverse=True):
        if not first[:_DAY_LENGTH] <= day.name <= last[:_DAY_LENGTH]:
            continue
        names = {path.name for path in day.glob("[0-9]" * _DAY_LENGTH + "-*.json")}
        for stem in sorted({name.partition(".")[0] for name in names}, reverse=True):
            if first <= stem < last:
                end_name = f"{stem}.end.json"
                yield _read_event(day / (end_name if end_name in names else f"{stem}.json"))


def _write_start(lake: StoragePath, event: AuditEvent) -> StoragePath:
    time = _sortable_time(event.at)
    day_folder = lake / AUDIT_FOLDER / time[:_DAY_LENGTH]
    path = day_folder / f"{time}-{secrets.token_hex(4)}.json"
    try:
        if not day_folder.is_dir():
            day_folder.mkdir()
            day_folder.parent.sync()
            lake.sync()
        path.create(event.model_dump_json().encode())
    except OSError as error:
        raise AuditWriteError(f"The audit trail cannot be written: {error.strerror or type(error).__name__}.") from None
    return path


def _write_end(start_path: StoragePath, event: AuditEvent) -> None:
    """The action has already happened, so a failure here is only a warning."""
    try:
        start_path.with_suffix(".end.json").create(event.model_dump_json().encode())
    except (OSError, PlatformError) as error:
        logging.getLogger(__name__).warning("The audit trail lacks the end of this %s: %s", event.action, error)


def _read_event(path: StoragePath) -> AuditEvent:
    """A damaged file must neither hide the others nor go unnoticed."""
    try:
        return AuditEvent.model_validate_json(path.read_bytes())
    except ValidationError:
        at = datetime.fromtimestamp(path.stat().modified_at, UTC)
        return AuditEvent(at=at, action="unreadable", datasets=[], by="", via="", details={"file": path.name})


def _sortable_time(timestamp: datetime) -> str:
    return f"{timestamp.astimezone(UTC):%Y%m%d-%H%M%S-%f}"
