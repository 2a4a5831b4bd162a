"""Routes for load balancers and for Prometheus."""

from collections.abc import AsyncIterator
from typing import Literal

import anyio
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel

from dataset_platform.server.api import metrics
from dataset_platform.server.auth import Authenticated
from dataset_platform.server.errors import error_responses
from dataset_platform.server.limits import limits_of, read_slot

router = APIRouter(tags=["Monitoring"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/health")
async def health() -> Health:
    """Whether the server is alive. It needs no key, reads nothing, and answers even while the server is full."""
    return Health()


async def _scrape_slot(request: Request, caller: Authenticated) -> AsyncIterator[None]:
    async with read_slot(request, limits_of(request).scrapes, caller.key):
        yield


@router.get(
    "/metrics",
    response_class=PlainTextResponse,
    responses=error_responses(401, 429, 503),
    dependencies=[Depends(_scrape_slot)],
)
async def scrape(request: Request, caller: Authenticated) -> Response:
    """Prometheus metrics of the server, and of the datasets that this key may read or monitor."""
    families = metrics.server_metrics(limits_of(request))
    families += await anyio.to_thread.run_sync(metrics.dataset_metrics, caller)
    return Response(metrics.exposition(families), media_type=CONTENT_TYPE_PLAIN_0_0_4)
