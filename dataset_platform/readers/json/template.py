"""Learns how a file's JSON records are written, and checks many of them against that with one regular expression."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from itertools import chain, islice, pairwise
from typing import Any, Literal

import polars as pl

from dataset_platform.readers.json.codec import JSON_DECODER
from dataset_platform.readers.shapes import JsonNumber
from dataset_platform.readers.text_file import all_lines_match
from dataset_platform.readers.type_hints import BOOLEAN_HINT, FLOAT64_DIGITS, TypeHint, number_hint

MIN_CHUNK_BYTES = 200_000
"""Python parses a shorter chunk in less time than the expression takes to compile."""
MAX_PATTERN_VALUES = 70
"""An expression for more values outgrows the cache of the regex engine, and is then far slower than Python."""
_MAX_DEPTH = 6
_MAX_KEY_ORDERS = 24
_SAMPLE_RECORDS = 30
_SAMPLE_BYTES = 2**17

NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
_CODE_POINT = r"(?i:[0-9a-cef][0-9a-f]|d[0-7]|d[89ab][0-9a-f]{2}(?-i:\\u)d[c-f])[0-9a-fA-F]{2}"  # surrogates in pairs
_ESCAPE = rf'\\(?:["\\/bfnrt]|u{_CODE_POINT})'
_SAFE_KEY = re.compile(r'(?![],:} ])[^"\\\x00-\x1f\ud800-\udfff]{1,200}')
"""A key must not start like what follows a closing quote."""
_BETWEEN_RECORDS = re.compile(r"[\s,]*")

STRING_HINT = TypeHint(pl.String(), rf'"(?:[^"\\\x00-\x1f]|{_ESCAPE})*"')
INTEGER_HINT = number_hint(pl.Int64(), FLOAT64_DIGITS)
_UNQUOTED_HINT = TypeHint(pl.Object(), f"{NUMBER}|true|false|NaN")
_MIXED_HINT = TypeHint(pl.Object(), f"{STRING_HINT.pattern}|{_UNQUOTED_HINT.pattern}")


class _TooIrregular(Exception):
    """No template covers both a value and the earlier ones."""


@dataclass(frozen=True)
class ValueTemplate:
    """How the values at one place in the records are written. Any of them may be null."""

    kind: Literal["null", "scalar", "array", "object"] = "null"
    hint: TypeHint | None = None
    """For scalars."""
    members: Mapping[str, "ValueTemplate"] = field(default_factory=dict)
    """An object's, in an order that all objects agree with. Each may be left out. An array has one, named ""."""
    key_orders: tuple[tuple[str, ...], ...] = ()
    """The keys of the objects that the order was learnt from. An object must start like one of them."""

    def pattern(self, space: str) -> str:
        """Matches a value. `space` is the pattern for what may stand between two tokens."""
        if self.hint:
            return f"(?:{self.hint.pattern}|null)"
        if self.kind == "array":
            if self.members[""].kind == "null":
                return rf"(?:\[{space}\]|null)"
            element = self.members[""].pattern(space) + space
            return rf"(?:\[{space}(?:{element}(?:,{space}{element})*)?\]|null)"
        return rf"(?:\{{{space}{self.members_pattern(space)}?\}}|null)" if self.members else "(?:null)"

    def members_pattern(self, space: str) -> str:
        """Matches what stands between the braces of an object that is not empty."""
        keys = list(self.members)
        members = [f'"{pl.escape_regex(key)}"{space}:{space}{self.members[key].pattern(space)}{space}' for key in keys]
        alternatives = []
        for first in sorted({keys.index(order[0]) for order in self.key_orders}):
            alternatives.append(members[first] + "".join(f"(?:,{space}{member})?" for member in members[first + 1 :]))
        return f"(?:{'|'.join(alternatives)})"

    def leaves(self, key: str = "") -> Iterator[tuple[str, TypeHint]]:
        """The hint of each scalar inside, with its key. That of an array's element is ""."""
        if self.hint:
            yield key, self.hint
        for member_key, member in self.members.items():
            yield from member.leaves(member_key)


@dataclass(frozen=True)
class RecordTemplate:
    """How a file's records are written: one on each line, or as the items of an array."""

    is_array: bool
    root: ValueTemplate = ValueTemplate()
    examples: tuple[dict[str, Any], ...] = ()
    """The records that it was learnt from. A record that matches has no key or nesting that they all lack."""

    @property
    def record_pattern(self) -> str:
        space = r"[ \t\r\n]*" if self.is_array else " ?"
        return rf"\{{{space}{self.root.members_pattern(space)}\}}"

    @property
    def pattern(self) -> str:
        """Matches a record with the comma or the line end after it, or an empty line."""
        if self.is_array:
            return rf"[ \t\r\n]*{self.record_pattern}[ \t\r\n]*,"
        return rf"(?:{self.record_pattern})?\r?\n"


