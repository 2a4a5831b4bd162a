"""JSON Lines of flat records, which Polars checks and takes apart. Any other piece of a file is parsed in Python."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise

import polars as pl

from dataset_platform.readers.cells import where
from dataset_platform.readers.json_text import DECODER
from dataset_platform.readers.reading import Scalars

SHORTEST_PIECE = 200_000
"""Python has parsed a shorter one before a pattern is compiled."""
MOST_STATES, STATES_PER_VALUE = 3_200, 40
"""Roughly. A larger pattern outgrows the cache of the regex engine, and is then far slower than Python."""
MOST_EXAMPLES = 12

_CODE_POINT = r"(?i:[0-9a-cef][0-9a-f]|d[0-7]|d[89ab][0-9a-f]{2}(?-i:\\u)d[c-f])[0-9a-fA-F]{2}"  # surrogates in pairs
_ESCAPE = rf'\\(?:["\\/bfnrt]|u{_CODE_POINT})'
_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
_VALUE = rf'(?:"(?:[^"\\\x00-\x1f]|{_ESCAPE})*"|{_NUMBER}|true|false|null|NaN)'
_FILLED_LINE = re.compile(r"[^\r\n]+")
# A key must not look like what follows a closing quote, nor end like what precedes another key.
_KEY = re.compile(r'(?![,:} ])[^"\\\x00-\x1f\ud800-\udfff]{1,200}(?<![, ])')


@dataclass(frozen=True)
class Form:
    """How the lines are written. Each has the first key, and any of the others in their order."""

    examples: tuple[tuple[str, ...], ...]
    """The keys of the lines that it was learnt from."""
    order: tuple[str, ...]
    comma: str
    colon: str

    @cached_property
    def pattern(self) -> str:
        first, *others = (f'"{pl.escape_regex(key)}"{self.colon}{_VALUE}' for key in self.order)
        return r"(?:\{" + first + "".join(f"(?:{self.comma}{member})?" for member in others) + r"\})?\r?"


@dataclass(frozen=True)
class FlatLines:
    text: pl.Series
    """A piece of the file, as one value."""
    form: Form
    first_line: int

    @property
    def keys(self) -> list[str]:
        """In the order in which the file first had them."""
        return list(dict.fromkeys(chain(*self.form.examples)))

    def has_value(self, key: str) -> bool:
        return bool(self.text.str.contains(rf'[{{,] ?"{pl.escape_regex(key)}": ?[^n ]').item())

    def columns(self) -> tuple[dict[str, Scalars], pl.Series]:
        """By key, and the numbers of the lines."""
        text, separator = self.text, f'{self.form.comma}"'
        if text.str.contains(ends_text := f"{separator}([,}}])").item():  # text that ends in a comma: escape that
            text = text.str.replace_all(ends_text, rf"\u002c{separator[1:]}${{1}}")
        rows = text.str.split("\n").explode().str.strip_chars_end("}\r")
        is_filled = rows != ""
        members = self._members(rows.filter(is_filled), separator)
        columns = {key: _scalars(member.str.slice(len(label))) for key, label, member in members}
        return columns, is_filled.arg_true().cast(pl.Int64) + self.first_line

    def _members(self, rows: pl.Series, separator: str) -> Iterator[tuple[str, str, pl.Series]]:
        """Each key, what stands before its values, and the two together."""
        order, colon = self.form.order, self.form.colon
        labels = [f'{{"{order[0]}"{colon}', *(f'{key}"{colon}' for key in order[1:])]
        if len(self.form.examples) == 1:
            parts = rows.str.splitn(separator, len(order)).struct.unnest().get_columns()
            if not parts[-1].null_count():
                yield from zip(order, labels, parts, strict=True)
                return
        members, place = rows.str.split(separator), pl.zeros(len(rows), pl.Int64, eager=True)
        for key, label in zip(order, labels, strict=True):
            member = members.list.get(place, null_on_oob=True)
            is_there = member.str.starts_with(label).fill_null(False)
            place += is_there
            yield key, label, where(member, is_there)


def flat_lines(piece: str, text: pl.Series, first_line: int, earlier: Form | None) -> FlatLines | None:
    """None unless all lines have one form. `earlier` is that of a piece before this one."""
    first = _FILLED_LINE.search(piece) if len(piece) >= SHORTEST_PIECE else None
    if not first or not (own := _learnt(None, first[0])):
        return None
    form: Form | None = earlier if earlier and own.order[0] == earlier.order[0] else own
    while form and not text.str.contains(rf"\A(?:{form.pattern}\n)*\z").item():
        rows = text.str.split("\n").explode()
        odd = rows.filter(~rows.str.contains(rf"\A{form.pattern}\z"))
        form = _learnt(form, odd[0]) if len(odd) else None
    return FlatLines(text, form, first_line) if form else None


def as_series(piece: str) -> pl.Series | None:
    try:
        return pl.Series([piece.encode()]).cast(pl.String)  # three times as quick as from a str
    except UnicodeEncodeError:
        return None


def _learnt(form: Form | None, line: str) -> Form | None:
    """The form with the keys of one more line."""
    try:
        record = DECODER.decode(line)
    except (ValueError, RecursionError):
        return None
    if type(record) is not dict or not record or {list, dict} & set(map(type, record.values())):
        return None
    keys, known = tuple(record), form.examples if form else ()
    if keys in known or len(known) == MOST_EXAMPLES or not all(map(_KEY.fullmatch, keys)):
        return None
    examples, sorter = (*known, keys), TopologicalSorter[str]({keys[0]: ()})
    for before, after in chain.from_iterable(map(pairwise, examples)):
        sorter.add(after, before)
    try:
        order = tuple(sorter.static_order())
    except CycleError:
        return None
    if sum(len(key.encode()) + STATES_PER_VALUE for key in order) > MOST_STATES or keys[0] != examples[0][0]:
        return None
    colon = form.colon if form else ": " if line.startswith(f'{{"{keys[0]}": ') else ":"
    comma = form.comma if form and len(form.order) > 1 else ", " if keys[1:] and f', "{keys[1]}":' in line else ","
    return Form(examples, order, comma, colon)


def _scalars(tokens: pl.Series) -> Scalars:
    if (is_null := tokens == "null").any():
        tokens = where(tokens, ~is_null)
    is_quoted = tokens.str.starts_with('"')
    native = (~is_quoted).fill_null(False)
    if not is_quoted.any():
        return Scalars(tokens, native)
    text = tokens.str.strip_chars('"')
    if (escapes := tokens.str.contains("\\", literal=True).fill_null(False)).any():
        text = where(tokens, escapes).str.json_decode(pl.String).zip_with(escapes, text)
    return Scalars(text, native)
