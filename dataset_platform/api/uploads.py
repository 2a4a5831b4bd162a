"""Uploads with an API key: loading or previewing the files, and redacting what the key's holder may not learn.

A key may have the scope `upload` without `read`. Its reports and previews must then reveal no stored value.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from dataset_platform.api.caller import Caller
from dataset_platform.api.keys import ApiKey
from dataset_platform.api.loading import run_load
from dataset_platform.api.publishing import how_upload_removes_rows
from dataset_platform.config.models.modes import LOAD_MODES, ModeName
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.loading import preview as previews
from dataset_platform.loading.request import LoadRequest, check_request, in_requested_mode
from dataset_platform.store.delta.claims import WORK_FOLDER
from dataset_platform.store.reports.report import CheckResult, Message, Report, RowCounts, Trigger
from dataset_platform.store.workspace import writer_lock


def new_request(
    dataset: DatasetSpec, key: ApiKey, mode: ModeName | None, mapping: Mapping[str, str], *, force: bool
) -> LoadRequest:
    """The request of an upload whose files have yet to arrive. Raises ConfigError if the dataset cannot take it.

    `force` passes only the guard against shrinking. An upload that can remove rows goes on the audit trail.
    """
    request = LoadRequest(
        Trigger(kind="key", name=key.name),
        files=[],
        mode=None if mode == dataset.config.mode else mode,
        mapped=mapping,
        allow_shrink=force,
    )
    dataset_in_mode = in_requested_mode(dataset, request)
    check_request(dataset_in_mode, request)
    return replace(request, audited=force or how_upload_removes_rows(dataset_in_mode.config) is not None)


def wait_for_other_writer(dataset: DatasetSpec) -> None:
    """Block until no other process is writing to the table."""
    if (dataset.table_folder / WORK_FOLDER).is_dir():
        with writer_lock(dataset.table_folder):
            pass


def load(dataset: DatasetSpec, request: LoadRequest, *, may_read: bool) -> Report:
    """Load an upload. The report keeps only those settings that name no connection, query or person."""
    report = run_load(dataset, Caller(request.started_by), request)
    report = report.model_copy(update={"config": {section: report.config[section] for section in ("load", "options")}})
    return report if may_read else _without_stored_values(report, dataset, request)


def preview(
    dataset: DatasetSpec, request: LoadRequest, *, may_read: bool, readable_ids: Collection[str]
) -> previews.Preview:
    """What an upload would do. Unless the key may read, the files are compared with the table's columns only."""
    dataset, notes = _without_unreadable_references(dataset, readable_ids)
    result = previews.preview(dataset, request) if may_read else previews.preview_against_schema(dataset, request)
    return result.model_copy(update={"notes": [*result.notes, *notes]})


def report_json(report: Report, *, may_read: bool) -> dict[str, Any]:
    """The report as JSON. Unless the key may read, nothing in it shows whether the table already had a row's key."""
    loaded = [file for file in report.files if file.status == "loaded"]
    if may_read or not loaded or not LOAD_MODES[report.mode].needs_key:
        return report.model_dump(mode="json")
    is_clean = report.ok and len(loaded) == len(report.files) and all(check.passed for check in report.checks)
    files = [file.model_copy(update={"notes": []}) if file in loaded else file for file in report.files]
    redacted = report.model_copy(update={"status": "success" if is_clean else "warning", "notes": [], "files": files})
    counts = set(RowCounts.model_fields) - {"read", "rejected"}
    omitted: dict[str, Any] = {"rows": counts, "files": {"__all__": {"rows": counts}}, "changed": True, "steps": True}
    return redacted.model_dump(mode="json", exclude=omitted)


def _without_stored_values(report: Report, dataset: DatasetSpec, request: LoadRequest) -> Report:
    """A message keeps its value only if the files alone give the same message. Of a check, only its verdict stays."""
    quotes_values = any(error.quotes_values for file in report.files for error in file.errors)
    safe_texts = _errors_of_files_alone(dataset, request) if quotes_values else set()
    verdicts = {check.message.message: _verdict(check) for check in report.checks}

    def redact(message: Message) -> Message:
        if message.message in safe_texts:
            return message
        if message.message in verdicts:  # a check sees stored values, even where it blames a line of the file
            return verdicts[message.message]
        return message.model_copy(update={"message": message.without_values, "value": None})

    redacted = report.model_copy(deep=True)
    redacted.errors = list(map(redact, redacted.errors))
    redacted.notes = list(map(redact, redacted.notes))
    for file in redacted.files:
        file.errors = list(map(redact, file.errors))
        file.notes = list(map(redact, file.notes))
    for check in redacted.checks:
        check.message = _verdict(check)
        check.measured = None
    redacted.table_rows = None
    return redacted


def _errors_of_files_alone(dataset: DatasetSpec, request: LoadRequest) -> set[str]:
    """The errors that the files have against an empty table. These cannot quote a stored value."""
    try:
        files = previews.preview_against_schema(dataset, request).files
    except PlatformError:
        return set()
    return {error.message for file in files for error in file.errors}


def _verdict(check: CheckResult) -> Message:
    return Message.plain(f"Check {check.name} {'passes' if check.passed else 'fails'}.")


def _without_unreadable_references(
    dataset: DatasetSpec, readable_ids: Collection[str]
) -> tuple[DatasetSpec, list[Message]]:
    """A preview leaves no trace, so a `references` check would let a caller guess the values of another dataset."""
    known_ids = {dataset_id.lower() for dataset_id in (dataset.id, *readable_ids)}
    checks = []
    notes = []
    for check in dataset.config.checks:
        if check.references and check.referenced_dataset.lower() not in known_ids:
            columns = ", ".join(check.column)
            notes.append(Message.plain(f"Only the load checks whether another dataset has the values of {columns}."))
            check = check.model_copy(update={"references": None})
        if check.kinds:
            checks.append(check)
    return replace(dataset, config=dataset.config.model_copy(update={"checks": tuple(checks)})), notes
