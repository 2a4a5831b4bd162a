"""The fast path for JSON records that all match one template: Polars parses them.

Polars does not keep a fraction as it was written. So, unless its column has a type hint, a regular expression first
puts it in quotes, behind a mark.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import polars as pl

from dataset_platform.readers.json.codec import JSON_DECODER
from dataset_platform.readers.json.template import INTEGER_HINT, NUMBER, STRING_HINT, RecordTemplate, ValueTemplate
from dataset_platform.readers.parsed_file import JsonContainers, JsonScalars, RawChunk, RawColumn
from dataset_platform.readers.type_hints import BOOLEAN_HINT, NO_HINTS, TypeHint, TypeHints

_MARK = "\0"
_ESCAPED_MARK = r"\u0000"
_KEPT_AS_WRITTEN = (STRING_HINT, INTEGER_HINT, BOOLEAN_HINT)
"""The values that Polars gives as text without changing them."""


@dataclass(frozen=True)
class TemplateChunk:
    """Unparsed records that all match a template."""

    data: bytes
    """Each record with the comma or the line end after it."""
    template: RecordTemplate
    lines: range
    """The numbers of its lines or, in an array, of its records."""

    def is_dense(self, keys: list[str]) -> bool:
        """Whether most records have most of the file's keys, so that the columns take no more memory than the text."""
        return len(self.lines) * len(keys) <= len(self.data)

    def split(self, keys: list[str], hints: TypeHints) -> RawChunk:
        """A column for each of the file's keys."""
        members = self.template.root.members
        nested_keys = {key for member in members.values() if not member.hint for key, _ in member.leaves()}
        used_hints = {
            position: hint
            for position, hint in hints.items()
            if keys[position] in members.keys() - nested_keys and _covers(hint, members[keys[position]].hint)
        }
        cells = self._parse({keys[position]: hint.dtype for position, hint in used_hints.items()})
        if cells is None:
            lines = self._record_lines(len(self._python_records))
            return RawChunk([self._python_values(key) for key in keys], lines)
        lines = self._record_lines(cells.height)
        nulls = JsonScalars(pl.Series(dtype=pl.String).clear(len(lines)), native=lines.is_null())
        by_key = dict(zip(members, cells, strict=True))
        columns: list[RawColumn] = []
        for position, key in enumerate(keys):
            if key not in members:
                columns.append(nulls)
            elif position in used_hints:
                columns.append(by_key[key].alias(""))  # Polars would take a key such as ^a$ for a pattern
            else:
                columns.append(_as_column(by_key[key], members[key], partial(self._python_values, key)))
        reread = (lambda _: self.split(keys, NO_HINTS)) if used_hints else None
        return RawChunk(columns, lines, hints=used_hints, reread=reread)

    def _parse(self, hinted_dtypes: dict[str, pl.DataType]) -> pl.DataFrame | None:
        """None if quotes cannot be added safely, so that Python has to parse the records."""
        root = self.template.root
        schema = {key: hinted_dtypes.get(key) or _text_dtype(member) for key, member in root.members.items()}
        quoted_keys = {key for key, hint in root.leaves() if hint not in _KEPT_AS_WRITTEN} - hinted_dtypes.keys()
        if quoted_keys and f'"{_ESCAPED_MARK}'.encode() in self.data:
            return None
        data = _quote_values(self.data, quoted_keys) if quoted_keys else self.data
        try:
            if self.template.is_array:
                return pl.read_json(io.BytesIO(b"[" + data[:-1] + b"]"), schema=schema)
            if any(dtype.is_nested() for dtype in schema.values()):  # which Polars parses faster in an array
                return pl.read_json(io.BytesIO(_as_array(data)), schema=schema)
            return pl.read_ndjson(data, schema=schema)
        except pl.exceptions.PolarsError:
            return None

    def _record_lines(self, record_count: int) -> pl.Series:
        if record_count == len(self.lines):
            return pl.int_range(self.lines.start, self.lines.stop, eager=True)
        rows = pl.Series([self.data]).cast(pl.String).str.split("\n").explode()
        return rows.str.starts_with("{").arg_true().cast(pl.Int64) + self.lines.start

    @cached_property
    def _python_records(self) -> list[dict[str, Any]]:
        array = b"[" + self.data[:-1] + b"]" if self.template.is_array else _as_array(self.data)
        records: list[dict[str, Any]] = JSON_DECODER.decode(array.decode())
        return records

    def _python_values(self, key: str) -> list[Any]:
        return [record.get(key) for record in self._python_records]


def _as_array(json_lines: bytes) -> bytes:
    return b"[" + b",".join([line for line in json_lines.split(b"\n") if line not in (b"", b"\r")]) + b"]"


def _quote_values(data: bytes, keys: set[str]) -> bytes:
    """Put the unquoted values of these keys in quotes, behind the mark. The key "" stands for the elements of arrays.

    Text such as "a, 1" looks like an element. It then becomes invalid JSON, and so is never misread.
    """
    places = [rf'"{pl.escape_regex(key)}"\s*:' if key else r"[\[,]" for key in sorted(keys)]
    pattern = rf"((?:{'|'.join(places)})\s*)({NUMBER}|true|false|NaN)"
    text = pl.Series([data]).cast(pl.String).str.replace_all(pattern, f'${{1}}"{_ESCAPED_MARK}${{2}}"')
    quoted: bytes = text.cast(pl.Binary).item()
    return quoted


def _text_dtype(template: ValueTemplate) -> pl.DataType:
    """The template's nesting, with text for every scalar."""
    if template.kind == "array":
        return pl.List(_text_dtype(template.members[""]))
    if template.members:
        return pl.Struct({key: _text_dtype(member) for key, member in template.members.items()})
    return pl.String()


def _as_column(
    values: pl.Series, template: ValueTemplate, python_values: Callable[[], list[Any]] = list
) -> JsonScalars | JsonContainers:
    values = values.alias("")
    if template.kind == "array":
        lengths = values.list.len().cast(pl.Int64)
        elements = _as_column(values.filter(lengths > 0).explode(), template.members[""])
        return JsonContainers("array", lengths, {"": elements}, python_values)
    if template.members:
        fields = map(_as_column, values.struct.unnest(), template.members.values())
        by_key = dict(zip(template.members, fields, strict=True))
        return JsonContainers("struct", values.is_not_null(), by_key, python_values)
    if template.hint in (STRING_HINT, None):
        return JsonScalars(values, native=pl.repeat(False, len(values), eager=True))
    is_marked = values.str.starts_with(_MARK).fill_null(False)
    native = values.is_not_null() if template.hint in _KEPT_AS_WRITTEN else is_marked
    return JsonScalars(values.str.strip_prefix(_MARK) if is_marked.any() else values, native)


def _covers(column_hint: TypeHint, written: TypeHint | None) -> bool:
    """Whether values that match `written` may be cast by the column's hint. Both fit a float64 exactly."""
    if written is None or column_hint == written:
        return written is not None
    are_numbers = column_hint.dtype == pl.Float64 and written.dtype.is_numeric()
    return are_numbers and not column_hint.needs_cast and written.scale <= column_hint.scale
