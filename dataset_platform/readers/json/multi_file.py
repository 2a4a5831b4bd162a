"""A fast path: joins many small files of JSON Lines, or arrays of records, into one text of JSON Lines."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from dataset_platform.config.models.source import Format
from dataset_platform.readers import formats
from dataset_platform.readers.file_group import FileGroup, are_most, as_texts, in_memory
from dataset_platform.readers.json.codec import JSON_DECODER
from dataset_platform.readers.parsed_file import KnownHeaders, ParsedFile
from dataset_platform.readers.text_file import is_utf8

_SPACE = r"[ \t\r\n]*"
_NO_LINE_END_IN_STRINGS = r'\A(?:[^"]|"(?:[^"\\\r\n]|\\[^\r\n])*")*\z'


def read_joined(
    name: str, contents: Sequence[bytes], settings: Format, known_headers: KnownHeaders
) -> FileGroup | None:
    """None if too few of the files are records in the first one's layout."""
    if settings.path or not is_utf8(settings):
        return None
    are_arrays = not name.lower().endswith((".jsonl", ".ndjson"))
    if are_arrays and not contents[0].lstrip().startswith(b"["):
        return None
    texts = _arrays_as_lines(as_texts(contents)) if are_arrays else as_texts(contents).str.strip_suffix("\n")
    is_suitable = (texts.str.starts_with("{") & ~texts.str.contains(r"\x00|\r[^\n]")).fill_null(False)
    if not are_most(is_suitable):
        return None
    texts = texts.set(~is_suitable, "")
    last_lines = (texts.str.count_matches("\n", literal=True).cast(pl.Int64) + 1).cum_sum().to_list()
    bodies = texts.cast(pl.Binary).to_list()
    joined = in_memory("joined.jsonl", b"\n".join([*bodies, b""]))
    parsed = formats.read_with_sampled_schema(joined, settings, known_headers)

    def members() -> Iterator[ParsedFile | None]:
        whole = replace(parsed.with_full_schema(), shapes=(), unit="record" if are_arrays else "line")
        for body in bodies:
            keys = _keys(body, len(whole.headers))
            if not keys:
                yield None
            else:
                yield whole if keys == whole.headers else replace(whole, headers=keys)

    return FileGroup(parsed, last_lines, lambda: list(members()), keeps_malformed_rows=not are_arrays)


def _arrays_as_lines(texts: pl.Series) -> pl.Series:
    """Each array with one record per line. Null for any other text, and for one with arrays of objects inside.

    A cut that falls inside a string or a record leaves a line that is not valid JSON.
    """
    texts = texts.str.strip_chars(" \t\r\n")
    is_array = texts.str.starts_with("[") & texts.str.ends_with("]")
    texts = texts.str.strip_prefix("[").str.strip_suffix("]").str.strip_chars(" \t\r\n")
    is_array &= texts.str.ends_with("}") & ~texts.str.contains(rf"\[{_SPACE}\{{")
    if texts.str.contains("\n", literal=True).any():
        is_array &= texts.str.contains(_NO_LINE_END_IN_STRINGS)
        texts = texts.str.replace_all(r"\r?\n[ \t]*", "")
    return texts.str.replace_all(rf"\}}{_SPACE},{_SPACE}\{{", "}\n{").set(~is_array.fill_null(False), None)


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
