"""Runs a query or a combination over empty tables of given shapes, to learn its columns or why it fails.

What a derived dataset's columns will be, given those of its inputs, and whether it can still run.
"""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.qualify import qualify

from dataset_platform.config.models.combine import CombineSource
from dataset_platform.config.models.derived import DerivedInput, QuerySource
from dataset_platform.config.models.masking import MaskedSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.config.sql import DIALECT, parse_sql
from dataset_platform.conform.mapping import map_headers
from dataset_platform.db.duckdb_sandbox import open_sandbox, storable_relation
from dataset_platform.errors import Rejected, SourceError
from dataset_platform.lineage import result_origins
from dataset_platform.planning.column_references import column_references
from dataset_platform.planning.predicted_schema import PredictedSchema, with_declared_columns
from dataset_platform.readers.parquet import polars_compatible_schema
from dataset_platform.schema.columns import BATCH, Column, Columns
from dataset_platform.schema.dtypes import column_type_of
from dataset_platform.schema.types import UNKNOWN, ColumnType
from dataset_platform.sources.derived.combine.statement import compute
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.query import mentions_batch_column
from dataset_platform.sources.derived.result import DerivedResult
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.snapshot import Snapshot

ResultColumns = dict[str, ColumnType | None]


def bind_result_columns(
    dataset: DatasetSpec, source: QuerySource | CombineSource, shapes: Mapping[str, PredictedSchema]
) -> ResultColumns:
    """Raises SourceError as a run would. `shapes` are by the inputs' ids in lower case."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        inputs = [
            InputTable(each, Snapshot(StoragePath.local(scratch / "no_table")), DerivedInput())
            for each in dataset.inputs
        ]
        for table in inputs:
            table.columns = shapes[table.id.lower()].columns
        if isinstance(source, QuerySource):
            dtypes = _of_query(dataset, source, inputs, scratch)
        else:
            result = DerivedResult(source.type, "", scratch, lambda _: None)
            compute(dataset, source, inputs, scratch, result)
            dtypes = list(zip(result.headers, result.dtypes, strict=True))
    guessed = _guessed_types(source, shapes, [header for header, _ in dtypes])
    return {header: None if header in guessed else _type_of(dtype) for header, dtype in dtypes}


def result_column_names(
    source: QuerySource | CombineSource, shapes: Mapping[str, PredictedSchema]
) -> ResultColumns | None:
    """For a query that DuckDB cannot bind while some types are unknown. None if even the names cannot be told."""
    if not isinstance(source, QuerySource):
        return None
    tables: dict[str, object] = {
        name: dict.fromkeys(shape.columns or [BATCH], "unknown") for name, shape in shapes.items()
    }
    try:
        query = qualify(parse_sql(source.sql), dialect=DIALECT, schema=tables, validate_qualify_columns=False)
    except (SqlglotError, ValueError, IndexError, KeyError, RecursionError):
        return None
    if not isinstance(query, exp.Query) or query.is_star or query.find(exp.Columns, exp.Pivot):
        return None
    names = query.named_selects
    by_name = any(union.args.get("by_name") for union in query.find_all(exp.SetOperation))
    return None if by_name or any(name.startswith("_col_") for name in names) else dict.fromkeys(names)


def _of_query(
    dataset: DatasetSpec, source: QuerySource, inputs: list[InputTable], scratch: Path
) -> list[tuple[str, pl.DataType]]:
    with open_sandbox(scratch, dataset.timezone, "The query") as database:
        for table in inputs:
            table.create_view(database, table.id, with_batch=mentions_batch_column(source.sql))
        schema = storable_relation(database, source.sql).limit(0).to_arrow_table().schema
    return list(zip(schema.names, pl.DataFrame(polars_compatible_schema(schema).empty_table()).dtypes, strict=True))


def _guessed_types(
    source: QuerySource | CombineSource, shapes: Mapping[str, PredictedSchema], headers: list[str]
) -> set[str]:
    """DuckDB gives a type even to what it computes from a column that has none."""
    untyped = {(table, name) for table, shape in shapes.items() for name, c in shape.columns.items() if not c.type}
    if not untyped:
        return set()
    origins = list(result_origins(source, {table: list(shape.columns) for table, shape in shapes.items()}))
    certain = {header.lower() for header, origin in origins if not origin.columns & untyped}
    return {header for header in headers if header.lower() not in certain}


def _type_of(dtype: pl.DataType) -> ColumnType | None:
    try:
        column_type = column_type_of(dtype)
    except ValueError:
        return None
    return None if column_type == UNKNOWN else column_type


InputSchemas = Mapping[str, PredictedSchema]
"""By the inputs' ids in lower case."""
_OTHERS = "unknown_columns_"
"""Stands for the columns that an input may have besides the known ones. No real column's name ends in _."""


