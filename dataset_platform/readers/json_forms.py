"""How the flat records of a piece of JSON Lines are written: learnt from a few lines, and proved by one pattern."""

import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from itertools import chain, islice, pairwise
from typing import Any

import polars as pl

from dataset_platform.readers.json_text import DECODER
from dataset_platform.readers.shapes import Native
from dataset_platform.readers.text import has_pattern
from dataset_platform.readers.usual import MOST_DIGITS, USUAL_BOOLEAN, Usual, usual_number

SHORTEST_PIECE = 200_000
"""Python has parsed a shorter one before a pattern is compiled."""
MOST_STATES, STATES_PER_VALUE = 3_200, 40
"""Roughly. A larger pattern outgrows the cache of the regex engine, and is then far slower than Python."""
MOST_EXAMPLES = 12
LINES_PER_LESSON = 30

_CODE_POINT = r"(?i:[0-9a-cef][0-9a-f]|d[0-7]|d[89ab][0-9a-f]{2}(?-i:\\u)d[c-f])[0-9a-fA-F]{2}"  # surrogates in pairs
_ESCAPE = rf'\\(?:["\\/bfnrt]|u{_CODE_POINT})'
_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
# A key must not look like what follows a closing quote, nor end like what precedes another key.
_KEY = re.compile(r'(?![,:} ])[^"\\\x00-\x1f\ud800-\udfff]{1,200}(?<![, ])')

TEXT = Usual(pl.String(), rf'"(?:[^"\\\x00-\x1f]|{_ESCAPE})*"')
ANY = Usual(pl.Object(), f"{TEXT.pattern}|{_NUMBER}|true|false|NaN")
_WHOLE = usual_number(pl.Int64(), MOST_DIGITS)


@dataclass(frozen=True)
class Form:
    """Each line has the first key, and any of the others in their order."""

    examples: tuple[tuple[str, ...], ...]
    """The keys of the lines that it was learnt from."""
    order: tuple[str, ...]
    comma: str
    colon: str
    kinds: Mapping[str, Usual] = field(default_factory=dict)
    """How a key's values are written, if it has any but null."""

    @property
    def keys(self) -> list[str]:
        """In the order in which the file first had them."""
        return list(dict.fromkeys(chain(*self.examples)))

    @property
    def pattern(self) -> str:
        values = {key: f"(?:{kind.pattern}|null)" for key, kind in self.kinds.items()}
        first, *others = (f'"{pl.escape_regex(key)}"{self.colon}{values.get(key, "null")}' for key in self.order)
        return r"(?:\{" + first + "".join(f"(?:{self.comma}{member})?" for member in others) + r"\})?\r?"


def form_of(piece: bytes, earlier: Form | None) -> Form | None:
    """None unless all lines have one form. `earlier` is that of a piece before this one."""
    if not earlier and len(piece) < SHORTEST_PIECE:
        return None
    opening = list(islice(filter(bytes.strip, io.BytesIO(piece)), LINES_PER_LESSON))
    form = _learnt(earlier, opening[:1]) if earlier else None
    form = form or _learnt(None, opening)
    while form and not has_pattern(piece, rf"\A(?:{form.pattern}\n)*\z"):
        try:
            rows = pl.Series([piece]).cast(pl.String).str.split("\n").explode()
        except pl.exceptions.ComputeError:  # it is not UTF-8
            return None
        odd = rows.filter(~rows.str.contains(rf"\A{form.pattern}\z")).head(LINES_PER_LESSON).cast(pl.Binary)
        wider = _learnt(form, odd)
        form = wider if wider != form else None
    return form


def _learnt(form: Form | None, lines: Iterable[bytes]) -> Form | None:
    for line in lines:
        try:
            record = DECODER.decode(text := line.decode())
        except (ValueError, RecursionError):
            return None
        if type(record) is not dict or not record or {list, dict} & set(map(type, record.values())):
            return None
        if not (form := _with_keys(form, tuple(record), text)):
            return None
        kinds = {key: _widened(form.kinds.get(key), value) for key, value in record.items() if value is not None}
        form = replace(form, kinds={**form.kinds, **kinds})
    return form


def _with_keys(form: Form | None, keys: tuple[str, ...], line: str) -> Form | None:
    if form and keys[0] == form.order[0] and keys == tuple(filter(keys.__contains__, form.order)):
        return form
    known = form.examples if form else ()
    if len(known) == MOST_EXAMPLES or not all(map(_KEY.fullmatch, keys)):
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
    return Form(examples, order, comma, colon, form.kinds if form else {})


def _widened(kind: Usual | None, value: Any) -> Usual:
    if type(value) is not Native:
        own = USUAL_BOOLEAN if type(value) is bool else TEXT
        return own if kind in (None, own) else ANY
    scale = max(len(value.partition(".")[2]), kind.scale if kind else 0)
    if scale >= MOST_DIGITS or (kind and not kind.dtype.is_numeric()):
        return ANY
    own = usual_number(pl.Float64(), MOST_DIGITS - scale, scale) if scale else _WHOLE
    return own if own.matches(value) else ANY
