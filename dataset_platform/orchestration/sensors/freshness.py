"""The sensor that evaluates freshness checks as time passes."""

import dagster as dg

from dataset_platform import api
from dataset_platform.api.project_cache import ProjectCache
from dataset_platform.orchestration.sensors.runner import SensorState, Tick, Visitor, define_sensor, fingerprint_of
from dataset_platform.store.reports.report import Trigger
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.text import counted

INTERVAL_SECONDS = 60
MAX_WAIT_SECONDS = 3600


def freshness_sensor(projects: ProjectCache, ids: list[str]) -> dg.SensorDefinition:
    return define_sensor(
        projects,
        "freshness",
        "Evaluates the freshness checks as time passes, and writes a report when a result changes.",
        lambda tick: [_freshness_visitor(tick, ids)],
        interval_seconds=INTERVAL_SECONDS,
    )


def _freshness_visitor(tick: Tick, ids: list[str]) -> Visitor:
    """Opens a table only if it or its settings have changed, or if it may have become stale."""
    evaluated_ids = []

    def visit(dataset_id: str, state: SensorState) -> SensorState:
        dataset = tick.project.dataset(dataset_id)
        if not any(check.freshness for check in dataset.config.checks):
            return SensorState()
        activity = tick.activity(dataset_id)
        if state.is_idle(activity, tick.now):
            return state
        changes = ReportStore(dataset.table_folder).change_token()
        fingerprint = fingerprint_of(dataset.config.model_dump_json(), dataset.timezone, changes)
        if state.is_current(fingerprint, tick.now):
            return state._replace(activity=activity)
        stale_at = api.status.monitor_freshness(dataset, api.Caller(Trigger(kind="sensor", name="freshness")))
        evaluated_ids.append(dataset_id)
        return SensorState(fingerprint, next_check_at=_next_check_at(stale_at, tick.now), activity=activity)

    return Visitor("freshness", ids, visit, lambda: [f"Checked {counted(len(evaluated_ids), 'table')}."])


def _next_check_at(stale_at: float, now: float) -> float:
    """Approaches `stale_at` in steps. That time itself, in the cursor, would reveal a column's newest value."""
    wait = MAX_WAIT_SECONDS
    while wait >= INTERVAL_SECONDS and now + wait > stale_at:
        wait //= 2
    return now + wait
