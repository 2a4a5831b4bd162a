"""The settings that name a column which a change removes, empties or retypes: keys, checks, masks, sinks and code.

Carries changed columns and types through everything that depends on them.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from dataset_platform.checks.rows import are_comparable_types
from dataset_platform.config.models.checks import CheckRule, check_type_mismatch, expand_checks
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.derived import PythonSource
from dataset_platform.config.models.masking import MaskedSource
from dataset_platform.config.models.sinks import sink_key
from dataset_platform.config.project import DatasetSpec
from dataset_platform.planning.column_references import columns_in
from dataset_platform.planning.derived_schema import SchemaPrediction, predict_derived_schema
from dataset_platform.planning.plan import Effect, EffectLevel, effect
from dataset_platform.planning.predicted_schema import PredictedSchema, predict_loaded_schema
from dataset_platform.schema.types import ColumnType


@dataclass(frozen=True)
class _Use:
    setting: str
    dataset: str
    column: str
    level: EffectLevel = "blocks"


def broken_column_uses(
    dataset: DatasetSpec, before: Mapping[str, PredictedSchema], after: Mapping[str, PredictedSchema]
) -> Iterator[Effect]:
    """The shapes are those of all datasets, by their ids in lower case."""
    for use in dict.fromkeys(_uses(dataset, after)):
        shape = after.get(use.dataset.lower(), PredictedSchema())
        if use.column in shape.lost - before.get(use.dataset.lower(), PredictedSchema()).lost:
            fate = "will be gone" if use.column in shape.removed else "will have no value in new rows"
            text = f"{use.setting} uses {use.dataset}.{use.column}, which {fate}."
            yield effect("column", use.level, text, use.column)
    for rule in expand_checks(dataset.config.checks):
        reason = _type_conflict(dataset, rule, after)
        if reason and reason != _type_conflict(dataset, rule, before):
            yield effect("column", _level_of(rule), f"Check {rule.name} cannot be judged any more: {reason}.")
    yield from _sink_changes(dataset, before[dataset.id.lower()], after[dataset.id.lower()])


def _uses(dataset: DatasetSpec, shapes: Mapping[str, PredictedSchema]) -> Iterator[_Use]:
    config, source = dataset.config, dataset.config.source
    yield from (_Use("load.key", dataset.id, name) for name in config.key)
    if config.load.updated_at:
        yield _Use("load.updated_at", dataset.id, config.load.updated_at)
    for name, column in config.columns.items():
        if not column.nullable and column.default is None:
            yield _Use(f"columns.{name}.nullable", dataset.id, name)
    for rule in expand_checks(config.checks):
        names = columns_in(rule.entry.sql) if rule.kind == "sql" else rule.columns
        yield from (_Use(f"Check {rule.name}", dataset.id, name, _level_of(rule)) for name in names)
        if rule.kind == "references":
            target, _, name = str(rule.entry.references).partition(".")
            yield _Use(f"Check {rule.name}", target, name, _level_of(rule))
    for label, sink in config.sinks.items():
        yield from (_Use(f"Sink {label}", dataset.id, name) for name in (*sink.columns, *sink_key(config, sink)))
        if sink.rule:
            yield from _masking_uses(dataset, sink.rule, dataset.id)
    if isinstance(source, MaskedSource):
        yield from _masking_uses(dataset, source.rule, source.dataset)
    elif isinstance(source, PythonSource):
        file = source.function.rpartition(":")[0]
        words = set(re.findall(r"\w+", (dataset.project.root / file).read_text("utf-8", "replace")))
        for each in dataset.inputs:
            lost = shapes.get(each.id.lower(), PredictedSchema()).lost
            yield from (_Use(f"{file} probably", each.id, name, "warns") for name in sorted(words & lost))


def _masking_uses(dataset: DatasetSpec, rule_name: str, table: str) -> Iterator[_Use]:
    """A renamed column would also slip past its mask."""
    rule = dataset.project.masking_rule(rule_name)
    names = [*rule.columns, *rule.include_columns, *rule.exclude_columns]
    names += [mask.by for mask in (*rule.columns.values(), *rule.tags.values()) if mask.by]
    names += [*columns_in(rule.include), *columns_in(rule.exclude)]
    return (_Use(f"masking.{rule_name}", table, name) for name in names)


def _type_conflict(dataset: DatasetSpec, rule: CheckRule, shapes: Mapping[str, PredictedSchema]) -> str | None:
    for name in rule.columns:
        if (own := _type_of(shapes, dataset.id, name)) is None:
            continue
        if reason := check_type_mismatch(rule, name, own):
            return reason
        if rule.kind == "references":
            target, _, column = str(rule.entry.references).partition(".")
            theirs = _type_of(shapes, target, column)
            if theirs and not are_comparable_types(own, theirs):
                return f"{name} will be {own.with_article}, and {target}.{column} {theirs.with_article}"
    return None


def _sink_changes(dataset: DatasetSpec, before: PredictedSchema, after: PredictedSchema) -> Iterator[Effect]:
    """Whoever reads a sink's table is outside the project, so a plan can only warn."""
    for label, sink in dataset.config.sinks.items():
        for name, column in before.columns.items():
            new_type = after.columns[name].type if name in after.columns else None
            if name in after.lost - before.lost and not sink.columns:
                yield effect("column", "warns", f"Sink {label} will send no more values of {name}.", name)
            elif name in (sink.columns or [name]) and column.type and new_type and new_type != column.type:
                text = f"Sink {label} will send {name} as {new_type.with_article}, not as {column.type.with_article}."
                yield effect("column", "warns", text, name)


