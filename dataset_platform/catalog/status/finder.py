"""Finds the open problems of a dataset or a project. It changes nothing, and asks a source only for retained WAL.

Each detector runs in isolation. If one fails, that is an `unreadable` problem, and hides no other.
"""

import math
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property

from polars.exceptions import PanicException

from dataset_platform import log
from dataset_platform.catalog.status import detectors
from dataset_platform.catalog.status.problem import Problem
from dataset_platform.catalog.status.sinks import sink_problems
from dataset_platform.config.automations import Automation, automations_of
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.grants import GRANTS_FILE
from dataset_platform.config.project import PLATFORM_FILE, DatasetSpec, InvalidConfig, ProjectConfig
from dataset_platform.errors import ConfigError, describe_error
from dataset_platform.sources.cdc.records import SlotRecord, slot_records
from dataset_platform.sources.cdc.retention import datasets_by_lag
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.heartbeats import GRACE, missed_tick
from dataset_platform.store.reports.report_store import ReportStore, read_dismissals
from dataset_platform.store.snapshot import Snapshot, folder_to_read
from dataset_platform.store.workspace import list_workspaces

_FIX_YAML = "Fix the YAML, then run: dsp validate"


def project_problems(project: ProjectConfig, ids: Sequence[str] | None = None) -> list[Problem]:
    """The problems of the named datasets, or of all and of the project. Raises ConfigError only for an unknown id."""
    try:
        _ = project.lake  # reads platform.yaml
    except ConfigError as error:
        return [Problem(None, "invalid_config", PLATFORM_FILE, None, str(error), _FIX_YAML)]
    finder = ProblemFinder(project)
    problems = [] if ids else finder.project_level_problems()
    for dataset_id in dict.fromkeys(canonical_id(project, name) for name in ids or project.ids):
        problems += finder.dataset_problems(dataset_id)
    return problems


def dataset_problems(dataset: DatasetSpec) -> list[Problem]:
    """All problems but a stopped schedule and retained WAL, which need the whole project. It never raises."""
    return _stored_problems(dataset.id, dataset, dataset.table_folder)


def problems_change_token(project: ProjectConfig, dataset_id: str) -> str:
    """A text that changes whenever the rejected files, quarantined rows or check results may have. It is cheap."""
    folder = project.lake / dataset_id
    return f"{ReportStore(folder).change_token()} {len(read_dismissals(folder))} {project.edited_at(dataset_id)}"


def canonical_id(project: ProjectConfig, name: str) -> str:
    """The id as its YAML file spells it, even if that file is invalid. Raises ConfigError if there is none."""
    ids = project.ids
    if name in ids:
        return name
    for dataset_id in ids:
        if dataset_id.lower() == name.lower():
            return dataset_id
    return project.dataset(name).id  # raises, with a suggestion


class ProblemFinder:
    """Finds the problems of many datasets, and reads what they share only once. platform.yaml must be valid."""

    def __init__(self, project: ProjectConfig) -> None:
        self._project = project

    def dataset_problems(self, dataset_id: str) -> list[Problem]:
        """All problems of the dataset, including invalid YAML and a stopped schedule."""
        try:
            dataset = self._project.dataset(dataset_id)
        except InvalidConfig as error:
            invalid = Problem(dataset_id, "invalid_config", None, self._edited_at(dataset_id), str(error), _FIX_YAML)
            stored = _stored_problems(dataset_id, None, self._project.lake / dataset_id)
            return [invalid, *stored, *_isolated(dataset_id, "slot", self._slot_problems(dataset_id))]
        problems = dataset_problems(dataset)
        if dataset.config.follows_change_log:
            problems += _isolated(dataset_id, "slot", self._slot_problems(dataset_id))
        if schedule := self.schedule_of(dataset):
            problems += _isolated(dataset_id, "heartbeats", detectors.stopped_problems(self._project, schedule))
        return problems

    def schedule_of(self, dataset: DatasetSpec) -> Automation | None:
        return self._schedules.get(dataset.id) if dataset.config.schedule else None

    def next_change(self, dataset: DatasetSpec) -> float:
        """The earliest time at which the dataset's problems may change although none of its files does."""
        if dataset.config.follows_change_log or list_workspaces(dataset.table_folder):  # a server's WAL, or a crash
            return 0
        times = [math.inf, *detectors.freshness_changes(dataset)]
        schedule = self.schedule_of(dataset)
        if schedule and (tick := missed_tick(self._project.lake, schedule, datetime.max.replace(tzinfo=UTC))):
            stops_at = (tick[1] + GRACE).timestamp()
            if stops_at >= time.time():
                times.append(stops_at)
        return min(times)

    def project_level_problems(self) -> list[Problem]:
        """The problems that belong to no declared dataset."""
        return [
            *self._grants_problems(),
            *(problem for problem in self.stopped_automations if problem.dataset is None),
            *_isolated(None, "storage", self._erasures_of_undeclared_tables()),
            *_isolated(None, "slots", detectors.unused_slot_problems(self._project)),
        ]

    @cached_property
    def stopped_automations(self) -> list[Problem]:
        """The schedules and sensors that have stopped."""
        return _isolated(None, "heartbeats", detectors.automation_problems(self._project))

    @cached_property
    def _schedules(self) -> dict[str | None, Automation]:
        return {automation.dataset: automation for automation in automations_of(self._project).values()}

    @cached_property
    def _slots_by_slowest_dataset(self) -> dict[str, SlotRecord]:
        records = slot_records(self._project)
        return {name: record for record in records for name in datasets_by_lag(self._project, record)[:1]}

    def _slot_problems(self, dataset_id: str) -> Iterator[Problem]:
        if record := self._slots_by_slowest_dataset.get(dataset_id):
            yield from detectors.retained_wal_problems(self._project, record, dataset_id)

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

    def _erasures_of_undeclared_tables(self) -> Iterator[Problem]:
        """Deleting a dataset's YAML does not finish its erasures."""
        declared_ids = set(self._project.ids)
        for folder in sorted(self._project.lake.glob("[!_.]*")):
            if folder.name not in declared_ids:
                yield from detectors.erasure_problems(folder.name, folder, has_yaml=False)


