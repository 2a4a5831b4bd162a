"""Parses $filter."""

import re
from datetime import datetime

import polars as pl

from dataset_platform.errors import quoted
from dataset_platform.schema.types import BOOLEAN
from dataset_platform.server.odata import edm, operators
from dataset_platform.server.odata.operands import (
    MAX_DEPTH,
    Operand,
    parse_literal,
    property_operand,
    timestamp_operand,
)
from dataset_platform.server.odata.refusals import ODataRefusal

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
