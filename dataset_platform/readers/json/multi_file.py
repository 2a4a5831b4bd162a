"""A fast path: joins many small JSON files into one text of JSON Lines.

A file may be JSON Lines, one object without objects inside, or an array of such objects, with or without an envelope.
"""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import polars as pl

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers import formats
from dataset_platform.readers.file_group import FileGroup, are_most, as_texts, in_memory
from dataset_platform.readers.json.codec import JSON_DECODER
from dataset_platform.readers.parsed_file import KnownHeaders, ParsedFile
from dataset_platform.readers.text_file import is_utf8

_SPACE = r"[ \t\r\n]*"
_NO_LINE_END_IN_STRINGS = r'\A(?:[^"]|"(?:[^"\\\r\n]|\\[^\r\n])*")*\z'
_ARRAY_START = re.compile(rf"\[{_SPACE}(?=\{{)".encode())
_WHOLE_ARRAY_PATH = re.compile(r"\$(?:\.\w+|\['[^'\]]*'\])*(?:\[\*\])?")
_STAND_IN = "dsp:record"
"""The key of the record that takes the place of an envelope's records, to see whether the reader would find them."""

_Notes = list[Finding] | None
"""What the reader would note about a file. None if the file cannot be joined."""


def read_joined(
    name: str, contents: Sequence[bytes], settings: Format, known_headers: KnownHeaders
) -> FileGroup | None:
    """None if too few of the files can be joined."""
    has_lines = name.lower().endswith((".jsonl", ".ndjson"))
    if not is_utf8(settings) or (settings.path and (has_lines or not _WHOLE_ARRAY_PATH.fullmatch(settings.path))):
        return None
    notes: Sequence[_Notes] = [[]] * len(contents)
    if has_lines:
        texts = as_texts(contents).str.strip_suffix("\n")
    else:
        records, notes = _without_envelopes(name, contents, settings, known_headers)
        texts = _as_lines(as_texts(records))
    is_suitable = (texts.str.starts_with("{") & ~texts.str.contains(r"\x00|\r[^\n]")).fill_null(False)
    if not are_most(is_suitable):
        return None
    texts = texts.set(~is_suitable, "")
    last_lines = (texts.str.count_matches("\n", literal=True).cast(pl.Int64) + 1).cum_sum().to_list()
    bodies = texts.cast(pl.Binary).to_list()
    joined = in_memory("joined.jsonl", b"\n".join([*bodies, b""]))
    parsed = formats.read_with_sampled_schema(joined, settings.model_copy(update={"path": None}), known_headers)
    if parsed.unit != "line":  # the first file is a document with line breaks, whatever its extension says
        return None

    def members() -> Iterator[ParsedFile | None]:
        whole = replace(parsed.with_full_schema(), shapes=(), unit="line" if has_lines else "record")
        for body, own_notes in zip(bodies, notes, strict=True):
            keys = _keys(body, len(whole.headers))
            if not keys or own_notes is None:
                yield None
            else:
                yield replace(whole, headers=keys, notes=own_notes) if own_notes or keys != whole.headers else whole

    return FileGroup(parsed, last_lines, lambda: list(members()), keeps_malformed_rows=has_lines)


def _without_envelopes(
    name: str, contents: Sequence[bytes], settings: Format, known_headers: KnownHeaders
) -> tuple[list[bytes], list[_Notes]]:
    """Of each document the text of its records, with commas between them, and its notes."""

    @cache
    def notes_of(before: bytes, after: bytes) -> _Notes:
        try:
            envelope = in_memory(name, before + f'{{"{_STAND_IN}":0}}'.encode() + after)
            parsed = formats.read_file(envelope, settings, known_headers)
            lines = [line for chunk in parsed.chunks() for line in (*chunk.lines, *chunk.malformed)]
        except Rejected:
            return None
        return parsed.notes if (parsed.headers, lines, parsed.unit) == ([_STAND_IN], [1], "record") else None

    def split(data: bytes) -> tuple[bytes, _Notes]:
        if data.lstrip().startswith(b"{") and data.find(b"{") == data.rfind(b"{"):
            may_be_empty_envelope = re.search(rf"\[{_SPACE}\]".encode(), data)
            return (b"", None) if settings.path or may_be_empty_envelope else (data.strip(b" \t\r\n"), [])
        start = _ARRAY_START.search(data)
        end = data.rfind(b"}", 0, max(0, data.rfind(b"]"))) + 1
        if start is None or end <= start.end():
            return b"", None
        notes = notes_of(data[: start.end()], data[end:])
        return b"" if notes is None else data[start.end() : end], notes

    records, notes = zip(*map(split, contents), strict=True)
    return list(records), list(notes)


def _as_lines(texts: pl.Series) -> pl.Series:
    """Each list of records with one record per line. Null for one with arrays of objects inside.

    A cut that falls inside a string or a record leaves a line that is not valid JSON.
    """
    is_suitable = ~texts.str.contains(rf"\[{_SPACE}\{{")
    if texts.str.contains("\n", literal=True).any():
        is_suitable &= texts.str.contains(_NO_LINE_END_IN_STRINGS) & ~texts.str.contains(r"[\w.+-]\r?\n\s*[\w.+-]")
        texts = texts.str.replace_all(r"\r?\n[ \t]*", "")
    return texts.str.replace_all(rf"\}}{_SPACE},{_SPACE}\{{", "}\n{").set(~is_suitable.fill_null(False), None)


def _keys(body: bytes, count: int) -> list[str] | None:
    """A file's keys in the order of their first use. It is read only until it has shown `count` of them."""
    keys: dict[str, object] = {}
    try:
        for line in filter(bytes.strip, io.BytesIO(body)):
            keys |= JSON_DECODER.decode(line.decode()).items()
            if len(keys) == count:
                break
    except (ValueError, AttributeError):  # it is not JSON, or not an object
        return None
    return list(keys)
