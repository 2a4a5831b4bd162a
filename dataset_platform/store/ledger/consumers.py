"""Tells whether a table's consumer, a derived dataset or a sink, can catch up by reading only the new batches."""

from dataset_platform.store.ledger.state import ConsumerPosition, LedgerState, expand_batch_ranges, to_batch_ranges


def consumer_position(state: LedgerState, expired_before: int, *, is_incremental: bool = True) -> ConsumerPosition:
    """The position of a consumer that has read everything up to this state."""
    return ConsumerPosition(
        content=state.content,
        epoch=state.epoch,
        last_batch=state.next_batch - 1,
        batches=to_batch_ranges(state.live_or_expired_batches()),
        expired_before=expired_before,
        is_incremental=is_incremental,
    )


def removed_batches(position: ConsumerPosition, state: LedgerState) -> set[int]:
    """The consumed batches that have since been undone, replaced or deleted."""
    return set(expand_batch_ranges(position.batches)) - state.live_or_expired_batches()


def missed_batches(position: ConsumerPosition, state: LedgerState) -> list[int]:
    """The batches that expired before they were consumed."""
    return [batch for batch in expand_batch_ranges(state.expired) if batch > position.last_batch]


def rebuild_reason(position: ConsumerPosition, state: LedgerState, dataset_id: str) -> str | None:
    """Why the consumer must rebuild, or None if the batches after its position are enough."""
    if removed := removed_batches(position, state):
        return f"batch {min(removed)} of {dataset_id}, which it has processed, was undone, replaced or deleted"
    earlier_batches = {batch for batch in state.live_or_expired_batches() if batch <= position.last_batch}
    if restored := earlier_batches - set(expand_batch_ranges(position.batches)):
        return f"batch {min(restored)} of {dataset_id} has come back"
    if state.epoch != position.epoch:
        return f"rows of {dataset_id} that it has processed were rewritten or removed"
    return None
