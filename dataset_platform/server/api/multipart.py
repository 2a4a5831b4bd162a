"""Receives an upload's multipart body into files in a temporary folder.

FastAPI's own forms would read the whole body before the key is checked.
"""

import unicodedata
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing
from pathlib import Path
from typing import BinaryIO

import anyio
from fastapi import HTTPException, Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.requests import ClientDisconnect

from dataset_platform.config.models.platform import parse_size
from dataset_platform.server import limits
from dataset_platform.sources.files.source_file import candidate_names
from dataset_platform.storage.scratch import scratch_folder

MAX_FILES = 100
MAX_NAME_BYTES = 255
_MAX_PART_HEADER_BYTES = 1000 * MAX_FILES
_FILES_SCHEMA = {
    "type": "array",
    "minItems": 1,
    "maxItems": MAX_FILES,
    "items": {"type": "string", "format": "binary"},
}
_FORM_SCHEMA = {
    "type": "object",
    "required": ["files"],
    "properties": {"files": _FILES_SCHEMA},
    "additionalProperties": False,
}
OPENAPI_BODY = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM_SCHEMA}}}}
_USAGE = "Send the files as multipart/form-data, each in a part named files. Options go in the address."
_INCOMPLETE = "The upload broke off."


@asynccontextmanager
async def receive_files(request: Request, limit: str) -> AsyncIterator[list[Path]]:
    """The uploaded files, which are deleted when the block ends. `limit` is their total size, such as "500MB"."""
    media_type, parameters = parse_options_header(request.headers.get("content-type"))
    if media_type.lower() != b"multipart/form-data":
        raise HTTPException(415, _USAGE)
    if not parameters.get(b"boundary"):
        raise HTTPException(400, "The Content-Type has no boundary.")
    length = request.headers.get("content-length", "")
    if length.isdecimal() and int(length) > parse_size(limit) + _MAX_PART_HEADER_BYTES:
        raise _too_large(limit)
    with scratch_folder() as folder:
        try:
            with closing(_FormWriter(parameters[b"boundary"], folder, limit)) as form:
                await _stream_into(request, form, limit)
        except FormParserError:
            raise HTTPException(400, "The body is not valid multipart data.") from None
        except ClientDisconnect:
            raise HTTPException(400, _INCOMPLETE) from None
        if not form.has_ended:  # half a file must not load
            raise HTTPException(400, _INCOMPLETE)
        if not form.paths:
            raise HTTPException(422, _USAGE)
        yield form.paths


def _safe_name(sent_name: str) -> str:
    """The name without folders and control characters. It goes into reports, and the YAML may take values from it."""
    last_part = sent_name.replace("\\", "/").rpartition("/")[2]
    printable = (character for character in last_part if unicodedata.category(character) not in ("Cc", "Cf", "Cs"))
    name = "".join(printable).strip()
    if not name.strip("."):
        return "upload"
    if len(name.encode()) <= MAX_NAME_BYTES:
        return name
    shortened_name = next(candidate_names(name))  # keeps the extension
    return shortened_name.encode()[:MAX_NAME_BYTES].decode(errors="ignore")


async def _stream_into(request: Request, form: "_FormWriter", limit: str) -> None:
    """The timeout starts again with each CHUNK_BYTES of the body, so a trickle of single bytes does not keep a slot."""
    size = 0
    full_chunks = 0
    with anyio.move_on_after(limits.STALL_SECONDS) as timeout:
        async with aclosing(request.stream()) as chunks:
            async for chunk in chunks:
                size += len(chunk)
                if size > parse_size(limit) + _MAX_PART_HEADER_BYTES:
                    raise _too_large(limit)
                await anyio.to_thread.run_sync(form.write, chunk)
                if size // limits.CHUNK_BYTES > full_chunks:
                    full_chunks = size // limits.CHUNK_BYTES
                    timeout.deadline = anyio.current_time() + limits.STALL_SECONDS
    if timeout.cancelled_caught:
        raise HTTPException(408, "The upload stalled. Nothing was loaded.", {"Connection": "close"})


class _FormWriter:
    """Writes each part of a form straight to a file. Starlette's parser would keep up to 1 MB of each in memory."""

    def __init__(self, boundary: bytes, folder: Path, limit: str) -> None:
        self.paths: list[Path] = []
        self.has_ended = False
        self._folder = folder
        self._limit = limit
        self._bytes_left = parse_size(limit)
        self._file: BinaryIO | None = None
        self._header_name = b""
        self._header_value = b""
        self._headers: dict[bytes, bytes] = {}
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": self._on_header_name,
                "on_header_value": self._on_header_value,
                "on_header_end": self._on_header_end,
                "on_headers_finished": self._open_file,
                "on_part_data": self._on_data,
                "on_part_end": self.close,
                "on_end": self._on_end,
            },
        )

    def write(self, chunk: bytes) -> None:
        self._parser.write(chunk)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _on_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name += data[start:end]

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value += data[start:end]

    def _on_header_end(self) -> None:
        self._headers[self._header_name.lower()] = self._header_value
        self._header_name = b""
        self._header_value = b""

    def _open_file(self) -> None:
        _, options = parse_options_header(self._headers.get(b"content-disposition"))
        self._headers.clear()
        if options.get(b"name") != b"files" or b"filename" not in options:
            raise HTTPException(422, _USAGE)
        if len(self.paths) == MAX_FILES:
            raise HTTPException(400, f"An upload has at most {MAX_FILES} files.")
        folder = self._folder / str(len(self.paths))  # two files may have one name
        folder.mkdir()
        self.paths.append(folder / _safe_name(_decoded(options[b"filename"])))
        self._file = self.paths[-1].open("xb")

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        self._bytes_left -= end - start
        if self._bytes_left < 0:
            raise _too_large(self._limit)
        assert self._file
        self._file.write(data[start:end])

    def _on_end(self) -> None:
        self.has_ended = True


def _decoded(name: bytes) -> str:
    """Some clients send a file's name in Latin-1."""
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("latin-1")


def _too_large(limit: str) -> HTTPException:
    return HTTPException(413, f"The upload is larger than {limit}, the limit of api.max_upload. Nothing was loaded.")
