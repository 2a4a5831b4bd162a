"""A column of a stored table, and the names of the columns that the platform adds."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from dataset_platform.schema.types import STRING, ColumnType

BATCH = "_batch"
"""The system column that holds the number of the batch that last wrote a row."""
LINE = "_line"
"""A row's line number in its file. It accompanies the rows during a load, and is never stored."""
VALID_FROM = "valid_from"
VALID_TO = "valid_to"
VALIDITY_COLUMNS = (VALID_FROM, VALID_TO)
"""In mode history (SCD type 2), when a row's version began and when it ended."""

FieldPath = tuple[str, ...]
"""A header, followed by the names of nested fields."""


class XmlField(NamedTuple):
    """The XML element or attribute that a column, or a field inside it, stands for."""

    path: FieldPath
    namespace: str
    local_name: str
    inherits_namespace: bool
    """Whether it has its parent's namespace, or none."""


def parse_xml_fields(stored: list[list[Any]]) -> tuple[XmlField, ...]:
    """From their JSON form, in which each is a list."""
    return tuple(XmlField(tuple(path), *rest) for path, *rest in stored)


@dataclass(frozen=True)
class Column:
    """A table's column, with the metadata that is stored in its Delta field."""

    name: str
    type: ColumnType | None = None
    """None while the column has had only nulls."""
    header: str | None = None
    """The source header that created the column, as it was written."""
    declared_label: str | None = None
    description: str | None = None
    tags: tuple[str, ...] = ()
    xml_fields: tuple[XmlField, ...] = ()
    """Empty unless the table has loaded XML with namespaces."""
    field_keys: tuple[tuple[FieldPath, str], ...] = ()
    """For each nested field that is not named as in the source, its path inside the column and the source's key."""

    @property
    def label(self) -> str:
        """The display name."""
        return self.declared_label or self.header or self.name

    @property
    def stored_type(self) -> ColumnType:
        """The type in the Delta schema, where a column without a type is a string for the time being."""
        return self.type or STRING


Columns = dict[str, Column]
"""A table's columns by name, in order, without the system columns."""
