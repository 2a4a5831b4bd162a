"""Keeps Dagster in step with the lake: shows the loads that it did not see end, and ends runs that died."""

import json
from pathlib import Path

import dagster as dg

from dataset_platform.config.project import Declaration, ProjectConfig
from dataset_platform.errors import PlatformError
from dataset_platform.orchestration import metadata
from dataset_platform.orchestration.checks import announce_results
from dataset_platform.orchestration.dead_runs import end_dead_runs
from dataset_platform.orchestration.runs import CHECK
from dataset_platform.orchestration.sensors import INTERVAL_SECONDS
from dataset_platform.store.history import History
from dataset_platform.store.report import Report

MOST_PER_TICK = 50


def reports_sensor(root: Path, ids: list[str]) -> dg.SensorDefinition:
    @dg.sensor(
        name="outside_loads",
        description="Shows the loads that were made outside this Dagster, and ends runs whose process is gone.",
        minimum_interval_seconds=INTERVAL_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        project, instance = ProjectConfig(root), context.instance
        try:
            lake = project.lake
        except PlatformError as error:
            return dg.SensorResult(skip_reason=str(error))
        end_dead_runs(instance, ids, lambda dataset_id: History(lake / dataset_id))
        known: dict[str, str | None] = json.loads(context.cursor or "{}")
        shown, problems = 0, []
        for dataset_id in ids:
            try:
                history = History(lake / dataset_id)
                history.recover()
                change = history.latest_change_id()
                news = history.unannounced(MOST_PER_TICK - shown)
                if not news and shown < MOST_PER_TICK and known.get(dataset_id) != change:
                    news = _missed(history, change, dataset_id, instance)
                    known[dataset_id] = change
                for report in news:
                    if _is_in_open_run(report, instance):
                        break
                    _announce(project.dataset(dataset_id), report, instance)
                    history.mark_announced(report.id)
                    shown += 1
            except (PlatformError, OSError) as error:
                problems.append(f"{dataset_id}: {error}")
        return dg.SensorResult(skip_reason="\n".join([f"Showed {shown} loads.", *problems]), cursor=json.dumps(known))

    return sensor


def _missed(history: History, change: str | None, dataset_id: str, instance: dg.DagsterInstance) -> list[Report]:
    """The table's latest change, if another Dagster instance showed it and this one did not."""
    event = instance.get_latest_materialization_event(dg.AssetKey(dataset_id))
    shown = event.asset_materialization.metadata.get("load") if event and event.asset_materialization else None
    report = history.report(change) if change and (not shown or shown.value != change) else None
    return [report] if report else []


def _is_in_open_run(report: Report, instance: dg.DagsterInstance) -> bool:
    run = instance.get_run_by_id(report.started_by.dagster_run) if report.started_by.dagster_run else None
    return run is not None and not run.is_finished


def _announce(dataset: Declaration, report: Report, instance: dg.DagsterInstance) -> None:
    instance.report_runless_asset_event(metadata.event_of(dataset, report))
    announce_results(dataset, report, instance)
    if report.judged_files:
        outcome = metadata.check_outcome(dataset, History(dataset.table_folder).latest_with_files())
        instance.report_runless_asset_event(dg.AssetCheckEvaluation(check_name=CHECK, **outcome))
