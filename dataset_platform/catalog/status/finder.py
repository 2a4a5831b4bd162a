"""Finds the open problems of a dataset or a project. It changes nothing and asks no source.

Each part is read on its own. One that cannot be read is a problem itself, and hides no other.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial

from polars.exceptions import PanicException

from dataset_platform.catalog.status import detectors
from dataset_platform.catalog.status.detectors import report_problems
from dataset_platform.catalog.status.problem import Problem, ProblemKind
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.grants import GRANTS_FILE
from dataset_platform.config.project import PLATFORM_FILE, DatasetSpec, InvalidConfig, ProjectConfig
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.lifecycle.erasure.records import open_erasure_problems
from dataset_platform.sinks.erasure_queue import ErasureQueue
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.heartbeats import stopped_automations
from dataset_platform.store.reports.report_store import ReportStore, read_dismissals
from dataset_platform.store.snapshot import Snapshot

_FIX_YAML = "Fix the YAML, then run: dsp validate"


def project_problems(project: ProjectConfig, ids: Sequence[str] | None = None) -> list[Problem]:
    """Of the named datasets, or of all and of the project itself. Raises ConfigError only for an unknown id."""
    try:
        project.lake  # noqa: B018
    except ConfigError as error:
        return [Problem(None, "invalid_config", PLATFORM_FILE, None, str(error), _FIX_YAML)]
    finder = ProblemFinder(project)
    problems = [] if ids else finder.project_level_problems()
    for dataset_id in dict.fromkeys(canonical_id(project, name) for name in ids or project.ids):
        problems += finder.dataset_problems(dataset_id)
    return problems


def dataset_problems(dataset: DatasetSpec) -> list[Problem]:
    """All but a stopped schedule, which takes the YAML of the whole project to tell. Never raises."""
    return _stored_problems(dataset.id, dataset, dataset.table_folder)


def problems_change_token(project: ProjectConfig, dataset_id: str) -> str:
    """Changes whenever its rejected files, quarantined rows or judged checks may have. It reads no table or YAML."""
    folder = project.lake / dataset_id
    return f"{ReportStore(folder).change_token()} {len(read_dismissals(folder))} {project.edited_at(dataset_id)}"


def canonical_id(project: ProjectConfig, name: str) -> str:
    """The id as its YAML file spells it, whether or not that file is valid. Raises ConfigError if there is none."""
    if name in (ids := project.ids):
        return name
    return next((each for each in ids if each.lower() == name.lower()), None) or project.dataset(name).id


class ProblemFinder:
    """For one look at a project whose platform.yaml is valid. It reads the heartbeats once."""

    def __init__(self, project: ProjectConfig) -> None:
        self._project = project

    def dataset_problems(self, dataset_id: str) -> list[Problem]:
        project = self._project
        try:
            dataset = project.dataset(dataset_id)
        except InvalidConfig as error:
            invalid = Problem(dataset_id, "invalid_config", None, self._edited_at(dataset_id), str(error), _FIX_YAML)
            return [invalid, *_stored_problems(dataset_id, None, project.lake / dataset_id)]
        problems = dataset_problems(dataset)
        if dataset.config.schedule:
            problems += [problem for problem in self.stopped_automations if problem.dataset == dataset_id]
        return problems

    def project_level_problems(self) -> list[Problem]:
        """Those that belong to no declared dataset."""
        return [
            *self._grants_problems(),
            *(problem for problem in self.stopped_automations if problem.dataset is None),
            *_isolated(None, "storage", self._undeclared_erasures),
        ]

    @cached_property
    def stopped_automations(self) -> list[Problem]:
        """The schedules and sensors that have stopped."""
        return list(_isolated(None, "heartbeats", partial(_automation_problems, self._project)))

    def _edited_at(self, dataset_id: str) -> datetime | None:
        try:
            return datetime.fromtimestamp(self._project.edited_at(dataset_id), UTC)
        except OSError:  # a link to a file that is gone
            return None

    def _grants_problems(self) -> Iterator[Problem]:
        try:
            self._project.validate()
        except InvalidConfig as error:
            if mistakes := [str(mistake) for mistake in error.mistakes if mistake.file == GRANTS_FILE]:
                yield Problem(None, "invalid_config", GRANTS_FILE, None, "\n".join(mistakes), _FIX_YAML)

    def _undeclared_erasures(self) -> Iterator[Problem]:
        """Deleting a dataset's YAML does not finish its erasures."""
        declared = set(self._project.ids)
        for folder in sorted(self._project.lake.glob("[!_.]*")):
            if folder.name not in declared:
                yield from _erasure_problems(folder.name, folder, has_yaml=False)


