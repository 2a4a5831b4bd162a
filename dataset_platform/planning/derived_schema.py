"""Predicts a derived dataset's schema from those of its inputs, and whether it can still run.

A query or a combination is bound: DuckDB runs it over empty tables, which gives its columns or its error. A failure is
reported only if it is certain. Where a plan cannot know, the schema is left incomplete.
"""

import tempfile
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
from dataset_platform.planning.predicted_schema import PredictedSchema, SchemasById, with_declared_columns
from dataset_platform.readers.arrow_types import polars_compatible_schema
from dataset_platform.schema.columns import BATCH, Column, Columns
from dataset_platform.schema.dtypes import column_type_of
from dataset_platform.schema.types import UNKNOWN, ColumnType
from dataset_platform.sources.derived.combine.statement import compute
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.query import mentions_batch_column
from dataset_platform.sources.derived.result import DerivedResult
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.snapshot import Snapshot

_BindableSource = QuerySource | CombineSource
_ResultColumns = dict[str, ColumnType | None]
"""The headers of a result, each with its type if that is known."""
_UNKNOWN_COLUMNS = "unknown_columns_"
"""A placeholder for the columns that an input may have besides the known ones. No real column's name ends in _."""


@dataclass(frozen=True)
class PredictedRun:
    """The next run of a derived dataset: the schema that it leaves, and what will go wrong in it."""

    schema: PredictedSchema
    failure: str | None = None
    """Why its next run fails. No row was read, so the text holds no value."""
    reads_unfilled: tuple[str, ...] = ()
    """The input columns that it reads and that will be null in new rows, each as DATASET.COLUMN."""


def predict_derived_run(
    dataset: DatasetSpec, before: PredictedSchema, inputs_before: SchemasById, inputs: SchemasById
) -> PredictedRun:
    """`before` and `inputs_before` are the current schemas. `inputs` are the inputs' schemas after the change."""
    source = dataset.config.source
    if isinstance(source, MaskedSource):
        return PredictedRun(_masked_schema(dataset, source, before, inputs[source.dataset.lower()]))
    if not isinstance(source, _BindableSource):  # Python is not run, and is assumed to keep its columns
        return PredictedRun(PredictedSchema(with_declared_columns(before.columns, dataset.config)))

    assumed_inputs = _with_referenced_columns(source, inputs)
    result: _ResultColumns | None
    try:
        result = _bind(dataset, source, assumed_inputs)
    except SourceError as error:
        if removed := _references_to_removed(source, inputs):
            return PredictedRun(PredictedSchema(), f"It names {', '.join(removed)}, which will be gone.")
        if _is_certain_failure(dataset, source, inputs_before, inputs):
            return PredictedRun(PredictedSchema(), error.reason)
        result = _result_names(source, assumed_inputs)
    if result is None:
        return PredictedRun(PredictedSchema(with_declared_columns({}, dataset.config)))

    # The references to unfilled columns are those that would break if these columns were removed.
    unfilled_as_removed = {
        name: replace(schema.without_unfilled(), removed=schema.unfilled) for name, schema in inputs.items()
    }
    return PredictedRun(
        _result_schema(dataset, source, result, before, inputs),
        reads_unfilled=tuple(_references_to_removed(source, unfilled_as_removed)),
    )


# The inputs


def _with_referenced_columns(source: _BindableSource, inputs: SchemasById) -> dict[str, PredictedSchema]:
    """Assumes that an input with an incomplete schema has the columns that the source reads from it."""
    schemas = {
        name: schema if schema.is_complete else schema.with_columns([_UNKNOWN_COLUMNS])
        for name, schema in inputs.items()
    }
    # The most specific references go first, so that an unqualified name finds a column that they have placed.
    references = sorted(column_references(source), key=lambda item: (not item.may_be_in_all, len(item.inputs)))
    for reference in references:
        column = reference.name
        if column == BATCH:
            continue
        owners = [
            name for name in reference.inputs if not schemas[name].is_complete and column not in schemas[name].removed
        ]
        if not reference.may_be_in_all:
            is_placed = any(column in {*schemas[name].columns, *schemas[name].removed} for name in reference.inputs)
            owners = [] if is_placed else owners[:1]
        for name in owners:
            schemas[name] = schemas[name].with_columns([column])
    return schemas


def _references_to_removed(source: _BindableSource, inputs: SchemasById) -> list[str]:
    """The removed columns that the source reads, as DATASET.COLUMN, unless another input provides that name."""
    removed = set[str]()
    for reference in column_references(source):
        column = reference.name
        if reference.may_be_in_all or not any(column in inputs[name].columns for name in reference.inputs):
            removed |= {f"{name}.{column}" for name in reference.inputs if column in inputs[name].removed}
    return sorted(removed)


