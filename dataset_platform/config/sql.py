"""SQL over datasets, in DuckDB's dialect: what a query or an expression may contain, and which datasets it reads.

sqlglot is imported inside the functions, so that a dataset without SQL does not pay for it.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator

from dataset_platform.config.models.fields import Scalar

if TYPE_CHECKING:
    from sqlglot import exp

DIALECT = "duckdb"
_ALLOWED_TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "explode", "json_each", "json_tree", "repeat"}
"""They generate rows from their arguments. Others, such as read_csv, could read files."""


def parse_statements(text: str, dialect: str) -> list["exp.Expr"]:
    """Raises ValueError, with a message that reads on from the YAML key, if the text is not valid SQL."""
    import sqlglot
    from sqlglot.errors import ParseError, SqlglotError

    try:
        return [statement for statement in sqlglot.parse(text, dialect) if statement and statement.key != "semicolon"]
    except ParseError as error:
        near = f' near "{error.errors[0]["highlight"]}"' if error.errors else ""
        raise ValueError(f"is not valid SQL{near}") from None
    except (SqlglotError, RecursionError):
        raise ValueError("is not valid SQL: look for a quote or a bracket that is not closed") from None


def parse_sql(text: str) -> "exp.Expr":
    """Parses exactly one DuckDB statement or expression. Raises ValueError."""
    statements = parse_statements(text, DIALECT)
    if len(statements) != 1:
        raise ValueError("must be one statement")
    return statements[0]


@lru_cache(maxsize=4096)
def datasets_in(text: str) -> tuple[str, ...]:
    """The ids that a query reads, in lower case. Raises ValueError unless it is one SELECT over datasets only."""
    from sqlglot import exp

    query = parse_sql(text)
    if not isinstance(query, exp.Query | exp.Pivot | exp.Values) or query.find(exp.Into, exp.DML, exp.DDL):
        raise ValueError("must be a SELECT")
    names = []
    for table in query.find_all(exp.Table):
        if not isinstance(table.this, exp.Identifier):
            function = table.this.sql(DIALECT).partition("(")[0].lower() if table.this else ""
            if function not in _ALLOWED_TABLE_FUNCTIONS:
                raise ValueError(f"reads {function}(…). It can read only datasets, by their ids")
        elif table.db or not _names_a_cte(table):
            names.append(".".join(part.name for part in table.parts).lower())
    return tuple(dict.fromkeys(names))


def _names_a_cte(table: "exp.Table") -> bool:
    """Whether a CTE of this name is in scope. A CTE sees those before it, and the others only under WITH RECURSIVE."""
    node: exp.Expr = table
    while parent := node.parent:
        if parent.key == "with":
            ctes = parent.expressions if parent.args.get("recursive") else parent.expressions[: node.index]
        else:
            with_clause = parent.args.get("with_")
            ctes = with_clause.expressions if with_clause and with_clause is not node else []
        if table.name.lower() in (cte.alias.lower() for cte in ctes):
            return True
        node = parent
    return False


def _query(text: str) -> str:
    datasets_in(text)
    return text


SqlQuery = Annotated[str, AfterValidator(_query)]


def _expression(text: str) -> str:
    from sqlglot import exp

    tree = parse_sql(text)
    if tree.find(exp.Query, exp.Table, exp.Command) or isinstance(tree, exp.Alias) or text.rstrip().endswith(";"):
        raise ValueError(
            "must be a SQL expression over the columns, without a subquery, such as: amount > 0 and country = 'FR'"
        )
    return text


SqlExpression = Annotated[Scalar, AfterValidator(_expression)]


def strip_terminator(statement: str) -> str:
    """The statement up to its semicolon, so that it can be a subquery. A newline ends any comment on its last line."""
    from sqlglot import TokenType, tokenize

    semicolons = [token.start for token in tokenize(statement, DIALECT) if token.token_type == TokenType.SEMICOLON]
    end = semicolons[0] if semicolons else len(statement)
    return statement[:end] + "\n"


def parenthesized(expression: str) -> str:
    """A `SqlExpression`, ready to be put into a statement. A newline ends any comment on its last line."""
    return f"({expression}\n)"
