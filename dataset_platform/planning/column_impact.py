"""Impact analysis: follows changed columns downstream to the queries, keys, checks, masks and sinks they break."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from dataset_platform.checks.rows import are_comparable_types
from dataset_platform.config.models.checks import CheckRule, check_type_mismatch, expand_checks
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.derived import PythonSource
from dataset_platform.config.models.masking import MaskedSource
from dataset_platform.config.models.rest import RestSource
from dataset_platform.config.models.sinks import sink_key
from dataset_platform.config.project import DatasetSpec
from dataset_platform.planning.column_references import columns_in
from dataset_platform.planning.derived_schema import PredictedRun, predict_derived_run
from dataset_platform.planning.plan import Effect, EffectLevel, effect
from dataset_platform.planning.predicted_schema import PredictedSchema, SchemasById, predict_loaded_schema
from dataset_platform.schema.names import column_name
from dataset_platform.schema.types import ColumnType


@dataclass(frozen=True)
class _ColumnUse:
    """A setting that needs a column of some dataset."""

    setting: str
    """How a message names the setting."""
    dataset_id: str
    column: str
    level: EffectLevel = "blocks"
    """How severe it is to lose the column."""


class ColumnImpact:
    """The schemas of all datasets before and after a change. Add each dataset after its inputs, then ask for effects.

    All its dictionaries are keyed by dataset id in lower case.
    """

    def __init__(self) -> None:
        self.before: dict[str, PredictedSchema] = {}
        self.after: dict[str, PredictedSchema] = {}
        self._datasets: dict[str, DatasetSpec] = {}
        self._run_effects: dict[str, list[Effect]] = {}
        """What will go wrong in the next run of a derived dataset."""

    def add(self, dataset: DatasetSpec, old_config: DatasetConfig | None, before: PredictedSchema) -> None:
        """Predicts the dataset's next schema. `old_config` is None if it is new, or its old settings are unknown."""
        config = dataset.config
        if not config.is_derived:
            self._record(dataset, before, predict_loaded_schema(config, old_config or config, before))
            return
        inputs_before = {name: self.before.get(name, PredictedSchema()) for name in config.selections}
        inputs_after = {name: self.after.get(name, PredictedSchema()) for name in config.selections}
        run = predict_derived_run(dataset, before, inputs_before, inputs_after)
        self._record(dataset, before, run.schema)
        is_source_changed = old_config is None or old_config.source != config.source
        effects = self._effects_of_run(dataset, run, is_source_changed=is_source_changed)
        self._run_effects[dataset.id.lower()] = list(effects)

    def add_unchanged(self, dataset: DatasetSpec, schema: PredictedSchema) -> None:
        self._record(dataset, schema, schema)

    def _record(self, dataset: DatasetSpec, before: PredictedSchema, after: PredictedSchema) -> None:
        name = dataset.id.lower()
        self._datasets[name] = dataset
        self.before[name] = before
        self.after[name] = after

    def changing_inputs(self, dataset: DatasetSpec) -> list[str]:
        """The ids of the dataset's inputs whose columns or types change."""
        return [
            self._datasets[name].id
            for name in dataset.config.selections
            if name in self._datasets and self.after[name].differs_from(self.before[name])
        ]

    def effects(self, dataset_id: str) -> Iterator[Effect]:
        """What the changed columns break in one dataset. Add all datasets first, since a check may reference any."""
        name = dataset_id.lower()
        dataset = self._datasets.get(name)
        if dataset is None:
            return
        yield from self._run_effects.get(name, ())
        yield from self._lost_column_effects(dataset)
        yield from self._check_type_effects(dataset)
        yield from _sink_effects(dataset, self.before[name], self.after[name])

    def _effects_of_run(self, dataset: DatasetSpec, run: PredictedRun, *, is_source_changed: bool) -> Iterator[Effect]:
        if run.failure:
            changing = self.changing_inputs(dataset)
            start = f"Once the columns of {', '.join(changing)} have changed, its" if changing else "Its"
            yield effect("column", "blocks", f"{start} next run fails. {run.failure}")
        for column in run.reads_unfilled:
            # A source that changes together with its input may read the old column on purpose, for the old rows.
            level: EffectLevel = "warns" if is_source_changed else "blocks"
            yield effect("column", level, f"It reads {column}, which will have no value in new rows.")

    def _lost_column_effects(self, dataset: DatasetSpec) -> Iterator[Effect]:
        for use in dict.fromkeys(_column_uses(dataset, self.after)):
            before = _schema_of(self.before, use.dataset_id)
            after = _schema_of(self.after, use.dataset_id)
            if use.column in after.lost - before.lost:
                outcome = "will be gone" if use.column in after.removed else "will have no value in new rows"
                text = f"{use.setting} uses {use.dataset_id}.{use.column}, which {outcome}."
                yield effect("column", use.level, text, use.column)

    def _check_type_effects(self, dataset: DatasetSpec) -> Iterator[Effect]:
        for rule in expand_checks(dataset.config.checks):
            reason = _type_conflict(dataset, rule, self.after)
            if reason and reason != _type_conflict(dataset, rule, self.before):
                yield effect("column", _level_of(rule), f"Check {rule.name} can no longer be evaluated: {reason}.")


