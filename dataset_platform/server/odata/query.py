"""Parses $filter.

The query options of a request.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

import polars as pl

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
_TOKEN = re.compile(r"(?:binary)?'(?:[^']|'')*+'|[^\s(),']+|\S")
_LEVELS = (("eq", "ne"), ("gt", "ge", "lt", "le"), ("add", "sub"), ("mul", "div", "mod"))
"""The operators that bind more tightly than `and`, loosest first."""


def parse_filter(text: str, entities: edm.EntitySet, now: datetime) -> pl.Expr:
    if len(text) > MAX_FILTER_LENGTH:
        raise ODataRefusal(f"It is longer than {MAX_FILTER_LENGTH:,} characters.")
    parser = _Parser(text, entities, now)
    result = parser.expression()
    parser.expect("")
    return operators.as_condition(result)


class _Parser:
    def __init__(self, text: str, entities: edm.EntitySet, now: datetime) -> None:
        self._tokens: list[str] = ["", *reversed(_TOKEN.findall(text))]
        self._entities, self._now, self._depth = entities, now, 0
        if "'" in self._tokens:
            raise ODataRefusal("A quote is never closed. Inside text, write a quote as two.")

    def expression(self) -> Operand:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ODataRefusal(f"It is nested more than {MAX_DEPTH} deep.")
        alternatives = [[self._binary(0)]]
        while word := self._take("and", "or"):
            if word == "or":
                alternatives.append([])
            alternatives[-1].append(self._binary(0))
        self._depth -= 1
        return operators.connect("or", [operators.connect("and", each) for each in alternatives])

    def expect(self, token: str) -> None:
        if self._tokens[-1] != token:
            raise self._unexpected(quoted(token) if token else "a supported operator or the end")
        self._tokens.pop()

    def _binary(self, level: int) -> Operand:
        if level == len(_LEVELS):
            return self._unary()
        left = self._binary(level + 1)
        while word := self._take(*_LEVELS[level]):
            apply = operators.compare if level < 2 else operators.calculate
            left = apply(word, left, self._binary(level + 1))
        return left

    def _unary(self) -> Operand:
        negations = 0
        while self._take("not"):
            negations += 1
        operand = self._primary()
        if self._take("in"):
            matches = [operators.compare("eq", operand, each) for each in self._list()]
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
        word = self._tokens.pop()
        if self._tokens[-1] != "(":
            return parse_literal(word) or property_operand(word, self._entities)
        if word == "now":
            self.expect("(")
            self.expect(")")
            return timestamp_operand(self._now)
        operators.check_function(word)
        return operators.call_function(word, self._list())

    def _list(self) -> list[Operand]:
        self.expect("(")
        items = [] if self._tokens[-1] == ")" else [self.expression()]
        while self._take(","):
            items.append(self.expression())
        self.expect(")")
        return items

    def _take(self, *tokens: str) -> str | None:
        return self._tokens.pop() if self._tokens[-1] in tokens else None

    def _unexpected(self, expected: str) -> ODataRefusal:
        return ODataRefusal(f"Expected {expected}, not {quoted(self._tokens[-1]) if self._tokens[-1] else 'the end'}.")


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
