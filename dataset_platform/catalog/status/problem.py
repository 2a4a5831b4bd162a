"""The open problem, as `dsp status` and the Python API show it. docs/status.md says when each kind opens and closes."""

from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any, Literal

ProblemKind = Literal[
    "invalid_config",
    "unreadable",
    "failed_load",
    "rejected_file",
    "quarantined_rows",
    "misread_batches",
    "failing_check",
    "stale_dataset",
    "failed_push",
    "stale_sink",
    "stopped_schedule",
    "stopped_sensor",
    "unfinished_erasure",
    "external_change",
    "retained_wal",
]


@dataclass(frozen=True)
class Problem:
    """Something that is wrong now. Its dataset, kind and subject identify it. No field holds a cell value."""

    dataset: str | None
    """None for a problem of the whole project."""
    kind: ProblemKind
    subject: str | None
    """The file, check, sink, slot, schedule or sensor concerned, if there can be several."""
    since: datetime | None
    """When it began, if that is known."""
    message: str
    next_step: str
    report: str | None = None
    """Id of the latest report that shows it."""
    count: int = 1
    """The number of quarantined rows. 1 for the other kinds."""
    is_pending: bool = False
    """A derived dataset or a sink is only waiting for its next run, which Dagster starts by itself."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