def _type_of(shapes: Mapping[str, PredictedSchema], dataset_id: str, name: str) -> ColumnType | None:
    column = shapes.get(dataset_id.lower(), PredictedSchema()).columns.get(name)
    return column.type if column else None


def _level_of(rule: CheckRule) -> EffectLevel:
    return "blocks" if rule.entry.severity == "error" else "warns"


@dataclass(frozen=True)
class _Step:
    dataset: DatasetSpec
    prediction: SchemaPrediction
    is_source_changed: bool


class ColumnImpact:
    """Add each dataset after its inputs. Shapes are kept by ids in lower case."""

    def __init__(self) -> None:
        self.before: dict[str, PredictedSchema] = {}
        self.after: dict[str, PredictedSchema] = {}
        self._steps: dict[str, _Step] = {}

    def add(self, dataset: DatasetSpec, old: DatasetConfig | None, before: PredictedSchema) -> None:
        """`old` is None if the dataset is new, or its former settings are not known."""
        config, name = dataset.config, dataset.id.lower()
        if config.is_derived:
            inputs_before = {each: self.before.get(each, PredictedSchema()) for each in config.selections}
            inputs = {each: self.after.get(each, PredictedSchema()) for each in config.selections}
            prediction = predict_derived_schema(dataset, before, inputs_before, inputs)
        else:
            prediction = SchemaPrediction(predict_loaded_schema(config, old or config, before))
        self.before[name] = before
        self.after[name] = prediction.schema
        self._steps[name] = _Step(dataset, prediction, old is None or old.source != config.source)

    def add_unchanged(self, dataset: DatasetSpec, shape: PredictedSchema) -> None:
        name = dataset.id.lower()
        self.before[name] = self.after[name] = shape
        self._steps[name] = _Step(dataset, SchemaPrediction(shape), is_source_changed=False)

    def changing(self, ids: Iterable[str]) -> list[str]:
        """Those of these datasets whose columns or types change."""
        steps = [self._steps[name] for name in map(str.lower, ids) if name in self._steps]
        return [
            step.dataset.id
            for step in steps
            if step.prediction.schema.differs_from(self.before[step.dataset.id.lower()])
        ]

    def effects(self, dataset_id: str) -> Iterator[Effect]:
        """Ask once all datasets are added, since a check may refer to a later one."""
        if (step := self._steps.get(dataset_id.lower())) is None:
            return
        prediction = step.prediction
        if prediction.failure:
            changing = self.changing(step.dataset.config.selections)
            cause = f"Once the columns of {', '.join(changing)} have changed, its" if changing else "Its"
            yield effect("column", "blocks", f"{cause} next run fails. {prediction.failure}")
        for column in prediction.reads_unfilled:
            # A source that changes with its input may read the old column on purpose, for the old rows.
            level: EffectLevel = "warns" if step.is_source_changed else "blocks"
            yield effect("column", level, f"It reads {column}, which will have no value in new rows.")
        yield from broken_column_uses(step.dataset, self.before, self.after)
