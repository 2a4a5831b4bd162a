"""A report as Dagster may store it: without values that may not be shown, and with advice for the launchpad.

It is built from lists of known fields, so a new field stays out.
"""

from typing import Any

from dataset_platform.config.models.checks import expand_checks
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import AdviceWording
from dataset_platform.privacy.redaction import redacted_text, shows_all_values
from dataset_platform.store.reports.report import CheckResult, FileReport, Message, Report

MAX_FILES = 100
_REPORT_FIELDS = {
    "id",
    "dataset",
    "action",
    "is_refresh",
    "status",
    "started_by",
    "started_at",
    "finished_at",
    "mode",
    "rows",
    "steps",
    "changed",
    "version",
    "table_rows",
    "backup",
    "sink",
    "sink_rows",
    "config",
}
_FILE_FIELDS = {"name", "status", "size", "batch", "rows", "missing_columns", "schema_changes"}
_CHECK_FIELDS = {"name", "severity", "passed"}
LAUNCHPAD_WORDING: AdviceWording = {
    "force": "run it from the asset's launchpad with force: true",
    "full": "run it from the asset's launchpad with full: true",
    "new": "set new: true",
    "moved": "set moved: true",
    "maintain": "run the job maintain_datasets",
    "mask": "run the job database_mask",
    "mask_rollback": "run the job database_rollback",
    "rollback": "run the job dataset_rollback",
    "undo": "run the job dataset_undo",
    # Dagster has no job for these.
    "accept": None,
    "reload": None,
    "reload_without": None,
    "status": None,
    "command": None,
}


def use_launchpad_advice(report: Report) -> None:
    """Word the advice of a run's errors for the launchpad.

    A rejected file keeps the command line's advice: it has left the dropzone, so only `dsp load` can force it.
    """
    for message in (*report.errors, *report.notes):
        message.reword(LAUNCHPAD_WORDING)


def redacted_report(dataset: DatasetSpec, report: Report) -> dict[str, Any]:
    """The report as JSON, with at most MAX_FILES of its files, the rejected ones first."""
    files = sorted(report.files, key=lambda file: file.status != "rejected")[:MAX_FILES]
    return {
        **report.model_dump(mode="json", include=_REPORT_FIELDS),
        "errors": [redacted_text(dataset, message) for message in report.errors],
        "notes": [redacted_text(dataset, message) for message in report.notes],
        "files": [_redacted_file(dataset, report, file) for file in files],
        "files_not_shown": len(report.files) - len(files),
        "checks": [_redacted_check(dataset, result) for result in report.checks],
    }


def file_errors(dataset: DatasetSpec, report: Report, file: FileReport) -> list[str]:
    """Why a file was rejected. Only a Dagster run gets the launchpad's advice, since that cannot load a named file."""
    is_dagster_run = report.started_by.dagster_run is not None
    return [
        _shrink_refusal(dataset, report, file.name, error)
        if error.kind == "shrink" and is_dagster_run
        else redacted_text(dataset, error)
        for error in file.errors
    ]


def redacted_measurement(dataset: DatasetSpec, result: CheckResult) -> float | None:
    """What a check measured, if it may be shown. A count may; the age of a column's newest value would reveal it."""
    is_count = any(
        rule.name == result.name and not (rule.kind == "freshness" and rule.columns)
        for rule in expand_checks(dataset.config.checks)
    )
    return result.measured if is_count or shows_all_values(dataset) else None


def _shrink_refusal(dataset: DatasetSpec, report: Report, file_name: str, message: Message) -> str:
    """The guard's message, with the launchpad's options that repeat this very load and let it shrink the table."""
    options = ["force: true"]
    if report.config.get("options", {}).get("full"):
        options.insert(0, "full: true")
    if report.mode != dataset.config.mode:
        options.insert(0, f"mode: {report.mode}")
    return (
        f"{file_name}: {message.reason}. If that is right, open the asset's launchpad and run it with "
        f"{', '.join(options)} and confirm: {dataset.id}. To allow it always, set load.allow_shrink: true."
    )


def _redacted_file(dataset: DatasetSpec, report: Report, file: FileReport) -> dict[str, Any]:
    """Only headers that became columns are named. Those of a rejected file may be its first row of data."""
    columns = file.columns if file.status == "loaded" else []
    return {
        **file.model_dump(mode="json", include=_FILE_FIELDS),
        "errors": file_errors(dataset, report, file),
        "notes": [redacted_text(dataset, message) for message in file.notes],
        "columns": columns,
        "extra_columns": [name for name in file.extra_columns if name in columns],
    }


def _redacted_check(dataset: DatasetSpec, result: CheckResult) -> dict[str, Any]:
    return {
        **result.model_dump(mode="json", include=_CHECK_FIELDS),
        "measured": redacted_measurement(dataset, result),
        "message": redacted_text(dataset, result.message),
    }
