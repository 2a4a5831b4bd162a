"""How the flat records of a piece of JSON Lines are written: learnt from a few lines, and proved by one pattern.

JSON Lines of one form, which Polars takes apart. Any other piece of a file is parsed in Python.
"""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from itertools import chain, islice, pairwise
from typing import Any

import polars as pl

from dataset_platform.readers.cells import null_unless
from dataset_platform.readers.json.codec import JSON_DECODER
from dataset_platform.readers.parsed_file import JsonScalars, RawChunk
from dataset_platform.readers.shapes import JsonNumber
from dataset_platform.readers.text_file import matches_pattern
from dataset_platform.readers.type_hints import BOOLEAN_HINT, FLOAT64_DIGITS, TypeHint, TypeHints, number_hint

MIN_CHUNK_BYTES = 200_000
"""Python has parsed a shorter one before a pattern is compiled."""
MAX_REGEX_STATES, STATES_PER_VALUE = 3_200, 40
"""Roughly. A larger pattern outgrows the cache of the regex engine, and is then far slower than Python."""
MAX_KEY_ORDERS = 12
SAMPLE_LINES = 30

_CODE_POINT = r"(?i:[0-9a-cef][0-9a-f]|d[0-7]|d[89ab][0-9a-f]{2}(?-i:\\u)d[c-f])[0-9a-fA-F]{2}"  # surrogates in pairs
_ESCAPE = rf'\\(?:["\\/bfnrt]|u{_CODE_POINT})'
_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
# A key must not look like what follows a closing quote, nor end like what precedes another key.
_KEY = re.compile(r'(?![,:} ])[^"\\\x00-\x1f\ud800-\udfff]{1,200}(?<![, ])')

_STRING_HINT = TypeHint(pl.String(), rf'"(?:[^"\\\x00-\x1f]|{_ESCAPE})*"')
_MIXED_HINT = TypeHint(pl.Object(), f"{_STRING_HINT.pattern}|{_NUMBER}|true|false|NaN")
_WHOLE = number_hint(pl.Int64(), FLOAT64_DIGITS)


@dataclass(frozen=True)
class LineTemplate:
    """Each line has the first key, and any of the others in their order."""

    key_orders: tuple[tuple[str, ...], ...]
    """The keys of the lines that it was learnt from."""
    order: tuple[str, ...]
    comma: str
    colon: str
    hints: Mapping[str, TypeHint] = field(default_factory=dict)
    """How a key's values are written, if it has any but null."""

    @property
    def keys(self) -> list[str]:
        """In the order in which the file first had them."""
        return list(dict.fromkeys(chain(*self.key_orders)))

    @property
    def pattern(self) -> str:
        values = {key: f"(?:{kind.pattern}|null)" for key, kind in self.hints.items()}
        first, *others = (f'"{pl.escape_regex(key)}"{self.colon}{values.get(key, "null")}' for key in self.order)
        return r"(?:\{" + first + "".join(f"(?:{self.comma}{member})?" for member in others) + r"\})?\r?"


def find_template(piece: bytes, earlier: LineTemplate | None) -> LineTemplate | None:
    """None unless all lines have one form. `earlier` is that of a piece before this one."""
    if not earlier and len(piece) < MIN_CHUNK_BYTES:
        return None
    opening = list(islice(filter(bytes.strip, io.BytesIO(piece)), SAMPLE_LINES))
    form = _learnt(earlier, opening[:1]) if earlier else None
    form = form or _learnt(None, opening)
    while form and not matches_pattern(piece, rf"\A(?:{form.pattern}\n)*\z"):
        try:
            rows = pl.Series([piece]).cast(pl.String).str.split("\n").explode()
        except pl.exceptions.ComputeError:  # it is not UTF-8
            return None
        odd = rows.filter(~rows.str.contains(rf"\A{form.pattern}\z")).head(SAMPLE_LINES).cast(pl.Binary)
        wider = _learnt(form, odd)
        form = wider if wider != form else None
    return form


def _learnt(form: LineTemplate | None, lines: Iterable[bytes]) -> LineTemplate | None:
    for line in lines:
        try:
            record = JSON_DECODER.decode(text := line.decode())
        except (ValueError, RecursionError):
            return None
        if type(record) is not dict or not record or {list, dict} & set(map(type, record.values())):
            return None
        if not (form := _with_keys(form, tuple(record), text)):
            return None
        kinds = {key: _widened(form.hints.get(key), value) for key, value in record.items() if value is not None}
        form = replace(form, hints={**form.hints, **kinds})
    return form


def _with_keys(form: LineTemplate | None, keys: tuple[str, ...], line: str) -> LineTemplate | None:
    if form and keys[0] == form.order[0] and keys == tuple(filter(keys.__contains__, form.order)):
        return form
    known = form.key_orders if form else ()
    if len(known) == MAX_KEY_ORDERS or not all(map(_KEY.fullmatch, keys)):
        return None
    examples, sorter = (*known, keys), TopologicalSorter[str]({keys[0]: ()})
    for before, after in chain.from_iterable(map(pairwise, examples)):
        sorter.add(after, before)
    try:
        order = tuple(sorter.static_order())
    except CycleError:
        return None
    if sum(len(key.encode()) + STATES_PER_VALUE for key in order) > MAX_REGEX_STATES or keys[0] != examples[0][0]:
        return None
    colon = form.colon if form else ": " if line.startswith(f'{{"{keys[0]}": ') else ":"
    comma = form.comma if form and len(form.order) > 1 else ", " if keys[1:] and f', "{keys[1]}":' in line else ","
    return LineTemplate(examples, order, comma, colon, form.hints if form else {})


