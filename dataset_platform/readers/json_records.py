"""JSON and JSON Lines. Numbers stay exactly as they were written."""

import json
import re
from collections.abc import Iterator
from typing import Any

from dataset_platform.config.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers import json_paths, text
from dataset_platform.readers.ahead import one_ahead
from dataset_platform.readers.content import Content
from dataset_platform.readers.json_flat import FlatLines, Form, as_series, flat_lines
from dataset_platform.readers.json_text import DECODER, encoded
from dataset_platform.readers.reading import NOTHING, BrokenRow, Reading
from dataset_platform.readers.records import Records, read_records
from dataset_platform.readers.shapes import TOO_DEEP

LARGEST_DOCUMENT = 500_000_000
PIECE = 2**20
BLOCK_RECORDS = 20_000
_SPACE = re.compile(r"\s*")


def read(content: Content, settings: Format) -> Reading:
    if settings.path and not settings.path.startswith("$"):
        raise Rejected(Finding("is JSON, so source.format.path must be a JSONPath such as $.items[*]"))
    try:
        return _read_lines(content, settings) if _has_lines(content, settings) else _read_document(content, settings)
    except RecursionError:
        raise Rejected(TOO_DEEP) from None


def _has_lines(content: Content, settings: Format) -> bool:
    """JSON Lines goes by its extension, or by a first line that is a whole value and is not the last."""
    with text.opened(content, settings.encoding) as file:
        start = file.read(PIECE).lstrip("\ufeff \t\r\n")
    if "\0" in start:
        raise Rejected(Finding(f"holds a NUL, so it is not {settings.encoding} text", fix=text.NAME_ENCODING))
    first, _, rest = start.partition("\n")
    if content.suffix in (".jsonl", ".ndjson"):
        return first.strip() not in ("[", "{")
    try:
        DECODER.decode(first)
    except ValueError:
        return False
    return bool(rest.strip())


def _read_lines(content: Content, settings: Format) -> Reading:
    path = settings.path
    dialect: dict[str, Any] = {"encoding": settings.encoding, "lines": True, "path": path or "$"}
    forms: dict[tuple[int, int], Form | None] = {}  # what the first pass found, for the later ones

    def source() -> Iterator[Records | FlatLines]:
        line, count, earlier = 0, 0, None
        pieces = text.body(content, settings, (settings.skip_rows or 0) + 1, 4 * PIECE)
        for piece, whole, lines in one_ahead((each, as_series(each), text.count_lines(each)) for each in pieces):
            place, at = (line, len(piece)), line + 1 + (settings.skip_rows or 0)
            if place in forms:
                flat = FlatLines(whole, form, at) if whole is not None and (form := forms[place]) else None
            else:
                flat = None if path or whole is None else flat_lines(piece, whole, at, earlier)
                forms[place] = flat.form if flat else None
            if flat:
                dialect.setdefault("suggested paths", [])
                yield flat
                line, earlier = line + lines, flat.form
                continue
            records, size = Records(), 0
            for row in text.split_lines(piece):
                if size > PIECE:  # parsed values take many times the room of their text
                    yield records
                    records, size = Records(), 0
                size += len(row) + 1
                line += 1
                at = line + (settings.skip_rows or 0)
                if not row or row.isspace():
                    continue
                try:
                    document = DECODER.decode(row)
                except ValueError as error:
                    if path:  # the records are counted then, and this line has no place among them
                        raise Rejected(Finding(_reason(error), at)) from None
                    records.broken.append(BrokenRow(at, row, _reason(error)))
                    continue
                if "suggested paths" not in dialect:
                    dialect["suggested paths"] = json_paths.suggested_paths(document)
                if not path and type(document) is dict and document:
                    records.lines.append(at)
                    records.values.append(document)
                elif not path:
                    _add(records, at, document)
                elif (found := json_paths.select(document, path)) is None:
                    raise Rejected(Finding("has nothing at source.format.path", at, fix=json_paths.advice(document)))
                else:
                    for value in found:
                        _add(records, count := count + 1, value)
            yield records

    return read_records(source, "json", "record" if path else "line", dialect, [])


def _read_document(content: Content, settings: Format) -> Reading:
    documents = _documents(content, settings)
    if not documents:
        return NOTHING
    first = documents[0]
    path = settings.path or ("$" if len(documents) > 1 else json_paths.default_path(first))
    selected = [json_paths.select(document, path) for document in documents]
    if None in selected:
        raise Rejected(Finding("has nothing at source.format.path", fix=json_paths.advice(first)))
    values = [value for found in selected for value in found or ()]
    notes = []
    if not settings.path and path not in ("$", "$[*]") and len(first) > 1:
        notes.append(Finding(f"only {path} was read", fix="To read something else, state source.format.path."))

    def source() -> Iterator[Records]:
        for start in range(0, len(values), BLOCK_RECORDS):
            records = Records()
            for number, value in enumerate(values[start : start + BLOCK_RECORDS], start + 1):
                _add(records, number, value)
            yield records

    dialect = {"encoding": settings.encoding, "path": path, "suggested paths": json_paths.suggested_paths(first)}
    return read_records(source, "json", "record", dialect, notes)


def _documents(content: Content, settings: Format) -> list[Any]:
    """Usually one. Programs that print each record on several lines leave many, one after the other."""
    too_big = Finding(f"is one JSON document of more than {LARGEST_DOCUMENT:,} bytes", fix="Save it as JSON Lines.")
    size = content.size or 0
    if content.size is None:
        with content.open() as stream:
            while size <= LARGEST_DOCUMENT and (chunk := stream.read(PIECE)):
                size += len(chunk)
    if size > LARGEST_DOCUMENT:
        raise Rejected(too_big)
    with text.opened(content, settings.encoding) as file:
        whole = file.read().removeprefix("\ufeff")
    documents, position = [], 0
    try:
        while (position := _SPACE.match(whole, position).end()) < len(whole):  # type: ignore[union-attr]
            document, position = DECODER.raw_decode(whole, position)
            documents.append(document)
    except ValueError as error:
        raise Rejected(Finding(_reason(error), getattr(error, "lineno", None))) from None
    return documents


def _add(records: Records, line: int, value: Any) -> None:
    if isinstance(value, list) or value is None:
        fix = "State source.format.path so that it leads to objects."
        records.broken.append(BrokenRow(line, encoded(value), "is not an object with named values", fix))
    elif value != {}:
        records.lines.append(line)
        records.values.append(value if isinstance(value, dict) else {"value": value})


def _reason(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        words = error.msg.removesuffix(" at").removesuffix(" starting").lower()
        return f"is not valid JSON: {words} at character {error.colno}"
    return str(error)
