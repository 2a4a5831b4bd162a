"""Queries as text. Names come from `describe`, and the user's filter goes in as it is, in brackets."""

from dataclasses import dataclass
from datetime import date, datetime
from urllib.parse import quote_plus

from dataset_platform.sources.salesforce.catalog import ObjectField, SObject

ID = "Id"
IS_DELETED = "IsDeleted"
LONGEST_IN_URL = 14_000
"""URL and headers may have 16,384 bytes together, and a token that is a JWT takes over a thousand."""


@dataclass(frozen=True)
class SoqlQuery:
    sobject: SObject
    columns: tuple[str, ...]
    conditions: tuple[str, ...] = ()
    order: tuple[str, ...] = ()
    limit: int | None = None

    @property
    def includes_deleted(self) -> bool:
        """Whether it is a queryAll, which alone has archived tasks and events."""
        return IS_DELETED in self.sobject.fields

    @property
    def room(self) -> int:
        """How many more bytes a URL could take."""
        return LONGEST_IN_URL - len(quote_plus(str(self)))

    def __str__(self) -> str:
        clauses = {
            "SELECT": ",".join(self.columns),
            "FROM": self.sobject.name,
            "WHERE": " AND ".join(self.conditions),
            "ORDER BY": ",".join(self.order),
            "LIMIT": self.limit,
        }
        return " ".join(f"{word} {clause}" for word, clause in clauses.items() if clause)


def literal(value: int | date) -> str:
    return f"{value:%Y-%m-%dT%H:%M:%S}Z".zfill(20) if isinstance(value, datetime) else str(value)


def at_least(field: ObjectField, value: int | date, with_nulls: bool = False) -> str:
    reached = f"{field.name} >= {literal(value)}"
    return f"({reached} OR {field.name} = null)" if with_nulls and field.is_nillable else reached
