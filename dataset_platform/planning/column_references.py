"""Finds the input columns that a query or a combination reads by name. It needs no schemas, only the YAML."""

from collections import defaultdict
from dataclasses import dataclass

from sqlglot import exp

from dataset_platform.config.models.combine import CATEGORIES, SOURCES, UPDATED_AT, CombineSource
from dataset_platform.config.models.derived import QuerySource
from dataset_platform.config.sql import parse_sql


@dataclass(frozen=True)
class ColumnReference:
    """A column's name as a source uses it."""

    name: str
    inputs: tuple[str, ...]
    """The lower-case ids of the inputs that the column may belong to."""
    may_be_in_all: bool = False
    """Whether all those inputs may have the column at once, as with USING. Otherwise that would be ambiguous."""


def column_references(source: QuerySource | CombineSource) -> list[ColumnReference]:
    return _query_references(source) if isinstance(source, QuerySource) else _combine_references(source)


def columns_in(expression: str | None) -> list[str]:
    """The columns that a SQL expression reads. A struct's field counts as the struct."""
    if not expression:
        return []
    return [column.parts[0].name.lower() for column in parse_sql(expression).find_all(exp.Column)]


def _query_references(source: QuerySource) -> list[ColumnReference]:
    query = parse_sql(source.sql)
    inputs = tuple(source.selections)
    inputs_by_alias = defaultdict[str, list[str]](list)
    for table in query.find_all(exp.Table):
        if table.name.lower() in inputs:
            inputs_by_alias[table.alias_or_name.lower()].append(table.name.lower())
    table_aliases = {alias.name.lower() for alias in query.find_all(exp.TableAlias)} | inputs_by_alias.keys()
    subquery_columns = {alias.alias.lower() for alias in query.find_all(exp.Alias) if alias.parent is not query}
    subquery_columns |= {name.name.lower() for alias in query.find_all(exp.TableAlias) for name in alias.columns}

    references = []
    for column in query.find_all(exp.Column):
        first, *rest = (part.name.lower() for part in column.parts)
        if rest and first in table_aliases:
            name = rest[0]
            owners = tuple(inputs_by_alias.get(first, ()))
        elif _names_a_select_alias(column):
            continue
        else:
            name = first
            owners = _inputs_of_select(column, inputs)
        if owners or name not in subquery_columns:
            references.append(ColumnReference(name, owners or inputs))
    for join in query.find_all(exp.Join):
        for key in join.args.get("using") or ():
            references.append(ColumnReference(key.name.lower(), inputs, may_be_in_all=True))
    return [reference for reference in references if reference.name != "*"]


def _names_a_select_alias(column: exp.Column) -> bool:
    """Whether another item of its SELECT defines that name, as in: select a + 1 as b order by b."""
    select = column.find_ancestor(exp.Select)
    aliases = [item for item in select.expressions if isinstance(item, exp.Alias)] if select else []
    enclosing_alias = column.find_ancestor(exp.Alias)
    return any(alias is not enclosing_alias and alias.alias.lower() == column.name.lower() for alias in aliases)


def _inputs_of_select(column: exp.Column, inputs: tuple[str, ...]) -> tuple[str, ...]:
    """The inputs that the column's own SELECT reads. Empty if it also reads a subquery or a CTE."""
    select = column.find_ancestor(exp.Select)
    clauses = [select.args.get("from_"), *select.args.get("joins", ())] if select else []
    relations = [clause.this for clause in clauses if clause]
    if all(isinstance(relation, exp.Table) and relation.name.lower() in inputs for relation in relations):
        return tuple(relation.name.lower() for relation in relations)
    return ()


def _combine_references(source: CombineSource) -> list[ColumnReference]:
    references = []
    names: list[str | None]
    for dataset_id, dataset in source.datasets.items():
        names = [column.from_ or combined_name for combined_name, column in dataset.columns.items()]
        names += [dataset.updated_at, *columns_in(dataset.where)]
        references += [ColumnReference(name, (dataset_id.lower(),)) for name in names if name]
    for dataset_id, aggregate in source.aggregates.items():
        names = [joined_name or combined_name for combined_name, joined_name in aggregate.join.items()]
        names += [aggregate.order_by, *(measure.of for measure in aggregate.columns.values())]
        names += columns_in(aggregate.where)
        references += [ColumnReference(name, (dataset_id.lower(),)) for name in names if name]

    # A combined column that the source does not add itself comes from the inputs that do not list their columns.
    unmapped_inputs = tuple(name.lower() for name, dataset in source.datasets.items() if not dataset.columns)
    if unmapped_inputs:
        combined = {*source.matched_columns, *source.survive}
        combined |= {sort_key.partition(" ")[0] for sort_key in source.order}
        combined |= {name for expression in source.record_expressions for name in columns_in(expression)}
        combined -= {UPDATED_AT, SOURCES, CATEGORIES, *source.scores, *source.computed, *source.aggregated_columns}
        references += [ColumnReference(name, unmapped_inputs, may_be_in_all=True) for name in sorted(combined)]
    return references
