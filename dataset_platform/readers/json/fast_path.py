"""The fast path for JSON Lines of flat records, with their keys in one order.

A template of the lines is learnt from a few of them. One regular expression then validates the whole chunk against the
template, and Polars splits it. Any other chunk is parsed in Python.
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
from dataset_platform.readers.parsed_file import JsonScalars, RawChunk, RawColumn
from dataset_platform.readers.shapes import JsonNumber
from dataset_platform.readers.text_file import all_lines_match
from dataset_platform.readers.type_hints import BOOLEAN_HINT, FLOAT64_DIGITS, TypeHint, TypeHints, number_hint

MIN_CHUNK_BYTES = 200_000
"""Python parses a shorter chunk in less time than the expression takes to compile."""
MAX_REGEX_STATES = 3_200
"""Roughly. A larger expression outgrows the cache of the regex engine, and is then far slower than Python."""
_STATES_PER_VALUE = 40
_MAX_KEY_ORDERS = 12
_SAMPLE_LINES = 30

_CODE_POINT = r"(?i:[0-9a-cef][0-9a-f]|d[0-7]|d[89ab][0-9a-f]{2}(?-i:\\u)d[c-f])[0-9a-fA-F]{2}"  # surrogates in pairs
_ESCAPE = rf'\\(?:["\\/bfnrt]|u{_CODE_POINT})'
_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
_SAFE_KEY = re.compile(r'(?![,:} ])[^"\\\x00-\x1f\ud800-\udfff]{1,200}(?<![, ])')
"""A key must not start like what follows a closing quote, nor end like what precedes another key."""

_STRING_HINT = TypeHint(pl.String(), rf'"(?:[^"\\\x00-\x1f]|{_ESCAPE})*"')
_MIXED_HINT = TypeHint(pl.Object(), f"{_STRING_HINT.pattern}|{_NUMBER}|true|false|NaN")
_INTEGER_HINT = number_hint(pl.Int64(), FLOAT64_DIGITS)


@dataclass(frozen=True)
class LineTemplate:
    """How the lines of a chunk are written. Each has the first key, and any of the others in their order."""

    key_orders: tuple[tuple[str, ...], ...]
    """The keys of the lines that it was learnt from."""
    order: tuple[str, ...]
    """One order of all keys that agrees with each of those."""
    comma: str
    """With the space that follows it, if any. The same goes for `colon`."""
    colon: str
    hints: Mapping[str, TypeHint] = field(default_factory=dict)
    """How each key's values are written. A key that has only been null has no entry."""

    @property
    def keys(self) -> list[str]:
        """In the order in which the file first had them."""
        return list(dict.fromkeys(chain(*self.key_orders)))

    @property
    def pattern(self) -> str:
        """Matches one line, or an empty one, without its line feed."""
        values = {key: f"(?:{hint.pattern}|null)" for key, hint in self.hints.items()}
        first, *others = (f'"{pl.escape_regex(key)}"{self.colon}{values.get(key, "null")}' for key in self.order)
        return r"(?:\{" + first + "".join(f"(?:{self.comma}{member})?" for member in others) + r"\})?\r?"


