"""The `query` of a SQL source. It runs in the user's database, so it must be one plain SELECT from its own table."""

import sqlglot
from sqlglot import exp

from dataset_platform.config.sql import parse_statements

_ALLOWED_CLAUSES = {"expressions", "from_", "where", "group", "having", "order", "limit", "offset", "distinct"}
_CLAUSE_NAMES = {"locks": "a lock", "into": "INTO, which writes"}
_CLOCK_NODES = (exp.CurrentDate, exp.CurrentTime, exp.CurrentTimestamp, exp.Localtime, exp.Localtimestamp)
_CLOCK_FUNCTIONS = ("clock_timestamp", "statement_timestamp", "transaction_timestamp", "timeofday")
_RULE = "It may only SELECT … FROM its table, with WHERE, GROUP BY, HAVING, ORDER BY and LIMIT"


def parse_table_query(text: str, table: str, dialect: str) -> exp.Select:
    """Raises ValueError unless the text is a plain SELECT from `table`."""
    statements = parse_statements(text, dialect)
    select = statements[0] if len(statements) == 1 else None
    if not isinstance(select, exp.Select):
        raise ValueError(f"is not one plain SELECT. {_RULE}")
    if select.find(exp.Join, exp.Lateral):
        raise ValueError(f"has a join. {_RULE}. Join in a view of the database")
    if any(node is not select for node in select.find_all(exp.Query, exp.CTE)):
        raise ValueError(f"has a subquery. {_RULE}")
    for clause, value in select.args.items():
        if value and clause not in _ALLOWED_CLAUSES:
            raise ValueError(f"has {_CLAUSE_NAMES.get(clause, clause.rstrip('_').upper())}. {_RULE}")
    has_in_table = any(condition.args.get("field") for condition in select.find_all(exp.In))  # SQLite's `x IN table`
    if select.find(exp.Placeholder, exp.NextValueFor) or has_in_table:
        raise ValueError(f"has a parameter, a sequence or a second table. {_RULE}")
    tables = list(select.find_all(exp.Table))
    if len(tables) != 1 or not _is_same_table(tables[0], table):
        raise ValueError(f"must select from {table}, as source.table names it")
    return select


def outside_dependency(select: exp.Select) -> str | None:
    """What, other than its own row, can change a row of a PostgreSQL query's result."""
    clauses = ("group", "having", "limit", "offset", "distinct")
    if any(select.args.get(clause) for clause in clauses) or select.find(exp.AggFunc, exp.Window):
        return "other rows"
    calls = [(call.name.lower(), len(call.expressions)) for call in select.find_all(exp.Anonymous)]
    if select.find(*_CLOCK_NODES) or ("age", 1) in calls or any(name in _CLOCK_FUNCTIONS for name, _ in calls):
        return "the current time"
    return None


def _is_same_table(node: exp.Table, table: str) -> bool:
    """Either of the two names may leave out the schema."""
    written = ".".join(part.name for part in node.parts).lower()
    if not written or not isinstance(node.this, exp.Identifier):
        return False
    shorter, longer = sorted([f".{written}", f".{table.lower()}"], key=len)
    return longer.endswith(shorter)


def rewrite_table_query(text: str, select: exp.Select, table: str, dialect: str) -> str:
    """The validated query as the user wrote it, with `table` as the table's name and without comments.

    Comments are dropped because MySQL runs some of them. The text is not generated from the syntax tree, because that
    would change the meaning of some functions and casts.
    """
    name_parts = next(select.find_all(exp.Table)).parts
    name_start = name_parts[0].meta["start"]
    name_end = name_parts[-1].meta["end"]
    pieces = []
    previous_end = 0
    for token in sqlglot.tokenize(text, dialect):
        is_rest_of_name = name_start < token.start <= name_end
        if token.token_type != sqlglot.TokenType.SEMICOLON and not is_rest_of_name:
            if token.start > previous_end:
                pieces.append(" ")
            pieces.append(table if token.start == name_start else text[token.start : token.end + 1])
        previous_end = token.end + 1
    return "".join(pieces).strip()
