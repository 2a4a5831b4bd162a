"""SQL over datasets, in DuckDB's dialect: what it may hold, and which datasets it names."""

from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator

from dataset_platform.config.models.fields import Scalar

if TYPE_CHECKING:
    from sqlglot import exp

DIALECT = "duckdb"
_MAKE_ROWS = {"range", "generate_series", "unnest", "explode", "json_each", "json_tree", "repeat"}


def parse_sql(text: str) -> "exp.Expr":
    import sqlglot
    from sqlglot.errors import ParseError, SqlglotError

    try:
        found = [each for each in sqlglot.parse(text, DIALECT) if each and each.key != "semicolon"]
    except ParseError as error:
        near = f' near "{error.errors[0]["highlight"]}"' if error.errors else ""
        raise ValueError(f"is not valid SQL{near}") from None
    except (SqlglotError, RecursionError):
        raise ValueError("is not valid SQL: look for a quote or a bracket that is not closed") from None
    if len(found) != 1:
        raise ValueError("must be one statement")
    return found[0]


@lru_cache(maxsize=4096)
def datasets_in(text: str) -> tuple[str, ...]:
    """In lower case. Raises ValueError unless the text is one query that reads nothing but datasets."""
    from sqlglot import exp

    query = parse_sql(text)
    if not isinstance(query, exp.Query | exp.Pivot | exp.Values) or query.find(exp.Into, exp.DML, exp.DDL):
        raise ValueError("must be a SELECT")
    names = []
    for table in query.find_all(exp.Table):
        if not isinstance(table.this, exp.Identifier):
            function = table.this.sql(DIALECT).partition("(")[0].lower() if table.this else ""
            if function not in _MAKE_ROWS:
                raise ValueError(f"reads {function}(…). It can read only datasets, by their ids")
        elif table.db or not _is_defined_above(table):
            names.append(".".join(part.name for part in table.parts).lower())
    return tuple(dict.fromkeys(names))


def _is_defined_above(table: "exp.Table") -> bool:
    """By a WITH. One of its parts sees those before it, and itself only if it is recursive."""
    node: exp.Expr = table
    while parent := node.parent:
        if parent.key == "with":
            visible = parent.expressions[: None if parent.args.get("recursive") else node.index]
        else:
            clause = parent.args.get("with_")
            visible = clause.expressions if clause and clause is not node else []
        if table.name.lower() in (part.alias.lower() for part in visible):
            return True
        node = parent
    return False


def _query(text: str) -> str:
    datasets_in(text)
    return text


def _expression(text: str) -> str:
    from sqlglot import exp

    found = parse_sql(text)
    if found.find(exp.Query, exp.Table, exp.Command) or isinstance(found, exp.Alias) or text.rstrip().endswith(";"):
        raise ValueError(
            "must be a SQL expression over the columns, without a subquery, such as: amount > 0 and country = 'FR'"
        )
    return text


def strip_terminator(statement: str) -> str:
    """Less the semicolons after it, and the comments that follow those."""
    from sqlglot import TokenType, tokenize

    ends = [token.start for token in tokenize(statement, DIALECT) if token.token_type == TokenType.SEMICOLON]
    return statement[: ends[0]] + "\n" if ends else statement + "\n"


def parenthesized(expression: str) -> str:
    """To put a SqlExpression into a statement. It may end in a comment."""
    return f"({expression}\n)"


SqlQuery = Annotated[str, AfterValidator(_query)]
SqlExpression = Annotated[Scalar, AfterValidator(_expression)]
