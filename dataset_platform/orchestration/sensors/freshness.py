"""The sensor that evaluates freshness checks as time passes."""

from pathlib import Path

import dagster as dg

from dataset_platform import api
from dataset_platform.orchestration.sensors.runner import SensorState, Tick, Visitor, define_sensor, fingerprint_of
from dataset_platform.store.reports.report import Trigger
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.text import counted

INTERVAL_SECONDS = 60
MAX_WAIT_SECONDS = 3600


def freshness_sensor(root: Path, ids: list[str]) -> dg.SensorDefinition:
    return define_sensor(
        root,
        "freshness",
        "Evaluates the freshness checks as time passes, and writes a report when a result changes.",
        lambda tick: [_FreshnessChecks(tick, ids)],
        interval_seconds=INTERVAL_SECONDS,
    )


class _FreshnessChecks(Visitor):
    """Opens a table only if it or its settings have changed, or if it may have become stale."""

    name = "freshness"

    def __init__(self, tick: Tick, ids: list[str]) -> None:
        self._tick = tick
        self._ids = ids
        self._evaluated_count = 0

    def keys(self) -> list[str]:
        return self._ids

    def visit(self, key: str, state: SensorState) -> SensorState:
        dataset = self._tick.project.dataset(key)
        if not any(check.freshness for check in dataset.config.checks):
            return SensorState()
        changes = ReportStore(dataset.table_folder).change_token()
        fingerprint = fingerprint_of(dataset.config.model_dump_json(), dataset.timezone, changes)
        if state.is_current(fingerprint, self._tick.now):
            return state
        stale_at = api.status.monitor_freshness(dataset, api.Caller(Trigger(kind="sensor", name="freshness")))
        self._evaluated_count += 1
        return SensorState(fingerprint, next_check_at=_next_check_at(stale_at, self._tick.now))

    def finish(self) -> list[str]:
        return [f"Checked {counted(self._evaluated_count, 'table')}."]


def _next_check_at(stale_at: float, now: float) -> float:
    """Approaches `stale_at` in steps. That time itself, in the cursor, would reveal a column's newest value."""
    wait = MAX_WAIT_SECONDS
    while wait >= INTERVAL_SECONDS and now + wait > stale_at:
        wait //= 2
    return now + wait