def _is_certain_failure(
    dataset: DatasetSpec, source: _BindableSource, inputs_before: SchemasById, inputs: SchemasById
) -> bool:
    """DuckDB also refuses valid SQL over a column of unknown type, so a failure counts only if its cause is visible."""
    has_all_types = all(column.type for schema in inputs.values() for column in schema.columns.values())
    if has_all_types and all(schema.is_complete for schema in inputs.values()):
        return True
    if _can_bind(dataset, source, inputs_before):  # the change is the cause, unless it only made a type unknown
        return not _loses_a_type(inputs_before, inputs)
    allowing_any_column = {name: PredictedSchema(schema.columns) for name, schema in inputs.items()}
    return _can_bind(dataset, source, allowing_any_column)  # then a missing column is the cause


def _loses_a_type(inputs_before: SchemasById, inputs: SchemasById) -> bool:
    """Whether a column's type was known before the change, and is unknown after it."""
    for dataset_id, old_schema in inputs_before.items():
        new_schema = inputs[dataset_id]
        for name, old_column in old_schema.columns.items():
            new_column = new_schema.columns.get(name)
            is_unknown = not new_column.type if new_column else not new_schema.is_complete
            if old_column.type and is_unknown:
                return True
    return False


# Binding


def _can_bind(dataset: DatasetSpec, source: _BindableSource, inputs: SchemasById) -> bool:
    try:
        _bind(dataset, source, _with_referenced_columns(source, inputs))
    except SourceError:
        return False
    return True


def _bind(dataset: DatasetSpec, source: _BindableSource, inputs: SchemasById) -> _ResultColumns:
    """Runs the source over empty tables. Raises SourceError as a real run would."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        no_table = Snapshot(StoragePath.local(scratch / "no_table"))
        tables = [InputTable(upstream, no_table, DerivedInput()) for upstream in dataset.inputs]
        for table in tables:
            table.columns = inputs[table.id.lower()].columns
        if isinstance(source, QuerySource):
            dtypes = _query_dtypes(dataset, source, tables, scratch)
        else:
            result = DerivedResult(source.type, "", scratch, lambda _: None)
            compute(dataset, source, tables, scratch, result)
            dtypes = list(zip(result.headers, result.dtypes, strict=True))
    guessed = _headers_with_guessed_types(source, inputs, [header for header, _ in dtypes])
    return {header: None if header in guessed else _known_type(dtype) for header, dtype in dtypes}


def _query_dtypes(
    dataset: DatasetSpec, source: QuerySource, tables: list[InputTable], scratch: Path
) -> list[tuple[str, pl.DataType]]:
    with open_sandbox(scratch, dataset.timezone, "The query", file=source.sql_file) as database:
        for table in tables:
            table.create_view(database, table.id, with_batch=mentions_batch_column(source.sql))
        schema = storable_relation(database, source.sql).limit(0).to_arrow_table().schema
    return list(zip(schema.names, pl.DataFrame(polars_compatible_schema(schema).empty_table()).dtypes, strict=True))


def _headers_with_guessed_types(source: _BindableSource, inputs: SchemasById, headers: list[str]) -> set[str]:
    """DuckDB gives a type even to what it computes from a column of unknown type. Lineage tells which those are."""
    untyped = {
        (dataset_id, name)
        for dataset_id, schema in inputs.items()
        for name, column in schema.columns.items()
        if not column.type
    }
    if not untyped:
        return set()
    origins = result_origins(source, {dataset_id: list(schema.columns) for dataset_id, schema in inputs.items()})
    certain = {header.lower() for header, origin in origins if not origin.columns & untyped}
    return {header for header in headers if header.lower() not in certain}


def _known_type(dtype: pl.DataType) -> ColumnType | None:
    try:
        column_type = column_type_of(dtype)
    except ValueError:
        return None
    return None if column_type == UNKNOWN else column_type


def _result_names(source: _BindableSource, inputs: SchemasById) -> _ResultColumns | None:
    """The result's headers without types, for a query that DuckDB cannot bind. None if even those are unknown."""
    if not isinstance(source, QuerySource):
        return None
    tables: dict[str, object] = {
        name: dict.fromkeys(schema.columns or [BATCH], "unknown") for name, schema in inputs.items()
    }
    try:
        query = qualify(parse_sql(source.sql), dialect=DIALECT, schema=tables, validate_qualify_columns=False)
    except (SqlglotError, ValueError, IndexError, KeyError, RecursionError):
        return None
    if not isinstance(query, exp.Query) or query.is_star or query.find(exp.Columns, exp.Pivot):
        return None
    has_union_by_name = any(union.args.get("by_name") for union in query.find_all(exp.SetOperation))
    has_unnamed_column = any(name.startswith("_col_") for name in query.named_selects)
    return None if has_union_by_name or has_unnamed_column else dict.fromkeys(query.named_selects)


