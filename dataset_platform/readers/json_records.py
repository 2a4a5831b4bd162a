"""JSON and JSON Lines. Numbers stay exactly as they were written."""

import re
from collections.abc import Iterator
from typing import Any

from dataset_platform.config.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers import json_paths, text
from dataset_platform.readers.content import ByteSource
from dataset_platform.readers.json_lines import _read_lines
from dataset_platform.readers.json_text import JSON_DECODER, describe_json_error
from dataset_platform.readers.reading import EMPTY_FILE, ParsedFile
from dataset_platform.readers.records import read_records
from dataset_platform.readers.shapes import TOO_DEEP
from dataset_platform.readers.survey import RecordChunk

MAX_DOCUMENT_BYTES = 500_000_000
_READ_SIZE = 2**20
BLOCK_RECORDS = 20_000
_SPACE = re.compile(r"\s*")


def read(content: ByteSource, settings: Format) -> ParsedFile:
    if settings.path and not settings.path.startswith("$"):
        raise Rejected(Finding("is JSON, so source.format.path must be a JSONPath such as $.items[*]"))
    try:
        return _read_lines(content, settings) if _has_lines(content, settings) else _read_document(content, settings)
    except RecursionError:
        raise Rejected(TOO_DEEP) from None


def _has_lines(content: ByteSource, settings: Format) -> bool:
    """JSON Lines goes by its extension, or by a first line that is a whole value and is not the last."""
    with text.open_text(content, settings.encoding) as file:
        start = file.read(_READ_SIZE).lstrip("\ufeff \t\r\n")
    if "\0" in start:
        raise Rejected(Finding(f"holds a NUL, so it is not {settings.encoding} text", fix=text.ENCODING_FIX))
    first, _, rest = start.partition("\n")
    if content.suffix in (".jsonl", ".ndjson"):
        return first.strip() not in ("[", "{")
    try:
        JSON_DECODER.decode(first)
    except ValueError:
        return False
    return bool(rest.strip())


def _read_document(content: ByteSource, settings: Format) -> ParsedFile:
    documents = _documents(content, settings)
    if not documents:
        return EMPTY_FILE
    first = documents[0]
    path = settings.path or ("$" if len(documents) > 1 else json_paths.default_path(first))
    selected = [json_paths.select_records(document, path) for document in documents]
    if None in selected:
        raise Rejected(Finding("has nothing at source.format.path", fix=json_paths.path_advice(first)))
    values = [value for found in selected for value in found or ()]
    notes = []
    if not settings.path and path not in ("$", "$[*]") and len(first) > 1:
        notes.append(Finding(f"only {path} was read", fix="To read something else, state source.format.path."))

    def source() -> Iterator[RecordChunk]:
        for start in range(0, len(values), BLOCK_RECORDS):
            records = RecordChunk()
            for number, value in enumerate(values[start : start + BLOCK_RECORDS], start + 1):
                records.add_json(number, value)
            yield records

    dialect = {"encoding": settings.encoding, "path": path, "suggested paths": json_paths.suggested_paths(first)}
    return read_records(source, "json", "record", dialect, notes).with_full_schema()


def _documents(content: ByteSource, settings: Format) -> list[Any]:
    """Usually one. Programs that print each record on several lines leave many, one after the other."""
    too_big = Finding(f"is one JSON document of more than {MAX_DOCUMENT_BYTES:,} bytes", fix="Save it as JSON Lines.")
    size = content.size or 0
    if content.size is None:
        with content.open() as stream:
            while size <= MAX_DOCUMENT_BYTES and (chunk := stream.read(_READ_SIZE)):
                size += len(chunk)
    if size > MAX_DOCUMENT_BYTES:
        raise Rejected(too_big)
    with text.open_text(content, settings.encoding) as file:
        whole = file.read().removeprefix("\ufeff")
    documents, position = [], 0
    try:
        while (position := _SPACE.match(whole, position).end()) < len(whole):  # type: ignore[union-attr]
            document, position = JSON_DECODER.raw_decode(whole, position)
            documents.append(document)
    except ValueError as error:
        raise Rejected(Finding(describe_json_error(error), getattr(error, "lineno", None))) from None
    return documents
