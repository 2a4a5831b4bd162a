"""`dsp serve`: the API under uvicorn, with a log that holds no secrets."""

import copy
import logging
import os
import re
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI
from uvicorn.config import LOGGING_CONFIG

from dataset_platform.errors import PlatformError
from dataset_platform.server.addresses import SHARE_PATH
from dataset_platform.server.app import create_app
from dataset_platform.server.connections import TimedConnection
from dataset_platform.server.keys import SECRET_PATTERN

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