def _stored_problems(dataset_id: str, dataset: DatasetSpec | None, folder: StoragePath) -> list[Problem]:
    """`dataset` is None while the YAML is broken."""
    config = dataset.config if dataset else None
    from_reports = list(_isolated(dataset_id, "reports", partial(report_problems, dataset_id, config, folder)))
    current = list(_isolated(dataset_id, "table", partial(_table_problems, dataset_id, dataset, folder)))
    erasures = _isolated(dataset_id, "erasures", partial(_erasure_problems, dataset_id, folder, dataset is not None))
    if any(each.kind == "failed_load" and each.subject is None for each in from_reports):  # waiting will not help
        current = [each for each in current if not (each.kind == "stale_dataset" and each.is_pending)]
    return [*(each for each in from_reports if not _is_repeated(each, current)), *current, *erasures]


def _is_repeated(problem: Problem, current: list[Problem]) -> bool:
    """Whether the table tells the same as a report, with a better next step."""
    same_subject = [other for other in current if other.subject == problem.subject]
    if problem.kind == "failed_push":
        return any(other.kind == "stale_sink" and other.report == problem.report for other in same_subject)
    return any(other.kind == problem.kind for other in same_subject)


def _table_problems(dataset_id: str, dataset: DatasetSpec | None, folder: StoragePath) -> Iterator[Problem]:
    snapshot = Snapshot(folder)
    config = dataset.config if dataset else DatasetConfig()
    yield from _isolated(dataset_id, "quarantine", partial(detectors.quarantine_problems, dataset_id, config, snapshot))
    yield from _isolated(dataset_id, "files", partial(detectors.damage_problems, dataset_id, snapshot))
    yield from _isolated(dataset_id, "log", partial(detectors.external_change_problems, dataset_id, snapshot))
    if dataset:
        yield from _isolated(dataset_id, "rows", partial(detectors.freshness_problems, dataset, snapshot))
        yield from _isolated(dataset_id, "inputs", partial(detectors.staleness_problems, dataset, snapshot))
        yield from _isolated(dataset_id, "dropzone", partial(detectors.blocked_row_problems, dataset, snapshot))
        yield from _isolated(dataset_id, "sinks", partial(detectors.sink_problems, dataset, snapshot))


def _erasure_problems(dataset_id: str, folder: StoragePath, has_yaml: bool) -> Iterator[Problem]:
    for found in open_erasure_problems(folder):
        message = "An erasure is not finished."
        yield Problem(dataset_id, "unfinished_erasure", found.erasure_id, found.since, message, found.message)
    for entry in () if has_yaml else ErasureQueue(folder).entries():  # with YAML, they are among its sinks' problems
        step = f"Fix or restore the YAML of {dataset_id}, then run: dsp maintain {dataset_id}"
        yield Problem(dataset_id, "unfinished_erasure", entry.sink, entry.created_at, entry.description, step)


def _automation_problems(project: ProjectConfig) -> Iterator[Problem]:
    for stopped in stopped_automations(project):
        kind: ProblemKind = "stopped_schedule" if stopped.kind == "schedule" else "stopped_sensor"
        step = f"Start it again. If it was stopped on purpose, run: dsp dismiss --stopped {stopped.name}"
        yield Problem(stopped.dataset, kind, stopped.name, stopped.due_at, stopped.message, step)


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
