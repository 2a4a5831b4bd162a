"""Carries changed columns and types through everything that depends on them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from dataset_platform.config.dataset import DatasetConfig
from dataset_platform.config.project import DatasetSpec
from dataset_platform.planning.column_uses import broken_column_uses
from dataset_platform.planning.derived_shapes import SchemaPrediction, predict_derived_schema
from dataset_platform.planning.plan import Effect, EffectLevel, effect
from dataset_platform.planning.shapes import PredictedSchema, predict_loaded_schema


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
