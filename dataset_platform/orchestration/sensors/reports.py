"""Sensors that publish reports to Dagster: those of work done outside it, and of runs that died before they could.

Every report leaves a marker in an outbox. Whoever publishes the report, its own run or a sensor, removes the marker.
"""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import dagster as dg

from dataset_platform import api
from dataset_platform.api.project_cache import ProjectCache
from dataset_platform.masking_in_place.reports import MaskingReport, MaskingReportStore
from dataset_platform.orchestration import metadata
from dataset_platform.orchestration.checks import publish_check_results, sync_check_statuses
from dataset_platform.orchestration.sensors.failed_runs import dead_run_visitor
from dataset_platform.orchestration.sensors.runner import (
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


def reports_sensor(projects: ProjectCache, ids: list[str]) -> dg.SensorDefinition:
    def visitors(tick: Tick) -> list[Visitor]:
        # Separate visitors, so that a report that cannot be published does not leave a check green.
        return [dead_run_visitor(tick, ids), _report_visitor(tick, ids), _check_status_visitor(tick, ids)]

    description = "Shows the loads that were made outside this Dagster, and ends runs whose process is gone."
    return define_sensor(projects, "outside_loads", description, visitors)


def masking_reports_sensor(projects: ProjectCache, connections: list[str]) -> dg.SensorDefinition:
    description = "Shows the maskings in place and the restores that were made outside this Dagster."
    return define_sensor(
        projects, "outside_overwrites", description, lambda tick: [_masking_report_visitor(tick, connections)]
    )


def _report_visitor(tick: Tick, ids: list[str]) -> Visitor:
    """Publishes each dataset's reports. Its state is the id of the latest change that this Dagster is known to have."""
    published_ids: list[str] = []

    def visit(dataset_id: str, state: SensorState) -> SensorState:
        activity = tick.activity(dataset_id)
        if state.is_idle(activity, tick.now):
            return state
        store = ReportStore(tick.project.lake / dataset_id)
        store.recover()
        may_yet_die = api.automation.has_unfinished_work(tick.project, dataset_id)  # which leaves no trace
        latest_change = store.latest_change_id() or ""
        limit = MAX_REPORTS_PER_TICK - len(published_ids)
        reports = store.unpublished(limit)
        if not reports and limit and latest_change != state.fingerprint:
            reports = _published_elsewhere(tick.instance, dataset_id, store, latest_change)
            state = SensorState(latest_change)
        if not reports and limit and not may_yet_die:
            return tick.up_to_date(dataset_id, state.fingerprint, activity)
        state = SensorState(state.fingerprint)
        if not reports:
            return state
        dataset = tick.project.dataset(dataset_id)
        try:
            for report in _until_active_run(tick.instance, reports):
                tick.instance.report_runless_asset_event(metadata.asset_event(dataset, report))
                publish_check_results(dataset, report, tick.instance)
                store.mark_published(report.id)
                published_ids.append(report.id)
        finally:
            sync_check_statuses(dataset, tick.instance)  # a report's results may be outdated by now
        return state

    return Visitor("reports", ids, visit, lambda: [f"Published {counted(len(published_ids), 'report')}."])


def _masking_report_visitor(tick: Tick, connections: list[str]) -> Visitor:
    """Publishes the reports of masking in place."""
    published_ids: list[str] = []

    def visit(connection: str, state: SensorState) -> SensorState:
        store = MaskingReportStore(tick.project, connection)
        for report in _until_active_run(tick.instance, store.unpublished(MAX_REPORTS_PER_TICK - len(published_ids))):
            tick.instance.report_runless_asset_event(metadata.masking_event(report))
            store.mark_published(report.id)
            published_ids.append(report.id)
        return state

    return Visitor("reports", connections, visit, lambda: [f"Published {counted(len(published_ids), 'report')}."])


def _until_active_run(instance: dg.DagsterInstance, reports: Sequence[AnyReport]) -> Iterator[AnyReport]:
    """The reports before the first whose run is still going, since that run will publish it.

    A report without an end time is that of a dead process, which will not.
    """
    for report in reports:
        run_id = report.started_by.dagster_run
        run = instance.get_run_by_id(run_id) if run_id and report.finished_at else None
        if run is not None and not run.is_finished:
            return
        yield report


def _published_elsewhere(
    instance: dg.DagsterInstance, dataset_id: str, store: ReportStore, report_id: str
) -> list[Report]:
    """The report of the latest change, if another Dagster instance has published it and this one has not."""
    event = instance.get_latest_materialization_event(dg.AssetKey(dataset_id))
    materialization = event.asset_materialization if event else None
    published_id = materialization.metadata.get("load") if materialization else None
    if not report_id or (published_id and published_id.value == report_id):
        return []
    report = store.report(report_id)
    return [report] if report else []


def _check_status_visitor(tick: Tick, ids: list[str]) -> Visitor:
    """Keeps asset checks equal to `dsp status`, so that one turns green when its problem is solved outside Dagster."""

    def visit(dataset_id: str, state: SensorState) -> SensorState:
        # Damage and other tools' changes leave no trace of activity. They show at the next periodic check.
        activity = tick.activity(dataset_id)
        if state.is_idle(activity, tick.now) or dataset_id in tick.busy_ids:  # its run will publish the checks
            return state
        # The token misses a load that finds nothing new, which ends a failed one.
        token = api.automation.problems_change_token(tick.project, dataset_id)
        fingerprint = fingerprint_of(token, tick.work_on(dataset_id))
        if state.is_current(fingerprint, tick.now):
            return state._replace(activity=activity)
        is_settled = sync_check_statuses(tick.project.dataset(dataset_id), tick.instance)
        return tick.up_to_date(dataset_id, fingerprint, activity) if is_settled else SensorState()

    return Visitor("checks", ids, visit)
