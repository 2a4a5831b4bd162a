"""Loading files, and refreshing a dataset from its source."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dataset_platform import log
from dataset_platform.api.caller import Caller, finish
from dataset_platform.config.models.modes import ModeName
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.loading.request import LoadRequest, data_loss_warning, unknown_column_warning
from dataset_platform.loading.run import load
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore


def load_files(
    dataset: DatasetSpec,
    caller: Caller,
    files: Sequence[Path],
    *,
    mode: ModeName | None = None,
    mapping: Mapping[str, str] | None = None,
    force: bool = False,
    backup: bool = False,
    trigger: bool = True,
) -> Report:
    """Load the named files, and leave them where they are."""
    request = LoadRequest(
        caller.started_by, files, mode=mode, mapped=mapping or {}, force=force, backup=backup, triggers=trigger
    )
    return run_load(dataset, caller, request)


def refresh(
    dataset: DatasetSpec,
    caller: Caller,
    *,
    mode: ModeName | None = None,
    full: bool = False,
    force: bool = False,
    backup: bool = False,
    trigger: bool = True,
    cursor_from: str | None = None,
    cursor_to: str | None = None,
) -> Report:
    """Load what is new at the source, or a range of its cursor. `full` rebuilds the table from all that it has."""
    request = LoadRequest(caller.started_by, mode=mode, full=full, force=force, backup=backup, triggers=trigger)
    return run_load(dataset, caller, replace(request, cursor_from=cursor_from, cursor_to=cursor_to))


def run_load(dataset: DatasetSpec, caller: Caller, request: LoadRequest) -> Report:
    """Run any load: ask if the options call for it, load, and follow up. A failure comes back in the report."""
    if caller.confirm:
        caller.ask(unknown_column_warning(dataset, request))
        caller.ask(data_loss_warning(dataset, request))
    report = _load_unless_declined(dataset, caller, request)
    with log.step("follow up"):
        if dataset.config.is_derived:
            from dataset_platform.lifecycle.processed_batches import expire_processed_inputs

            expire_processed_inputs(dataset, request)
        _refresh_problem_cache(dataset, report)
        return finish(dataset, caller, report)


def parse_mapping(pairs: Sequence[str]) -> dict[str, str] | None:
    """HEADER=COLUMN pairs as a `mapping`, or None if one has no header.

    A header may contain an equals sign. HEADER= leaves that column out.
    """
    mapping = {}
    for pair in pairs:
        header, _, column = pair.rpartition("=")
        if not header:
            return None
        mapping[header] = column.strip()
    return mapping


class _Declined(BaseException):
    """Carries a declined confirmation out of a running load.

    It is no `Exception`, so the load ends as cancelled rather than failed, and its files stay where they are.
    """

    def __init__(self, answer: Exception) -> None:
        self.answer = answer


def _load_unless_declined(dataset: DatasetSpec, caller: Caller, request: LoadRequest) -> Report:
    """Only the running load knows how far it shrinks the table, so it asks that question itself."""

    def confirm_shrink(question: str) -> None:
        try:
            caller.ask(question)
        except Exception as answer:
            raise _Declined(answer) from None

    try:
        return load(dataset, replace(request, progress=caller.progress, confirm_shrink=confirm_shrink))
    except _Declined as declined:
        raise declined.answer from None


def _refresh_problem_cache(dataset: DatasetSpec, report: Report) -> None:
    """Keeps `dsp status` fast. It is only a cache, so a failure to write it is ignored."""
    with suppress(OSError, PlatformError):
        if ReportStore(dataset.table_folder).is_problem_cache_due(report.version):
            from dataset_platform.catalog.status.report_summary import write_problem_cache

            write_problem_cache(dataset.table_folder)
