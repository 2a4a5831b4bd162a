"""A load's report or preview, without what its caller may not know."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from dataset_platform.config.models.modes import KEYED_MODES
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.loading.preview import preview_against_schema
from dataset_platform.loading.request import LoadRequest
from dataset_platform.store.reports.report import CheckResult, Message, Report, RowCounts


def without_settings(report: Report) -> Report:
    """The others name connections, queries and people."""
    return report.model_copy(update={"config": {name: report.config[name] for name in ("load", "options")}})


def without_stored_values(report: Report, dataset: DatasetSpec, request: LoadRequest) -> Report:
    """For a key that cannot read. Checks see stored values too, even where they blame a line of the file."""
    quotes = any(error.message != error.without_values for file in report.files for error in file.errors)
    own = _errors_of_files_alone(dataset, request) if quotes else set()
    verdicts = {check.message.message: _verdict(check) for check in report.checks}

    def told(messages: list[Message]) -> list[Message]:
        return [each if each.message in own else verdicts.get(each.message) or _bare(each) for each in messages]

    files = [file.model_copy(update={"errors": told(file.errors), "notes": told(file.notes)}) for file in report.files]
    checks = [check.model_copy(update={"message": _verdict(check), "measured": None}) for check in report.checks]
    messages = {"errors": told(report.errors), "notes": told(report.notes)}
    return report.model_copy(update={"files": files, "checks": checks, "table_rows": None} | messages)


def without_key_matches(report: Report) -> dict[str, Any]:
    """The report as JSON, without what tells a key that cannot read whether the table had the rows that it sent."""
    loaded = [file for file in report.files if file.status == "loaded"]
    if report.mode not in KEYED_MODES or not loaded:
        return report.model_dump(mode="json")
    is_clean = report.ok and len(loaded) == len(report.files) and all(check.passed for check in report.checks)
    files = [file.model_copy(update={"notes": []}) if file in loaded else file for file in report.files]
    told = report.model_copy(update={"status": "success" if is_clean else "warning", "notes": [], "files": files})
    counts = set(RowCounts.model_fields) - {"read", "rejected"}
    omitted: dict[str, Any] = {"rows": counts, "files": {"__all__": {"rows": counts}}, "changed": True, "steps": True}
    return told.model_dump(mode="json", exclude=omitted)


def without_lookups(dataset: DatasetSpec, readable: Collection[str]) -> tuple[DatasetSpec, list[Message]]:
    """For a preview, which leaves no trace: `references` would tell which guesses another dataset holds."""
    known = {each.lower() for each in (dataset.id, *readable)}
    checks, notes = [], []
    for check in dataset.config.checks:
        if check.references and check.referenced_dataset.lower() not in known:
            said = f"Whether another dataset has the values of {', '.join(check.column)} is judged only by the load."
            notes.append(Message.plain(said))
            check = check.model_copy(update={"references": None})
        checks += [check] if check.kinds else []
    return replace(dataset, config=dataset.config.model_copy(update={"checks": tuple(checks)})), notes


def _errors_of_files_alone(dataset: DatasetSpec, request: LoadRequest) -> set[str]:
    """What is also said where there are no stored rows cannot quote one."""
    try:
        return {error.message for file in preview_against_schema(dataset, request).files for error in file.errors}
    except PlatformError:
        return set()


def _verdict(check: CheckResult) -> Message:
    return Message.plain(f"Check {check.name} {'passes' if check.passed else 'fails'}.")


def _bare(message: Message) -> Message:
    return message.model_copy(update={"message": message.without_values, "value": None})
