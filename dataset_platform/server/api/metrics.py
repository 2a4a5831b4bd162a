"""The Prometheus metrics. Labels hold ids of datasets and kinds of problems, never a file's name or a value."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import psutil
from polars.exceptions import PanicException
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from dataset_platform.api.keys import KeyStore
from dataset_platform.api.publishing import publishing_refusal
from dataset_platform.catalog.status.finder import project_problems
from dataset_platform.catalog.status.problem import Problem
from dataset_platform.catalog.status.report_summary import summarize_reports
from dataset_platform.config.project import DatasetSpec, InvalidConfig
from dataset_platform.server.auth import Principal
from dataset_platform.server.limits import ServerLimits
from dataset_platform.store.snapshot import Snapshot


@dataclass(frozen=True)
class _Collector:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def exposition(families: list[Metric]) -> bytes:
    return generate_latest(_Collector(families))


def server_metrics(limits: ServerLimits) -> list[Metric]:
    """Of this process. The label `pid` keeps the series of several workers apart."""
    pid, labels = str(os.getpid()), ["kind", "pid"]
    active = GaugeMetricFamily("dsp_server_active_calls", "Calls that hold a slot.", labels=labels)
    waiting = GaugeMetricFamily("dsp_server_waiting_calls", "Calls that wait for a slot.", labels=labels)
    capacity = GaugeMetricFamily("dsp_server_slots", "Calls that may run at once.", labels=labels)
    refused = CounterMetricFamily("dsp_server_refused_calls", "Calls that got no slot.", labels=labels)
    for slots in limits.all_slots():
        active.add_metric([slots.name, pid], slots.active)
        waiting.add_metric([slots.name, pid], slots.waiting)
        capacity.add_metric([slots.name, pid], slots.capacity)
        refused.add_metric([slots.name, pid], slots.refused)
    memory = GaugeMetricFamily("dsp_server_memory_bytes", "Resident memory of the process.", labels=["pid"])
    memory.add_metric([pid], psutil.Process().memory_info().rss)
    return [active, waiting, capacity, refused, memory]


def dataset_metrics(caller: Principal) -> list[Metric]:
    project, ids = caller.project, _visible_ids(caller)
    if caller.key.monitors_project:
        problems = project_problems(project)
    else:
        problems = project_problems(project, ids) if ids else []
    datasets = []
    for dataset_id in ids:
        with suppress(InvalidConfig):
            datasets.append(project.dataset(dataset_id))
    return [*_problem_metrics(ids, problems), *_table_metrics(datasets)]


def _visible_ids(caller: Principal) -> list[str]:
    """Those with broken YAML are included, or their problem would go unseen."""
    key, project = caller.key, caller.project
    ids = project.ids if key.monitors_project else KeyStore(project).datasets_of(key)
    if "metrics" in key.scopes:
        return ids
    if "read" not in key.scopes:
        return []
    banned = set()
    for dataset_id in ids:
        with suppress(InvalidConfig):
            if publishing_refusal(project.dataset(dataset_id), "read"):
                banned.add(dataset_id)
    return [dataset_id for dataset_id in ids if dataset_id not in banned]


def _problem_metrics(ids: list[str], problems: list[Problem]) -> list[Metric]:
    """A problem of the whole project has an empty `dataset`."""
    counts = Counter((problem.dataset or "", problem.kind) for problem in problems)
    open_problems = GaugeMetricFamily("dsp_open_problems", "Open problems of dsp status.", labels=["dataset", "kind"])
    for labels, count in sorted(counts.items()):
        open_problems.add_metric(labels, count)
    troubled = {problem.dataset for problem in problems}
    healthy = GaugeMetricFamily("dsp_dataset_healthy", "1 if the dataset has no open problem.", labels=["dataset"])
    for dataset_id in ids:
        healthy.add_metric([dataset_id], dataset_id not in troubled)
    return [open_problems, healthy]


def _table_metrics(datasets: list[DatasetSpec]) -> list[Metric]:
    """What cannot be read is left out. The dataset then has a problem of the kind `unreadable`."""
    rows = GaugeMetricFamily("dsp_dataset_rows", "Rows in the table.", labels=["dataset"])
    last_success = GaugeMetricFamily(
        "dsp_dataset_last_success_timestamp_seconds", "When the last successful load ended.", labels=["dataset"]
    )
    for dataset in datasets:
        with suppress(Exception, PanicException):
            if not publishing_refusal(dataset, "read"):
                rows.add_metric([dataset.id], Snapshot(dataset.table_folder).row_count)
        with suppress(Exception):
            if ended_at := summarize_reports(dataset.table_folder).summary.last_successful_load:
                last_success.add_metric([dataset.id], ended_at.timestamp())
    return [rows, last_success]
