"""What a derived dataset's columns will be, given those of its inputs, and whether it can still run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sqlglot import exp

from dataset_platform.config.combine import CombineSource
from dataset_platform.config.derived import QuerySource
from dataset_platform.config.masking import MaskedSource
from dataset_platform.config.project import Declaration
from dataset_platform.config.sql_text import parse
from dataset_platform.conform.mapping import map_headers
from dataset_platform.errors import Rejected, SourceError
from dataset_platform.planning.binding import Headers, bind, headers_by_name
from dataset_platform.planning.mentions import mentions_of
from dataset_platform.planning.shapes import Shape, with_declared
from dataset_platform.schema.columns import BATCH, Column, Columns

Shapes = Mapping[str, Shape]
"""By the inputs' ids in lower case."""
_OTHERS = "unknown_columns_"
"""Stands for the columns that an input may have besides the known ones. No real column's name ends in _."""


@dataclass(frozen=True)
class Prediction:
    shape: Shape
    failure: str | None = None
    """Why its next run fails. No row was read, so it holds no value."""
    reads_unfilled: tuple[str, ...] = ()
    """The columns that it names and that will get no more values, each as dataset.column."""


def predict(dataset: Declaration, before: Shape, inputs_before: Shapes, inputs: Shapes) -> Prediction:
    """A failure is told only if it is certain. Where a plan cannot know, the shape is left open."""
    source = dataset.config.source
    if isinstance(source, MaskedSource):
        return Prediction(_of_masking(dataset, source, before, inputs[source.dataset.lower()]))
    if not isinstance(source, QuerySource | CombineSource):
        return Prediction(Shape(with_declared(before.columns, dataset.config)))
    assumed = _with_mentions(source, inputs)
    headers: Headers | None
    try:
        headers = bind(dataset, source, assumed)
    except SourceError as error:
        if lost := _lost_mentions(source, inputs):
            return Prediction(Shape(), f"It names {', '.join(lost)}, which will be gone.")
        if _is_certain(dataset, source, inputs_before, inputs):
            return Prediction(Shape(), error.reason)
        headers = headers_by_name(source, assumed)
    if headers is None:
        return Prediction(Shape(with_declared({}, dataset.config)))
    filled = {name: replace(shape.without_unfilled(), removed=shape.unfilled) for name, shape in inputs.items()}
    reads_unfilled = tuple(_lost_mentions(source, filled))
    shape = _of_result(dataset, source, headers, before, inputs)
    return Prediction(shape, reads_unfilled=reads_unfilled)


def _with_mentions(source: QuerySource | CombineSource, inputs: Shapes) -> dict[str, Shape]:
    """An input whose columns are not all known is taken to have those that are asked of it."""
    shapes = {name: shape if shape.is_complete else shape.with_columns([_OTHERS]) for name, shape in inputs.items()}
    mentions = sorted(mentions_of(source), key=lambda mention: (not mention.is_in_each, len(mention.inputs)))
    for mention in mentions:
        owners = [
            name for name in mention.inputs if not shapes[name].is_complete and mention.name not in shapes[name].removed
        ]
        if not mention.is_in_each:
            is_known = any(mention.name in {*shapes[name].columns, *shapes[name].removed} for name in mention.inputs)
            owners = [] if is_known else owners[:1]
        for name in owners if mention.name != BATCH else ():
            shapes[name] = shapes[name].with_columns([mention.name])
    return shapes


def _lost_mentions(source: QuerySource | CombineSource, inputs: Shapes) -> list[str]:
    """The removed columns that it names, unless another input has one of that name."""
    lost = []
    for mention in mentions_of(source):
        if mention.is_in_each or not any(mention.name in inputs[name].columns for name in mention.inputs):
            lost += [f"{name}.{mention.name}" for name in mention.inputs if mention.name in inputs[name].removed]
    return sorted(set(lost))


def _is_certain(
    dataset: Declaration, source: QuerySource | CombineSource, inputs_before: Shapes, inputs: Shapes
) -> bool:
    """DuckDB also refuses sound SQL over a column of unknown type, so a failure needs a cause that the plan sees."""
    types = [column.type for shape in inputs.values() for column in shape.columns.values()]
    if all(shape.is_complete for shape in inputs.values()) and all(types):
        return True
    with_any_column = {name: Shape(shape.columns) for name, shape in inputs.items()}
    for control in (inputs_before, with_any_column):
        try:
            bind(dataset, source, _with_mentions(source, control))
        except SourceError:
            continue
        return control is with_any_column or not _lose_types(inputs_before, inputs)
    return False