@dataclass(frozen=True)
class FlatChunk:
    """Unparsed lines that all match a template."""

    data: bytes
    template: LineTemplate
    lines: range

    def is_dense(self, keys: list[str]) -> bool:
        """Whether most records have most of the file's keys, so that the columns take no more memory than the text."""
        return len(self.lines) * len(keys) <= len(self.data)

    def split(self, keys: list[str], hints: TypeHints) -> RawChunk:
        """A column for each of the file's keys.

        Polars' JSON parser is the fastest, but it does not keep numbers as written. So it is used only if each column
        holds strings or has a type hint.
        """
        written = {
            position: self.template.hints[key] for position, key in enumerate(keys) if key in self.template.hints
        }
        used_hints = {
            position: hints[position]
            for position in written
            if position in hints and _covers(hints[position], written[position])
        }
        if not written or any(hint != _STRING_HINT for position, hint in written.items() if position not in used_hints):
            return self._split_as_text(keys)
        schema = {keys[position]: used_hints.get(position, _STRING_HINT).dtype for position in written}
        cells = pl.read_ndjson(self.data, schema=schema)
        if cells.height != len(self.lines):  # some lines are empty, so the line numbers would be wrong
            return self._split_as_text(keys)

        lines = pl.int_range(self.lines.start, self.lines.stop, eager=True)
        nulls = _all_null(lines)
        columns: list[RawColumn] = [nulls] * len(keys)
        for position, named_values in zip(written, cells, strict=True):
            values = named_values.alias("")  # Polars would take a key such as ^a$ for a pattern
            columns[position] = values if position in used_hints else JsonScalars(values, nulls.native)
        return RawChunk(columns, lines, hints=used_hints, reread=lambda _: self._split_as_text(keys))

    def _split_as_text(self, keys: list[str]) -> RawChunk:
        """Cut each line where a comma precedes a key."""
        separator = f'{self.template.comma}"'
        text = pl.Series([self.data]).cast(pl.String)
        string_ending_in_comma = f"{separator}([,}}])"
        if text.str.contains(string_ending_in_comma).item():  # it looks like a separator, so escape its comma
            text = text.str.replace_all(string_ending_in_comma, rf"\u002c{separator[1:]}${{1}}")
        rows = text.str.split("\n").explode().str.strip_chars_end("}\r")
        is_record = rows != ""
        columns = {key: _decode_tokens(tokens) for key, tokens in self._tokens(rows.filter(is_record), separator)}
        lines = is_record.arg_true().cast(pl.Int64) + self.lines.start
        nulls = _all_null(lines)
        return RawChunk([columns.get(key, nulls) for key in keys], lines)

    def _tokens(self, rows: pl.Series, separator: str) -> Iterator[tuple[str, pl.Series]]:
        """Each key with its values as they are written. Null where a line lacks the key."""
        order = self.template.order
        colon = self.template.colon
        prefixes = [f'{{"{order[0]}"{colon}', *(f'{key}"{colon}' for key in order[1:])]
        if len(self.template.key_orders) == 1:
            members = rows.str.splitn(separator, len(order)).struct.unnest().get_columns()
            if not members[-1].null_count():  # every line has every key
                for key, prefix, member in zip(order, prefixes, members, strict=True):
                    yield key, member.str.slice(len(prefix))
                return
        member_lists = rows.str.split(separator)
        next_index = pl.zeros(len(rows), pl.Int64, eager=True)
        for key, prefix in zip(order, prefixes, strict=True):
            member = member_lists.list.get(next_index, null_on_oob=True)
            has_key = member.str.starts_with(prefix).fill_null(False)
            next_index += has_key
            yield key, null_unless(member, has_key).str.slice(len(prefix))


def find_template(data: bytes, earlier: LineTemplate | None) -> LineTemplate | None:
    """A template that all lines match, or None. `earlier` is that of a previous chunk, and is tried first."""
    if not earlier and len(data) < MIN_CHUNK_BYTES:
        return None
    first_lines = list(islice(filter(bytes.strip, io.BytesIO(data)), _SAMPLE_LINES))
    template = _learn(earlier, first_lines[:1]) if earlier else None
    template = template or _learn(None, first_lines)
    while template and not all_lines_match(data, rf"{template.pattern}\n"):
        try:
            rows = pl.Series([data]).cast(pl.String).str.split("\n").explode()
        except pl.exceptions.ComputeError:  # it is not UTF-8
            return None
        mismatches = rows.filter(~rows.str.contains(rf"\A{template.pattern}\z")).head(_SAMPLE_LINES)
        wider = _learn(template, mismatches.cast(pl.Binary))
        if wider == template:
            return None
        template = wider
    return template


