"""What a load asks a connector to extract."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime

import polars as pl

from dataset_platform.errors import SourceError
from dataset_platform.schema.names import loose_name
from dataset_platform.sources.pulls.checkpoint import CheckpointLocation
from dataset_platform.sources.pulls.key_ranges import KeyRanges
from dataset_platform.sources.pulls.parents import Parents
from dataset_platform.text import did_you_mean


@dataclass(frozen=True)
class Watermark:
    """Where an incremental pull starts. Rows whose cursor is at least `value` are wanted, and others are dropped."""

    value: int | date | datetime
    """A datetime is in whole seconds. It is in UTC, or naive if the cursor's values are."""
    pulled_at: datetime
    """When the pull that set it started."""


@dataclass(frozen=True)
class ExtractOptions:
    """Which of a source's rows one pull wants."""

    cursor: str | None = None
    """The cursor's name, as the user wrote it or as its column's `from` gives it."""
    since: Watermark | None = None
    """Without it, `keys` and `ranges`, all rows are wanted. Otherwise those that any of the three selects."""
    until: int | date | datetime | None = None
    """The greatest cursor value that is wanted. A connector may give later rows too."""
    is_range: bool = False
    """Whether the user chose `since`. It then applies even before a REST source's first window."""
    keys: pl.DataFrame | None = None
    """For a database: keys, under the source's names for their columns. Other rows may come too."""
    ranges: KeyRanges | None = None
    """For a database: ranges of keys."""
    columns: tuple[str, ...] | None = None
    """The columns that are enough, by the source's names. A connector may give all."""
    include_null_cursors: bool = True
    """Whether rows without a cursor value are wanted beside those from `since` on."""
    include_tombstones: bool = False
    """Whether the keys of deleted rows are wanted, since the dataset's mode can remove rows."""
    sample_rows: int | None = None
    """For a preview: about this many rows are enough."""
    parents: Parents | None = None
    """For a child endpoint: the rows to call it for."""
    has_key: bool = False
    """Whether the dataset has a key, so that equal records are one."""
    checkpoint: CheckpointLocation | None = None
    """For a REST API: where a failed pull leaves what it has fetched. None in a dry run."""

    def resolve_cursor(self, column_names: Sequence[str]) -> str | None:
        """The cursor's name as the source spells it."""
        return None if self.cursor is None else resolve_name(self.cursor, column_names, "source.cursor", "column")


def resolve_name(wanted: str, names: Sequence[str], setting: str, kind: str) -> str:
    """The one of a source's `names` that equals `wanted`, or else differs from it only in case and separators.

    `setting` and `kind` word the SourceError if there is none, or several.
    """
    for normalize in (str, str.casefold, loose_name):
        matches = [name for name in dict.fromkeys(names) if normalize(name) == normalize(wanted)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise SourceError(f'{setting}: "{wanted}" could be {" or ".join(matches)}. Write it exactly.')
    raise SourceError(f'{setting}: the source shows no {kind} "{wanted}".{did_you_mean(wanted, names)}')
