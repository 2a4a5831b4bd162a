"""The calls of one pull: one pass over the endpoint's pages for each parent and each window."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import Any

from dataset_platform.config.models.rest import RestSource
from dataset_platform.config.placeholders import CURSOR, PARENT_PREFIX
from dataset_platform.readers.json.codec import json_as_text
from dataset_platform.readers.shapes import JsonNumber
from dataset_platform.sources.pulls.options import ExtractOptions
from dataset_platform.sources.pulls.parents import HASH, IS_NEW, Parents
from dataset_platform.sources.rest.templates import PlaceholderValue
from dataset_platform.sources.rest.windows import window_bounds


@dataclass(frozen=True)
class Call:
    """What differs between the calls of a pull."""

    values: dict[str, PlaceholderValue]
    """By placeholder."""
    parent: dict[str, Any] = field(default_factory=dict)
    """The parent's fields, as JSON values."""
    parent_hash: int = 0
    is_for_new_parent: bool = False
    """Whether it ignores the cursor."""
    is_first_window: bool = True

    @cached_property
    def id(self) -> str:
        """It changes with any value of the parent's row, whose children may then have changed too."""
        return hashlib.sha256(ascii((self.values, self.parent, self.parent_hash)).encode()).hexdigest()[:24]

    def describe_parent(self, parents: Parents) -> str:
        """As in "number 7", without personal values."""
        names = [name for name in self.parent if PARENT_PREFIX + name in self.values]
        return " and ".join(
            f"{name} {'***' if name in parents.personal_fields else json_as_text(self.parent[name])}" for name in names
        )


class CallPlan:
    """Yields the same calls in the same order each time that it is iterated."""

    def __init__(self, source: RestSource, options: ExtractOptions) -> None:
        self._source = source
        self._parents = options.parents
        self._has_cursor = options.since is not None
        self._from_cursor = self._values_by_window(options)
        self._from_start = self._values_by_window(replace(options, since=None)) if options.parents else []

    def __iter__(self) -> Iterator[Call]:
        if self._parents is None:
            for position, values in enumerate(self._from_cursor):
                yield Call(values, is_first_window=position == 0)
            return
        requested = self._source.requested_parent_fields
        for row in self._parents.rows.iter_rows(named=True):
            parent = {name: _as_json(row[name]) for name in self._parents.columns}
            of_parent = {PARENT_PREFIX + name: _as_placeholder_value(row[name]) for name in requested}
            is_new = row[IS_NEW] and self._has_cursor
            for position, values in enumerate(self._from_start if is_new else self._from_cursor):
                yield Call(values | of_parent, parent, row[HASH], is_new, position == 0)

    def _values_by_window(self, options: ExtractOptions) -> list[dict[str, PlaceholderValue]]:
        source = self._source
        values = {CURSOR: _as_placeholder_value(options.since.value)} if options.since else {}
        if source.window is None:
            return [values]
        if CURSOR in source.placeholders:  # then the windows are of another time than the cursor's
            options = replace(options, since=None, until=None)
        return [values | bounds for bounds in window_bounds(source.window, options, source.format.timezone)]


def _as_placeholder_value(value: Any) -> PlaceholderValue:
    if isinstance(value, date):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, Decimal | float) and value % 1 == 0:
        return int(value)
    return value if isinstance(value, PlaceholderValue) else str(value)


def _as_json(value: Any) -> Any:
    """As `JSON_DECODER` would give it."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float | Decimal) and Decimal(value).is_finite():
        return JsonNumber(f"{value:f}" if isinstance(value, Decimal) else value)
    return str(_as_placeholder_value(value))
