"""The FastAPI app of one project, and running it under uvicorn with an access log that holds no secrets."""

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
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.config import LOGGING_CONFIG

from dataset_platform import log
from dataset_platform.api.browsing import CatalogReader
from dataset_platform.api.key_usage import UsageCounter
from dataset_platform.api.keys import SECRET_PATTERN
from dataset_platform.api.project_cache import ProjectCache
from dataset_platform.api.publishing import SHARE_PATH, configured_public_url
from dataset_platform.api.sessions import link_announcement
from dataset_platform.config.loader.environments import chosen_environment
from dataset_platform.config.network import is_local_host
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import PlatformError
from dataset_platform.server import reference
from dataset_platform.server.api import catalog, downloads, monitoring, rows, uploads
from dataset_platform.server.connections import TimedConnection, chunked_responses
from dataset_platform.server.errors import add_error_handlers, server_log
from dataset_platform.server.limits import ServerLimits
from dataset_platform.server.odata import routes as odata
from dataset_platform.server.odata.protocol import use_odata_error_format
from dataset_platform.server.site.app import add_site
from dataset_platform.server.site.proxy import shared_secret

CONNECTION_OPTIONS: dict[str, Any] = {
    "http": TimedConnection,
    "loop": "asyncio",
    "ws": "none",
    "h11_max_incomplete_event_size": 128 * 1024,  # the longest $filter fits, percent-encoded
}
"""The settings of uvicorn that the limits on stalled clients depend on."""


def create_app(root: Path) -> FastAPI:
    """The app for the project in the folder `root`."""
    app = FastAPI(
        title="Dataset Platform",
        version=version("dataset-platform"),
        openapi_url=None,  # `reference` serves it
        redirect_slashes=False,
        lifespan=_lifespan,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},  # spans hold addresses
    )
    app.state.root = root
    app.state.environment = chosen_environment(root)
    app.state.projects = ProjectCache(root, app.state.environment)
    app.state.catalog_reader = CatalogReader(app.state.projects)
    app.state.usage_counter = UsageCounter()
    app.state.limits = ServerLimits()
    add_error_handlers(app)
    use_odata_error_format(app)
    app.add_middleware(_privacy_headers)
    app.add_middleware(chunked_responses)
    for routes in (catalog, rows, downloads, uploads, odata, monitoring, reference):
        app.include_router(routes.router)
    add_site(app)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    app.state.usage_counter.save()
    app.state.catalog_reader.sweeper.stop()


def _privacy_headers(app: ASGIApp) -> ASGIApp:
    """Middleware that keeps caches from answering for a revoked key, and pages from passing a share link on."""

    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.setdefault("Cache-Control", "no-store")
                headers.setdefault("Referrer-Policy", "no-referrer")
                headers["X-Content-Type-Options"] = "nosniff"
            await send(message)

        await app(scope, receive, send_with_headers)

    return middleware


def serve(project: ProjectConfig, host: str, port: int, workers: int, echo: Callable[[str], None]) -> None:
    """Run the server until it is stopped. `echo` is told its URL."""
    # A variable that is not set should stop the start, instead of failing each request.
    public_url = configured_public_url(project)
    has_logins = bool(shared_secret(project) or project.platform.login.openid)
    _ = project.lake
    is_ipv6 = ":" in host
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
        raise PlatformError(f"Cannot listen on {host}, port {port}: {reason}. Change --host or --port.") from None
    url = f"http://[{host}]:{port}" if is_ipv6 else f"http://{host}:{port}"
    echo(f"The site is at {public_url or url}, and the API is described at {public_url or url}/docs")
    if is_local_host(host) and not has_logins and not public_url:  # others may read the log of a shared server
        echo(link_announcement(project, url))
    log_config = copy.deepcopy(LOGGING_CONFIG)
    log_config["loggers"][server_log.name] = {"handlers": ["default"], "level": "INFO", "propagate": False}
    # uvicorn starts each worker from the name of a function, so only the environment can reach it.
    os.environ["DSP_PROJECT"] = str(project.root)
    if log.is_enabled():
        os.environ[log.VARIABLE] = "debug"
    uvicorn.run(
        f"{__name__}:app_from_environment",
        factory=True,
        host=host,
        port=port,
        workers=workers,
        log_config=log_config,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=30,
        timeout_worker_healthcheck=60,
        **CONNECTION_OPTIONS,
    )


def app_from_environment() -> FastAPI:
    """The app of one worker process."""
    log.configure()
    logging.getLogger("uvicorn.access").addFilter(_redact_access_log)
    app = create_app(Path(os.environ["DSP_PROJECT"]))
    app.state.catalog_reader.sweeper.start()
    return app


def _redact_access_log(record: logging.LogRecord) -> bool:
    """Removes keys, link tokens and the whole query string, since a filter holds a dataset's values."""
    if isinstance(record.args, tuple):
        client, method, target, *rest = record.args
        path = re.sub(rf"(?i)(?<={SHARE_PATH}/).*", "***", str(target).partition("?")[0])
        record.args = (client, method, SECRET_PATTERN.sub("***", path), *rest)
    return True
