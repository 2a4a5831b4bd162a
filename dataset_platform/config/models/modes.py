"""The load modes (`load.mode`): how a delivery is combined with the stored rows.

A mode's name is only stored and shown. Code that depends on the mode asks for one of the properties of `LoadMode`.

To add a mode, put its name in `ModeName` and its properties in `LOAD_MODES`, and write its strategy in
`loading/modes/`. The YAML, the JSON Schema, the command line and the APIs take their choices from here. The tests in
`loading/modes/test_contract.py` hold each mode to its properties.
"""

from dataclasses import dataclass
from typing import Literal

ModeName = Literal["append", "replace", "upsert", "insert_new", "history"]


@dataclass(frozen=True)
class LoadMode:
    """What the rest of the platform has to know about a load mode."""

    name: ModeName
    needs_key: bool = False
    """Incoming rows are matched with stored rows by `load.key`, so a row that comes twice is stored once.

    Sinks, plans and the check for duplicates then rely on each key naming one current row.
    """
    updates_rows: bool = False
    """A batch can change or delete the rows of earlier batches, so batches cannot be removed one by one."""
    inserts_rows: bool = True
    """Incoming rows can be added. A mode that adds none could not fill the table again, so nothing may clear it."""
    replaces: bool = False
    """Each delivery takes the place of all stored rows."""
    keeps_history: bool = False
    """The table holds every version of a key, with `valid_from` and `valid_to` (SCD type 2)."""

    @property
    def appends(self) -> bool:
        """Whether every incoming row is added, and every stored row stays."""
        return self.inserts_rows and not (self.needs_key or self.updates_rows or self.replaces)

    @property
    def only_inserts(self) -> bool:
        """Whether every stored row stays as it is. Incoming rows may be skipped."""
        return not (self.updates_rows or self.replaces)

    @property
    def overwrites_rows(self) -> bool:
        """Whether an update overwrites the stored row, so that its earlier values are gone (SCD type 1)."""
        return self.updates_rows and not self.keeps_history

    @property
    def has_one_row_per_key(self) -> bool:
        """Whether the table holds a single version of each key. The order of the files then matters, so a resent one
        is not applied over later ones."""
        return self.needs_key and not self.keeps_history


LOAD_MODES: dict[str, LoadMode] = {
    mode.name: mode
    for mode in (
        LoadMode("append"),
        LoadMode("replace", replaces=True),
        LoadMode("upsert", needs_key=True, updates_rows=True),
        LoadMode("insert_new", needs_key=True),
        LoadMode("history", needs_key=True, updates_rows=True, keeps_history=True),
    )
}
"""The modes by name, as the YAML, reports and the ledger store them."""
