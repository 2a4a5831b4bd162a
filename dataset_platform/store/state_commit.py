"""A commit that changes only the ledger's state, outside any load."""

import uuid
from typing import Any

from dataset_platform.store import delta_log
from dataset_platform.store.log_claims import WORK_FOLDER
from dataset_platform.store.outside_changes import find_external_change
from dataset_platform.store.snapshot import Snapshot


def commit_state(base: Snapshot, changes: dict[str, Any], *, ends_rename: bool = False) -> None:
    """Raises Conflict unless `base` is still the latest version."""
    pointer, scratch = base.ledger.next_pointer(), base.folder / WORK_FOLDER
    state = base.ledger.state.model_copy(update={"outside_change": find_external_change(base), **changes})
    try:
        with delta_log.claim_version(base.folder, base.next_version, f"state-{uuid.uuid4().hex}") as claim:
            base.ledger.write(state, [], None, pointer, scratch)
            delta_log.commit(claim, [], pointer, scratch, ends_rename=ends_rename)
    except delta_log.Conflict:
        base.ledger.path(pointer, "json").unlink(missing_ok=True)
        raise
