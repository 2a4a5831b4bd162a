"""A dataset's checks as asset checks, and the timer that judges freshness."""

import hashlib
import json
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dagster as dg
from polars.exceptions import PolarsError

from dataset_platform.config.checks import rules_of
from dataset_platform.config.project import Declaration, ProjectConfig
from dataset_platform.errors import PlatformError
from dataset_platform.loading.privacy import words
from dataset_platform.loading.request import Request
from dataset_platform.orchestration import metadata
from dataset_platform.orchestration.runs import trigger_of
from dataset_platform.orchestration.sensors import TICK_SECONDS
from dataset_platform.store.history import History
from dataset_platform.store.report import Report, Trigger

TIMER_SECONDS = 60


def check_specs(dataset: Declaration) -> list[dg.AssetCheckSpec]:
    return [metadata.check_spec(dataset, rule) for rule in rules_of(dataset.config.checks)]


def results_in_run(dataset: Declaration, report: Report, context: dg.AssetExecutionContext) -> Iterator[Any]:
    """The YAML may have changed since the definitions were built, and a run may yield only the checks that it has."""
    selected = {key.name for key in context.selected_asset_check_keys}
    for result in report.checks:
        outcome = metadata.result_outcome(dataset, result, report.id)
        if result.name in selected:
            yield dg.AssetCheckResult(**outcome)
        else:
            context.instance.report_runless_asset_event(dg.AssetCheckEvaluation(**outcome))
    declared = {rule.name for rule in rules_of(dataset.config.checks)}
    if unjudged := selected & declared - {result.name for result in report.checks}:
        # Without its last verdict, the UI would hide a failure as skipped.
        for name, (load_id, result) in History(dataset.table_folder).latest_checks().items():
            if name in unjudged:
                yield dg.AssetCheckResult(**metadata.result_outcome(dataset, result, load_id, is_repeated=True))


def judge_in_run(dataset: Declaration, context: dg.AssetExecutionContext) -> Iterator[Any]:
    """For a run of checks alone."""
    selected = {key.name for key in context.selected_asset_check_keys}
    if names := selected & {rule.name for rule in rules_of(dataset.config.checks)}:
        from dataset_platform.lifecycle.checking import check

        report = check(dataset, Request(trigger_of(context.run)), names)
        yield from results_in_run(dataset, report, context)
        History(dataset.table_folder).mark_announced(report.id)
        if report.errors:
            raise dg.Failure(" ".join(words(dataset, error) for error in report.errors))


def announce_results(dataset: Declaration, report: Report, instance: dg.DagsterInstance) -> None:
    """A result that is shown late must not hide a later one, which a run has shown already."""
    history = History(dataset.table_folder)
    latest = history.latest_checks() if report.checks else {}
    for result in report.checks:
        outcomes = [metadata.result_outcome(dataset, result, report.id)]
        load_id, newest = latest.get(result.name, (report.id, result))
        if load_id != report.id and history.is_announced(load_id):
            outcomes.append(metadata.result_outcome(dataset, newest, load_id, is_repeated=True))
        for outcome in outcomes:
            instance.report_runless_asset_event(dg.AssetCheckEvaluation(**outcome))


def freshness_sensor(root: Path, ids: list[str]) -> dg.SensorDefinition:
    @dg.sensor(
        name="freshness",
        description="Judges the freshness checks as time passes, and files a report when a verdict changes.",
        minimum_interval_seconds=TIMER_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        from dataset_platform.lifecycle.checking import watch_freshness

        project, started = ProjectConfig(root), time.time()
        known: dict[str, tuple[str, float | None]] = json.loads(context.cursor or "{}")
        turns, looked_at, problems = {dataset_id: turn for turn, dataset_id in enumerate(known)}, 0, []
        for dataset_id in sorted(ids, key=lambda each: turns.get(each, -1)):
            if time.time() > started + TICK_SECONDS:  # those that have waited longest come first next time
                break
            memory = known.pop(dataset_id, None)
            try:
                dataset = project.dataset(dataset_id)
                if not any(entry.freshness for entry in dataset.config.checks):
                    continue
                stamp = _stamp(dataset)
                if memory is None or memory[0] != stamp or (memory[1] is not None and started >= memory[1]):
                    due = watch_freshness(dataset, Trigger(kind="sensor", name="freshness"))
                    memory, looked_at = (stamp, due if math.isfinite(due) else None), looked_at + 1
                known[dataset_id] = memory
            except (PlatformError, OSError) as error:
                problems.append(f"{dataset_id}: {error}")
            except PolarsError:  # its words may hold values
                problems.append(f"{dataset_id}: its table cannot be read.")
        reason = "\n".join([f"Looked at {looked_at} tables.", *problems])
        return dg.SensorResult(skip_reason=reason, cursor=json.dumps(known))

    return sensor


def _stamp(dataset: Declaration) -> str:
    """Until it changes, or the time comes, the table need not be opened."""
    settings = f"{dataset.config.fingerprint} {dataset.timezone} {History(dataset.table_folder).stamp()}"
    return hashlib.sha256(settings.encode()).hexdigest()[:12]
