"""What a connector is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime

from dataset_platform.config.fields import suggestion
from dataset_platform.errors import SourceError
from dataset_platform.schema.names import loose_name


@dataclass(frozen=True)
class Since:
    """Rows whose cursor is at least `value` are wanted. Others may come too: they are dropped."""

    value: int | date | datetime
    """In whole seconds. A datetime is in UTC, or naive if the cursor's values are."""
    pulled_at: datetime
    """When the pull that set it started."""


@dataclass(frozen=True)
class Ask:
    cursor: str | None = None
    """The cursor's name, as the user wrote it or as its column's `from` gives it."""
    since: Since | None = None
    """None asks for all rows."""
    with_nulls: bool = True
    """Whether rows without a cursor value are wanted beside those `since`."""
    with_removals: bool = False
    """Whether the dataset can take rows out that have left the source."""
    sample: int | None = None
    """For a preview: about this many rows are enough."""

    def cursor_among(self, names: Sequence[str]) -> str | None:
        return None if self.cursor is None else one_of(self.cursor, names, "source.cursor", "column")


def one_of(wanted: str, names: Sequence[str], setting: str, kind: str) -> str:
    """The name as the source spells it: the same, or the only one that differs in case and separators alone."""
    for form in (str, str.casefold, loose_name):
        if len(found := [name for name in dict.fromkeys(names) if form(name) == form(wanted)]) == 1:
            return found[0]
        if found:
            raise SourceError(f'{setting}: "{wanted}" could be {" or ".join(found)}. Write it exactly.')
    raise SourceError(f'{setting}: the source shows no {kind} "{wanted}".{suggestion(wanted, names)}')
