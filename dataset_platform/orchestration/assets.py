"""One asset for each dataset. Materializing it loads what is new."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import dagster as dg

from dataset_platform import api
from dataset_platform.config.models.checks import FILES_ACCEPTED, expand_checks
from dataset_platform.config.models.modes import ModeName
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.loading.request import LoadRequest
from dataset_platform.orchestration import metadata
from dataset_platform.orchestration.checks import checks_in_run
from dataset_platform.orchestration.isolation import guarded_step, output_withheld
from dataset_platform.orchestration.redacted_report import file_errors, use_launchpad_advice
from dataset_platform.orchestration.runs import (
    MAX_SETTLE_WAIT_SECONDS,
    PLACE_TAG,
    caller_of,
    environment_tags,
    external_asset_versions,
    forbid_retry,
    load_step_name,
    project_of_step,
    trigger_of,
)
from dataset_platform.orchestration.shared_runs import SHARED_TAG, earlier_attempts, standing_rejection, taken_over_from
from dataset_platform.privacy.redaction import redacted_text
from dataset_platform.sources.files.listing import list_files
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.text import counted

_FILES_ACCEPTED_DESCRIPTION = "Fails while a rejected file, a quarantined row or a failed load is open."


class LoadOptions(dg.Config):
    """The options of a load in Dagster's launchpad."""

    mode: Literal["as_declared", ModeName] = "as_declared"
    """For this run, instead of the dataset's own mode. `replace` removes the rows that the table has."""
    force: bool = False
    """Load files again although they were loaded before."""
    confirm: str = ""
    """The dataset's id. With force, lets this run remove over half of the table's rows or columns, and retries the
    delivery that was refused for that reason."""
    full: bool = False
    """Rebuild the table from all that the source has. Rows that were loaded another way are removed."""
    cursor_from: str = ""
    """For a backfill: pull again from this cursor value on, such as "2025-01-01". The cursor's position stays."""
    cursor_to: str = ""
    """For a backfill: up to and including this cursor value."""
    backup: bool = False
    """Back up the table before it changes."""
    trigger: bool = True
    """Whether the datasets that are derived from this one should run afterwards."""


_OPTIONS_SCHEMA = LoadOptions.to_fields_dict()
"""As a parameter's type, the class would be converted again for each asset, which is slow."""


def dataset_asset(root: Path, spec: dg.AssetSpec, checks: Sequence[dg.AssetCheckSpec] = ()) -> dg.AssetsDefinition:
    """A run that selects only checks evaluates them on the stored table, and loads nothing."""
    dataset_id = spec.key.path[-1]
    files_accepted = dg.AssetCheckSpec(FILES_ACCEPTED, asset=spec.key, description=_FILES_ACCEPTED_DESCRIPTION)
    # The output has a fixed name because Dagster refuses some valid ids, such as `class`, as names of outputs.
    output = dg.AssetOut.from_spec(spec.replace_attributes(deps=[]), dagster_type=dg.Nothing, is_required=False)

    @dg.multi_asset(
        name=load_step_name(dataset_id),
        outs={"table": output},
        check_specs=[files_accepted, *checks],
        deps=[dependency.asset_key for dependency in spec.deps],
        can_subset=True,
        config_schema=_OPTIONS_SCHEMA,
        pool=f"dsp_{dataset_id}",
        op_tags=environment_tags(root),
    )
    @guarded_step
    def asset(context: dg.AssetExecutionContext) -> Iterator[Any]:
        dataset = project_of_step(root, context).dataset(dataset_id)
        if context.selected_asset_keys:
            yield from _materialize(dataset, context, LoadOptions(**context.op_execution_context.op_config))
        else:
            yield from _run_checks(dataset, context)

    return asset


def _materialize(dataset: DatasetSpec, context: dg.AssetExecutionContext, options: LoadOptions) -> Iterator[Any]:
    request = _load_request(dataset, context, options)
    if dataset.id in taken_over_from(context.run, context.instance):
        context.log.info(f"{dataset.id}: another run has taken over its load, so that it need not wait here.")
        yield from checks_in_run(dataset, None, context)
        return
    attempts = _finished_attempts(dataset, context)
    if rejection := standing_rejection(attempts):
        context.log.info(f"{dataset.id}: an earlier attempt has rejected the delivery, so nothing is loaded again.")
        yield from checks_in_run(dataset, None, context)
        use_launchpad_advice(rejection)
        raise _failure(dataset, rejection, context)
    could_load_twice = options.force or options.full or not dataset.config.takes_files  # the ledger knows other files
    if could_load_twice and any(report.changed for report in attempts):
        context.log.info(f"{dataset.id}: an earlier attempt has committed, so nothing is loaded again.")
        yield from _run_checks(dataset, context)
        return
    if context.run.tags.get(PLACE_TAG) == "dropzone":
        _wait_for_files_to_settle(dataset, context)
    if request.allow_shrink and request.dropzone and dataset.config.takes_files:
        request = replace(request, complete_files=api.automation.restore_refused_files(dataset))
        for name in request.complete_files:
            context.log.info(f"{dataset.id}: took {name} back from the dropzone's rejected/ folder.")
    with output_withheld(dataset):
        report = api.loading.run_load(dataset, api.Caller(request.started_by), request)
    use_launchpad_advice(report)
    _log_report(dataset, report, context.log)
    for warning in _options_without_effect(options, report):
        context.log.warning(f"{dataset.id}: {warning}")
    if report.changed:
        yield dg.MaterializeResult(
            asset_key=dataset.id,
            metadata=metadata.load_metadata(dataset, report),
            data_version=dg.DataVersion(report.id),  # Dagster's own would repeat while the code version is the same
        )
    yield from checks_in_run(dataset, report, context)
    ReportStore(dataset.table_folder).mark_published(report.id)
    if report.status == "failure":
        raise _failure(dataset, report, context)


