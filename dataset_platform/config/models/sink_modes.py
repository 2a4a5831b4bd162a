"""The modes of a sink (`sinks.*.mode`): how a dataset's rows are combined with those in the sink's table.

A mode's name is only stored and shown. Code that depends on the mode asks for one of the properties of `SinkMode`.
"""

from dataclasses import dataclass
from typing import Literal

SinkModeName = Literal["replace", "append", "merge", "update"]


@dataclass(frozen=True)
class SinkMode:
    """What the rest of the platform has to know about a sink's mode."""

    name: SinkModeName
    replaces: bool = False
    """The table mirrors the dataset, and is emptied whenever that is needed."""
    updates_rows: bool = False
    """A row overwrites the table's row with the same key, so the sink needs a key."""
    inserts_rows: bool = True
    """Rows are added to the table, and the table is created if it is missing."""

    @property
    def appends(self) -> bool:
        """Whether every row is added, and no row of the table is overwritten."""
        return not (self.replaces or self.updates_rows)

    @property
    def upserts(self) -> bool:
        """Whether known keys are updated and new ones inserted."""
        return self.updates_rows and self.inserts_rows


SINK_MODES: dict[str, SinkMode] = {
    mode.name: mode
    for mode in (
        SinkMode("replace", replaces=True),
        SinkMode("append"),
        SinkMode("merge", updates_rows=True),
        SinkMode("update", updates_rows=True, inserts_rows=False),
    )
}
"""The modes by name, as the YAML and reports store them."""
