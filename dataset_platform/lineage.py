"""Column-level lineage: which input columns each column of a derived dataset is made from.

Privacy tags, erasure, delete propagation and Dagster all rely on it. So a column whose origin is uncertain is left out,
and callers must then assume the worst.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dataset_platform.config.models.combine import CATEGORIES, SOURCES, UPDATED_AT, CombineSource
from dataset_platform.config.models.derived import QuerySource
from dataset_platform.config.models.masking import MaskedSource, MaskingRule
from dataset_platform.config.models.rest import RestSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.config.sql import DIALECT, parse_sql
from dataset_platform.schema.columns import BATCH, Columns
from dataset_platform.schema.names import loose_name
from dataset_platform.store.snapshot import table_to_read

if TYPE_CHECKING:  # sqlglot is slow to import, so each function imports it
    from sqlglot import exp
    from sqlglot.lineage import Node

InputSchemas = Mapping[str, list[str]]
"""The column names of each input, by its dataset id."""
InputColumn = tuple[str, str]
"""A dataset's id and the name of one of its columns."""


@dataclass(frozen=True)
class ColumnOrigin:
    """The input columns that one column is made from."""

    columns: frozenset[InputColumn]
    is_copy: bool
    """Whether each value is taken from one of them unchanged."""


def column_lineage(dataset: DatasetSpec, columns: Columns) -> dict[str, ColumnOrigin]:
    """The origin of those of the table's columns for which it is known. Python functions are not analyzed."""
    origins_by_header: dict[str, list[ColumnOrigin]] = defaultdict(list)
    for header, origin in _dataset_origins(dataset):
        origins_by_header[loose_name(header)].append(origin)

    is_pulled = isinstance(dataset.config.source, RestSource)  # a child's other columns come from its API
    own_columns = columns.keys() if is_pulled else columns.keys() & dataset.config.source.add_columns
    lineage = dict.fromkeys(own_columns, ColumnOrigin(frozenset(), is_copy=False))
    for name, column in columns.items():
        origins = origins_by_header.get(loose_name(column.header or ""))
        if not origins:
            continue
        declared = dataset.config.columns.get(name)
        is_prepared = bool(declared and declared.prepare)
        lineage[name] = ColumnOrigin(
            columns=frozenset().union(*(origin.columns for origin in origins)),
            is_copy=len(origins) == 1 and origins[0].is_copy and not is_prepared,
        )
    return lineage


def result_origins(source: QuerySource | CombineSource, schemas: InputSchemas) -> Iterator[tuple[str, ColumnOrigin]]:
    """Each header of the source's result with its origin, before the load maps headers to columns."""
    if isinstance(source, QuerySource):
        return _query_origins(source.sql, schemas)
    return _combine_origins(source, schemas)


def _dataset_origins(dataset: DatasetSpec) -> Iterator[tuple[str, ColumnOrigin]]:
    source = dataset.config.source
    schemas = {upstream.id: list(table_to_read(upstream).columns) for upstream in dataset.inputs}
    if isinstance(source, QuerySource | CombineSource):
        yield from result_origins(source, schemas)
    elif isinstance(source, MaskedSource):
        yield from _masked_origins(dataset.project.masking_rule(source.rule), schemas)
    elif isinstance(source, RestSource) and schemas:
        yield from _parent_origins(source, schemas)


def _parent_origins(source: RestSource, schemas: InputSchemas) -> Iterator[tuple[str, ColumnOrigin]]:
    ((dataset_id, names),) = schemas.items()
    for field, header in source.parent_headers.items():
        column, _, inner_field = field.partition(".")
        columns = frozenset((dataset_id, name) for name in names if loose_name(name) == loose_name(column))
        yield header, ColumnOrigin(columns, is_copy=len(columns) == 1 and not inner_field)


def _query_origins(sql: str, schemas: InputSchemas) -> Iterator[tuple[str, ColumnOrigin]]:
    for header, tree in _lineage_trees(sql, schemas):
        if origin := _origin_of_tree(tree, schemas):
            yield header, origin


