"""The audit trail: who undid, deleted, overwrote, exported or shared what, and who read sensitive rows.

An act is written down before it starts, and again when it has ended. Neither file ever changes. They lie outside the
tables, so they outlive a drop, and no erasure reaches them: they must hold no value, condition or name of a data file.
"""

import logging
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, JsonValue, ValidationError

from dataset_platform.errors import PlatformError
from dataset_platform.store.durable import create_file, sync
from dataset_platform.store.reports.report import Report, Trigger

AUDIT_FOLDER = "_audit"
AuditAction = Literal[
    "undo", "rollback", "reload", "delete_batches", "delete_backup", "expire_backup", "erase", "drop", "rename",
    "overwrite", "export", "download", "push", "mask", "create_key", "revoke_key", "create_link", "revoke_link",
    "query", "show", "dismiss", "accept", "unblock",
]  # fmt: skip
AuditOutcome = Literal["done", "failed", "unconfirmed"]


class AuditWriteError(PlatformError):
    """The trail cannot be written, so the act must not start."""


class AuditEvent(BaseModel):
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    action: str
    datasets: list[str]
    by: str
    via: str
    """How it was asked for: the kind of a Trigger, or `link`."""
    outcome: AuditOutcome = "unconfirmed"
    """It stays unconfirmed while the act runs, and if its process dies."""
    details: dict[str, JsonValue] = {}

    def set_outcome(self, report: Report) -> None:
        self.outcome = "done" if report.status in ("success", "warning") else "failed"
        counts = report.rows.model_dump(include={"inserted", "updated", "deleted"}, exclude_defaults=True)
        self.details |= {f"rows_{name}": count for name, count in counts.items()}


def audit_event(action: AuditAction, datasets: str | Sequence[str], by: Trigger, **details: JsonValue) -> AuditEvent:
    stated = {name: value for name, value in (details | {"dagster_run": by.dagster_run}).items() if value is not None}
    ids = [datasets] if isinstance(datasets, str) else list(datasets)
    return AuditEvent(action=action, datasets=ids, by=by.name, via=by.kind, details=stated)


def record_audit_event(lake: Path, event: AuditEvent) -> None:
    """For an act whose end tells nothing more, such as handing out a download."""
    _begin(lake, event.model_copy(update={"outcome": "done"}))


@contextmanager
def audit_scope(lake: Path, event: AuditEvent) -> Iterator[AuditEvent]:
    """The act is done unless the block raises, or sets another outcome."""
    path = _begin(lake, event)
    try:
        yield event
    except Exception:
        event.outcome = "failed"
        raise
    else:
        event.outcome = "done" if event.outcome == "unconfirmed" else event.outcome
    finally:
        try:
            if event.outcome != "unconfirmed":  # an interruption may have come just after a commit
                create_file(path.parent / f"{path.stem}.end.json", event.model_dump_json().encode(), path.parent)
        except (OSError, PlatformError) as error:
            logging.getLogger(__name__).warning("The audit trail lacks the end of this %s: %s", event.action, error)


def read_audit_events(lake: Path, since: datetime | None = None, until: datetime | None = None) -> Iterator[AuditEvent]:
    """Newest first. Files outside the period are not read."""
    first, last = _stamp(since) if since else "", _stamp(until) if until else "~"
    for day in sorted((lake / AUDIT_FOLDER).glob("[0-9]*"), key=lambda path: path.name, reverse=True):
        if not first[:8] <= day.name <= last[:8]:
            continue
        names = {path.name for path in day.glob("[0-9]" * 8 + "-*.json")}
        for stem in sorted({name.partition(".")[0] for name in names}, reverse=True):
            if first <= stem < last:
                yield _read(day / (f"{stem}.end.json" if f"{stem}.end.json" in names else f"{stem}.json"))


def _begin(lake: Path, event: AuditEvent) -> Path:
    stamp = _stamp(event.at)
    path = lake / AUDIT_FOLDER / stamp[:8] / f"{stamp}-{secrets.token_hex(4)}.json"
    try:
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
            sync(lake / AUDIT_FOLDER)
            sync(lake)
        create_file(path, event.model_dump_json().encode(), path.parent)
    except OSError as error:
        raise AuditWriteError(f"The audit trail cannot be written: {error.strerror or type(error).__name__}.") from None
    return path


def _read(path: Path) -> AuditEvent:
    """A damaged file must neither hide the others nor go unnoticed."""
    try:
        return AuditEvent.model_validate_json(path.read_bytes())
    except ValidationError:
        at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        return AuditEvent(at=at, action="unreadable", datasets=[], by="", via="", details={"file": path.name})


def _stamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y%m%d-%H%M%S-%f}"
