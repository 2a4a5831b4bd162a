"""Sensors that publish reports to Dagster: those of work done outside it, and of runs that died before they could.

Every report leaves a marker in an outbox. Whoever publishes the report, its own run or a sensor, removes the marker.
"""

import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import dagster as dg

from dataset_platform import api
from dataset_platform.masking_in_place.reports import MaskingReport, MaskingReportStore
from dataset_platform.orchestration import metadata
from dataset_platform.orchestration.checks import publish_check_results, sync_check_statuses
from dataset_platform.orchestration.sensors.dead_runs import DeadRuns
from dataset_platform.orchestration.sensors.runner import (
    RECHECK_SECONDS,
    SensorState,
    Tick,
    Visitor,
    define_sensor,
    fingerprint_of,
)
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.text import counted

MAX_REPORTS_PER_TICK = 50

AnyReport = TypeVar("AnyReport", Report, MaskingReport)


def reports_sensor(root: Path, ids: list[str]) -> dg.SensorDefinition:
    def visitors(tick: Tick) -> list[Visitor]:
        # Separate visitors, so that a report that cannot be published does not leave a check green.
        return [DeadRuns(tick, ids), _DatasetReports(tick, ids), _CheckStatuses(tick, ids)]

    description = "Shows the loads that were made outside this Dagster, and ends runs whose process is gone."
    return define_sensor(root, "outside_loads", description, visitors)


def masking_reports_sensor(root: Path, connections: list[str]) -> dg.SensorDefinition:
    description = "Shows the maskings in place and the restores that were made outside this Dagster."
    return define_sensor(root, "outside_overwrites", description, lambda tick: [_MaskingReports(tick, connections)])


class _ReportPublisher(Visitor):
    """Publishes reports in their order, up to a limit for each tick."""

    name = "reports"

    def __init__(self, tick: Tick, keys: list[str]) -> None:
        self._tick = tick
        self._keys = keys
        self._remaining = MAX_REPORTS_PER_TICK

    def keys(self) -> list[str]:
        return self._keys

    def finish(self) -> list[str]:
        return [f"Published {counted(MAX_REPORTS_PER_TICK - self._remaining, 'report')}."]

    def _publish_all(self, reports: Sequence[AnyReport], publish: Callable[[AnyReport], None]) -> None:
        for report in reports:
            if self._is_left_to_its_run(report):
                break
            publish(report)
            self._remaining -= 1

    def _is_left_to_its_run(self, report: AnyReport) -> bool:
        """A run that is still going publishes its own report. One without an end time is that of a dead process."""
        run_id = report.started_by.dagster_run
        run = self._tick.instance.get_run_by_id(run_id) if run_id and report.finished_at else None
        return run is not None and not run.is_finished


class _DatasetReports(_ReportPublisher):
    """Publishes each dataset's reports. Its state is the id of the latest change that this Dagster is known to have."""

    def visit(self, key: str, state: SensorState) -> SensorState:
        instance = self._tick.instance
        store = ReportStore(self._tick.project.lake / key)
        store.recover()
        latest_change = store.latest_change_id() or ""
        reports = store.unpublished(self._remaining)
        if not reports and self._remaining and latest_change != state.fingerprint:
            reports = self._published_elsewhere(key, store, latest_change)
            state = SensorState(latest_change)

        def publish(report: Report) -> None:
            dataset = self._tick.project.dataset(key)
            instance.report_runless_asset_event(metadata.asset_event(dataset, report))
            publish_check_results(dataset, report, instance)
            store.mark_published(report.id)

        try:
            self._publish_all(reports, publish)
        finally:
            if reports:  # a report's results may be outdated by now
                sync_check_statuses(self._tick.project.dataset(key), instance)
        return state

    def _published_elsewhere(self, dataset_id: str, store: ReportStore, report_id: str) -> list[Report]:
        """The report of the latest change, if another Dagster instance has published it and this one has not."""
        event = self._tick.instance.get_latest_materialization_event(dg.AssetKey(dataset_id))
        materialization = event.asset_materialization if event else None
        published_id = materialization.metadata.get("load") if materialization else None
        if not report_id or (published_id and published_id.value == report_id):
            return []
        report = store.report(report_id)
        return [report] if report else []


class _MaskingReports(_ReportPublisher):
    """Publishes the reports of masking in place. A key is a connection's name."""

    def visit(self, key: str, state: SensorState) -> SensorState:
        store = MaskingReportStore(self._tick.project, key)

        def publish(report: MaskingReport) -> None:
            self._tick.instance.report_runless_asset_event(metadata.masking_event(report))
            store.mark_published(report.id)

        self._publish_all(store.unpublished(self._remaining), publish)
        return state


class _CheckStatuses(Visitor):
    """Keeps asset checks equal to `dsp status`, so that one turns green when its problem is solved outside Dagster."""

    name = "checks"

    def __init__(self, tick: Tick, ids: list[str]) -> None:
        self._tick = tick
        self._ids = ids

    def keys(self) -> list[str]:
        return self._ids

    def visit(self, key: str, state: SensorState) -> SensorState:
        project = self._tick.project
        # Damage and other tools' changes leave no report, so each dataset is also checked once per period. The offset
        # spreads the datasets over that period.
        period = (self._tick.now + zlib.crc32(key.encode())) // RECHECK_SECONDS
        fingerprint = fingerprint_of(api.automation.problems_change_token(project, key), period)
        if fingerprint == state.fingerprint:
            return state
        is_settled = sync_check_statuses(project.dataset(key), self._tick.instance)
        return SensorState(fingerprint) if is_settled else SensorState()
