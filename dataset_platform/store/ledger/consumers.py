"""Whether a table's later batches are enough for one who follows it: a derived dataset, or a sink."""

from dataset_platform.store.ledger.state import ConsumerPosition, LedgerState, expand_batch_ranges, to_batch_ranges


def consumer_position(state: LedgerState, expired_before: int, *, is_incremental: bool = True) -> ConsumerPosition:
    return ConsumerPosition(
        content=state.content,
        epoch=state.epoch,
        last_batch=state.next_batch - 1,
        taken=to_batch_ranges(state.live_or_expired_batches()),
        expired_before=expired_before,
        is_incremental=is_incremental,
    )


def removed_batches(position: ConsumerPosition, state: LedgerState) -> set[int]:
    """The batches that were undone, replaced or deleted."""
    return set(expand_batch_ranges(position.taken)) - state.live_or_expired_batches()


def missed_batches(position: ConsumerPosition, state: LedgerState) -> list[int]:
    """Batches that expired before they were processed."""
    return [batch for batch in expand_batch_ranges(state.expired) if batch > position.last_batch]


def rebuild_reason(position: ConsumerPosition, state: LedgerState, dataset_id: str) -> str | None:
    """Why the batches after the position are no longer enough."""
    if gone := removed_batches(position, state):
        return f"batch {min(gone)} of {dataset_id}, which it has processed, was undone, replaced or deleted"
    if back := {batch for batch in state.live_or_expired_batches() if batch <= position.last_batch} - set(
        expand_batch_ranges(position.taken)
    ):
        return f"batch {min(back)} of {dataset_id} has come back"
    if state.epoch != position.epoch:
        return f"rows of {dataset_id} that it has processed were rewritten or removed"
    return None
