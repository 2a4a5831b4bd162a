"""Refreshes several datasets: first those that pull, side by side, then the others in dependency order.

Derived datasets run one at a time, as loads of files do, since each may use every core and much of the memory. So do
child endpoints, each of which makes several calls at a time.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from functools import partial
from threading import Event, Lock

from dataset_platform.api import loading
from dataset_platform.api.caller import Caller
from dataset_platform.concurrency import run_in_background
from dataset_platform.config.models.pulls import PulledSource, SqlSource
from dataset_platform.config.project import DatasetSpec, InvalidConfig, ProjectConfig, in_dependency_order
from dataset_platform.connections.context import connection_context
from dataset_platform.errors import ConfigError, PlatformError, describe_error
from dataset_platform.loading.request import LoadRequest
from dataset_platform.store.reports.report import Report
from dataset_platform.store.snapshot import table_to_read
from dataset_platform.text import did_you_mean

PULLS_PER_CONNECTION = 4
MAX_PULLS = 4
"""Of all connections together, which bounds the memory. A higher limit per connection raises it."""
SIGNAL_CHECK_SECONDS = 0.1
"""With Polars' own handler of Ctrl-C in place, a wait without a timeout would not notice it."""


@dataclass(frozen=True)
class RefreshOutcome:
    """What became of one dataset in a refresh of several."""

    dataset: str
    status: str
    """Its report's status. Without a report, `invalid`, `failure`, `skipped`, `waiting` or `cancelled`."""
    report: Report | None = None
    message: str | None = None
    """Why there is no report."""

    @property
    def ok(self) -> bool:
        return self.report.ok if self.report else self.status == "waiting"


def select_ids(project: ProjectConfig, ids: Sequence[str], space: str | None) -> list[str]:
    """The named datasets, or those of a space, or else all. Those with mistakes are among them."""
    _ = project.platform  # no dataset works without it, so a mistake in it is reported once
    if ids and space is not None:
        raise ConfigError("Name either datasets or a space.")
    if space is not None:
        spaces = project.spaces_by_id()
        if space not in spaces.values():
            raise ConfigError(f'There is no space "{space}".{did_you_mean(space, set(spaces.values()))}')
        return [name for name in project.ids if spaces[name] == space]
    known = {name.lower(): name for name in project.ids}
    for name in ids:
        if name.lower() not in known:
            project.dataset(name)  # raises, with a suggestion
    return list(dict.fromkeys(known[name.lower()] for name in ids)) or project.ids


def refresh_many(
    project: ProjectConfig,
    caller: Caller,
    ids: Sequence[str],
    *,
    parallel: int | None = None,
    full: bool = False,
    force: bool = False,
    backup: bool = False,
    trigger: bool = True,
    on_outcome: Callable[[RefreshOutcome], None] = lambda _outcome: None,
) -> list[RefreshOutcome]:
    """The outcomes in the order in which they came. A failure stops only the datasets that are built from it.

    An interruption cancels the running loads, and is raised again once `on_outcome` has had their outcomes.
    """
    if parallel is not None and parallel < 1:
        raise ConfigError("parallel must be at least 1.")
    request = LoadRequest(caller.started_by, full=full, force=force, backup=backup, triggers=trigger, write_turn=Lock())
    outcomes: dict[str, RefreshOutcome] = {}
    unreachable: set[str | None] = set()

    def record(outcome: RefreshOutcome) -> None:
        outcomes[outcome.dataset] = outcome
        on_outcome(outcome)

    def refresh(dataset: DatasetSpec, stop: Event) -> RefreshOutcome:
        def progress(text: str) -> None:
            if stop.is_set():
                raise KeyboardInterrupt
            caller.progress(f"{len(outcomes):,} of {len(ids):,} done. {dataset.id}: {text}")

        connection = dataset.config.source.connection
        if connection in unreachable:
            return RefreshOutcome(dataset.id, "skipped", message=f"Connection {connection} failed.")
        try:
            if blocked := _blocked_by_input(dataset, outcomes):
                return blocked
            report = loading.run_load(dataset, replace(caller, progress=progress), request)
        except ConfigError as error:
            return RefreshOutcome(dataset.id, "invalid", message=str(error))
        except (PlatformError, OSError) as error:
            return RefreshOutcome(dataset.id, "failure", message=describe_error(error))
        if any(error.kind == "source_error" for error in report.errors) and _is_database_unreachable(dataset):
            unreachable.add(connection)
        return RefreshOutcome(dataset.id, report.status, report)

    datasets = []
    for dataset_id in ids:
        try:
            datasets.append(project.dataset(dataset_id))
        except InvalidConfig as error:
            record(RefreshOutcome(dataset_id, "invalid", message=str(error)))
    may_ask = caller.confirm is not None and (full or force)  # questions must come one at a time
    if not may_ask:
        pulled = [dataset for dataset in datasets if isinstance(dataset.config.source, PulledSource)]
        pulled = [dataset for dataset in pulled if not dataset.inputs]
        _run_side_by_side(pulled, refresh, parallel or PULLS_PER_CONNECTION, record)
    for dataset in _with_inputs_first(datasets):
        if dataset.id not in outcomes:
            record(refresh(dataset, Event()))
    return list(outcomes.values())


