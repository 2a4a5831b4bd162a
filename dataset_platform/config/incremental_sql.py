"""Finds the parts of a query that work across rows, and so make it unsafe to run incrementally.

With `rows: new` a query sees only an increment of its input. The results of all runs add up to the result over the
whole input only if no row's result depends on another row. This module walks the syntax tree of DuckDB's own parser,
and accepts only what is known to work row by row.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

from dataset_platform.config.sql import DIALECT

Node = dict[str, Any]
_MODIFIERS = {"DISTINCT_MODIFIER": "DISTINCT", "LIMIT_MODIFIER": "LIMIT", "LIMIT_PERCENT_MODIFIER": "LIMIT"}
_PLAIN_JOINS = ("REGULAR", "NATURAL", "CROSS", "DEPENDENT")


@dataclass(frozen=True)
class CrossRowConstruct:
    """A part of a query whose result depends on which rows arrive in the same run."""

    name: str
    """What a message calls it, such as "GROUP BY"."""
    suits_append: bool = True
    """Whether each run's result is still meaningful by itself, like that run's total. Append mode then allows it."""


@dataclass(frozen=True)
class _Relation:
    """What is known about the rows of a table, a subquery or a join."""

    increments: frozenset[str] = frozenset()
    """The ids of the inputs with `rows: new` that it reads."""
    reads_whole_input: bool = False
    """Whether it reads an input without `rows: new`."""
    is_summary: bool = False
    """Whether its rows are computed across rows, as totals are."""

    def __or__(self, other: "_Relation") -> "_Relation":
        """The relation that combines both. If only one reads new rows, that one decides whether it is a summary."""
        parts = [part for part in (self, other) if part.increments] or [self, other]
        return _Relation(
            increments=self.increments | other.increments,
            reads_whole_input=self.reads_whole_input or other.reads_whole_input,
            is_summary=all(part.is_summary for part in parts),
        )


@lru_cache(maxsize=1024)
def cross_row_constructs(sql: str, incremental: frozenset[str]) -> tuple[CrossRowConstruct, ...]:
    """The constructs that work across new rows. `incremental` has the lower-case ids of the inputs with `rows: new`."""
    query = _syntax_tree(sql)
    if query is None:
        return (CrossRowConstruct("SQL that DuckDB cannot analyse"),)
    walker = _Walker()
    walker.query(query, {name: _Relation(frozenset([name])) for name in incremental})
    return tuple(walker.constructs)


class _Walker:
    """Walks a syntax tree, and collects its cross-row constructs.

    Each method takes a `scope`: the incremental inputs and the visible CTEs, by name. Any other name is an input that
    is read in full.
    """

    def __init__(self) -> None:
        self.constructs: list[CrossRowConstruct] = []

    def query(self, node: Node, scope: Mapping[str, _Relation]) -> _Relation:
        for cte in node["cte_map"]["map"]:
            scope = {**scope, cte["key"].lower(): self.query(cte["value"]["query_node"], scope)}
        clauses = {key: value for key, value in node.items() if key not in ("cte_map", "from_table")}
        if node["type"] == "SELECT_NODE":
            relation = self._with_subqueries(self._table(node["from_table"], scope), clauses, scope)
            relation = self._across_rows(relation, _cross_row_clauses(clauses))
        elif node["type"] == "SET_OPERATION_NODE":
            relation = self._set_operation(node, scope)
        elif node["type"] == "RECURSIVE_CTE_NODE":
            scope = {**scope, node["cte_name"].lower(): _Relation()}
            relation = self.query(node["left"], scope) | self.query(node["right"], scope)
            relation = self._across_rows(relation, ["WITH RECURSIVE"])
        else:
            relation = self._unknown(node, scope)
        kinds = [modifier["type"] for modifier in node["modifiers"] if modifier["type"] != "ORDER_MODIFIER"]
        return self._across_rows(relation, [_MODIFIERS.get(kind, kind) for kind in kinds])

    def _table(self, node: Node, scope: Mapping[str, _Relation]) -> _Relation:
        if node["type"] == "BASE_TABLE":
            relation = scope.get(node["table_name"].lower(), _Relation(reads_whole_input=True))
        elif node["type"] == "SUBQUERY":
            relation = self.query(node["subquery"]["node"], scope)
        elif node["type"] == "JOIN":
            relation = self._join(node, scope)
        elif node["type"] == "PIVOT":
            relation = self._across_rows(self._table(node["source"], scope), [] if node["unpivot_names"] else ["PIVOT"])
        elif node["type"] in ("EMPTY", "EXPRESSION_LIST", "TABLE_FUNCTION"):
            relation = self._with_subqueries(_Relation(), node, scope)
        else:
            relation = self._unknown(node, scope)
        return self._across_rows(relation, ["a sample"] if node["sample"] else [])

    def _join(self, node: Node, scope: Mapping[str, _Relation]) -> _Relation:
        left = self._table(node["left"], scope)
        right = self._table(node["right"], scope)
        kind = node["join_type"]
        method = node["ref_type"]
        relation = left | right
        if left.increments and right.increments:
            self._match_increments(left, right, "a join of new rows with new rows")
        elif method == "POSITIONAL":
            relation = self._across_rows(relation, ["a positional join"])
        elif left.increments and kind not in ("INNER", "LEFT", "SEMI", "ANTI"):
            relation = self._across_rows(relation, ["a join that keeps the rows which no new row matches"])
        elif right.increments and (kind not in ("INNER", "RIGHT") or method not in _PLAIN_JOINS):
            relation = self._across_rows(relation, ["a join that looks rows up among the new rows"])
        return self._with_subqueries(relation, node["condition"], scope)

    def _set_operation(self, node: Node, scope: Mapping[str, _Relation]) -> _Relation:
        branches = [self.query(child, scope) for child in node["children"]]
        relation = branches[0]
        for branch in branches[1:]:
            relation |= branch
        operator = node["setop_type"].partition("_")[0]
        if operator != "UNION" or not node["setop_all"]:
            relation = self._across_rows(relation, [operator])
        if operator == "UNION" and relation.increments:
            for branch in branches:
                if not branch.increments:
                    repeats_rows = branch.reads_whole_input and not branch.is_summary
                    self.constructs.append(
                        CrossRowConstruct("a UNION with rows that are not new", suits_append=not repeats_rows)
                    )
        return relation

    def _with_subqueries(self, outer: _Relation, expressions: Any, scope: Mapping[str, _Relation]) -> _Relation:
        relation = outer
        for expression in _expressions_in(expressions):
            if expression["class"] != "SUBQUERY":
                continue
            inner = self.query(expression["subquery"]["node"], scope)
            if inner.increments:
                self._match_increments(outer, inner, "a subquery over the new rows")
                relation |= inner
        return relation

    def _match_increments(self, first: _Relation, second: _Relation, name: str) -> None:
        """Records a match between two relations that read new rows.

        Rows from different runs never meet, so such a match loses rows even in append mode. The exception is a
        comparison of a run's rows with that run's own totals.
        """
        row_sides = [side for side in (first, second) if side.increments and not side.is_summary]
        has_two_inputs = bool(first.increments) and first.increments != second.increments
        loses_rows = len(row_sides) == 2 or (len(row_sides) == 1 and has_two_inputs)
        self.constructs.append(CrossRowConstruct(name, suits_append=not loses_rows))

    def _across_rows(self, relation: _Relation, constructs: Iterable[str]) -> _Relation:
        """Marks the relation as a summary if there are any constructs, and records them if it reads new rows."""
        for construct in constructs:
            relation = replace(relation, is_summary=True)
            if relation.increments:
                self.constructs.append(CrossRowConstruct(construct))
        return relation

    def _unknown(self, node: Node, scope: Mapping[str, _Relation]) -> _Relation:
        """A node of an unknown type is assumed to work across all rows in scope."""
        relation = _Relation()
        for visible in scope.values():
            relation |= visible
        return self._across_rows(relation, [node["type"]])


def _cross_row_clauses(clauses: Node) -> Iterator[str]:
    """The names of the clauses and functions of one SELECT that work across rows."""
    if clauses["group_expressions"] or clauses["group_sets"] or clauses["aggregate_handling"] != "STANDARD_HANDLING":
        yield "GROUP BY"
    for key, name in (("having", "HAVING"), ("qualify", "QUALIFY"), ("sample", "a sample")):
        if clauses[key]:
            yield name
    for expression in _expressions_in(clauses):
        if expression["class"] == "WINDOW":
            yield "a window function"
        elif expression["class"] == "FUNCTION":
            name = expression["function_name"].lower()
            if _is_aggregate(name):
                yield f"{name.removesuffix('_star')}()"


def _expressions_in(value: Any) -> Iterator[Node]:
    """The expressions in a part of the tree, at any depth, but not inside subqueries."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += reversed(value)
        elif isinstance(value, dict):
            if "class" in value:
                yield value
            pending += [child for key, child in value.items() if key != "subquery"]


