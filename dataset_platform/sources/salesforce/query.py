"""Builds SOQL. Names come from the catalog, and the user's filter goes in as written, in parentheses."""

from dataclasses import dataclass
from datetime import date, datetime
from urllib.parse import quote_plus

from dataset_platform.sources.salesforce.catalog import ObjectField, SObject

ID = "Id"
IS_DELETED = "IsDeleted"
MAX_QUERY_URL_BYTES = 14_000
"""URL and headers may have 16,384 bytes together, and a JWT access token takes over a thousand."""


@dataclass(frozen=True)
class SoqlQuery:
    """A SELECT on one object. `str()` gives its SOQL."""

    sobject: SObject
    columns: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    limit: int | None = None

    @property
    def includes_deleted(self) -> bool:
        """Whether it runs as queryAll, which is also the only way to get archived tasks and events."""
        return self.sobject.can_filter_by(IS_DELETED)

    @property
    def spare_url_bytes(self) -> int:
        """How much the query could grow and still fit in a URL. Negative if it does not fit."""
        return MAX_QUERY_URL_BYTES - len(quote_plus(str(self)))

    def __str__(self) -> str:
        clauses = {
            "SELECT": ",".join(self.columns),
            "FROM": self.sobject.name,
            "WHERE": " AND ".join(self.conditions),
            "ORDER BY": ",".join(self.order),
            "LIMIT": self.limit,
        }
        return " ".join(f"{keyword} {clause}" for keyword, clause in clauses.items() if clause)


def soql_literal(value: int | date) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%dT%H:%M:%S}Z".zfill(20)  # strftime does not pad years before 1000
    return str(value)


def at_least(field: ObjectField, value: int | date, *, include_nulls: bool = False) -> str:
    """The condition that the field has reached the value."""
    condition = f"{field.name} >= {soql_literal(value)}"
    if include_nulls and field.is_nillable:
        return f"({condition} OR {field.name} = null)"
    return condition
