"""Detects that another tool has changed a table's rows, so that the table no longer matches its ledger."""

import re
from datetime import UTC, datetime

from dataset_platform.errors import Advice, PlatformError
from dataset_platform.store.delta import delta_log
from dataset_platform.store.delta.actions import DeltaAction
from dataset_platform.store.ledger.state import ExternalChange, UndoPoint
from dataset_platform.store.snapshot import Snapshot

_UNKNOWN_OPERATION = "a write"


def find_external_change(snapshot: Snapshot) -> ExternalChange | None:
    """The first unresolved change of rows by another tool. Compaction and changes of metadata do not count.

    It reads the log back to our own latest commit, which is usually the first entry that it looks at.
    """
    state = snapshot.ledger.state
    if state.external_change:
        return state.external_change
    earliest = None
    for version in range(snapshot.version, -1, -1):
        try:
            actions = delta_log.external_actions(snapshot.read_log_entry(version))
        except FileNotFoundError:
            return earliest or _change_of_row_count(snapshot)
        if actions is None:
            break
        if any(action.get(kind, {}).get("dataChange") for action in actions for kind in ("add", "remove")):
            operation = _operation_name(actions)
            at = datetime.fromtimestamp(delta_log.committed_at(snapshot.folder, version), UTC)
            undo = UndoPoint(version=version - 1, at=at, what=f"{operation} by another tool", shift=state.version_shift)
            earliest = ExternalChange(version=version, operation=operation, at=at, undo=undo)
    return earliest


def external_change_error(change: ExternalChange, dataset_id: str) -> PlatformError:
    """The refusal, with the ways to resolve the change."""
    advice = [
        Advice("reload", "To rebuild the table", f"run dsp reload {dataset_id}"),
        Advice("rollback", "To restore a backup", f"run dsp rollback {dataset_id} BACKUP"),
        Advice("accept", "To keep the change", f"run dsp accept {dataset_id}"),
    ]
    if change.undo:
        advice.insert(0, Advice("undo", "To take the change back", f"run dsp undo {dataset_id}"))
    return PlatformError(
        f"Another tool changed the rows of {dataset_id} ({change.operation} in version {change.version}, "
        f"{change.at:%Y-%m-%d %H:%M} UTC), so the table no longer matches what was loaded.",
        advice=advice,
    )


def raise_on_external_change(snapshot: Snapshot) -> None:
    """Call this before passing a table's rows on to a derived dataset, a sink or a backup."""
    if change := find_external_change(snapshot):
        raise external_change_error(change, snapshot.folder.name)


def _change_of_row_count(snapshot: Snapshot) -> ExternalChange | None:
    """Once another tool has cleaned up the log, only the row count can reveal a change."""
    if snapshot.ledger.state.row_count in (None, snapshot.row_count):
        return None
    at = datetime.fromtimestamp(delta_log.committed_at(snapshot.folder, snapshot.version), UTC)
    return ExternalChange(version=snapshot.version, operation=_UNKNOWN_OPERATION, at=at, undo=None)


def _operation_name(actions: list[DeltaAction]) -> str:
    """The operation's parameters are left out, since they may hold values."""
    name = str(delta_log.commit_info(actions).get("operation"))
    return name if re.fullmatch(r"[A-Z _]{1,40}", name) else _UNKNOWN_OPERATION