# From a result to a table


def _result_schema(
    dataset: DatasetSpec, source: _BindableSource, result: _ResultColumns, before: PredictedSchema, inputs: SchemasById
) -> PredictedSchema:
    """The table's schema after a run. Where `*` passes an input through, what that input loses is lost here too."""
    result = {header: column_type for header, column_type in result.items() if not header.startswith(_UNKNOWN_COLUMNS)}
    passed_through = [inputs[name] for name in _inputs_passed_through(source)]
    unfilled = frozenset(name for schema in passed_through for name in schema.unfilled)
    unfilled -= {name for schema in passed_through for name in schema.without_unfilled().columns}
    if all(schema.is_complete for schema in passed_through):
        return _table_schema(dataset, result, before, PredictedSchema(is_complete=True, unfilled=unfilled))

    removed = _excluded_from_star(source)
    if not before.is_complete:
        removed |= before.columns.keys()
    if len(passed_through) == 1:
        removed |= passed_through[0].removed
    removed -= result.keys()
    assumed = {name for schema in _with_referenced_columns(source, inputs).values() for name in schema.columns}
    assumed -= {name for schema in inputs.values() for name in schema.columns}
    certain = {header: column_type for header, column_type in result.items() if header not in assumed}
    return _table_schema(dataset, certain, before, PredictedSchema(removed=frozenset(removed), unfilled=unfilled))


def _inputs_passed_through(source: _BindableSource) -> list[str]:
    """The inputs whose columns may reach the result without being named, as with `SELECT *`."""
    if isinstance(source, CombineSource):
        return [name.lower() for name, dataset in source.datasets.items() if not dataset.columns]
    query = parse_sql(source.sql)
    names_every_column = isinstance(query, exp.Query) and not query.is_star and not query.find(exp.Columns)
    return [] if names_every_column else list(source.selections)


def _excluded_from_star(source: _BindableSource) -> set[str]:
    """The columns in `* EXCLUDE (…)` and the old names in `* RENAME (…)`."""
    if not isinstance(source, QuerySource):
        return set()
    stars = parse_sql(source.sql).find_all(exp.Star)
    columns = [column for star in stars for clause in ("except_", "rename") for column in star.args.get(clause) or ()]
    return {column.unalias().name.lower() for column in columns}


def _masked_schema(
    dataset: DatasetSpec, source: MaskedSource, before: PredictedSchema, unmasked: PredictedSchema
) -> PredictedSchema:
    """A mask may change a column's type, so a column that may be masked is assumed to keep its current type."""
    rule = dataset.project.masking_rule(source.rule)
    candidates = unmasked if unmasked.is_complete else unmasked.with_columns(rule.include_columns)
    result: _ResultColumns = {}
    for name, column in candidates.columns.items():
        is_included = not rule.include_columns or name in rule.include_columns
        if is_included and name not in rule.exclude_columns:
            may_be_masked = name in rule.columns or bool(rule.tags)
            result[name] = before.columns.get(name, Column(name)).type if may_be_masked else column.type
    known = PredictedSchema(
        is_complete=unmasked.is_complete or bool(rule.include_columns),
        removed=unmasked.removed.union(rule.exclude_columns),
        unfilled=unmasked.unfilled,
    )
    return _table_schema(dataset, result, before, known)


def _table_schema(
    dataset: DatasetSpec, result: _ResultColumns, before: PredictedSchema, known: PredictedSchema
) -> PredictedSchema:
    """The table that a load makes of a result. `known` says whether the result is complete, and what it has lost."""
    config = dataset.config
    try:
        names = map_headers(list(result), config, {}, {})
    except Rejected:
        return PredictedSchema()
    filled: Columns = {
        name: Column(name, result[header], header)
        for header, name in zip(result, names, strict=True)
        if config.load.extra_columns == "add" or name in config.columns
    }
    columns = with_declared_columns(filled, config)
    if config.is_full_extract and not config.load_mode.replaces:  # old rows stay, and with them the old columns
        kept = {name: column for name, column in before.columns.items() if column.type or name not in filled}
        columns |= with_declared_columns(kept, config)

    missing = known.removed | (before.columns.keys() if known.is_complete else set())
    missing -= {*filled, *config.generated_columns}
    filled_before = {name for name, column in before.columns.items() if column.header}
    unfilled = (known.unfilled & filled.keys()) | (missing & columns.keys() & filled_before)
    return replace(known, columns=columns, removed=frozenset(missing - columns.keys()), unfilled=frozenset(unfilled))
