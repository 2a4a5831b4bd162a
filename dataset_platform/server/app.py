"""The HTTP API of one project.

`dsp serve`: the API under uvicorn, with a log that holds no secrets.
"""

import copy
import logging
import os
import re
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.config import LOGGING_CONFIG

from dataset_platform.api.key_usage import UsageCounter
from dataset_platform.api.keys import SECRET_PATTERN
from dataset_platform.api.publishing import SHARE_PATH
from dataset_platform.errors import PlatformError
from dataset_platform.server.site import upload_page
from dataset_platform.server.api import catalog, downloads, monitoring, rows, uploads
from dataset_platform.server.connections import SendInChunks, TimedConnection
from dataset_platform.server.errors import add_error_handlers
from dataset_platform.server.limits import ServerLimits
from dataset_platform.server.odata import routes as odata
from dataset_platform.server.odata.protocol import use_odata_error_format


def create_app(root: Path) -> FastAPI:
    """The YAML is read at each call, so an edit needs no restart."""
    app = FastAPIOffline(
        title="Dataset Platform",
        version=version("dataset-platform"),
        redoc_url=None,
        static_url="/docs/assets",
        swagger_ui_parameters={"validatorUrl": None},
        redirect_slashes=False,
        lifespan=_lifespan,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},  # spans hold addresses
    )
    app.state.root, app.state.counter = root, UsageCounter()
    app.state.limits = ServerLimits()
    add_error_handlers(app)
    use_odata_error_format(app)
    app.add_middleware(_Private)
    app.add_middleware(SendInChunks)
    for routes in (catalog, rows, downloads, uploads, upload_page, odata, monitoring):
        app.include_router(routes.router)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    app.state.counter.save()


class _Private:
    """No cache may answer for a revoked key, and no page may pass a link on."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(
                    {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer", "X-Content-Type-Options": "nosniff"}
                )
            await send(message)

        await self._app(scope, receive, marked)


CONNECTION_OPTIONS: dict[str, Any] = {
    "http": TimedConnection,
    "loop": "asyncio",
    "ws": "none",
    "h11_max_incomplete_event_size": 128 * 1024,  # the longest $filter fits, percent-encoded
}


def serve(root: Path, host: str, port: int, workers: int, say: Callable[[str], None]) -> None:
    is_v6 = ":" in host
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if is_v6 else socket.AF_INET).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
        raise PlatformError(f"Cannot listen on {host}, port {port}: {reason}. Change --host or --port.") from None
    url = f"http://{f'[{host}]' if is_v6 else host}:{port}"
    say(f"The API is described at {url}/docs, and the upload page is at {url}/upload")
    log = copy.deepcopy(LOGGING_CONFIG)
    log["loggers"]["dsp.server"] = {"handlers": ["default"], "level": "INFO", "propagate": False}
    os.environ["DSP_PROJECT"] = str(root)
    uvicorn.run(
        f"{__name__}:app_from_environment",
        factory=True,
        host=host,
        port=port,
        workers=workers,
        log_config=log,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=30,
        timeout_worker_healthcheck=60,
        **CONNECTION_OPTIONS,
    )


def app_from_environment() -> FastAPI:
    logging.getLogger("uvicorn.access").addFilter(_without_secrets)
    return create_app(Path(os.environ["DSP_PROJECT"]))


def _without_secrets(record: logging.LogRecord) -> bool:
    """The query goes as well: a filter holds a dataset's values, and people put keys there."""
    if isinstance(record.args, tuple):
        client, method, target, *rest = record.args
        path = re.sub(rf"(?i)(?<={SHARE_PATH}/).*", "***", str(target).partition("?")[0])
        record.args = (client, method, SECRET_PATTERN.sub("***", path), *rest)
    return True
