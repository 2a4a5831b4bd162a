"""The routes for load balancers and Prometheus. A label holds an id or a kind, never a file's name or a value."""

import os
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import anyio
import psutil
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import PlainTextResponse
from polars.exceptions import PanicException
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel

from dataset_platform import api
from dataset_platform.api.keys import KeyStore
from dataset_platform.api.publishing import publishing_refusal
from dataset_platform.catalog.status.problem import Problem
from dataset_platform.config.project import DatasetSpec, InvalidConfig
from dataset_platform.server.auth import Authenticated, Principal
from dataset_platform.server.errors import error_responses
from dataset_platform.server.limits import ServerLimits, limits_of, read_slot

router = APIRouter(tags=["Monitoring"])


class Health(BaseModel):
    """The response of a server that is alive."""

    status: Literal["ok"] = "ok"


@router.get("/health")
async def health() -> Health:
    """Whether the server is alive. It needs no key, reads nothing, and responds even while the server is full."""
    return Health()


async def _scrape_slot(request: Request, principal: Authenticated) -> AsyncIterator[None]:
    async with read_slot(request, limits_of(request).scrapes, principal.key):
        yield


@router.get(
    "/metrics",
    response_class=PlainTextResponse,
    responses=error_responses(401, 429, 503),
    dependencies=[Depends(_scrape_slot)],
)
async def scrape(request: Request, principal: Authenticated) -> Response:
    """Prometheus metrics of the server, and of the datasets that this key may read or monitor."""
    metrics = _server_metrics(limits_of(request))
    metrics += await anyio.to_thread.run_sync(_dataset_metrics, principal)
    return Response(generate_latest(_Collector(metrics)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass(frozen=True)
class _Collector:
    """Hands finished metrics to prometheus_client, which takes them only from a collector."""

    metrics: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


def _server_metrics(limits: ServerLimits) -> list[Metric]:
    """The metrics of this process. The label `pid` keeps the series of several workers apart."""
    pid = str(os.getpid())
    labels = ["kind", "pid"]
    active = GaugeMetricFamily("dsp_server_active_calls", "Calls that hold a slot.", labels=labels)
    waiting = GaugeMetricFamily("dsp_server_waiting_calls", "Calls that wait for a slot.", labels=labels)
    capacity = GaugeMetricFamily("dsp_server_slots", "Calls that may run at once.", labels=labels)
    refused = CounterMetricFamily("dsp_server_refused_calls", "Calls that got no slot.", labels=labels)
    for limiter in limits.limiters():
        active.add_metric([limiter.name, pid], limiter.active)
        waiting.add_metric([limiter.name, pid], limiter.waiting)
        capacity.add_metric([limiter.name, pid], limiter.capacity)
        refused.add_metric([limiter.name, pid], limiter.refused)
    memory = GaugeMetricFamily("dsp_server_memory_bytes", "Resident memory of the process.", labels=["pid"])
    memory.add_metric([pid], psutil.Process().memory_info().rss)
    return [active, waiting, capacity, refused, memory]


def _dataset_metrics(principal: Principal) -> list[Metric]:
    project = principal.project
    dataset_ids = _visible_ids(principal)
    problems = []
    if principal.key.monitors_project:
        problems = api.status.project_problems(project)
    elif dataset_ids:
        problems = api.status.project_problems(project, dataset_ids)
    datasets = []
    for dataset_id in dataset_ids:
        with suppress(InvalidConfig):
            datasets.append(project.dataset(dataset_id))
    return [*_problem_metrics(dataset_ids, problems), *_table_metrics(datasets)]


def _visible_ids(principal: Principal) -> list[str]:
    """The datasets whose metrics the key gets. Those with invalid YAML are included, so that their problem shows."""
    key = principal.key
    project = principal.project
    dataset_ids = project.ids if key.monitors_project else KeyStore(project).datasets_of(key)
    if "metrics" in key.scopes:
        return dataset_ids
    if "read" not in key.scopes:
        return []
    banned = set()
    for dataset_id in dataset_ids:
        with suppress(InvalidConfig):
            if publishing_refusal(project.dataset(dataset_id), "read"):
                banned.add(dataset_id)
    return [dataset_id for dataset_id in dataset_ids if dataset_id not in banned]


def _problem_metrics(dataset_ids: list[str], problems: list[Problem]) -> list[Metric]:
    """A problem of the whole project has an empty label `dataset`."""
    counts = Counter((problem.dataset or "", problem.kind) for problem in problems)
    open_problems = GaugeMetricFamily("dsp_open_problems", "Open problems of dsp status.", labels=["dataset", "kind"])
    for labels, count in sorted(counts.items()):
        open_problems.add_metric(labels, count)
    unhealthy_ids = {problem.dataset for problem in problems}
    healthy = GaugeMetricFamily("dsp_dataset_healthy", "1 if the dataset has no open problem.", labels=["dataset"])
    for dataset_id in dataset_ids:
        healthy.add_metric([dataset_id], dataset_id not in unhealthy_ids)
    return [open_problems, healthy]


def _table_metrics(datasets: list[DatasetSpec]) -> list[Metric]:
    """A table that cannot be read is left out. Its dataset then has a problem of the kind `unreadable`."""
    rows = GaugeMetricFamily("dsp_dataset_rows", "Rows in the table.", labels=["dataset"])
    last_success = GaugeMetricFamily(
        "dsp_dataset_last_success_timestamp_seconds", "When the last successful load ended.", labels=["dataset"]
    )
    for dataset in datasets:
        with suppress(Exception, PanicException):
            if not publishing_refusal(dataset, "read"):
                rows.add_metric([dataset.id], api.reading.snapshot(dataset).row_count)
        with suppress(Exception):
            if ended_at := api.status.last_successful_load(dataset):
                last_success.add_metric([dataset.id], ended_at.timestamp())
    return [rows, last_success]
