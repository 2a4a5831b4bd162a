"""Which columns of its inputs each column of a derived dataset is made from."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from dataset_platform.config.models.combine import CATEGORIES, SOURCES, UPDATED_AT, CombineSource
from dataset_platform.config.models.derived import QuerySource
from dataset_platform.config.models.masking import MaskedSource, MaskingRule
from dataset_platform.config.project import DatasetSpec
from dataset_platform.config.sql import DIALECT, parse_sql
from dataset_platform.schema.columns import BATCH, Columns
from dataset_platform.schema.names import loose_name
from dataset_platform.store.snapshot import Snapshot

Schemas = Mapping[str, list[str]]


@dataclass(frozen=True)
class ColumnOrigin:
    columns: frozenset[tuple[str, str]]
    """Each as a dataset's id and its column."""
    is_copy: bool
    """Whether every value is one of theirs, unchanged."""


def column_lineage(dataset: DatasetSpec, own: Columns) -> dict[str, ColumnOrigin]:
    """A column whose origin cannot be told, such as one of a Python function's, is left out."""
    source = dataset.config.source
    schemas = {each.id: list(Snapshot(each.table_folder).columns) for each in dataset.inputs}
    found: dict[str, list[ColumnOrigin]] = defaultdict(list)
    if isinstance(source, QuerySource | CombineSource):
        for header, origin in result_origins(source, schemas):
            found[loose_name(header)].append(origin)
    elif isinstance(source, MaskedSource):
        for header, origin in _of_masking(dataset.project.masking_rule(source.rule), schemas):
            found[loose_name(header)].append(origin)
    lineage = dict.fromkeys(own.keys() & source.add_columns, ColumnOrigin(frozenset(), False))
    for name, column in own.items():
        if namesakes := found.get(loose_name(column.header or "")):
            is_prepared = name in dataset.config.columns and bool(dataset.config.columns[name].prepare)
            columns = frozenset().union(*(origin.columns for origin in namesakes))
            lineage[name] = ColumnOrigin(columns, len(namesakes) == 1 and namesakes[0].is_copy and not is_prepared)
    return lineage


def result_origins(source: QuerySource | CombineSource, schemas: Schemas) -> Iterator[tuple[str, ColumnOrigin]]:
    """By the headers of its result. `schemas` has the names of each input's columns."""
    return _of_query(source.sql, schemas) if isinstance(source, QuerySource) else _of_combination(source, schemas)


def _of_query(sql: str, schemas: Schemas) -> Iterator[tuple[str, ColumnOrigin]]:
    from sqlglot import exp
    from sqlglot.errors import SqlglotError
    from sqlglot.lineage import to_node
    from sqlglot.optimizer import build_scope, qualify
    from sqlglot.schema import MappingSchema

    ids = {name.lower(): name for name in schemas}
    tables: dict[str, object] = {n: dict.fromkeys(columns or [BATCH], "unknown") for n, columns in schemas.items()}
    schema = MappingSchema(tables, dialect=DIALECT)
    try:
        query = qualify.qualify(
            parse_sql(sql), dialect=DIALECT, schema=schema, validate_qualify_columns=False, identify=False
        )
        by_name = any(union.args.get("by_name") for union in query.find_all(exp.SetOperation))
        if not (scope := build_scope(query)) or not isinstance(query, exp.Query) or by_name or query.find(exp.Pivot):
            return
        trees = [
            (each.alias_or_name, to_node(n, scope, DIALECT, schema=schema, trim_selects=False))
            for n, each in enumerate(query.selects)
        ]
    except (SqlglotError, ValueError, IndexError, KeyError, RecursionError):
        return
    for header, tree in trees:
        nodes = list(tree.walk())
        leaves = [
            (node.expression.name.lower(), exp.to_column(node.name).name)
            for node in nodes
            if isinstance(node.expression, exp.Table)
        ]
        columns = frozenset((ids[table], name) for table, name in leaves if name in schemas.get(ids.get(table, ""), ()))
        steps = [node.expression.unalias() for node in nodes if not isinstance(node.expression, exp.Table)]
        is_opaque = any(
            isinstance(step, exp.Placeholder)
            or step.find(exp.Columns, exp.TableColumn, exp.PositionalColumn)
            or any(isinstance(dot.this, exp.Identifier) for dot in step.find_all(exp.Dot))
            or step.is_star
            for step in steps
        )
        if not is_opaque and all(name == BATCH or (ids.get(table), name) in columns for table, name in leaves):
            yield header, ColumnOrigin(columns, bool(columns) and all(isinstance(step, exp.Column) for step in steps))


def _of_masking(rule: MaskingRule, schemas: Schemas) -> Iterator[tuple[str, ColumnOrigin]]:
    """A column that some tag might have masked does not count as a copy."""
    ((table, names),) = schemas.items()
    for name in names:
        masks = [rule.columns[name]] if name in rule.columns else list(rule.tags.values())
        by = rule.columns[name].by if name in rule.columns else None
        columns = frozenset((table, each) for each in names if each in (name, by))
        yield name, ColumnOrigin(columns, all(mask.method == "keep" for mask in masks))


def _of_combination(source: CombineSource, schemas: Schemas) -> Iterator[tuple[str, ColumnOrigin]]:
    from sqlglot import exp

    ids = {name.lower(): name for name in schemas}
    made: dict[str, set[tuple[str, str]]] = {SOURCES: set(), CATEGORIES: set()}
    for name, part in source.datasets.items():
        table = ids[name.lower()]
        mapped = {n: c.from_ or n for n, c in part.columns.items()} or {n: n for n in schemas[table]}
        for column, theirs in (mapped | ({UPDATED_AT: part.updated_at} if part.updated_at else {})).items():
            made.setdefault(column, set()).add((table, theirs))
    copies = {name for name, columns in made.items() if columns}
    copies -= {name for part in source.datasets.values() for name, column in part.columns.items() if column.prepare}
    for name, aggregate in source.aggregates.items():
        made |= {n: {(ids[name.lower()], each.of)} if each.of else set() for n, each in aggregate.columns.items()}
    formulas = {name: [text] for name, text in source.computed.items()}
    for name, texts in (formulas | {n: [each.when for each in points] for n, points in source.scores.items()}).items():
        used = {column.parts[0].name.lower() for text in texts for column in parse_sql(text).find_all(exp.Column)}
        made[name] = {each for column in used for each in made.get(column, ())}
        copies.discard(name)
    return ((name, ColumnOrigin(frozenset(columns), name in copies)) for name, columns in made.items())
