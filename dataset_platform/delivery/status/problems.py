"""Finds the open problems of a dataset or a project. It changes nothing and asks no source."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial

from polars.exceptions import PanicException

from dataset_platform.config.project import Declaration, InvalidConfig, ProjectConfig
from dataset_platform.delivery.status import from_reports, from_table
from dataset_platform.delivery.status.checkpoint import open_failures
from dataset_platform.delivery.status.problem import Problem
from dataset_platform.errors import PlatformError
from dataset_platform.store.dismissals import read_dismissals
from dataset_platform.store.history import History
from dataset_platform.store.snapshot import Snapshot


def project_problems(project: ProjectConfig, ids: Sequence[str] | None = None) -> list[Problem]:
    """Of the named datasets, or of all and of the project itself. Raises ConfigError only for an unknown id."""
    return [problem for dataset_id in ids or project.ids for problem in problems_by_id(project, dataset_id)]


def problems_by_id(project: ProjectConfig, dataset_id: str) -> list[Problem]:
    """Also for a dataset whose YAML is broken."""
    try:
        return dataset_problems(project.dataset(dataset_id))
    except InvalidConfig as error:
        since = datetime.fromtimestamp(project.edited_at(dataset_id), UTC)
        return [Problem(dataset_id, "invalid_config", None, since, str(error), "Fix the YAML, then run: dsp validate")]


def dataset_problems(dataset: Declaration) -> list[Problem]:
    """Never raises: what cannot be read is a problem itself, and hides no other."""
    return [
        *_isolated(dataset.id, "reports", partial(_report_problems, dataset)),
        *_isolated(dataset.id, "table", partial(_table_problems, dataset)),
    ]


def problems_stamp(dataset: Declaration) -> str:
    """Changes whenever its rejected files, quarantined rows or judged checks may have. It opens no table."""
    dismissals = len(read_dismissals(dataset.table_folder))
    return f"{History(dataset.table_folder).stamp()} {dismissals} {dataset.config.fingerprint}"


def _report_problems(dataset: Declaration) -> Iterator[Problem]:
    failures = open_failures(dataset.table_folder)
    yield from from_reports.load_problems(dataset.id, failures)
    yield from from_reports.check_problems(dataset, failures.summary)
    yield from from_reports.push_problems(dataset, failures.summary)


def _table_problems(dataset: Declaration) -> Iterator[Problem]:
    snapshot = Snapshot(dataset.table_folder)
    finders = {
        "quarantine": from_table.quarantine_problems,
        "freshness": from_table.freshness_problems,
        "inputs": from_table.staleness_problems,
    }
    for part, find in finders.items():
        yield from _isolated(dataset.id, part, partial(find, dataset, snapshot))


def _isolated(dataset_id: str | None, part: str, find: Callable[[], Iterable[Problem]]) -> Iterator[Problem]:
    try:
        yield from find()
    except (Exception, PanicException) as error:
        message = f"Its {part} cannot be read. {_reason(error)}"
        yield Problem(dataset_id, "unreadable", part, None, message, "Check the storage, and restore what is damaged.")


def _reason(error: BaseException) -> str:
    """The text of a library's error may hold values."""
    if isinstance(error, PlatformError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}."
    return f"Unexpected {type(error).__name__}."
