"""Whether a table's later batches are enough for one who follows it: a derived dataset, or a sink."""

from dataset_platform.store.consumption import InputPosition, numbers_in, ranges_of
from dataset_platform.store.ledger_state import State


def position_at(state: State, expired_before: int, *, is_incremental: bool = True) -> InputPosition:
    return InputPosition(
        content=state.content,
        epoch=state.epoch,
        last_batch=state.next_batch - 1,
        taken=ranges_of(state.taken()),
        expired_before=expired_before,
        is_incremental=is_incremental,
    )


def gone_since(position: InputPosition, state: State) -> set[int]:
    """The batches that were undone, replaced or deleted."""
    return set(numbers_in(position.taken)) - state.taken()


def missed_since(position: InputPosition, state: State) -> list[int]:
    """Batches that expired before they were processed."""
    return [batch for batch in numbers_in(state.expired) if batch > position.last_batch]


def breach_since(position: InputPosition, state: State, dataset_id: str) -> str | None:
    """Why the batches after the position are no longer enough."""
    if gone := gone_since(position, state):
        return f"batch {min(gone)} of {dataset_id}, which it has processed, was undone, replaced or deleted"
    if back := {batch for batch in state.taken() if batch <= position.last_batch} - set(numbers_in(position.taken)):
        return f"batch {min(back)} of {dataset_id} has come back"
    if state.epoch != position.epoch:
        return f"rows of {dataset_id} that it has processed were rewritten or removed"
    return None
