"""The HTTP API of one project."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dataset_platform.server import catalog, downloads, monitoring, rows, upload_page, uploads
from dataset_platform.server.calls import UsageCounter
from dataset_platform.server.connections import SendInChunks
from dataset_platform.server.failures import add_error_handlers
from dataset_platform.server.limits import ServerLimits
from dataset_platform.server.odata import routes as odata
from dataset_platform.server.odata.refusals import use_odata_error_format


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
