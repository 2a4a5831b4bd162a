"""Which columns of its inputs a query or a combination names."""

from collections import defaultdict
from dataclasses import dataclass

from sqlglot import exp

from dataset_platform.config.models.combine import CATEGORIES, SOURCES, UPDATED_AT, CombineSource
from dataset_platform.config.models.derived import QuerySource
from dataset_platform.config.sql import parse_sql


@dataclass(frozen=True)
class ColumnReference:
    name: str
    inputs: tuple[str, ...]
    """The ids, in lower case, of the inputs that it may belong to."""
    is_in_each: bool = False
    """Whether all of them may have it at once, as with USING. Otherwise two would be ambiguous."""


def column_references(source: QuerySource | CombineSource) -> list[ColumnReference]:
    return _of_query(source) if isinstance(source, QuerySource) else _of_combination(source)


def columns_in(expression: str | None) -> list[str]:
    """Of a struct's field, the struct."""
    return [column.parts[0].name.lower() for column in parse_sql(expression).find_all(exp.Column)] if expression else []


def _of_query(source: QuerySource) -> list[ColumnReference]:
    query, inputs = parse_sql(source.sql), tuple(source.selections)
    datasets = defaultdict[str, list[str]](list)
    for table in query.find_all(exp.Table):
        if table.name.lower() in inputs:
            datasets[table.alias_or_name.lower()].append(table.name.lower())
    aliases = {alias.name.lower() for alias in query.find_all(exp.TableAlias)} | datasets.keys()
    defined = {alias.alias.lower() for alias in query.find_all(exp.Alias) if alias.parent is not query}
    defined |= {name.name.lower() for alias in query.find_all(exp.TableAlias) for name in alias.columns}
    mentions = []
    for column in query.find_all(exp.Column):
        first, *rest = (part.name.lower() for part in column.parts)
        if rest and first in aliases:
            name, owners = rest[0], tuple(datasets.get(first, ()))
        elif _is_alias(column):
            continue
        else:
            name, owners = first, _inputs_beside(column, inputs)
        if owners or name not in defined:
            mentions.append(ColumnReference(name, owners or inputs))
    for join in query.find_all(exp.Join):
        mentions += [
            ColumnReference(each.name.lower(), inputs, is_in_each=True) for each in join.args.get("using") or ()
        ]
    return [mention for mention in mentions if mention.name != "*"]


def _is_alias(column: exp.Column) -> bool:
    """Whether another item of its SELECT defines that name, as in: select a + 1 as b order by b."""
    select = column.find_ancestor(exp.Select)
    aliases = [each for each in select.expressions if isinstance(each, exp.Alias)] if select else []
    own = column.find_ancestor(exp.Alias)
    return any(alias is not own and alias.alias.lower() == column.name.lower() for alias in aliases)


def _inputs_beside(column: exp.Column, inputs: tuple[str, ...]) -> tuple[str, ...]:
    """Those that its own SELECT reads. If that reads a subquery or a part of a WITH, they cannot be told."""
    select = column.find_ancestor(exp.Select)
    clauses = [select.args.get("from_"), *select.args.get("joins", ())] if select else []
    tables = [clause.this for clause in clauses if clause]
    names = tuple(table.name.lower() for table in tables if isinstance(table, exp.Table))
    return names if names and len(names) == len(tables) and set(names) <= set(inputs) else ()


def _of_combination(source: CombineSource) -> list[ColumnReference]:
    mentions = []
    for name, part in source.datasets.items():
        own = [column.from_ or combined for combined, column in part.columns.items()]
        own += [*filter(None, [part.updated_at]), *columns_in(part.where)]
        mentions += [ColumnReference(column, (name.lower(),)) for column in own]
    for name, aggregate in source.aggregates.items():
        own = [theirs or combined for combined, theirs in aggregate.join.items()]
        own += filter(None, [aggregate.order_by, *(measure.of for measure in aggregate.columns.values())])
        mentions += [ColumnReference(column, (name.lower(),)) for column in (*own, *columns_in(aggregate.where))]

    conditions = [points.when for score in source.scores.values() for points in score]
    combined = {*source.matched_columns, *source.survive, *(each.partition(" ")[0] for each in source.order)}
    combined.update(*map(columns_in, [*source.computed.values(), *conditions, source.where]))
    combined -= {UPDATED_AT, SOURCES, CATEGORIES, *source.scores, *source.computed}
    combined -= {name for aggregate in source.aggregates.values() for name in aggregate.columns}
    unmapped = tuple(name.lower() for name, part in source.datasets.items() if not part.columns)
    return mentions + [ColumnReference(name, unmapped, is_in_each=True) for name in sorted(combined) if unmapped]
