"""A SQL source's `query`: one SELECT from its own table."""

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError

_CLAUSES = {"expressions", "from_", "where", "group", "having", "order", "limit", "offset", "distinct"}
_LIMITS = "It may only SELECT … FROM its table, with WHERE, GROUP BY, HAVING, ORDER BY and LIMIT"


def parse_table_query(text: str, table: str, dialect: str) -> exp.Select:
    """Raises ValueError."""
    try:
        statements = [each for each in sqlglot.parse(text, dialect) if each and not isinstance(each, exp.Semicolon)]
    except ParseError as error:
        near = f' near "{error.errors[0]["highlight"]}"' if error.errors else ""
        raise ValueError(f"is not valid SQL{near}") from None
    except (SqlglotError, RecursionError):
        raise ValueError("is not valid SQL: look for a quote or a bracket that is not closed") from None
    if len(statements) != 1 or not isinstance(select := statements[0], exp.Select):
        raise ValueError(f"is not one plain SELECT. {_LIMITS}")
    if select.find(exp.Join, exp.Lateral):
        raise ValueError(f"has a join. {_LIMITS}. Join in a view of the database")
    if any(node is not select for node in select.find_all(exp.Query, exp.CTE)):
        raise ValueError(f"has a subquery. {_LIMITS}")
    if others := [name for name, value in select.args.items() if value and name not in _CLAUSES]:
        clause = {"locks": "a lock", "into": "INTO, which writes"}.get(others[0], others[0].rstrip("_").upper())
        raise ValueError(f"has {clause}. {_LIMITS}")
    if select.find(exp.Placeholder, exp.NextValueFor) or any(
        each.args.get("field") for each in select.find_all(exp.In)
    ):
        raise ValueError(f"has a parameter, a sequence or a second table. {_LIMITS}")
    tables = list(select.find_all(exp.Table))
    written = ".".join(part.name for part in tables[0].parts).lower() if len(tables) == 1 else ""
    shorter, longer = sorted([f".{written}", f".{table.lower()}"], key=len)
    if not written or not isinstance(tables[0].this, exp.Identifier) or not longer.endswith(shorter):
        raise ValueError(f"must select from {table}, as source.table names it")
    return select


def rewrite_table_query(text: str, select: exp.Select, table: str, dialect: str) -> str:
    """The tokens that were checked, as the user wrote them, with `table` for its name. MySQL would run some comments.

    Writing the tree anew would change the meaning of some functions and casts.
    """
    parts = next(select.find_all(exp.Table)).parts
    first, last, written, end = parts[0].meta["start"], parts[-1].meta["end"], "", 0
    for token in sqlglot.tokenize(text, dialect):
        if token.token_type != sqlglot.TokenType.SEMICOLON and not first < token.start <= last:
            written += " " * (token.start > end) + (
                table if token.start == first else text[token.start : token.end + 1]
            )
        end = token.end + 1
    return written.strip()