def _failure(dataset: DatasetSpec, report: Report, context: dg.AssetExecutionContext) -> dg.Failure:
    """A rejection is not retried. In a shared run, the other datasets keep their retries."""
    if report.rejected_files and SHARED_TAG not in context.run.tags:
        forbid_retry(context.run, context.instance)
    return metadata.step_failure(dataset, report, allow_retries=not report.rejected_files)


def _finished_attempts(dataset: DatasetSpec, context: dg.AssetExecutionContext) -> list[Report]:
    """The run's `earlier_attempts`. It waits for one that still seems to be alive."""
    while True:
        attempts = earlier_attempts(dataset.table_folder, context.run, context.instance)
        if all(report.status != "running" for report in attempts):
            return attempts
        time.sleep(2)


def _wait_for_files_to_settle(dataset: DatasetSpec, context: dg.AssetExecutionContext) -> None:
    """The sensor starts a run while its files settle. The load itself decides whether they have.

    A file that changed after the run's start is not waited for, so that a shared run waits only once.
    """
    try:
        unfinished = list_files(dataset).unfinished if dataset.config.takes_files else []
    except (PlatformError, OSError):  # the load reports that
        return
    record = context.instance.get_run_record_by_id(context.run.run_id) if unfinished else None
    if record is None:
        return
    latest = min(record.start_time or time.time(), time.time()) + MAX_SETTLE_WAIT_SECONDS
    times = [file.changed_ns / 1e9 + dataset.config.files_source.settle_seconds for file in unfinished]
    settled_at = max((value for value in times if value <= latest), default=0)
    time.sleep(max(0, settled_at - time.time()))


def _options_without_effect(options: LoadOptions, report: Report) -> Iterator[str]:
    """What a person asked for in the launchpad, and a run that did not fail has not done."""
    if report.status == "failure":
        return
    if options.mode != "as_declared" and not report.changed:
        yield (
            f"mode: {options.mode} had no effect. There was nothing new to load, so the table is as it was. "
            "To load what was loaded before, deliver it again and set force: true."
        )
    if options.backup and not report.backup:
        reason = "There were no earlier rows to keep" if report.changed else "The table did not change"
        yield f"backup: true had no effect. {reason}, so no backup was made. To make one, run the job dataset_backup."


def _load_request(dataset: DatasetSpec, context: dg.AssetExecutionContext, options: LoadOptions) -> LoadRequest:
    """A run that a sensor has started looks only in the place where that sensor saw something new."""
    place = context.run.tags.get(PLACE_TAG)
    may_shrink = _is_confirmed(dataset, force=options.force, confirm=options.confirm)
    return LoadRequest(
        trigger_of(context.run, dataset.id),
        dropzone=place != "connection" and dataset.project.platform.dropzones,
        connection=place != "dropzone" or dataset.config.files_source.select == "all",
        mode=None if options.mode == "as_declared" else options.mode,
        force=options.force,
        allow_shrink=may_shrink,
        audited=may_shrink,
        full=options.full,
        cursor_from=options.cursor_from or None,
        cursor_to=options.cursor_to or None,
        backup=options.backup,
        triggers=options.trigger,
        only_if_due=place == "inputs",
        outside=external_asset_versions(dataset, context.instance),
    )


def _is_confirmed(dataset: DatasetSpec, *, force: bool, confirm: str) -> bool:
    """Whether the run may shrink the table. A wrong or incomplete confirmation raises ConfigError."""
    if confirm and confirm != dataset.id:
        raise ConfigError(f"To confirm, set confirm: {dataset.id}. Nothing was loaded.")
    if confirm and not force:
        raise ConfigError("confirm needs force: true. Nothing was loaded.")
    return bool(confirm)


def _log_report(dataset: DatasetSpec, report: Report, run_log: dg.DagsterLogManager) -> None:
    for file in report.files:
        if file.status == "loaded":
            run_log.info(f"{dataset.id}: loaded {file.name}, {counted(file.rows.read, 'row')}, as batch {file.batch}.")
    for note in report.all_notes():
        run_log.info(redacted_text(dataset, note))
    for error in report.errors:
        run_log.error(redacted_text(dataset, error))
    for file in report.files:
        for reason in file_errors(dataset, report, file):
            run_log.error(reason)


def _run_checks(dataset: DatasetSpec, context: dg.AssetExecutionContext) -> Iterator[dg.AssetCheckResult]:
    """Evaluate the selected checks on the stored table."""
    selected = {key.name for key in context.selected_asset_check_keys}
    names = selected & {rule.name for rule in expand_checks(dataset.config.checks)}
    if not names:
        yield from checks_in_run(dataset, None, context)
        return
    with output_withheld(dataset):
        report = api.status.check(dataset, caller_of(context.run), names)
    yield from checks_in_run(dataset, report, context)
    ReportStore(dataset.table_folder).mark_published(report.id)
    if report.errors:
        raise metadata.step_failure(dataset, report)
