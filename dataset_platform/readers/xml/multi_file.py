"""A fast path: joins the records of many small XML files that have nothing else but the first file's wrappers."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import polars as pl

from dataset_platform.config.models.source import Format
from dataset_platform.readers import formats
from dataset_platform.readers.file_group import FileGroup, are_most, as_texts, in_memory
from dataset_platform.readers.parsed_file import KnownHeaders, ParsedFile
from dataset_platform.readers.text_file import is_utf8

_VALUES = re.compile(rb"""(?<=>)[^<]+|"[^"<]*"|'[^'<]*'""")
"""Text and the values of attributes. What remains of a record decides its keys."""


def read_joined(
    name: str, contents: Sequence[bytes], settings: Format, known_headers: KnownHeaders
) -> FileGroup | None:
    """None unless the place of the records is set or known, and most files have only records there."""
    first = formats.read_file(in_memory(name, contents[0]), settings, known_headers)
    tag = first.dialect.get("path", "").rpartition("/")[2]
    is_known = bool(settings.path) or first.xml_path == known_headers.xml_path
    start_tag = re.compile(rf"<((?:[\w.-]+:)?{re.escape(tag)})[\s/>]".encode())
    opening = start_tag.search(contents[0])
    if not opening or not is_known or not is_utf8(settings) or first.notes:
        return None
    closing = b"</" + opening[1] + b">"
    prefix = contents[0][: opening.start()]
    suffix = contents[0].rpartition(closing)[2].rstrip()
    if not suffix or b"<!" in prefix + suffix or start_tag.search(suffix):
        return None
    stripped = (data.rstrip() for data in contents)
    bodies = [
        data[len(prefix) : -len(suffix)] if data.startswith(prefix) and data.endswith(suffix) else b""
        for data in stripped
    ]
    counts = _count_records(as_texts(bodies), opening[1].decode())
    if not counts[0] or not are_most(counts > 0):
        return None
    bodies = [body if count else b"" for body, count in zip(bodies, counts, strict=True)]

    def read(records: bytes) -> ParsedFile:
        return formats.read_with_sampled_schema(in_memory(name, prefix + records + suffix), settings, known_headers)

    empty_record = b"<" + opening[1] + b"/>"  # it takes a number, and gives no row
    joined = read(b"".join(body or empty_record for body in bodies))

    def members() -> list[ParsedFile | None]:
        headers = joined.with_full_schema().headers
        by_first_record: dict[bytes, ParsedFile] = {}

        def member(body: bytes) -> ParsedFile:
            record = body[: body.index(closing) + len(closing)]
            skeleton = _VALUES.sub(b"", record)
            if skeleton not in by_first_record:
                by_first_record[skeleton] = replace(read(record).with_full_schema(), shapes=())
            parsed = by_first_record[skeleton]
            if len(parsed.headers) == len(headers) and _has_only_elements(record):
                return parsed
            return replace(first, headers=read(body).with_full_schema().headers, shapes=())

        return [member(body) if body else None for body in bodies]

    return FileGroup(joined, list(accumulate(counts.clip(1))), members)


def _count_records(bodies: pl.Series, tag: str) -> pl.Series:
    """0 unless a text is only elements with this tag, one after the other and none inside another."""
    tag = pl.escape_regex(tag)
    counts = bodies.str.count_matches(rf"<{tag}[\s/>]").cast(pl.Int64)
    is_plain = bodies.str.contains(rf"\A<{tag}[\s>]") & ~bodies.str.contains("<[!?]|xmlns")
    is_plain &= bodies.str.contains(rf"</{tag}>\z")
    is_plain &= bodies.str.count_matches(rf"</{tag}>\s*<{tag}[\s>]") == counts - 1
    return (counts * is_plain).fill_null(0)


def _has_only_elements(record: bytes) -> bool:
    """Whether no text stands directly in the record, where it would be a key of its own."""
    return not re.search(rb"\A<[^>]*>\s*[^<\s]|(?:</[^>]*>|/>)\s*[^<\s]", record)
