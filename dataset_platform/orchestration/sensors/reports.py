"""Keeps Dagster in step with the lake: shows the loads that it did not see end, and ends runs that died."""

import json
import time
import zlib
from pathlib import Path

import dagster as dg

from dataset_platform.config.project import ProjectConfig
from dataset_platform.orchestration import metadata
from dataset_platform.orchestration.checks import announce_results, update_checks
from dataset_platform.orchestration.isolation import ErrorCollector
from dataset_platform.orchestration.sensors.dead_runs import end_dead_runs
from dataset_platform.orchestration.sensors.files import RECHECK_SECONDS, TICK_SECONDS
from dataset_platform.orchestration.sensors.runner import fingerprint_of, platform_sensor
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore

MAX_REPORTS_PER_TICK = 50


def reports_sensor(root: Path, ids: list[str]) -> dg.SensorDefinition:
    description = "Shows the loads that were made outside this Dagster, and ends runs whose process is gone."

    @platform_sensor(root, "outside_loads", description)
    def sensor(context: dg.SensorEvaluationContext, project: ProjectConfig) -> dg.SensorResult:
        tick, errors = _Tick(project, context), ErrorCollector()
        end_dead_runs(context.instance, ids, project.lake, errors)
        for dataset_id in ids:
            with errors.isolating(dataset_id):
                tick.show_reports(dataset_id)
            with errors.isolating(dataset_id):  # a report that cannot be shown must not leave a check green
                tick.update_checks(dataset_id)
        lines = [f"Showed {tick.shown} loads.", *dict.fromkeys(errors.lines)]
        return dg.SensorResult(skip_reason="\n".join(lines), cursor=json.dumps(tick.known))

    return sensor


class _Tick:
    def __init__(self, project: ProjectConfig, context: dg.SensorEvaluationContext) -> None:
        self._project, self._instance = project, context.instance
        self._deadline = time.monotonic() + TICK_SECONDS
        self.known: dict[str, str | None] = json.loads(context.cursor or "{}")
        """The cursor: each dataset's latest change that was shown and, under `_checks_key`, its problems' stamp."""
        self.shown = 0

    def show_reports(self, dataset_id: str) -> None:
        history = ReportStore(self._project.lake / dataset_id)
        history.recover()
        change = history.latest_change_id()
        news = history.unpublished(MAX_REPORTS_PER_TICK - self.shown)
        may_have_missed = not news and self.shown < MAX_REPORTS_PER_TICK and self.known.get(dataset_id) != change
        if may_have_missed:
            news = self._missed(history, change, dataset_id)
        for report in news:
            if self._is_in_open_run(report):
                break
            dataset = self._project.dataset(dataset_id)
            self.known.pop(_checks_key(dataset_id), None)
            self._instance.report_runless_asset_event(metadata.asset_event(dataset, report))
            announce_results(dataset, report, self._instance)
            history.mark_published(report.id)
            self.shown += 1
        if may_have_missed:
            self.known[dataset_id] = change

    def update_checks(self, dataset_id: str) -> None:
        """This is how a check turns green when its problem is dismissed or solved outside Dagster."""
        from dataset_platform.catalog.status.finder import problems_change_token

        if time.monotonic() > self._deadline:  # the stamps are kept, so the next tick gets further
            return
        # Damage and other tools' changes leave no report. The offset spreads the datasets' turns over the period.
        period = (time.time() + zlib.crc32(dataset_id.encode())) // RECHECK_SECONDS
        stamp = fingerprint_of(problems_change_token(self._project, dataset_id), period)[:8]
        key = _checks_key(dataset_id)
        if self.known.get(key) != stamp and update_checks(self._project.dataset(dataset_id), self._instance):
            self.known[key] = stamp

    def _missed(self, history: ReportStore, change: str | None, dataset_id: str) -> list[Report]:
        """The table's latest change, if another Dagster instance showed it and this one did not."""
        event = self._instance.get_latest_materialization_event(dg.AssetKey(dataset_id))
        shown = event.asset_materialization.metadata.get("load") if event and event.asset_materialization else None
        report = history.report(change) if change and (not shown or shown.value != change) else None
        return [report] if report else []

    def _is_in_open_run(self, report: Report) -> bool:
        run_id = report.started_by.dagster_run
        run = self._instance.get_run_by_id(run_id) if run_id else None
        return run is not None and not run.is_finished


def _checks_key(dataset_id: str) -> str:
    return f"{dataset_id}/checks"