def find_template(data: bytes, earlier: RecordTemplate) -> RecordTemplate | None:
    """A template that all records match, or None. `earlier` is an empty one, or that of a previous chunk."""
    if not earlier.examples and len(data) < MIN_CHUNK_BYTES:
        return None
    template = earlier
    while not (template.examples and all_lines_match(data, template.pattern, spans_lines=template.is_array)):
        try:
            start = 0
            if template.examples:
                matched = pl.Series([data]).cast(pl.String).str.extract(rf"\A(?:{template.pattern})*", 0)
                start = matched.str.len_bytes().item()
            wider = _learn(template, data[start : start + _SAMPLE_BYTES])
        except (_TooIrregular, RecursionError, pl.exceptions.ComputeError):  # the last if it is not UTF-8
            return None
        if wider is template or wider.pattern.count("null)") > MAX_PATTERN_VALUES:  # each value may be null
            return None
        template = wider
    return template


def leading_records(text: str) -> Iterator[Any]:
    """The values at the start of a text, up to the first that is cut off or invalid."""
    position = 0
    while gap := _BETWEEN_RECORDS.match(text, position):
        try:
            record, position = JSON_DECODER.raw_decode(text, gap.end())
        except ValueError:
            return
        yield record


def _learn(template: RecordTemplate, data: bytes) -> RecordTemplate:
    """Widen the template so that it covers the first records of the data."""
    for record in islice(leading_records(data.decode(errors="ignore")), _SAMPLE_RECORDS):
        if type(record) is not dict or not record:
            raise _TooIrregular
        root = _widened(template.root, record, depth=0)
        if root != template.root:
            template = replace(template, root=root, examples=(*template.examples, record))
    return template


def _widened(template: ValueTemplate, value: Any, depth: int) -> ValueTemplate:
    """A template that covers both the earlier values and this one."""
    if value is None:
        return template
    kind = "object" if type(value) is dict else "array" if type(value) is list else "scalar"
    if template.kind not in ("null", kind) or depth > _MAX_DEPTH:
        raise _TooIrregular
    if kind == "scalar":
        return ValueTemplate("scalar", _widened_hint(template.hint, value))
    if kind == "array":
        element = template.members.get("", ValueTemplate())
        for item in value:
            element = _widened(element, item, depth + 1)
        if value and element.kind == "null":  # an array without a template must be empty
            raise _TooIrregular
        return ValueTemplate("array", members={"": element})
    order, key_orders = _widened_order(template, tuple(value))
    members = {key: _widened(template.members.get(key, ValueTemplate()), value.get(key), depth + 1) for key in order}
    return ValueTemplate("object", members=members, key_orders=key_orders)


def _widened_order(
    template: ValueTemplate, keys: tuple[str, ...]
) -> tuple[tuple[str, ...], tuple[tuple[str, ...], ...]]:
    """One order of all keys that also agrees with these, and the orders that it follows from."""
    has_known_start = not keys or any(order[0] == keys[0] for order in template.key_orders)
    if has_known_start and keys == tuple(key for key in template.members if key in keys):
        return tuple(template.members), template.key_orders
    key_orders = (*template.key_orders, keys)
    if len(key_orders) > _MAX_KEY_ORDERS or not all(map(_SAFE_KEY.fullmatch, keys)):
        raise _TooIrregular
    sorter = TopologicalSorter[str]({order[0]: () for order in key_orders})
    for before, after in chain.from_iterable(map(pairwise, key_orders)):
        sorter.add(after, before)
    try:
        return tuple(sorter.static_order()), key_orders
    except CycleError:
        raise _TooIrregular from None


def _widened_hint(hint: TypeHint | None, value: str | bool) -> TypeHint:
    """A hint that covers both the earlier scalars and this one."""
    if type(value) is str or hint in (STRING_HINT, _MIXED_HINT):
        return STRING_HINT if type(value) is str and hint in (None, STRING_HINT) else _MIXED_HINT
    if not isinstance(value, JsonNumber):
        return BOOLEAN_HINT if hint in (None, BOOLEAN_HINT) else _UNQUOTED_HINT
    scale = max(len(value.partition(".")[2]), hint.scale if hint else 0)
    if scale >= FLOAT64_DIGITS or (hint and not hint.dtype.is_numeric()):
        return _UNQUOTED_HINT
    needed = number_hint(pl.Float64(), FLOAT64_DIGITS - scale, scale) if scale else INTEGER_HINT
    return needed if needed.matches(value) else _UNQUOTED_HINT
