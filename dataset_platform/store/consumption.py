"""What a derived dataset has taken of its inputs. It is in the ledger's state, and commits with the rows."""

from pydantic import BaseModel, ConfigDict

BatchRanges = tuple[tuple[int, int], ...]
"""Batch numbers as inclusive ranges, in order."""


class ConsumerPosition(BaseModel):
    """An input's ledger, as the dataset last read it."""

    model_config = ConfigDict(frozen=True)

    content: int
    epoch: int
    last_batch: int
    taken: BatchRanges
    """Its batches that were live or had expired."""
    expired_before: int
    """How many of its rows had expired when the dataset was last built from scratch."""
    is_incremental: bool
    rows: int | None = None
    """How many rows it had, with those that had expired. Tells later whether any was updated. Optional."""


class DerivedState(BaseModel):
    model_config = ConfigDict(frozen=True)

    scope: str
    """A hash of the query, the combination or the code."""
    positions: dict[str, ConsumerPosition]
    """By the id of each input's Delta table, which outlives a renaming but not a drop."""
    has_own_past: bool
    """Whether the table has results of earlier runs over whole inputs, which no rebuild can bring back."""
    masked_by: tuple[str, ...] | None = None
    """The scopes of the masked datasets that its rows came through, itself included. Release 0.2.0 stored none."""


def to_batch_ranges(numbers: set[int]) -> BatchRanges:
    ordered = sorted(numbers)
    firsts, lasts = ([n for n in ordered if n + step not in numbers] for step in (-1, 1))
    return tuple(zip(firsts, lasts, strict=True))


def expand_batch_ranges(ranges: BatchRanges) -> list[int]:
    return [number for first, last in ranges for number in range(first, last + 1)]
