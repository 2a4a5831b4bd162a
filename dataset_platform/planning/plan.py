"""A plan, as `dsp plan --json` prints it.

Datasets whose YAML is wrong. They are part of the plan, and do not stop the planning of the others.
"""

from typing import Literal

from pydantic import BaseModel, Field

from dataset_platform.config.project import DatasetSpec, InvalidConfig, ProjectConfig

EffectLevel = Literal["blocks", "warns", "informs"]
EffectKind = Literal[
    "type", "constraint", "retention", "reload", "mode", "source", "trigger", "sensitivity", "grant", "storage", "file",
    "load", "column", "sink", "unreadable",
]  # fmt: skip
DatasetStatus = Literal["new", "changed", "moved", "renamed", "orphaned", "unreadable", "invalid", "unchanged"]


class SettingChange(BaseModel):
    key: str
    before: str | None
    """None where it is not stated and has no default."""
    after: str | None

    def __str__(self) -> str:
        if self.before == self.after:
            return f"{self.key}: changed (not shown)"
        return f"{self.key}: {self.before or '(none)'} -> {self.after or '(none)'}"


class Effect(BaseModel):
    kind: EffectKind
    level: EffectLevel
    message: str
    without_values: str = Field(exclude=True)
    """The same words, for a pull request."""
    column: str | None = None
    rows: int | None = None


def effect(
    kind: EffectKind, level: EffectLevel, text: str, column: str | None = None, rows: int | None = None
) -> Effect:
    """`text` must hold no value of any dataset."""
    return Effect(kind=kind, level=level, message=text, without_values=text, column=column, rows=rows)


class Changes(BaseModel):
    settings: list[SettingChange] = []
    effects: list[Effect] = []

    @property
    def is_blocked(self) -> bool:
        return any(each.level == "blocks" for each in self.effects)


class DatasetChanges(Changes):
    id: str
    status: DatasetStatus
    file: str | None = None
    downstream: list[str] = []


class Plan(BaseModel):
    status: Literal["success", "failure"]
    """`failure`: a change cannot be applied."""
    base: str | None
    """The git ref, or None for the stored tables."""
    project: Changes
    datasets: list[DatasetChanges]
    """Those of which there is something to say."""
    unchanged: int

    @property
    def summary(self) -> str:
        statuses = [each.status for each in self.datasets if each.status != "unchanged"]
        counts = [f"{statuses.count(status):,} {status}" for status in dict.fromkeys(sorted(statuses))]
        if not counts and not self.project.settings and not self.project.effects:
            return "No changes."
        verdict = "Everything can be applied."
        if self.status == "failure":
            verdict = "Some changes cannot be applied."
        elif self.base is not None:
            verdict = "No stored table was looked at."
        return f"Datasets: {', '.join([*counts, f'{self.unchanged:,} unchanged'])}. {verdict}"


def build_plan(base: str | None, project: Changes, datasets: list[DatasetChanges]) -> Plan:
    """What blocks comes first, so that it survives where a plan is cut short."""
    told = [each for each in datasets if each.status != "unchanged" or each.effects]
    for each in (project, *told):
        each.effects.sort(key=lambda found: ("blocks", "warns", "informs").index(found.level))
    return Plan(
        status="failure" if any(each.is_blocked for each in (project, *told)) else "success",
        base=base,
        project=project,
        datasets=sorted(told, key=lambda each: (not each.is_blocked, each.status == "unchanged", each.id.lower())),
        unchanged=sum(each.status == "unchanged" for each in datasets),
    )


def split_invalid(project: ProjectConfig) -> tuple[list[DatasetSpec], list[DatasetChanges]]:
    """The valid datasets, and an entry for each other one.

    Raises InvalidConfig if none is valid, or if a mistake belongs to no dataset.
    """
    valid, invalid = project.datasets()
    try:
        project.validate()
    except InvalidConfig as error:
        if not valid or set(error.mistakes) - {mistake for each in invalid.values() for mistake in each.mistakes}:
            raise
    entries = []
    for dataset_id, invalid_config in invalid.items():
        effects = [effect("file", "blocks", str(mistake)) for mistake in invalid_config.mistakes]
        entries.append(DatasetChanges(id=dataset_id, status="invalid", effects=effects))
    return valid, entries