def _with_inputs_first(datasets: list[DatasetSpec]) -> list[DatasetSpec]:
    """The order also holds across a dataset that is not in the list."""
    chosen = {dataset.id for dataset in datasets}
    with_upstream = [member for dataset in datasets for member in (dataset, *dataset.upstream)]
    return [dataset for dataset in in_dependency_order(with_upstream) if dataset.id in chosen]


def _blocked_by_input(dataset: DatasetSpec, outcomes: dict[str, RefreshOutcome]) -> RefreshOutcome | None:
    """Building on an input that has just failed would mix its old rows with the others' new ones."""
    for upstream in dataset.upstream:
        if upstream.id in outcomes and outcomes[upstream.id].status in ("failure", "invalid", "skipped"):
            return RefreshOutcome(dataset.id, "skipped", message=f"Its input {upstream.id} failed.")
    for upstream in dataset.inputs:
        if table_to_read(upstream).version < 0:
            return RefreshOutcome(dataset.id, "waiting", message=f"Its input {upstream.id} has no table yet.")
    return None


def _is_database_unreachable(dataset: DatasetSpec) -> bool:
    """Hundreds of further attempts would take long, and with a wrong password they could lock the account."""
    source = dataset.config.source
    if not isinstance(source, SqlSource):
        return False
    from dataset_platform.db.engine import open_for_reading

    try:
        with open_for_reading(connection_context(dataset.project, source.connection)):
            return False
    except PlatformError:
        return True


def _run_side_by_side(
    datasets: list[DatasetSpec],
    refresh: Callable[[DatasetSpec, Event], RefreshOutcome],
    limit: int,
    record: Callable[[RefreshOutcome], None],
) -> None:
    """Each pull has a thread, and stops at its next step once the event is set. A second interruption does not wait."""
    waiting = list(datasets)
    running: dict[Future[RefreshOutcome], DatasetSpec] = {}
    stop = Event()
    try:
        while waiting or running:
            busy = Counter(dataset.config.source.connection for dataset in running.values())
            ready = next((dataset for dataset in waiting if busy[dataset.config.source.connection] < limit), None)
            if ready and len(running) < max(limit, MAX_PULLS):
                waiting = [dataset for dataset in waiting if dataset is not ready]
                running[run_in_background(partial(refresh, ready, stop))] = ready
                continue
            for future in wait(running, SIGNAL_CHECK_SECONDS, FIRST_COMPLETED).done:
                del running[future]
                record(future.result())
    except BaseException:
        stop.set()
        while wait(running, SIGNAL_CHECK_SECONDS).not_done:
            pass
        for future in running:
            if future.exception() is None:
                record(future.result())
        raise