def _lose_types(inputs_before: Shapes, inputs: Shapes) -> bool:
    """Whether a column's type was known before the change, and is not known after it."""
    return any(
        column.type and not (inputs[table].columns.get(name) or Column(name)).type
        for table, shape in inputs_before.items()
        for name, column in shape.columns.items()
        if name in inputs[table].columns or not inputs[table].is_complete
    )


def _of_result(
    dataset: Declaration, source: QuerySource | CombineSource, headers: Headers, before: Shape, inputs: Shapes
) -> Shape:
    passed_on = _inputs_passed_on(source)
    is_complete = all(inputs[name].is_complete for name in passed_on)
    headers = {header: column_type for header, column_type in headers.items() if not header.startswith(_OTHERS)}
    unfilled = {name for table in passed_on for name in inputs[table].unfilled}
    unfilled -= {name for table in passed_on for name in inputs[table].without_unfilled().columns}
    if is_complete:
        return _stored_as(dataset, headers, before, Shape(is_complete=True, unfilled=frozenset(unfilled)))
    assumed = {name for shape in _with_mentions(source, inputs).values() for name in shape.columns}
    assumed -= {name for shape in inputs.values() for name in shape.columns}
    removed = _left_out_of_star(source) | (set() if before.is_complete else set(before.columns))
    if len(passed_on) == 1:
        removed |= inputs[passed_on[0]].removed
    own = {header: column_type for header, column_type in headers.items() if header not in assumed}
    result = Shape(removed=frozenset(removed - headers.keys()), unfilled=frozenset(unfilled))
    return _stored_as(dataset, own, before, result)


def _inputs_passed_on(source: QuerySource | CombineSource) -> list[str]:
    """Those whose columns may reach the result without being named."""
    if isinstance(source, CombineSource):
        return [name.lower() for name, part in source.datasets.items() if not part.columns]
    query = parse(source.sql)
    is_named = isinstance(query, exp.Query) and not query.is_star and not query.find(exp.Columns)
    return [] if is_named else list(source.selections)


def _left_out_of_star(source: QuerySource | CombineSource) -> set[str]:
    if not isinstance(source, QuerySource):
        return set()
    stars = parse(source.sql).find_all(exp.Star)
    clauses = [each for star in stars for key in ("except_", "rename") for each in star.args.get(key) or ()]
    return {each.unalias().name.lower() for each in clauses}


def _of_masking(dataset: Declaration, source: MaskedSource, before: Shape, original: Shape) -> Shape:
    """A mask may change a column's type, so a masked column keeps the one that it has now."""
    rule = dataset.project.masking_rule(source.rule)
    headers: Headers = {}
    for name, column in original.with_columns(() if original.is_complete else rule.include_columns).columns.items():
        if name not in rule.exclude_columns and name in (rule.include_columns or [name]):
            may_be_masked = name in rule.columns or bool(rule.tags)
            headers[name] = before.columns.get(name, Column(name)).type if may_be_masked else column.type
    is_complete = original.is_complete or bool(rule.include_columns)
    result = Shape({}, is_complete, original.removed.union(rule.exclude_columns), original.unfilled)
    return _stored_as(dataset, headers, before, result)


def _stored_as(dataset: Declaration, headers: Headers, before: Shape, result: Shape) -> Shape:
    """The table that a load makes of a result with these headers. `result` has what else is known of it."""
    config = dataset.config
    try:
        names = map_headers(list(headers), config, {}, {})
    except Rejected:
        return Shape()
    filled: Columns = {
        name: Column(name, headers[header], header)
        for header, name in zip(headers, names, strict=True)
        if config.load.extra_columns == "add" or name in config.columns
    }
    keeps_old_rows = config.mode != "replace" and config.delivers_whole_source
    columns = with_declared(filled, config)
    if keeps_old_rows:
        columns |= with_declared(
            {name: c for name, c in before.columns.items() if c.type or name not in filled}, config
        )
    missing = result.removed | (before.columns.keys() if result.is_complete else set())
    missing -= {*filled, *config.stamped_columns}
    was_filled = {name for name, column in before.columns.items() if column.header}
    unfilled = (result.unfilled & filled.keys()) | (missing & columns.keys() & was_filled)
    return replace(result, columns=columns, removed=frozenset(missing - columns.keys()), unfilled=frozenset(unfilled))