@dataclass(frozen=True)
class SchemaPrediction:
    schema: PredictedSchema
    failure: str | None = None
    """Why its next run fails. No row was read, so it holds no value."""
    reads_unfilled: tuple[str, ...] = ()
    """The columns that it names and that will get no more values, each as dataset.column."""


def predict_derived_schema(
    dataset: DatasetSpec, before: PredictedSchema, inputs_before: InputSchemas, inputs: InputSchemas
) -> SchemaPrediction:
    """A failure is told only if it is certain. Where a plan cannot know, the shape is left open."""
    source = dataset.config.source
    if isinstance(source, MaskedSource):
        return SchemaPrediction(_of_masking(dataset, source, before, inputs[source.dataset.lower()]))
    if not isinstance(source, QuerySource | CombineSource):
        return SchemaPrediction(PredictedSchema(with_declared_columns(before.columns, dataset.config)))
    assumed = _with_mentions(source, inputs)
    headers: ResultColumns | None
    try:
        headers = bind_result_columns(dataset, source, assumed)
    except SourceError as error:
        if lost := _lost_mentions(source, inputs):
            return SchemaPrediction(PredictedSchema(), f"It names {', '.join(lost)}, which will be gone.")
        if _is_certain(dataset, source, inputs_before, inputs):
            return SchemaPrediction(PredictedSchema(), error.reason)
        headers = result_column_names(source, assumed)
    if headers is None:
        return SchemaPrediction(PredictedSchema(with_declared_columns({}, dataset.config)))
    filled = {name: replace(shape.without_unfilled(), removed=shape.unfilled) for name, shape in inputs.items()}
    reads_unfilled = tuple(_lost_mentions(source, filled))
    shape = _of_result(dataset, source, headers, before, inputs)
    return SchemaPrediction(shape, reads_unfilled=reads_unfilled)


def _with_mentions(source: QuerySource | CombineSource, inputs: InputSchemas) -> dict[str, PredictedSchema]:
    """An input whose columns are not all known is taken to have those that are asked of it."""
    shapes = {name: shape if shape.is_complete else shape.with_columns([_OTHERS]) for name, shape in inputs.items()}
    mentions = sorted(column_references(source), key=lambda mention: (not mention.is_in_each, len(mention.inputs)))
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


def _lost_mentions(source: QuerySource | CombineSource, inputs: InputSchemas) -> list[str]:
    """The removed columns that it names, unless another input has one of that name."""
    lost = []
    for mention in column_references(source):
        if mention.is_in_each or not any(mention.name in inputs[name].columns for name in mention.inputs):
            lost += [f"{name}.{mention.name}" for name in mention.inputs if mention.name in inputs[name].removed]
    return sorted(set(lost))


def _is_certain(
    dataset: DatasetSpec, source: QuerySource | CombineSource, inputs_before: InputSchemas, inputs: InputSchemas
) -> bool:
    """DuckDB also refuses sound SQL over a column of unknown type, so a failure needs a cause that the plan sees."""
    types = [column.type for shape in inputs.values() for column in shape.columns.values()]
    if all(shape.is_complete for shape in inputs.values()) and all(types):
        return True
    with_any_column = {name: PredictedSchema(shape.columns) for name, shape in inputs.items()}
    for control in (inputs_before, with_any_column):
        try:
            bind_result_columns(dataset, source, _with_mentions(source, control))
        except SourceError:
            continue
        return control is with_any_column or not _lose_types(inputs_before, inputs)
    return False


def _lose_types(inputs_before: InputSchemas, inputs: InputSchemas) -> bool:
    """Whether a column's type was known before the change, and is not known after it."""
    return any(
        column.type and not (inputs[table].columns.get(name) or Column(name)).type
        for table, shape in inputs_before.items()
        for name, column in shape.columns.items()
        if name in inputs[table].columns or not inputs[table].is_complete
    )


