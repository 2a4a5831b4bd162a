"""Parses $filter."""

import re
from datetime import datetime

import polars as pl

from dataset_platform.errors import quoted
from dataset_platform.schema.types import BOOLEAN
from dataset_platform.server.odata import edm, operators
from dataset_platform.server.odata.operands import DEEPEST, Operand, literal, member, moment
from dataset_platform.server.odata.refusals import Refusal

LONGEST = 8_000
_TOKEN = re.compile(r"(?:binary)?'(?:[^']|'')*+'|[^\s(),']+|\S")
_LEVELS = (("eq", "ne"), ("gt", "ge", "lt", "le"), ("add", "sub"), ("mul", "div", "mod"))
"""The operators that bind more tightly than `and`, loosest first."""


def parse_filter(text: str, entities: edm.EntitySet, now: datetime) -> pl.Expr:
    if len(text) > LONGEST:
        raise Refusal(f"It is longer than {LONGEST:,} characters.")
    parser = _Parser(text, entities, now)
    result = parser.expression()
    parser.expect("")
    return operators.condition(result)


class _Parser:
    def __init__(self, text: str, entities: edm.EntitySet, now: datetime) -> None:
        self._tokens: list[str] = ["", *reversed(_TOKEN.findall(text))]
        self._entities, self._now, self._depth = entities, now, 0
        if "'" in self._tokens:
            raise Refusal("A quote is never closed. Inside text, write a quote as two.")

    def expression(self) -> Operand:
        self._depth += 1
        if self._depth > DEEPEST:
            raise Refusal(f"It is nested more than {DEEPEST} deep.")
        alternatives = [[self._binary(0)]]
        while word := self._take("and", "or"):
            if word == "or":
                alternatives.append([])
            alternatives[-1].append(self._binary(0))
        self._depth -= 1
        return operators.joined("or", [operators.joined("and", each) for each in alternatives])

    def expect(self, token: str) -> None:
        if self._tokens[-1] != token:
            raise self._unexpected(quoted(token) if token else "a supported operator or the end")
        self._tokens.pop()

    def _binary(self, level: int) -> Operand:
        if level == len(_LEVELS):
            return self._unary()
        left = self._binary(level + 1)
        while word := self._take(*_LEVELS[level]):
            apply = operators.compared if level < 2 else operators.calculated
            left = apply(word, left, self._binary(level + 1))
        return left

    def _unary(self) -> Operand:
        negations = 0
        while self._take("not"):
            negations += 1
        operand = self._primary()
        if self._take("in"):
            matches = [operators.compared("eq", operand, each) for each in self._list()]
            operand = operators.joined("or", matches) if matches else Operand(pl.lit(False), BOOLEAN)
        for _ in range(negations):
            operand = operators.negated(operand)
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
            return literal(word) or member(word, self._entities)
        if word == "now":
            self.expect("(")
            self.expect(")")
            return moment(self._now)
        operators.check_function(word)
        return operators.called(word, self._list())

    def _list(self) -> list[Operand]:
        self.expect("(")
        items = [] if self._tokens[-1] == ")" else [self.expression()]
        while self._take(","):
            items.append(self.expression())
        self.expect(")")
        return items

    def _take(self, *tokens: str) -> str | None:
        return self._tokens.pop() if self._tokens[-1] in tokens else None

    def _unexpected(self, expected: str) -> Refusal:
        return Refusal(f"Expected {expected}, not {quoted(self._tokens[-1]) if self._tokens[-1] else 'the end'}.")
