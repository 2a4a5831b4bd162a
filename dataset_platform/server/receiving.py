"""An upload's body, as files in a temporary folder. FastAPI's own forms would be read before the key is looked at."""

import shutil
import tempfile
import unicodedata
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import HTTPException, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from dataset_platform.config.api import bytes_in
from dataset_platform.sources.files import names_for

MOST_FILES = 100
_HEADERS = 1000 * MOST_FILES
_FILES = {"type": "array", "minItems": 1, "maxItems": MOST_FILES, "items": {"type": "string", "format": "binary"}}
_FORM = {"type": "object", "required": ["files"], "properties": {"files": _FILES}, "additionalProperties": False}
BODY = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}}
_EXPECTED = "Send the files as multipart/form-data, each in a part named files. Options go in the address."


@asynccontextmanager
async def received(request: Request, limit: str) -> AsyncIterator[list[Path]]:
    form = await _form(request, limit)
    try:
        uploads = [part for name, part in form.multi_items() if name == "files" and isinstance(part, UploadFile)]
        if not uploads or len(uploads) < len(form.multi_items()):
            raise HTTPException(422, _EXPECTED)
        if sum(upload.size or 0 for upload in uploads) > bytes_in(limit):
            raise _too_large(limit)
        with tempfile.TemporaryDirectory(prefix="dsp-upload-") as folder:
            yield [await run_in_threadpool(_save, each, Path(folder, str(n))) for n, each in enumerate(uploads)]
    finally:
        await form.close()


def safe_name(sent: str) -> str:
    """The last part of the name. It goes into reports, and date_pattern and add_columns read it."""
    last = sent.replace("\\", "/").rpartition("/")[2]
    name = "".join(sign for sign in last if unicodedata.category(sign) not in ("Cc", "Cf", "Cs")).strip()
    if not name.strip("."):
        return "upload"
    return name if len(name.encode()) <= 255 else next(names_for(name)).encode()[:255].decode(errors="ignore")


async def _form(request: Request, limit: str) -> FormData:
    most = bytes_in(limit) + _HEADERS

    async def chunks() -> AsyncGenerator[bytes, None]:
        size = 0
        async for chunk in request.stream():
            if (size := size + len(chunk)) > most:
                raise _too_large(limit)
            yield chunk

    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(415, _EXPECTED)
    if (length := request.headers.get("content-length", "")).isdecimal() and int(length) > most:
        raise _too_large(limit)
    try:
        return await _Parser(request.headers, chunks(), max_files=MOST_FILES, max_fields=10).whole()
    except MultiPartException as error:
        raise HTTPException(400, error.message) from None
    except ClientDisconnect:
        raise HTTPException(400, "The upload broke off.") from None


class _Parser(MultiPartParser):
    """Starlette takes a body that stops short for a whole one, and half a file would load."""

    has_ended = False

    def on_end(self) -> None:
        self.has_ended = True

    async def whole(self) -> FormData:
        form = await self.parse()
        if not self.has_ended:
            await form.close()
            raise MultiPartException("The upload broke off.")
        return form


def _save(upload: UploadFile, folder: Path) -> Path:
    folder.mkdir()
    path = folder / safe_name(upload.filename or "")
    with path.open("xb") as file, upload.file:
        upload.file.seek(0)
        shutil.copyfileobj(upload.file, file)
    return path


def _too_large(limit: str) -> HTTPException:
    return HTTPException(413, f"The upload is larger than {limit}, the limit of api.max_upload. Nothing was loaded.")