def _column_uses(dataset: DatasetSpec, schemas: SchemasById) -> Iterator[_ColumnUse]:
    """Every column that the dataset's settings name, other than in a query or a combination."""
    config = dataset.config
    for name in config.key:
        yield _ColumnUse("load.key", dataset.id, name)
    if config.load.updated_at:
        yield _ColumnUse("load.updated_at", dataset.id, config.load.updated_at)
    for name, column in config.columns.items():
        if not column.nullable and column.default is None:
            yield _ColumnUse(f"columns.{name}.nullable", dataset.id, name)
    for rule in expand_checks(config.checks):
        names = columns_in(rule.entry.sql) if rule.kind == "sql" else rule.columns
        for name in names:
            yield _ColumnUse(f"Check {rule.name}", dataset.id, name, _level_of(rule))
        if rule.kind == "references":
            referenced_id, _, name = str(rule.entry.references).partition(".")
            yield _ColumnUse(f"Check {rule.name}", referenced_id, name, _level_of(rule))
    for sink_name, sink in config.sinks.items():
        for name in (*sink.columns, *sink_key(config, sink)):
            yield _ColumnUse(f"Sink {sink_name}", dataset.id, name)
        if sink.rule:
            yield from _masking_uses(dataset, sink.rule, dataset.id)
    if isinstance(config.source, MaskedSource):
        yield from _masking_uses(dataset, config.source.rule, config.source.dataset)
    elif isinstance(config.source, RestSource) and config.source.parent:
        for field in config.source.parent_headers:
            yield _ColumnUse("source.parent", config.source.parent.dataset, column_name(field.partition(".")[0]))
    elif isinstance(config.source, PythonSource):
        yield from _python_uses(dataset, config.source, schemas)


def _masking_uses(dataset: DatasetSpec, rule_name: str, masked_id: str) -> list[_ColumnUse]:
    """Losing one of these blocks, because a renamed column would escape its mask."""
    rule = dataset.project.masking_rule(rule_name)
    names = [*rule.columns, *rule.include_columns, *rule.exclude_columns]
    names += [mask.by for mask in (*rule.columns.values(), *rule.tags.values()) if mask.by]
    names += [*columns_in(rule.include), *columns_in(rule.exclude)]
    return [_ColumnUse(f"masking.{rule_name}", masked_id, name) for name in names]


def _python_uses(dataset: DatasetSpec, source: PythonSource, schemas: SchemasById) -> Iterator[_ColumnUse]:
    """A guess: the lost columns whose names occur as words in the function's file."""
    file = source.function.rpartition(":")[0]
    words = set(re.findall(r"\w+", (dataset.project.root / file).read_text("utf-8", "replace")))
    for upstream in dataset.inputs:
        for name in sorted(words & _schema_of(schemas, upstream.id).lost):
            yield _ColumnUse(f"{file} probably", upstream.id, name, "warns")


def _type_conflict(dataset: DatasetSpec, rule: CheckRule, schemas: SchemasById) -> str | None:
    """Why the check cannot be evaluated with these schemas, or None."""
    for name in rule.columns:
        column_type = _type_of(schemas, dataset.id, name)
        if column_type is None:
            continue
        if reason := check_type_mismatch(rule, name, column_type):
            return reason
        if rule.kind == "references":
            referenced_id, _, referenced_column = str(rule.entry.references).partition(".")
            referenced_type = _type_of(schemas, referenced_id, referenced_column)
            if referenced_type and not are_comparable_types(column_type, referenced_type):
                other_side = f"{rule.entry.references} {referenced_type.with_article}"
                return f"{name} will be {column_type.with_article}, and {other_side}"
    return None


def _sink_effects(dataset: DatasetSpec, before: PredictedSchema, after: PredictedSchema) -> Iterator[Effect]:
    """The consumers of a sink's table are outside the project, so a plan can only warn."""
    for sink_name, sink in dataset.config.sinks.items():
        for name, column in before.columns.items():
            new_type = after.columns[name].type if name in after.columns else None
            is_pushed = not sink.columns or name in sink.columns
            if not sink.columns and name in after.lost - before.lost:
                yield effect("column", "warns", f"Sink {sink_name} will send no more values of {name}.", name)
            elif is_pushed and column.type and new_type and new_type != column.type:
                change = f"as {new_type.with_article}, not as {column.type.with_article}"
                yield effect("column", "warns", f"Sink {sink_name} will send {name} {change}.", name)


def _schema_of(schemas: SchemasById, dataset_id: str) -> PredictedSchema:
    return schemas.get(dataset_id.lower(), PredictedSchema())


def _type_of(schemas: SchemasById, dataset_id: str, name: str) -> ColumnType | None:
    column = _schema_of(schemas, dataset_id).columns.get(name)
    return column.type if column else None


def _level_of(rule: CheckRule) -> EffectLevel:
    return "blocks" if rule.entry.severity == "error" else "warns"
