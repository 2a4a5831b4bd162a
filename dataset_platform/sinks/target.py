"""A dataset's sink with its defaults filled in, and what the lake remembers of its last push.

The lake's record lets `dsp status`, `dsp plan` and the sensor answer without asking the database. A push itself trusts
only the bookkeeping table there.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ValidationError

from dataset_platform.config.models.masking import MaskingRule
from dataset_platform.config.models.sinks import SINK_MODES, SinkConfig, SinkMode, sink_key
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError
from dataset_platform.privacy.masking.fingerprint import rule_fingerprint
from dataset_platform.storage.path import Scratch, StoragePath
from dataset_platform.store.reports.report_store import REPORTS_FOLDER, ReportStore
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import did_you_mean

PushProblemKind = Literal["failed", "stale"]


@dataclass(frozen=True)
class SinkTarget:
    """One sink of one dataset."""

    dataset: DatasetSpec
    name: str
    is_removed: bool = False
    """Whether the dataset's YAML no longer has this sink. Only an erasure still goes to its table."""

    def __post_init__(self) -> None:
        sinks = self.dataset.config.sinks
        if self.name not in sinks:
            hint = f" It has {', '.join(sinks)}." if sinks else " Declare it under sinks in the dataset's YAML."
            raise ConfigError(f'{self.dataset.id} has no sink "{self.name}".{did_you_mean(self.name, sinks) or hint}')

    @property
    def sink(self) -> SinkConfig:
        return self.dataset.config.sinks[self.name]

    @property
    def mode(self) -> SinkMode:
        return SINK_MODES[self.sink.mode]

    @property
    def table(self) -> str:
        return self.sink.table or self.dataset.id

    @property
    def key(self) -> list[str]:
        return sink_key(self.dataset.config, self.sink)

    @property
    def settings(self) -> dict[str, object]:
        """Its settings with the defaults filled in, as reports and pending erasures store them."""
        return self.sink.model_dump(mode="json") | {"table": self.table, "key": self.key}

    @property
    def settings_fingerprint(self) -> str:
        """A digest of the settings that decide which rows and values the table gets. It is stored."""
        sink = self.sink
        rule = rule_fingerprint(self.dataset, sink.rule) if sink.rule else sink.rule
        return hashlib.sha256(json.dumps([sink.mode, sorted(sink.columns), self.key, rule]).encode()).hexdigest()[:16]

    @property
    def has_connection(self) -> bool:
        """A removed sink's connection may be gone too."""
        return self.sink.connection in self.dataset.project.platform.connections

    @property
    def may_overwrite(self) -> bool:
        """Whether its connection lets it overwrite a table that it did not create."""
        return bool(getattr(self.dataset.project.connection(self.sink.connection), "allow_overwrite", False))

    @property
    def has_limit(self) -> bool:
        """Whether its masking rule takes only the dataset's first rows."""
        rule = self._masking_rule
        return bool(rule and rule.limit)

    @property
    def has_condition(self) -> bool:
        """Whether its masking rule has `include` or `exclude`."""
        rule = self._masking_rule
        return bool(rule and (rule.include or rule.exclude))

    @property
    def has_volatile_condition(self) -> bool:
        rule = self._masking_rule
        return bool(rule and rule.has_volatile_condition)

    @property
    def _masking_rule(self) -> MaskingRule | None:
        return self.dataset.project.masking_rule(self.sink.rule) if self.sink.rule else None

    @property
    def display_name(self) -> str:
        return f"table {self.table} of connection {self.sink.connection}"

    @property
    def push_command(self) -> str:
        return f"dsp push {self.dataset.id} {self.name}"

    @property
    def full_refresh_warning(self) -> str | None:
        """What to confirm before a push with `full`. None if that deletes no rows beyond those of any other push."""
        if not (self.mode.appends or self.mode.upserts):
            return None
        rows = f"all rows of {self.display_name}, also those that {self.dataset.id} no longer has"
        return (
            f"This will delete {rows}, if this sink created it." if self.mode.upserts else f"This will delete {rows}."
        )

    def setting(self, key: str) -> str:
        """The path of one of its settings in the dataset's YAML."""
        return f"sinks.{self.name}.{key}"

    @property
    def folder(self) -> StoragePath:
        return sinks_folder(self.dataset.table_folder)

    def is_behind(self, snapshot: Snapshot) -> bool:
        """Whether the dataset or the sink's settings have changed since the last push, so that another is due."""
        try:
            return (self.folder / self.name).read_bytes() != self._caught_up_stamp(snapshot)
        except FileNotFoundError:  # it was never pushed
            state = snapshot.ledger.state
            # If there is content but no signal, every load had --no-trigger. An old ledger may have neither.
            return bool(snapshot.columns) and bool(state.signal or not state.content)

    def mark_caught_up(self, snapshot: Snapshot, scratch: Scratch) -> None:
        self.folder.mkdir()
        (self.folder / self.name).write_atomically(self._caught_up_stamp(snapshot), scratch)

    def _caught_up_stamp(self, snapshot: Snapshot) -> bytes:
        state = snapshot.ledger.state
        stamp = [state.signal, state.erasures, self.sink.connection, self.table, self.settings_fingerprint]
        return json.dumps(stamp).encode()


