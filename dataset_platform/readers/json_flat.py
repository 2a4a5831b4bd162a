"""JSON Lines of one form, which Polars takes apart. Any other piece of a file is parsed in Python."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from dataset_platform.readers.cells import null_unless
from dataset_platform.readers.json_forms import _STRING_HINT, LineTemplate
from dataset_platform.readers.reading import JsonScalars, RawChunk
from dataset_platform.readers.usual import TypeHint, TypeHints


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
