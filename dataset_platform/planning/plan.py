"""The model of a plan, which is also the output of `dsp plan --json`."""

import typing
from collections import Counter
from typing import Literal

from pydantic import BaseModel, Field

from dataset_platform.catalog.comparison import TableDiff
from dataset_platform.config.project import DatasetSpec, InvalidConfig, ProjectConfig
from dataset_platform.text import counted

EffectLevel = Literal["blocks", "warns", "informs"]
"""From the most severe to the least."""
EffectKind = Literal[
    "type", "constraint", "retention", "reload", "mode", "source", "trigger", "sensitivity", "grant", "storage", "file",
    "load", "column", "sink", "unreadable",
]  # fmt: skip
DatasetStatus = Literal["new", "changed", "moved", "renamed", "orphaned", "unreadable", "invalid", "unchanged"]


class SettingChange(BaseModel):
    """One changed setting, by its dotted key. A value is None if the key is not set and has no default."""

    key: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        if self.before == self.after:  # a secret, which is hidden on both sides
            return f"{self.key}: changed (not shown)"
        return f"{self.key}: {self.before or '(none)'} -> {self.after or '(none)'}"


class Effect(BaseModel):
    """One consequence of a change."""

    kind: EffectKind
    level: EffectLevel
    message: str
    without_values: str = Field(exclude=True)
    """The message without any stored value, for a pull request."""
    column: str | None = None
    rows: int | None = None


def effect(
    kind: EffectKind, level: EffectLevel, text: str, column: str | None = None, rows: int | None = None
) -> Effect:
    """An effect whose text holds no value of any dataset."""
    return Effect(kind=kind, level=level, message=text, without_values=text, column=column, rows=rows)


class Changes(BaseModel):
    """The changed settings and their effects, for the project or for one dataset."""

    settings: list[SettingChange] = []
    effects: list[Effect] = []

    @property
    def is_blocked(self) -> bool:
        return any(effect.level == "blocks" for effect in self.effects)

    def has_effect(self, *kinds: EffectKind) -> bool:
        return any(effect.kind in kinds for effect in self.effects)


class DatasetChanges(Changes):
    """One dataset's part of a plan."""

    id: str
    status: DatasetStatus
    file: str | None = None
    downstream: list[str] = []
    diff: TableDiff | None = None
    """How its next run changes its table, once the datasets upstream have run."""
    not_counted: str | None = None
    """Why there is no `diff`, though the change may reach its rows."""
    unprocessed_inputs: list[str] = []
    """The inputs that have changed since its last run. `diff` includes what those changes do."""

    @property
    def is_reached(self) -> bool:
        """Whether a change, here or upstream, may reach its rows."""
        return self.diff is not None or self.not_counted is not None


class Plan(BaseModel):
    """Everything that a config change would do."""

    status: Literal["success", "failure"]
    """`failure` if any change cannot be applied."""
    base: str | None
    """The git ref that was compared with, or None for the stored tables."""
    project: Changes
    datasets: list[DatasetChanges]
    """The datasets that have changed or have an effect."""
    unchanged: int

    @property
    def summary(self) -> str:
        statuses = Counter(dataset.status for dataset in self.datasets if dataset.status != "unchanged")
        if not statuses and not self.project.settings and not self.project.effects:
            return "No changes."
        if self.status == "failure":
            verdict = "Some changes cannot be applied."
        elif self.base is not None and not any(dataset.is_reached for dataset in self.datasets):
            verdict = "No stored table was looked at."
        else:
            verdict = "Everything can be applied." if self.base is None else "Nothing blocks the changes."
        if differing := sum(dataset.diff is not None and dataset.diff.differs for dataset in self.datasets):
            verdict += f" Data changes in {counted(differing, 'table')}."
        if unknown := sum(dataset.not_counted is not None for dataset in self.datasets):
            verdict += f" Rows were not counted for {counted(unknown, 'table')}."
        counts = [f"{count:,} {status}" for status, count in sorted(statuses.items())]
        counts.append(f"{self.unchanged:,} unchanged")
        return f"Datasets: {', '.join(counts)}. {verdict}"


def build_plan(base: str | None, project: Changes, datasets: list[DatasetChanges]) -> Plan:
    """Assembles a plan. Blocking changes come first, so that they survive when the output is truncated."""
    listed = [dataset for dataset in datasets if dataset.status != "unchanged" or dataset.effects or dataset.is_reached]
    listed.sort(key=lambda dataset: (not dataset.is_blocked, dataset.status == "unchanged", dataset.id.lower()))
    for changes in (project, *listed):
        changes.effects.sort(key=lambda effect: typing.get_args(EffectLevel).index(effect.level))
    return Plan(
        status="failure" if any(changes.is_blocked for changes in (project, *listed)) else "success",
        base=base,
        project=project,
        datasets=listed,
        unchanged=sum(dataset.status == "unchanged" for dataset in datasets),
    )


def with_row_counts(plan: Plan, against_tables: Plan) -> Plan:
    """A plan against a git ref, with the counts of a plan against the tables, and with what blocks a run there."""
    datasets = {dataset.id: dataset for dataset in plan.datasets}
    for stored in against_tables.datasets:
        if not stored.is_reached:
            continue
        dataset = datasets.setdefault(stored.id, DatasetChanges(id=stored.id, status="unchanged", file=stored.file))
        dataset.diff = stored.diff
        dataset.not_counted = stored.not_counted
        dataset.unprocessed_inputs = stored.unprocessed_inputs
        if not dataset.is_blocked:
            dataset.effects += [effect for effect in stored.effects if effect.level == "blocks"]
    merged = build_plan(plan.base, plan.project, list(datasets.values()))
    return merged.model_copy(update={"unchanged": plan.unchanged})


def split_invalid(project: ProjectConfig) -> tuple[list[DatasetSpec], list[DatasetChanges]]:
    """The valid datasets, and a blocked plan entry for each invalid one, so that it does not stop the others.

    Raises InvalidConfig if no dataset is valid, or if a mistake belongs to no dataset.
    """
    valid, invalid = project.datasets()
    try:
        project.validate()
    except InvalidConfig as error:
        dataset_mistakes = {mistake for dataset_error in invalid.values() for mistake in dataset_error.mistakes}
        if not valid or set(error.mistakes) - dataset_mistakes:
            raise
    entries = []
    for dataset_id, dataset_error in invalid.items():
        effects = [effect("file", "blocks", str(mistake)) for mistake in dataset_error.mistakes]
        entries.append(DatasetChanges(id=dataset_id, status="invalid", effects=effects))
    return valid, entries
