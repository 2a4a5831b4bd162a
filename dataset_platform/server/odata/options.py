"""The query options of a request."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

import polars as pl

from dataset_platform.errors import quoted
from dataset_platform.server.odata import edm
from dataset_platform.server.odata.filters import parse_filter
from dataset_platform.server.odata.operands import property_named, property_operand
from dataset_platform.server.odata.refusals import ODataRefusal

MAX_SORT_KEYS = 16
T = TypeVar("T")


@dataclass(frozen=True)
class SortKey:
    value: pl.Expr
    is_descending: bool


@dataclass(frozen=True)
class ODataQuery:
    selected: list[edm.Property]
    condition: pl.Expr | None
    orders: list[SortKey]
    top: int | None
    skip: int
    counts: bool


def read_options(pairs: Iterable[tuple[str, str]], supported: Collection[str]) -> dict[str, str]:
    options: dict[str, str] = {}
    for name, value in pairs:
        if name not in supported:
            raise ODataRefusal(f"The option {quoted(name)} is not supported. Here, these are: {', '.join(supported)}.")
        if name in options:
            raise ODataRefusal(f"{name} is given twice.")
        options[name] = value
    return options


def parse_query(options: Mapping[str, str], entities: edm.EntitySet, now: datetime) -> ODataQuery:
    def parsed(name: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(options[name]) if name in options else None
        except ODataRefusal as refusal:
            raise ODataRefusal(f"{name}: {refusal.detail}") from None

    return ODataQuery(
        selected=parsed("$select", lambda text: _selected(text, entities)) or list(entities.properties.values()),
        condition=parsed("$filter", lambda text: parse_filter(text, entities, now)),
        orders=parsed("$orderby", lambda text: _orders(text, entities)) or [],
        top=parsed("$top", _whole),
        skip=parsed("$skip", _whole) or 0,
        counts=parsed("$count", _truth) or False,
    )


def _selected(text: str, entities: edm.EntitySet) -> list[edm.Property]:
    names = dict.fromkeys(name.strip() for name in text.split(","))
    if any("/" in name or "(" in name for name in names):
        raise ODataRefusal("Only whole properties can be selected.")
    named = [property_named(name, entities) for name in names if name != "*"]
    return list(entities.properties.values()) if "*" in names else named


def _orders(text: str, entities: edm.EntitySet) -> list[SortKey]:
    if len(items := text.split(",")) > MAX_SORT_KEYS:
        raise ODataRefusal(f"It takes at most {MAX_SORT_KEYS} properties.")
    orders = []
    for item in items:
        if not (found := re.fullmatch(r"([^\s()]+)(?:\s+(asc|desc))?", item.strip())):
            raise ODataRefusal(f"{quoted(item)} is not a property, with or without asc or desc.")
        operand = property_operand(found[1], entities)
        if operand.type.is_nested:
            raise ODataRefusal(f"{quoted(found[1])} has no order. Name one of its fields, after a slash.")
        orders.append(SortKey(operand.value, found[2] == "desc"))
    return orders


def _whole(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", text):
        raise ODataRefusal(f"{quoted(text)} is not a whole number of 0 or more, with at most 19 digits.")
    return int(text)


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ODataRefusal(f"{quoted(text)} is neither true nor false.")
    return text.lower() == "true"
