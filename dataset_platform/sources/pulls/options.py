"""What a connector is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime

from dataset_platform.errors import SourceError
from dataset_platform.schema.names import loose_name
from dataset_platform.text import did_you_mean


@dataclass(frozen=True)
class Watermark:
    """Rows whose cursor is at least `value` are wanted. Others may come too: they are dropped."""

    value: int | date | datetime
    """In whole seconds. A datetime is in UTC, or naive if the cursor's values are."""
    pulled_at: datetime
    """When the pull that set it started."""


@dataclass(frozen=True)
class ExtractOptions:
    cursor: str | None = None
    """The cursor's name, as the user wrote it or as its column's `from` gives it."""
    since: Watermark | None = None
    """None asks for all rows."""
    include_null_cursors: bool = True
    """Whether rows without a cursor value are wanted beside those `since`."""
    include_tombstones: bool = False
    """Whether the dataset can take rows out that have left the source."""
    sample_rows: int | None = None
    """For a preview: about this many rows are enough."""

    def resolve_cursor(self, names: Sequence[str]) -> str | None:
        return None if self.cursor is None else resolve_name(self.cursor, names, "source.cursor", "column")


def resolve_name(wanted: str, names: Sequence[str], setting: str, kind: str) -> str:
    """The name as the source spells it: the same, or the only one that differs in case and separators alone."""
    for form in (str, str.casefold, loose_name):
        if len(found := [name for name in dict.fromkeys(names) if form(name) == form(wanted)]) == 1:
            return found[0]
        if found:
            raise SourceError(f'{setting}: "{wanted}" could be {" or ".join(found)}. Write it exactly.')
    raise SourceError(f'{setting}: the source shows no {kind} "{wanted}".{did_you_mean(wanted, names)}')
