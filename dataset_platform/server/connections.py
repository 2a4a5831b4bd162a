"""Closes the connections of clients that stall. uvicorn alone only times out the pause between two requests."""

import asyncio
import socket
import struct
import sys
from contextlib import suppress

import anyio.lowlevel
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from dataset_platform.server import limits
from dataset_platform.server.errors import server_log

MAX_CONNECTIONS = 500
"""Beyond it, a new connection takes the place of the one that has been idle longest."""
_LINGER_FORMAT = "HH" if sys.platform == "win32" else "ii"


class TimedConnection(H11Protocol):
    """Times out a request that does not arrive, and a response that is not read. `multipart` times a body.

    A connection whose response is unfinished ends with a TCP reset, even if the process is killed. An HTTP/1.0 client,
    such as a proxy, would take an orderly close for the end of the file.
    """

    _idle_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None
    _was_cut_off = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_reset_on_close(resets=True)
        transport.set_write_buffer_limits(high=0)  # so that writing is paused exactly while bytes wait for the client
        if hasattr(socket, "TCP_NOTSENT_LOWAT"):  # or megabytes in the kernel would hide a slow reader's progress
            self._set_option(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, limits.CHUNK_BYTES)
        if len(self.connections) > MAX_CONNECTIONS:
            self._close_longest_idle()
        self._start_idle_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in (self._idle_timer, self._write_timer):
            if timer:
                timer.cancel()
        self._set_reset_on_close(resets=self._was_cut_off or self._is_responding)
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        self._start_idle_timer()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_timer = self.loop.call_later(limits.STALL_SECONDS, self._close_stalled_reader)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    @property
    def _is_responding(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    @property
    def _is_idle(self) -> bool:
        return not (self._is_responding or self.flow.write_paused or self.transport.is_closing())

    def _start_idle_timer(self) -> None:
        """Bytes that trickle in do not extend it."""
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = self.loop.call_later(limits.STALL_SECONDS, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self._is_idle:
            self.transport.close()
        else:
            self._start_idle_timer()

    def _close_longest_idle(self) -> None:
        deadlines = {
            other: other._idle_timer.when()
            for other in self.connections
            if isinstance(other, TimedConnection) and other._idle_timer and other._is_idle
        }
        if deadlines:
            min(deadlines, key=deadlines.__getitem__).transport.close()

    def _close_stalled_reader(self) -> None:
        server_log.warning("A client stopped reading its response, and was disconnected.")
        self._was_cut_off = True
        self.transport.abort()

    def _set_reset_on_close(self, *, resets: bool) -> None:
        """With SO_LINGER on and a time of 0, closing the socket sends a TCP reset."""
        self._set_option(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack(_LINGER_FORMAT, resets, 0))

    def _set_option(self, level: int, option: int, value: int | bytes) -> None:
        with suppress(OSError):  # the client may have gone already
            self.transport.get_extra_info("socket").setsockopt(level, option, value)


def chunked_responses(app: ASGIApp) -> ASGIApp:
    """Middleware that hands a body to the connection chunk by chunk, each once the one before has left.

    So the connection holds no copy of a large body, the stall timeout starts again with each chunk, and a request keeps
    its slot until the client has nearly all of its response.
    """

    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_in_chunks(message: Message) -> None:
            body = message.get("body", b"")
            size = limits.CHUNK_BYTES
            if len(body) <= size:
                await send(message)
                return
            for start in range(0, len(body), size):
                more_body = message.get("more_body", False) or start + size < len(body)
                await send({"type": message["type"], "body": body[start : start + size], "more_body": more_body})
                await anyio.lowlevel.checkpoint()

        await app(scope, receive, send_in_chunks)

    return middleware
