"""A sink of a dataset, with its defaults filled in, and the signal of the dataset that it last answered.

What the lake remembers of a sink's last push, so that `dsp status` and `dsp plan` need not ask the database.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ValidationError

from dataset_platform.config.models.sinks import SinkConfig, sink_key
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError
from dataset_platform.privacy.masking.fingerprint import rule_fingerprint
from dataset_platform.storage.path import Scratch, StoragePath
from dataset_platform.store.reports.report_store import REPORTS_FOLDER, ReportStore
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import did_you_mean

_VOLATILE = re.compile(
    r"\b(?:current_(?:date|time|timestamp)\b|localtime(?:stamp)?\b"
    r"|(?:now|today|age|ago|random|(?:get_)?current_\w+|transaction_timestamp)\s*\()",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class SinkTarget:
    dataset: DatasetSpec
    name: str
    is_removed: bool = False
    """Whether the dataset's YAML no longer sends to this table. Only an erasure still goes there."""

    def __post_init__(self) -> None:
        if self.name not in (sinks := self.dataset.config.sinks):
            known = f" It has {', '.join(sinks)}." if sinks else " Declare it under sinks in the dataset's YAML."
            raise ConfigError(f'{self.dataset.id} has no sink "{self.name}".{did_you_mean(self.name, sinks) or known}')

    @property
    def sink(self) -> SinkConfig:
        return self.dataset.config.sinks[self.name]

    @property
    def table(self) -> str:
        return self.sink.table or self.dataset.id

    @property
    def display_name(self) -> str:
        return f"table {self.table} of connection {self.sink.connection}"

    @property
    def key(self) -> list[str]:
        return sink_key(self.dataset.config, self.sink)

    @property
    def settings(self) -> dict[str, object]:
        """With the defaults filled in, as reports and waiting erasures store them."""
        return self.sink.model_dump(mode="json") | {"table": self.table, "key": self.key}

    @property
    def has_connection(self) -> bool:
        return self.sink.connection in self.dataset.project.platform.connections

    @property
    def may_overwrite(self) -> bool:
        """Whether its connection lets it overwrite a table that it did not create."""
        return bool(getattr(self.dataset.project.connection(self.sink.connection), "allow_overwrite", False))

    @property
    def folder(self) -> StoragePath:
        return sinks_folder(self.dataset.table_folder)

    @property
    def push_command(self) -> str:
        return f"dsp push {self.dataset.id} {self.name}"

    def setting(self, key: str) -> str:
        return f"sinks.{self.name}.{key}"

    @property
    def settings_fingerprint(self) -> str:
        """Changes with whatever says which rows and values the table gets."""
        sink = self.sink
        facts = [sink.mode, sorted(sink.columns), self.key, sink.rule and rule_fingerprint(self.dataset, sink.rule)]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]

    @property
    def has_limit(self) -> bool:
        return bool(self.sink.rule and self.dataset.project.masking_rule(self.sink.rule).limit)

    @property
    def has_condition(self) -> bool:
        rule = self.dataset.project.masking_rule(self.sink.rule) if self.sink.rule else None
        return bool(rule and (rule.include or rule.exclude))

    @property
    def is_volatile(self) -> bool:
        """Whether its rule may take other rows of the same dataset next time."""
        rule = self.dataset.project.masking_rule(self.sink.rule) if self.sink.rule else None
        return bool(rule and _VOLATILE.search(f"{rule.include} {rule.exclude}"))

    def depends_on_all_rows(self, *, updates: bool) -> bool:
        """Whether new batches can change which of the earlier rows its rule takes."""
        return self.has_limit or (updates and self.has_condition)

    def is_behind(self, snapshot: Snapshot) -> bool:
        """Whether it should be pushed by itself. The lake tells, so that no database is asked every few seconds."""
        state = snapshot.ledger.state
        try:
            return self._answered.read_bytes() != self._answer(snapshot)
        except FileNotFoundError:  # a table from before there were signals has no content mark either
            return bool(snapshot.columns) and bool(state.signal or not state.content)

    def mark_caught_up(self, snapshot: Snapshot, scratch: Scratch) -> None:
        self._answered.parent.mkdir()
        self._answered.write_atomically(self._answer(snapshot), scratch)

    @property
    def _answered(self) -> StoragePath:
        return self.folder / self.name

    def _answer(self, snapshot: Snapshot) -> bytes:
        state = snapshot.ledger.state
        return json.dumps(
            [state.signal, state.erasures, self.sink.connection, self.table, self.settings_fingerprint]
        ).encode()


def sinks_folder(table_folder: StoragePath) -> StoragePath:
    """Where the lake keeps what it knows of a dataset's sinks."""
    return table_folder / REPORTS_FOLDER / "sinks"


def target_from_settings(dataset: DatasetSpec, name: str, settings: Mapping[str, object]) -> SinkTarget:
    """The dataset's sink for the table that stored settings name, or a former sink with those settings."""
    for declared in (SinkTarget(dataset, each) for each in dataset.config.sinks):
        if (declared.sink.connection, declared.table) == (settings["connection"], settings["table"]):
            return declared
    sink = SinkConfig.model_validate({key: value for key, value in settings.items() if key in SinkConfig.model_fields})
    config = dataset.config.model_copy(update={"sinks": {name: sink}})
    return SinkTarget(replace(dataset, config=config), name, is_removed=True)


def pushed_targets(dataset: DatasetSpec) -> list[SinkTarget]:
    """One for each table that a push of the dataset may have written to, also by a sink that it no longer has."""
    if not dataset.config.sinks and not sinks_folder(dataset.table_folder).is_dir():
        return []
    targets: dict[tuple[str, str], SinkTarget] = {}
    for report in ReportStore(dataset.table_folder).reports():
        if report.sink and (place := (report.config["connection"], report.config["table"])) not in targets:
            target = target_from_settings(dataset, report.sink, report.config)
            if report.ok or not target.is_removed:  # a push that failed may have lost only the answer to its commit
                targets[place] = target
    return list(targets.values())


class PushProblem(BaseModel):
    kind: Literal["failed", "stale"]
    message: str
    """It holds no value of the dataset."""
    since: datetime
    report: str


class SinkState(BaseModel):
    connection: str
    table: str
    is_ours: bool | None = None
    """Whether the sink created its table, as the last push found it. None if no push has seen the table."""
    failure: PushProblem | None = None
    """Why the last push failed."""
    outdated_rows: PushProblem | None = None
    """Why the table has rows that the dataset took back. It stays until the table is emptied or a push is forced."""


def read_sink_state(target: SinkTarget) -> SinkState:
    """A sink that now names another table starts from nothing."""
    empty = SinkState(connection=target.sink.connection, table=target.table)
    try:
        state = SinkState.model_validate_json(_path(target).read_bytes())
    except (FileNotFoundError, ValidationError):
        return empty
    return state if (state.connection, state.table) == (empty.connection, empty.table) else empty


def is_foreign_table(target: SinkTarget) -> bool:
    """Whether the table is known to be somebody else's, with rows that the sink does not replace."""
    is_replaced = target.has_connection and target.sink.mode == "replace" and target.may_overwrite
    return read_sink_state(target).is_ours is False and not is_replaced


def save_sink_state(target: SinkTarget, state: SinkState) -> None:
    target.folder.mkdir()
    _path(target).write_atomically(state.model_dump_json().encode(), target.folder)


def _path(target: SinkTarget) -> StoragePath:
    return target.folder / f"{target.name}.json"
