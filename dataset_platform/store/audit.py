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
from dataset_platform.store.report import Report, Trigger

FOLDER = "_audit"
Act = Literal[
    "undo", "rollback", "reload", "delete_batches", "delete_backup", "expire_backup", "erase", "drop", "rename",
    "overwrite", "export", "download", "push", "mask", "create_key", "revoke_key", "create_link", "revoke_link",
    "query", "show", "dismiss", "accept", "unblock",
]  # fmt: skip
Outcome = Literal["done", "failed", "unconfirmed"]


class Unrecorded(PlatformError):
    """The trail cannot be written, so the act must not start."""


class Event(BaseModel):
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    action: str
    datasets: list[str]
    by: str
    via: str
    """How it was asked for: the kind of a Trigger, or `link`."""
    outcome: Outcome = "unconfirmed"
    """It stays unconfirmed while the act runs, and if its process dies."""
    details: dict[str, JsonValue] = {}

    def ends_as(self, report: Report) -> None:
        self.outcome = "done" if report.status in ("success", "warning") else "failed"
        counts = report.rows.model_dump(include={"inserted", "updated", "deleted"}, exclude_defaults=True)
        self.details |= {f"rows_{name}": count for name, count in counts.items()}


def event_of(action: Act, datasets: str | Sequence[str], by: Trigger, **details: JsonValue) -> Event:
    stated = {name: value for name, value in (details | {"dagster_run": by.dagster_run}).items() if value is not None}
    ids = [datasets] if isinstance(datasets, str) else list(datasets)
    return Event(action=action, datasets=ids, by=by.name, via=by.kind, details=stated)


def record(lake: Path, event: Event) -> None:
    """For an act whose end tells nothing more, such as handing out a download."""
    _begin(lake, event.model_copy(update={"outcome": "done"}))


@contextmanager
def recording(lake: Path, event: Event) -> Iterator[Event]:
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


def events(lake: Path, since: datetime | None = None, until: datetime | None = None) -> Iterator[Event]:
    """Newest first. Files outside the period are not read."""
    first, last = _stamp(since) if since else "", _stamp(until) if until else "~"
    for day in sorted((lake / FOLDER).glob("[0-9]*"), key=lambda path: path.name, reverse=True):
        if not first[:8] <= day.name <= last[:8]:
            continue
        names = {path.name for path in day.glob("[0-9]" * 8 + "-*.json")}
        for stem in sorted({name.partition(".")[0] for name in names}, reverse=True):
            if first <= stem < last:
                yield _read(day / (f"{stem}.end.json" if f"{stem}.end.json" in names else f"{stem}.json"))


def _begin(lake: Path, event: Event) -> Path:
    stamp = _stamp(event.at)
    path = lake / FOLDER / stamp[:8] / f"{stamp}-{secrets.token_hex(4)}.json"
    try:
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
            sync(lake / FOLDER)
            sync(lake)
        create_file(path, event.model_dump_json().encode(), path.parent)
    except OSError as error:
        raise Unrecorded(f"The audit trail cannot be written: {error.strerror or type(error).__name__}.") from None
    return path


def _read(path: Path) -> Event:
    """A damaged file must neither hide the others nor go unnoticed."""
    try:
        return Event.model_validate_json(path.read_bytes())
    except ValidationError:
        at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
        return Event(at=at, action="unreadable", datasets=[], by="", via="", details={"file": path.name})


def _stamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y%m%d-%H%M%S-%f}"
