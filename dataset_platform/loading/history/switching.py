"""A table is a history or it is not, and only a reload turns one into the other."""

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.store.draft import PendingCommit


def check_mode_matches_table(dataset: DatasetSpec, draft: PendingCommit) -> None:
    mode, is_history = dataset.config.mode, draft.ledger_state.history_at is not None
    if is_history and mode != "history":
        reason = f"The table holds a history, which a load in mode {mode} would break. Load in mode history"
        rebuild = f"to give the history up, state load.mode: {mode} and run dsp reload {dataset.id}"
    elif mode == "history" and not is_history and draft.row_count:
        reason = "The table's rows were not loaded in mode history. Load in their mode"
        rebuild = f"to build a history from the kept files, state load.mode: history and run dsp reload {dataset.id}"
    else:
        return
    raise PlatformError(f"{reason} or, {rebuild}. If the files are not kept, dsp drop {dataset.id} starts over.")