def _of_result(
    dataset: DatasetSpec,
    source: QuerySource | CombineSource,
    headers: ResultColumns,
    before: PredictedSchema,
    inputs: InputSchemas,
) -> PredictedSchema:
    passed_on = _inputs_passed_on(source)
    is_complete = all(inputs[name].is_complete for name in passed_on)
    headers = {header: column_type for header, column_type in headers.items() if not header.startswith(_OTHERS)}
    unfilled = {name for table in passed_on for name in inputs[table].unfilled}
    unfilled -= {name for table in passed_on for name in inputs[table].without_unfilled().columns}
    if is_complete:
        return _stored_as(dataset, headers, before, PredictedSchema(is_complete=True, unfilled=frozenset(unfilled)))
    assumed = {name for shape in _with_mentions(source, inputs).values() for name in shape.columns}
    assumed -= {name for shape in inputs.values() for name in shape.columns}
    removed = _left_out_of_star(source) | (set() if before.is_complete else set(before.columns))
    if len(passed_on) == 1:
        removed |= inputs[passed_on[0]].removed
    own = {header: column_type for header, column_type in headers.items() if header not in assumed}
    result = PredictedSchema(removed=frozenset(removed - headers.keys()), unfilled=frozenset(unfilled))
    return _stored_as(dataset, own, before, result)


def _inputs_passed_on(source: QuerySource | CombineSource) -> list[str]:
    """Those whose columns may reach the result without being named."""
    if isinstance(source, CombineSource):
        return [name.lower() for name, part in source.datasets.items() if not part.columns]
    query = parse_sql(source.sql)
    is_named = isinstance(query, exp.Query) and not query.is_star and not query.find(exp.Columns)
    return [] if is_named else list(source.selections)


def _left_out_of_star(source: QuerySource | CombineSource) -> set[str]:
    if not isinstance(source, QuerySource):
        return set()
    stars = parse_sql(source.sql).find_all(exp.Star)
    clauses = [each for star in stars for key in ("except_", "rename") for each in star.args.get(key) or ()]
    return {each.unalias().name.lower() for each in clauses}


def _of_masking(
    dataset: DatasetSpec, source: MaskedSource, before: PredictedSchema, original: PredictedSchema
) -> PredictedSchema:
    """A mask may change a column's type, so a masked column keeps the one that it has now."""
    rule = dataset.project.masking_rule(source.rule)
    headers: ResultColumns = {}
    for name, column in original.with_columns(() if original.is_complete else rule.include_columns).columns.items():
        if name not in rule.exclude_columns and name in (rule.include_columns or [name]):
            may_be_masked = name in rule.columns or bool(rule.tags)
            headers[name] = before.columns.get(name, Column(name)).type if may_be_masked else column.type
    is_complete = original.is_complete or bool(rule.include_columns)
    result = PredictedSchema({}, is_complete, original.removed.union(rule.exclude_columns), original.unfilled)
    return _stored_as(dataset, headers, before, result)


def _stored_as(
    dataset: DatasetSpec, headers: ResultColumns, before: PredictedSchema, result: PredictedSchema
) -> PredictedSchema:
    """The table that a load makes of a result with these headers. `result` has what else is known of it."""
    config = dataset.config
    try:
        names = map_headers(list(headers), config, {}, {})
    except Rejected:
        return PredictedSchema()
    filled: Columns = {
        name: Column(name, headers[header], header)
        for header, name in zip(headers, names, strict=True)
        if config.load.extra_columns == "add" or name in config.columns
    }
    keeps_old_rows = config.mode != "replace" and config.is_full_extract
    columns = with_declared_columns(filled, config)
    if keeps_old_rows:
        columns |= with_declared_columns(
            {name: c for name, c in before.columns.items() if c.type or name not in filled}, config
        )
    missing = result.removed | (before.columns.keys() if result.is_complete else set())
    missing -= {*filled, *config.generated_columns}
    was_filled = {name for name, column in before.columns.items() if column.header}
    unfilled = (result.unfilled & filled.keys()) | (missing & columns.keys() & was_filled)
    return replace(result, columns=columns, removed=frozenset(missing - columns.keys()), unfilled=frozenset(unfilled))
