"""A sink of a dataset, with its defaults filled in, and the signal of the dataset that it last answered."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from dataset_platform.config.fields import suggestion
from dataset_platform.config.project import Declaration
from dataset_platform.config.sink_rules import key_of
from dataset_platform.config.sinks import Sink
from dataset_platform.conform.masking.mark import mark_of
from dataset_platform.errors import ConfigError
from dataset_platform.store.durable import replace_file
from dataset_platform.store.history import FOLDER, History
from dataset_platform.store.snapshot import Snapshot

_VOLATILE = re.compile(
    r"\b(?:current_(?:date|time|timestamp)\b|localtime(?:stamp)?\b"
    r"|(?:now|today|age|ago|random|(?:get_)?current_\w+|transaction_timestamp)\s*\()",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Target:
    dataset: Declaration
    name: str
    is_former: bool = False
    """Whether the dataset's YAML no longer sends to this table. Only an erasure still goes there."""

    def __post_init__(self) -> None:
        if self.name not in (sinks := self.dataset.config.sinks):
            known = f" It has {', '.join(sinks)}." if sinks else " Declare it under sinks in the dataset's YAML."
            raise ConfigError(f'{self.dataset.id} has no sink "{self.name}".{suggestion(self.name, sinks) or known}')

    @property
    def sink(self) -> Sink:
        return self.dataset.config.sinks[self.name]

    @property
    def table(self) -> str:
        return self.sink.table or self.dataset.id

    @property
    def shown(self) -> str:
        return f"table {self.table} of connection {self.sink.connection}"

    @property
    def key(self) -> list[str]:
        return key_of(self.dataset.config, self.sink)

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
    def folder(self) -> Path:
        return sinks_folder(self.dataset.table_folder)

    @property
    def command(self) -> str:
        return f"dsp push {self.dataset.id} {self.name}"

    def setting(self, key: str) -> str:
        return f"sinks.{self.name}.{key}"

    @property
    def scope(self) -> str:
        """Changes with whatever says which rows and values the table gets."""
        sink = self.sink
        facts = [sink.mode, sorted(sink.columns), self.key, sink.rule and mark_of(self.dataset, sink.rule)]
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

    def is_due(self, snapshot: Snapshot) -> bool:
        """Whether it should be pushed by itself. The lake tells, so that no database is asked every few seconds."""
        state = snapshot.ledger.state
        try:
            return self._answered.read_bytes() != self._answer(snapshot)
        except FileNotFoundError:  # a table from before there were signals has no content mark either
            return bool(snapshot.columns) and bool(state.signal or not state.content)

    def note_answered(self, snapshot: Snapshot, scratch: Path) -> None:
        self._answered.parent.mkdir(parents=True, exist_ok=True)
        replace_file(self._answered, self._answer(snapshot), scratch)

    @property
    def _answered(self) -> Path:
        return self.folder / self.name

    def _answer(self, snapshot: Snapshot) -> bytes:
        state = snapshot.ledger.state
        return json.dumps([state.signal, state.erasures, self.sink.connection, self.table, self.scope]).encode()


def sinks_folder(table_folder: Path) -> Path:
    """Where the lake keeps what it knows of a dataset's sinks."""
    return table_folder / FOLDER / "sinks"


def target_for(dataset: Declaration, name: str, settings: Mapping[str, object]) -> Target:
    """The dataset's sink for the table that stored settings name, or a former sink with those settings."""
    for declared in (Target(dataset, each) for each in dataset.config.sinks):
        if (declared.sink.connection, declared.table) == (settings["connection"], settings["table"]):
            return declared
    sink = Sink.model_validate({key: value for key, value in settings.items() if key in Sink.model_fields})
    config = dataset.config.model_copy(update={"sinks": {name: sink}})
    return Target(replace(dataset, config=config), name, is_former=True)


def pushed_targets(dataset: Declaration) -> list[Target]:
    """One for each table that a push of the dataset may have written to, also by a sink that it no longer has."""
    if not dataset.config.sinks and not sinks_folder(dataset.table_folder).is_dir():
        return []
    targets: dict[tuple[str, str], Target] = {}
    for report in History(dataset.table_folder).reports():
        if report.sink and (place := (report.config["connection"], report.config["table"])) not in targets:
            target = target_for(dataset, report.sink, report.config)
            if report.ok or not target.is_former:  # a push that failed may have lost only the answer to its commit
                targets[place] = target
    return list(targets.values())
