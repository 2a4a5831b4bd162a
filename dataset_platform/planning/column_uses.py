"""The settings that name a column which a change removes, empties or retypes: keys, checks, masks, sinks and code."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from dataset_platform.checks.references import are_comparable_types
from dataset_platform.config.check_rules import check_type_mismatch
from dataset_platform.config.checks import CheckRule, expand_checks
from dataset_platform.config.derived import PythonSource
from dataset_platform.config.masking import MaskedSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.config.sink_rules import sink_key
from dataset_platform.planning.mentions import columns_in
from dataset_platform.planning.plan import Effect, EffectLevel, effect
from dataset_platform.planning.shapes import PredictedSchema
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