def _lineage_trees(sql: str, schemas: InputSchemas) -> list[tuple[str, "Node"]]:
    """sqlglot's lineage tree for each header. Empty for a query that sqlglot cannot trace, or would trace wrongly."""
    from sqlglot import exp
    from sqlglot.errors import SqlglotError
    from sqlglot.lineage import to_node
    from sqlglot.optimizer import build_scope, qualify
    from sqlglot.schema import MappingSchema

    tables: dict[str, object] = {
        dataset_id: dict.fromkeys(names or [BATCH], "unknown") for dataset_id, names in schemas.items()
    }
    schema = MappingSchema(tables, dialect=DIALECT)
    try:
        query = qualify.qualify(
            parse_sql(sql), dialect=DIALECT, schema=schema, validate_qualify_columns=False, identify=False
        )
        scope = build_scope(query)
        has_union_by_name = any(union.args.get("by_name") for union in query.find_all(exp.SetOperation))
        if not scope or not isinstance(query, exp.Query) or has_union_by_name or query.find(exp.Pivot):
            return []
        return [
            (select.alias_or_name, to_node(position, scope, DIALECT, schema=schema, trim_selects=False))
            for position, select in enumerate(query.selects)
        ]
    except (SqlglotError, ValueError, IndexError, KeyError, RecursionError):
        return []


def _origin_of_tree(tree: "Node", schemas: InputSchemas) -> ColumnOrigin | None:
    """The tree's leaves are input columns, and its other nodes expressions. None if any of them cannot be traced."""
    from sqlglot import exp

    dataset_ids = {dataset_id.lower(): dataset_id for dataset_id in schemas}
    columns = set()
    is_copy = True
    for node in tree.walk():
        if isinstance(node.expression, exp.Table):
            dataset_id = dataset_ids.get(node.expression.name.lower(), "")
            name = exp.to_column(node.name).name
            if name in schemas.get(dataset_id, ()):
                columns.add((dataset_id, name))
            elif name != BATCH:
                return None
        else:
            expression = node.expression.unalias()
            if _is_opaque(expression):
                return None
            is_copy = is_copy and isinstance(expression, exp.Column)
    return ColumnOrigin(frozenset(columns), is_copy=is_copy and bool(columns))


def _is_opaque(expression: "exp.Expr") -> bool:
    """Whether it may read columns that it does not name, as COLUMNS(…), #1, * and a whole row do."""
    from sqlglot import exp

    return (
        isinstance(expression, exp.Placeholder)
        or expression.find(exp.Columns, exp.TableColumn, exp.PositionalColumn) is not None
        or any(isinstance(dot.this, exp.Identifier) for dot in expression.find_all(exp.Dot))
        or expression.is_star
    )


def _masked_origins(rule: MaskingRule, schemas: InputSchemas) -> Iterator[tuple[str, ColumnOrigin]]:
    """Tags are not known here, so a column that any tag might have masked does not count as a copy."""
    ((dataset_id, names),) = schemas.items()
    for name in names:
        column_mask = rule.columns.get(name)
        masks = [column_mask] if column_mask else list(rule.tags.values())
        columns = {(dataset_id, name)}
        if column_mask and column_mask.by and column_mask.by in names:
            columns.add((dataset_id, column_mask.by))
        yield name, ColumnOrigin(frozenset(columns), is_copy=all(mask.method == "keep" for mask in masks))


def _combine_origins(source: CombineSource, schemas: InputSchemas) -> Iterator[tuple[str, ColumnOrigin]]:
    from sqlglot import exp

    dataset_ids = {dataset_id.lower(): dataset_id for dataset_id in schemas}
    origins: dict[str, set[InputColumn]] = {SOURCES: set(), CATEGORIES: set()}
    prepared = set()
    for input_name, combine_input in source.datasets.items():
        dataset_id = dataset_ids[input_name.lower()]
        mapping = {name: column.from_ or name for name, column in combine_input.columns.items()}
        if not mapping:
            mapping = {name: name for name in schemas[dataset_id]}
        if combine_input.updated_at:
            mapping[UPDATED_AT] = combine_input.updated_at
        for name, input_column in mapping.items():
            origins.setdefault(name, set()).add((dataset_id, input_column))
        prepared |= {name for name, column in combine_input.columns.items() if column.prepare}
    copies = {name for name, columns in origins.items() if columns} - prepared

    for input_name, aggregate in source.aggregates.items():
        for name, measure in aggregate.columns.items():
            origins[name] = {(dataset_ids[input_name.lower()], measure.of)} if measure.of else set()

    expressions = {name: [sql] for name, sql in source.computed.items()}
    expressions |= {name: [item.when for item in items] for name, items in source.scores.items()}
    for name, sqls in expressions.items():
        used_names = {column.parts[0].name.lower() for sql in sqls for column in parse_sql(sql).find_all(exp.Column)}
        origins[name] = {input_column for used in used_names for input_column in origins.get(used, ())}
        copies.discard(name)

    for name, columns in origins.items():
        yield name, ColumnOrigin(frozenset(columns), is_copy=name in copies)