def _learn(template: LineTemplate | None, lines: Iterable[bytes]) -> LineTemplate | None:
    """Widen the template so that it covers the lines. None if one of them is not a flat record that can fit."""
    for line in lines:
        try:
            text = line.decode()
            record = JSON_DECODER.decode(text)
        except (ValueError, RecursionError):
            return None
        if type(record) is not dict or not record or {list, dict} & set(map(type, record.values())):
            return None
        template = _with_keys(template, tuple(record), text)
        if template is None:
            return None
        hints = {key: _widen(template.hints.get(key), value) for key, value in record.items() if value is not None}
        template = replace(template, hints={**template.hints, **hints})
    return template


def _with_keys(template: LineTemplate | None, keys: tuple[str, ...], line: str) -> LineTemplate | None:
    """Widen the template to a line's keys. None if their order conflicts with it, or it would grow too large."""
    if template and keys[0] == template.order[0] and keys == tuple(key for key in template.order if key in keys):
        return template
    key_orders = (*template.key_orders, keys) if template else (keys,)
    if len(key_orders) > _MAX_KEY_ORDERS or keys[0] != key_orders[0][0] or not all(map(_SAFE_KEY.fullmatch, keys)):
        return None
    sorter = TopologicalSorter[str]({keys[0]: ()})
    for before, after in chain.from_iterable(map(pairwise, key_orders)):
        sorter.add(after, before)
    try:
        order = tuple(sorter.static_order())
    except CycleError:
        return None
    if sum(len(key.encode()) + _STATES_PER_VALUE for key in order) > MAX_REGEX_STATES:
        return None

    comma = ", " if len(keys) > 1 and f', "{keys[1]}":' in line else ","
    if template is None:
        colon = ": " if line.startswith(f'{{"{keys[0]}": ') else ":"
        return LineTemplate(key_orders, order, comma, colon)
    if len(template.order) > 1:  # an earlier line has shown a comma
        comma = template.comma
    return replace(template, key_orders=key_orders, order=order, comma=comma)


def _widen(hint: TypeHint | None, value: Any) -> TypeHint:
    """A hint that covers both the earlier values of a key and this one."""
    if type(value) is not JsonNumber:
        needed = BOOLEAN_HINT if type(value) is bool else _STRING_HINT
        return needed if hint in (None, needed) else _MIXED_HINT
    scale = max(len(value.partition(".")[2]), hint.scale if hint else 0)
    if scale >= FLOAT64_DIGITS or (hint and not hint.dtype.is_numeric()):
        return _MIXED_HINT
    needed = number_hint(pl.Float64(), FLOAT64_DIGITS - scale, scale) if scale else _INTEGER_HINT
    return needed if needed.matches(value) else _MIXED_HINT


def _covers(column_hint: TypeHint, written: TypeHint) -> bool:
    """Whether values that match `written` may be cast by the column's hint. Both fit a float64 exactly."""
    if column_hint == written:
        return True
    are_numbers = column_hint.dtype == pl.Float64 and written.dtype.is_numeric()
    return are_numbers and not column_hint.needs_cast and written.scale <= column_hint.scale


def _all_null(lines: pl.Series) -> JsonScalars:
    return JsonScalars(pl.Series(dtype=pl.String).clear(len(lines)), native=lines.is_null())


def _decode_tokens(tokens: pl.Series) -> JsonScalars:
    is_null = tokens == "null"
    if is_null.any():
        tokens = null_unless(tokens, ~is_null)
    is_quoted = tokens.str.starts_with('"')
    native = (~is_quoted).fill_null(False)
    if not is_quoted.any():
        return JsonScalars(tokens, native)
    text = tokens.str.strip_chars('"')
    has_escapes = tokens.str.contains("\\", literal=True).fill_null(False)
    if has_escapes.any():
        text = null_unless(tokens, has_escapes).str.json_decode(pl.String).zip_with(has_escapes, text)
    return JsonScalars(text, native)
