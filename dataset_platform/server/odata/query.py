"""Parses a request's query options ($select, $filter, $orderby, $top, $skip, $count) into Polars expressions."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

import polars as pl

from dataset_platform.catalog.numbered_table import SortKey
from dataset_platform.schema.types import BOOLEAN
from dataset_platform.server.odata import edm, operators
from dataset_platform.server.odata.operands import (
    MAX_DEPTH,
    Operand,
    parse_literal,
    property_named,
    property_operand,
    timestamp_operand,
)
from dataset_platform.server.odata.protocol import ODataRefusal
from dataset_platform.text import quoted

MAX_FILTER_LENGTH = 8_000
MAX_SORT_KEYS = 16
_TOKEN = re.compile(r"(?:binary)?'(?:[^']|'')*+'|[^\s(),']+|\S")
_PRECEDENCE = (("eq", "ne"), ("gt", "ge", "lt", "le"), ("add", "sub"), ("mul", "div", "mod"))
"""The operators that bind more tightly than `and`, loosest first."""
_COMPARISONS = {"eq", "ne", "gt", "ge", "lt", "le"}
T = TypeVar("T")


@dataclass(frozen=True)
class ODataQuery:
    """The parsed options of a request for rows."""

    selected: list[edm.Property]
    condition: pl.Expr | None
    sort_keys: list[SortKey]
    top: int | None
    skip: int
    wants_count: bool


def read_options(pairs: Iterable[tuple[str, str]], supported: Collection[str]) -> dict[str, str]:
    """The options by name. An unsupported or repeated one is refused, never ignored."""
    options: dict[str, str] = {}
    for name, value in pairs:
        if name not in supported:
            raise ODataRefusal(f"The option {quoted(name)} is not supported. Here, these are: {', '.join(supported)}.")
        if name in options:
            raise ODataRefusal(f"{name} is given twice.")
        options[name] = value
    return options


def parse_query(options: Mapping[str, str], entities: edm.EntitySet, now: datetime) -> ODataQuery:
    """`now` is the value of the function now(), which stays the same for all pages of a read."""

    def parsed(name: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(options[name]) if name in options else None
        except ODataRefusal as refusal:
            raise ODataRefusal(f"{name}: {refusal.detail}") from None

    return ODataQuery(
        selected=parsed("$select", lambda text: _parse_select(text, entities)) or list(entities.properties.values()),
        condition=parsed("$filter", lambda text: _parse_filter(text, entities, now)),
        sort_keys=parsed("$orderby", lambda text: _parse_orderby(text, entities)) or [],
        top=parsed("$top", _parse_integer),
        skip=parsed("$skip", _parse_integer) or 0,
        wants_count=parsed("$count", _parse_boolean) or False,
    )


def _parse_select(text: str, entities: edm.EntitySet) -> list[edm.Property]:
    names = dict.fromkeys(name.strip() for name in text.split(","))
    if any("/" in name or "(" in name for name in names):
        raise ODataRefusal("Only whole properties can be selected.")
    named = [property_named(name, entities) for name in names if name != "*"]
    return list(entities.properties.values()) if "*" in names else named


def _parse_orderby(text: str, entities: edm.EntitySet) -> list[SortKey]:
    items = text.split(",")
    if len(items) > MAX_SORT_KEYS:
        raise ODataRefusal(f"It takes at most {MAX_SORT_KEYS} properties.")
    sort_keys = []
    for item in items:
        match = re.fullmatch(r"([^\s()]+)(?:\s+(asc|desc))?", item.strip())
        if not match:
            raise ODataRefusal(f"{quoted(item)} is not a property, with or without asc or desc.")
        path, direction = match.groups()
        operand = property_operand(path, entities)
        if operand.type.is_nested:
            raise ODataRefusal(f"{quoted(path)} has no order. Name one of its fields, after a slash.")
        sort_keys.append(SortKey(operand.value, is_descending=direction == "desc"))
    return sort_keys


def _parse_integer(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", text):
        raise ODataRefusal(f"{quoted(text)} is not a whole number of 0 or more, with at most 19 digits.")
    return int(text)


def _parse_boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ODataRefusal(f"{quoted(text)} is neither true nor false.")
    return text.lower() == "true"


def _parse_filter(text: str, entities: edm.EntitySet, now: datetime) -> pl.Expr:
    if len(text) > MAX_FILTER_LENGTH:
        raise ODataRefusal(f"It is longer than {MAX_FILTER_LENGTH:,} characters.")
    parser = _FilterParser(text, entities, now)
    result = parser.expression()
    parser.expect("")
    return operators.as_condition(result)


class _FilterParser:
    """A recursive descent parser. Its tokens are a stack, with the next one on top and "" for the end."""

    def __init__(self, text: str, entities: edm.EntitySet, now: datetime) -> None:
        self._tokens: list[str] = ["", *reversed(_TOKEN.findall(text))]
        self._entities = entities
        self._now = now
        self._depth = 0
        if "'" in self._tokens:
            raise ODataRefusal("A quote is never closed. Inside text, write a quote as two.")

    def expression(self) -> Operand:
        """Alternatives joined by `or`, each made of terms joined by `and`."""
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ODataRefusal(f"It is nested more than {MAX_DEPTH} deep.")
        alternatives = [[self._binary(0)]]
        while token := self._take("and", "or"):
            if token == "or":
                alternatives.append([])
            alternatives[-1].append(self._binary(0))
        self._depth -= 1
        return operators.connect("or", [operators.connect("and", terms) for terms in alternatives])

    def expect(self, token: str) -> None:
        if self._tokens[-1] != token:
            raise self._unexpected(quoted(token) if token else "a supported operator or the end")
        self._tokens.pop()

    def _binary(self, level: int) -> Operand:
        if level == len(_PRECEDENCE):
            return self._unary()
        left = self._binary(level + 1)
        while token := self._take(*_PRECEDENCE[level]):
            apply = operators.compare if token in _COMPARISONS else operators.calculate
            left = apply(token, left, self._binary(level + 1))
        return left

    def _unary(self) -> Operand:
        negations = 0
        while self._take("not"):
            negations += 1
        operand = self._primary()
        if self._take("in"):
            matches = [operators.compare("eq", operand, item) for item in self._list()]
            operand = operators.connect("or", matches) if matches else Operand(pl.lit(False), BOOLEAN)
        for _ in range(negations):
            operand = operators.negate(operand)
        return operand

    def _primary(self) -> Operand:
        if self._take("("):
            operand = self.expression()
            self.expect(")")
            return operand
        if self._tokens[-1] in ("", ")", ","):
            raise self._unexpected("a value")
        token = self._tokens.pop()
        if self._tokens[-1] != "(":
            return parse_literal(token) or property_operand(token, self._entities)
        if token == "now":
            self.expect("(")
            self.expect(")")
            return timestamp_operand(self._now)
        operators.check_function(token)
        return operators.call_function(token, self._list())

    def _list(self) -> list[Operand]:
        self.expect("(")
        items = [] if self._tokens[-1] == ")" else [self.expression()]
        while self._take(","):
            items.append(self.expression())
        self.expect(")")
        return items

    def _take(self, *tokens: str) -> str | None:
        """Consume the next token if it is one of these."""
        return self._tokens.pop() if self._tokens[-1] in tokens else None

    def _unexpected(self, expected: str) -> ODataRefusal:
        token = self._tokens[-1]
        return ODataRefusal(f"Expected {expected}, not {quoted(token) if token else 'the end'}.")