def _stored_problems(dataset_id: str, dataset: DatasetSpec | None, folder: StoragePath) -> list[Problem]:
    """The problems that the dataset's folder shows. `dataset` is None while the YAML is invalid."""
    config = dataset.config if dataset else None
    with log.step("find problems", dataset=dataset_id):
        from_reports = _isolated(dataset_id, "reports", detectors.report_problems(dataset_id, config, folder))
        from_table = _isolated(dataset_id, "table", _table_problems(dataset_id, dataset, folder))
        erasures = _isolated(
            dataset_id, "erasures", detectors.erasure_problems(dataset_id, folder, has_yaml=dataset is not None)
        )
    has_refresh_failed = any(problem.kind == "failed_load" and problem.subject is None for problem in from_reports)
    if has_refresh_failed:  # then waiting for the next run will not help
        from_table = [problem for problem in from_table if not (problem.kind == "stale_dataset" and problem.is_pending)]
    from_reports = [problem for problem in from_reports if not _is_duplicate(problem, from_table)]
    return [*from_reports, *from_table, *erasures]


def _is_duplicate(problem: Problem, from_table: list[Problem]) -> bool:
    """Whether the table shows the same problem as a report does. It then has the better next step."""
    same_subject = [other for other in from_table if other.subject == problem.subject]
    if problem.kind == "failed_push":
        return any(other.kind == "stale_sink" and other.report == problem.report for other in same_subject)
    return any(other.kind == problem.kind for other in same_subject)


def _table_problems(dataset_id: str, dataset: DatasetSpec | None, folder: StoragePath) -> Iterator[Problem]:
    snapshot = Snapshot(folder)
    config = dataset.config if dataset else DatasetConfig()
    yield from _isolated(dataset_id, "quarantine", detectors.quarantine_problems(dataset_id, config, snapshot))
    yield from _isolated(dataset_id, "ledger", detectors.misread_problems(dataset_id, snapshot))
    yield from _isolated(dataset_id, "files", detectors.damage_problems(dataset_id, snapshot))
    yield from _isolated(dataset_id, "log", detectors.external_change_problems(dataset_id, snapshot))
    if dataset:
        if snapshot.columns or not folder_to_read(dataset.project, dataset_id).is_read_only:  # or they are production's
            yield from _isolated(dataset_id, "rows", detectors.freshness_problems(dataset, snapshot))
            yield from _isolated(dataset_id, "inputs", detectors.staleness_problems(dataset, snapshot))
        yield from _isolated(dataset_id, "dropzone", detectors.blocked_row_problems(dataset, snapshot))
        yield from _isolated(dataset_id, "sinks", sink_problems(dataset, snapshot))


def _isolated(dataset_id: str | None, part: str, detector: Iterator[Problem]) -> list[Problem]:
    """Runs a detector, which is a generator. An error in it becomes a problem that names the unreadable `part`."""
    problems = []
    try:
        for problem in detector:
            problems.append(problem)
    except (Exception, PanicException) as error:
        log.stack(error)
        message = f"Its {part} cannot be read. {describe_error(error)}"
        next_step = "Check the storage, and restore what is damaged."
        problems.append(Problem(dataset_id, "unreadable", part, None, message, next_step))
    return problems
