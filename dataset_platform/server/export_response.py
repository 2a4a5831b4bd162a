"""The response that streams an export."""

import logging
from collections.abc import Generator
from contextlib import closing

import anyio
from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from dataset_platform.errors import PlatformError
from dataset_platform.server.limits import limits_of


class ExportResponse(Response):
    """Closes `chunks` however the download ends, which frees the rows that it holds.

    Starlette's StreamingResponse leaves that to the garbage collector, which does not see how much Polars holds.
    """

    def __init__(self, chunks: Generator[bytes, None, None], file_name: str, media_type: str) -> None:
        self._chunks = chunks
        self.status_code = 200
        self.media_type = media_type
        self.background = None
        self.init_headers({"Content-Disposition": f'attachment; filename="{file_name}"'})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        with closing(self._chunks):
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            try:
                is_whole = request.method == "HEAD" or await self._send_chunks(request, send)
            except (PlatformError, OSError) as error:
                logging.getLogger("dsp.server").error("A download was cut off: %s", error)
                return
        if is_whole:  # an answer without this end is broken off, so that a part cannot pass for the whole
            await send({"type": "http.response.body", "body": b""})

    async def _send_chunks(self, request: Request, send: Send) -> bool:
        """False if the client left before the end."""
        encoders = limits_of(request).encoders
        while chunk := await anyio.to_thread.run_sync(next, self._chunks, b"", limiter=encoders):
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            if await request.is_disconnected():
                return False
        return True