def _widened(kind: TypeHint | None, value: Any) -> TypeHint:
    if type(value) is not JsonNumber:
        own = BOOLEAN_HINT if type(value) is bool else _STRING_HINT
        return own if kind in (None, own) else _MIXED_HINT
    scale = max(len(value.partition(".")[2]), kind.scale if kind else 0)
    if scale >= FLOAT64_DIGITS or (kind and not kind.dtype.is_numeric()):
        return _MIXED_HINT
    own = number_hint(pl.Float64(), FLOAT64_DIGITS - scale, scale) if scale else _WHOLE
    return own if own.matches(value) else _MIXED_HINT


@dataclass(frozen=True)
class FlatChunk:
    data: bytes
    template: LineTemplate
    lines: range

    def is_dense(self, keys: list[str]) -> bool:
        """Whether most records have most keys, so that a block takes no more room than the text."""
        return len(self.lines) * len(keys) <= len(self.data)

    def block(self, keys: list[str], usual: TypeHints) -> RawChunk:
        """A column for each of the file's keys."""
        kinds = {n: self.template.hints[key] for n, key in enumerate(keys) if key in self.template.hints}
        cast = {n: usual[n] for n, kind in kinds.items() if n in usual and _covers(usual[n], kind)}
        if kinds and all(n in cast or kind == _STRING_HINT for n, kind in kinds.items()):
            cells = pl.read_ndjson(self.data, schema={keys[n]: cast.get(n, _STRING_HINT).dtype for n in kinds})
            if cells.height == len(self.lines):
                lines = pl.int_range(self.lines.start, self.lines.stop, eager=True)
                absent = _absent(lines)
                unnamed = zip(kinds, (values.alias("") for values in cells), strict=True)  # a name may be a pattern
                found = {n: values if n in cast else JsonScalars(values, absent.native) for n, values in unnamed}
                columns = [found.get(n, absent) for n in range(len(keys))]
                return RawChunk(columns, lines, hints=cast, reread=lambda: self._as_text(keys))
        return self._as_text(keys)

    def _as_text(self, keys: list[str]) -> RawChunk:
        text, separator = pl.Series([self.data]).cast(pl.String), f'{self.template.comma}"'
        if text.str.contains(ends_text := f"{separator}([,}}])").item():  # text that ends in a comma: escape that
            text = text.str.replace_all(ends_text, rf"\u002c{separator[1:]}${{1}}")
        rows = text.str.split("\n").explode().str.strip_chars_end("}\r")
        is_filled = rows != ""
        members = self._members(rows.filter(is_filled), separator)
        columns = {key: _scalars(member.str.slice(len(label))) for key, label, member in members}
        lines = is_filled.arg_true().cast(pl.Int64) + self.lines.start
        absent = _absent(lines)
        return RawChunk([columns.get(key, absent) for key in keys], lines)

    def _members(self, rows: pl.Series, separator: str) -> Iterator[tuple[str, str, pl.Series]]:
        """Each key, what stands before its values, and the two together."""
        order, colon = self.template.order, self.template.colon
        labels = [f'{{"{order[0]}"{colon}', *(f'{key}"{colon}' for key in order[1:])]
        if len(self.template.key_orders) == 1:
            parts = rows.str.splitn(separator, len(order)).struct.unnest().get_columns()
            if not parts[-1].null_count():
                yield from zip(order, labels, parts, strict=True)
                return
        members, place = rows.str.split(separator), pl.zeros(len(rows), pl.Int64, eager=True)
        for key, label in zip(order, labels, strict=True):
            member = members.list.get(place, null_on_oob=True)
            is_there = member.str.starts_with(label).fill_null(False)
            place += is_there
            yield key, label, null_unless(member, is_there)


def _covers(usual: TypeHint, kind: TypeHint) -> bool:
    """Both have few enough digits for a double."""
    is_number = usual.dtype == pl.Float64 and kind.dtype.is_numeric()
    return usual == kind or (is_number and not usual.needs_cast and kind.scale <= usual.scale)


def _absent(lines: pl.Series) -> JsonScalars:
    return JsonScalars(pl.Series(dtype=pl.String).clear(len(lines)), lines.is_null())


def _scalars(tokens: pl.Series) -> JsonScalars:
    if (is_null := tokens == "null").any():
        tokens = null_unless(tokens, ~is_null)
    is_quoted = tokens.str.starts_with('"')
    native = (~is_quoted).fill_null(False)
    if not is_quoted.any():
        return JsonScalars(tokens, native)
    text = tokens.str.strip_chars('"')
    if (escapes := tokens.str.contains("\\", literal=True).fill_null(False)).any():
        text = null_unless(tokens, escapes).str.json_decode(pl.String).zip_with(escapes, text)
    return JsonScalars(text, native)
