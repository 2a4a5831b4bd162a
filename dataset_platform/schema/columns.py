"""A column of a table."""

from dataclasses import dataclass

from dataset_platform.schema.types import STRING, ColumnType

BATCH = "_batch"
"""The system column that holds the batch which last wrote a row."""
LINE = "_line"
"""Where in its file a row stands. It travels with the rows during a load and is never stored."""
VALIDITY_COLUMNS = VALID_FROM, VALID_TO = "valid_from", "valid_to"
"""In mode history, when a version began and when it ended."""


@dataclass(frozen=True)
class Column:
    name: str
    type: ColumnType | None = None
    """None until the first value comes."""
    header: str | None = None
    """The header that first brought the column, as it was written."""
    declared_label: str | None = None
    description: str | None = None
    tags: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return self.declared_label or self.header or self.name

    @property
    def stored_type(self) -> ColumnType:
        return self.type or STRING


Columns = dict[str, Column]
"""A table's own columns by name, in order, without system columns."""