def sinks_folder(table_folder: StoragePath) -> StoragePath:
    """Where the lake keeps what it knows of a dataset's sinks."""
    return table_folder / REPORTS_FOLDER / "sinks"


def target_from_settings(dataset: DatasetSpec, name: str, settings: Mapping[str, object]) -> SinkTarget:
    """The dataset's sink for the table that stored settings name, or else a removed sink with those settings."""
    for declared_name in dataset.config.sinks:
        declared = SinkTarget(dataset, declared_name)
        if (declared.sink.connection, declared.table) == (settings["connection"], settings["table"]):
            return declared
    sink = SinkConfig.model_validate({key: value for key, value in settings.items() if key in SinkConfig.model_fields})
    config = dataset.config.model_copy(update={"sinks": {name: sink}})
    return SinkTarget(replace(dataset, config=config), name, is_removed=True)


def pushed_targets(dataset: DatasetSpec) -> list[SinkTarget]:
    """One target for each table that a push of the dataset may have written to, also by a removed sink."""
    if not dataset.config.sinks and not sinks_folder(dataset.table_folder).is_dir():
        return []
    targets: dict[tuple[str, str], SinkTarget] = {}
    for report in ReportStore(dataset.table_folder).reports():
        if not report.sink:
            continue
        table = (report.config["connection"], report.config["table"])
        if table not in targets:
            target = target_from_settings(dataset, report.sink, report.config)
            if report.ok or not target.is_removed:  # a failed push may have lost only the reply to its commit
                targets[table] = target
    return list(targets.values())


class PushProblem(BaseModel):
    """A problem that a push has left open. It holds no value of the dataset."""

    kind: PushProblemKind
    message: str
    since: datetime
    report: str
    """The id of the push's report."""


class SinkState(BaseModel):
    """What the lake remembers of a sink's last push. It is stored as `_reports/sinks/<name>.json`."""

    connection: str
    table: str
    is_ours: bool | None = None
    """Whether the sink created its table, as the last push found it. None if no push has seen the table."""
    failure: PushProblem | None = None
    """Why the last push failed."""
    outdated_rows: PushProblem | None = None
    """Why the table has rows that the dataset took back. It stays until the table is emptied or a push is forced."""


def read_sink_state(target: SinkTarget) -> SinkState:
    """The state is empty if there is none, or if the sink now names another table."""
    empty = SinkState(connection=target.sink.connection, table=target.table)
    try:
        state = SinkState.model_validate_json(_state_path(target).read_bytes())
    except (FileNotFoundError, ValidationError):
        return empty
    return state if (state.connection, state.table) == (empty.connection, empty.table) else empty


def save_sink_state(target: SinkTarget, state: SinkState) -> None:
    _state_path(target).write_atomically(state.model_dump_json().encode())


def is_foreign_table(target: SinkTarget) -> bool:
    """Whether the table is known to be someone else's, with rows that the sink does not replace."""
    replaces_all_rows = target.has_connection and target.mode.replaces and target.may_overwrite
    return read_sink_state(target).is_ours is False and not replaces_all_rows


def _state_path(target: SinkTarget) -> StoragePath:
    return target.folder / f"{target.name}.json"
