"""Finds what keeps a query from treating each new row by itself.

With `rows: new` a query sees only an increment of its input. The results of all runs add up to the result over the
whole input only if no row's result depends on another row. This walks the syntax tree of DuckDB's own parser, and
accepts only what is known to work row by row.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

Node = dict[str, Any]
_MODIFIERS = {"DISTINCT_MODIFIER": "DISTINCT", "LIMIT_MODIFIER": "LIMIT", "LIMIT_PERCENT_MODIFIER": "LIMIT"}
_PLAIN_JOINS = ("REGULAR", "NATURAL", "CROSS", "DEPENDENT")


@dataclass(frozen=True)
class CrossRowConstruct:
    """A part of a query whose result depends on which rows arrive in the same run."""

    name: str
    suits_append: bool = True
    """Whether one run's result still makes sense as its own, such as that run's total."""


@dataclass(frozen=True)
class _Relation:
    """What a table, a subquery or a join is made from."""

    increments: frozenset[str] = frozenset()
    """The ids of the inputs with `rows: new` that it reads."""
    reads_whole_input: bool = False
    is_summary: bool = False
    """Whether its rows are computed across rows, as totals are."""

    def __or__(self, other: "_Relation") -> "_Relation":
        parts = [part for part in (self, other) if part.increments] or [self, other]
        return _Relation(
            self.increments | other.increments,
            self.reads_whole_input or other.reads_whole_input,
            all(part.is_summary for part in parts),
        )


@lru_cache(maxsize=1024)
def cross_row_constructs(sql: str, incremental: frozenset[str]) -> tuple[CrossRowConstruct, ...]:
    """`incremental` has the ids of the inputs with `rows: new`, in lower case."""
    query = _syntax_tree(sql)
    if query is None:
        return (CrossRowConstruct("SQL that DuckDB cannot analyse"),)
    walker = _Walker()
    walker.query(query, {name: _Relation(frozenset([name])) for name in incremental})
    return tuple(walker.obstacles)


class _Walker:
    """`names` maps the incremental inputs and the visible parts of WITH clauses. Other names are whole inputs."""

    def __init__(self) -> None:
        self.obstacles: list[CrossRowConstruct] = []

    def query(self, node: Node, names: Mapping[str, _Relation]) -> _Relation:
        for part in node["cte_map"]["map"]:
            names = {**names, part["key"].lower(): self.query(part["value"]["query_node"], names)}
        clauses = {key: value for key, value in node.items() if key not in ("cte_map", "from_table")}
        if node["type"] == "SELECT_NODE":
            relation = self._with_subqueries(self._table(node["from_table"], names), clauses, names)
            relation = self._across_rows(relation, _select_clauses(clauses))
        elif node["type"] == "SET_OPERATION_NODE":
            relation = self._set_operation(node, names)
        elif node["type"] == "RECURSIVE_CTE_NODE":
            names = {**names, node["cte_name"].lower(): _Relation()}
            relation = self.query(node["left"], names) | self.query(node["right"], names)
            relation = self._across_rows(relation, ["WITH RECURSIVE"])
        else:
            relation = self._unknown(node, names)
        kinds = [modifier["type"] for modifier in node["modifiers"] if modifier["type"] != "ORDER_MODIFIER"]
        return self._across_rows(relation, [_MODIFIERS.get(kind, kind) for kind in kinds])

    def _table(self, node: Node, names: Mapping[str, _Relation]) -> _Relation:
        if node["type"] == "BASE_TABLE":
            relation = names.get(node["table_name"].lower(), _Relation(reads_whole_input=True))
        elif node["type"] == "SUBQUERY":
            relation = self.query(node["subquery"]["node"], names)
        elif node["type"] == "JOIN":
            relation = self._join(node, names)
        elif node["type"] == "PIVOT":
            relation = self._across_rows(self._table(node["source"], names), [] if node["unpivot_names"] else ["PIVOT"])
        elif node["type"] in ("EMPTY", "EXPRESSION_LIST", "TABLE_FUNCTION"):
            relation = self._with_subqueries(_Relation(), node, names)
        else:
            relation = self._unknown(node, names)
        return self._across_rows(relation, ["a sample"] if node["sample"] else [])

    def _join(self, node: Node, names: Mapping[str, _Relation]) -> _Relation:
        left = self._table(node["left"], names)
        right = self._table(node["right"], names)
        kind, method = node["join_type"], node["ref_type"]
        relation = left | right
        if left.increments and right.increments:
            self._match_increments(left, right, "a join of new rows with new rows")
        elif method == "POSITIONAL":
            relation = self._across_rows(relation, ["a positional join"])
        elif left.increments and kind not in ("INNER", "LEFT", "SEMI", "ANTI"):
            relation = self._across_rows(relation, ["a join that keeps the rows which no new row matches"])
        elif right.increments and (kind not in ("INNER", "RIGHT") or method not in _PLAIN_JOINS):
            relation = self._across_rows(relation, ["a join that looks rows up among the new rows"])
        return self._with_subqueries(relation, node["condition"], names)

    def _set_operation(self, node: Node, names: Mapping[str, _Relation]) -> _Relation:
        branches = [self.query(child, names) for child in node["children"]]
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
                    self.obstacles.append(CrossRowConstruct("a UNION with rows that are not new", not repeats_rows))
        return relation

    def _with_subqueries(self, outer: _Relation, expressions: Any, names: Mapping[str, _Relation]) -> _Relation:
        relation = outer
        for expression in _expressions_in(expressions):
            if expression["class"] != "SUBQUERY":
                continue
            inner = self.query(expression["subquery"]["node"], names)
            if inner.increments:
                self._match_increments(outer, inner, "a subquery over the new rows")
                relation |= inner
        return relation

    def _match_increments(self, first: _Relation, second: _Relation, name: str) -> None:
        """Rows that arrive in different runs never meet, so such a match loses rows in append mode too.

        A run's rows may be compared with that run's own totals.
        """
        row_sides = [side for side in (first, second) if side.increments and not side.is_summary]
        has_two_inputs = bool(first.increments) and first.increments != second.increments
        loses_rows = len(row_sides) == 2 or (len(row_sides) == 1 and has_two_inputs)
        self.obstacles.append(CrossRowConstruct(name, suits_append=not loses_rows))

    def _across_rows(self, relation: _Relation, constructs: Iterable[str]) -> _Relation:
        for construct in constructs:
            relation = replace(relation, is_summary=True)
            if relation.increments:
                self.obstacles.append(CrossRowConstruct(construct))
        return relation

    def _unknown(self, node: Node, names: Mapping[str, _Relation]) -> _Relation:
        """It is taken to read every increment that it could."""
        relation = _Relation()
        for each in names.values():
            relation |= each
        return self._across_rows(relation, [node["type"]])


def _select_clauses(clauses: Node) -> Iterator[str]:
    """The names of the clauses and functions of one SELECT that work across rows."""
    if clauses["group_expressions"] or clauses["group_sets"] or clauses["aggregate_handling"] != "STANDARD_HANDLING":
        yield "GROUP BY"
    for key, name in (("having", "HAVING"), ("qualify", "QUALIFY"), ("sample", "a sample")):
        if clauses[key]:
            yield name
    for expression in _expressions_in(clauses):
        if expression["class"] == "WINDOW":
            yield "a window function"
        elif expression["class"] == "FUNCTION" and _aggregates(name := expression["function_name"].lower()):
            yield f"{name.removesuffix('_star')}()"


def _expressions_in(value: Any) -> Iterator[Node]:
    """At any depth, but not inside subqueries."""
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
def _aggregates(function: str) -> bool:
    """Some of DuckDB's macros, such as geomean, stand for an aggregate."""
    for kind, definition in _catalog().get(function, ()):
        if kind in ("aggregate", "window"):
            return True
        if kind == "macro":
            calls = [each for each in _expressions_in(_syntax_tree(f"SELECT {definition}")) if "function_name" in each]
            if any(_aggregates(name) for name in {call["function_name"] for call in calls} - {function}):
                return True
    return False


@cache
def _catalog() -> dict[str, list[tuple[str, str | None]]]:
    """The kinds of DuckDB's functions, and the definitions of its macros, by name."""
    functions: dict[str, list[tuple[str, str | None]]] = {}
    sql = "SELECT DISTINCT lower(function_name), function_type, macro_definition FROM duckdb_functions()"
    for name, kind, definition in _ask_duckdb(sql):
        functions.setdefault(name, []).append((kind, definition))
    return functions


def _syntax_tree(sql: str) -> Node | None:
    literal = sql.replace("'", "''")  # binding a parameter would import NumPy and pandas, where they are installed
    ((text,),) = _ask_duckdb(f"SELECT json_serialize_sql('{literal}')")
    statements = json.loads(text).get("statements", ())
    return statements[0]["node"] if len(statements) == 1 else None


def _ask_duckdb(sql: str) -> list[tuple[Any, ...]]:
    import duckdb

    with duckdb.connect(config={"threads": 1, "enable_external_access": False}) as database:
        return database.execute(sql).fetchall()