@cache
def _is_aggregate(function: str) -> bool:
    """Whether a function is an aggregate, or a macro such as geomean that expands to one."""
    for kind, definition in _function_catalog().get(function, ()):
        if kind in ("aggregate", "window"):
            return True
        if kind == "macro":
            calls = [node for node in _expressions_in(_syntax_tree(f"SELECT {definition}")) if "function_name" in node]
            if any(_is_aggregate(name) for name in {call["function_name"] for call in calls} - {function}):
                return True
    return False


@cache
def _function_catalog() -> dict[str, list[tuple[str, str | None]]]:
    """The kinds of DuckDB's functions, and the definitions of its macros, by name."""
    functions: dict[str, list[tuple[str, str | None]]] = {}
    sql = "SELECT DISTINCT lower(function_name), function_type, macro_definition FROM duckdb_functions()"
    for name, kind, definition in _query_duckdb(sql):
        functions.setdefault(name, []).append((kind, definition))
    return functions


def _syntax_tree(sql: str) -> Node | None:
    """DuckDB's syntax tree, or None unless the text is one SELECT that it can serialize."""
    from sqlglot import exp

    literal = exp.Literal.string(sql).sql(DIALECT)  # binding a parameter would make DuckDB import NumPy and pandas
    ((text,),) = _query_duckdb(f"SELECT json_serialize_sql({literal})")
    statements = json.loads(text).get("statements", ())
    return statements[0]["node"] if len(statements) == 1 else None


def _query_duckdb(sql: str) -> list[tuple[Any, ...]]:
    import duckdb

    with duckdb.connect(config={"threads": 1, "enable_external_access": False}) as database:
        return database.execute(sql).fetchall()
