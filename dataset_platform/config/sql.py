"""SQL over datasets, in DuckDB's dialect: what a query or an expression may contain, and which datasets it reads.

sqlglot is imported inside the functions, so that a dataset without SQL does not pay for it.
"""

import textwrap
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator

from dataset_platform.config.models.fields import Scalar

if TYPE_CHECKING:
    from sqlglot import exp

DIALECT = "duckdb"
_ALLOWED_TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "explode", "json_each", "json_tree", "repeat"}
"""They generate rows from their arguments. Others, such as read_csv, could read files."""


class InvalidSql(ValueError):
    """A mistake at a line of the SQL. Its message reads on from the YAML key."""

    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


def parse_statements(text: str, dialect: str) -> list["exp.Expr"]:
    """Raises InvalidSql if the text is not valid SQL."""
    import sqlglot
    from sqlglot.errors import ParseError, SqlglotError

    try:
        return [statement for statement in sqlglot.parse(text, dialect) if statement and statement.key != "semicolon"]
    except ParseError as error:
        if not error.errors:
            raise InvalidSql("is not valid SQL") from None
        first = error.errors[0]
        raise InvalidSql(f'is not valid SQL near "{first["highlight"]}"', first["line"] or 1) from None
    except (SqlglotError, RecursionError):
        line = _line_of_open_quote(text, dialect)
        raise InvalidSql("is not valid SQL: look for a quote or a bracket that is not closed", line) from None


def _line_of_open_quote(text: str, dialect: str) -> int:
    """The first line of what cannot be split into tokens, or 1 if everything can."""
    from sqlglot import Dialect
    from sqlglot.errors import TokenError

    tokenizer = Dialect.get_or_raise(dialect).tokenizer()
    try:
        tokenizer.tokenize(text)
    except TokenError:
        rest = text[tokenizer.tokens[-1].end + 1 :] if tokenizer.tokens else text
        return _line_at(text, len(text) - len(rest.lstrip()))
    return 1


def _line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _line_of(node: "exp.Expr", text: str) -> int:
    """The line of the node's first name or literal. Only those have a position."""
    return _line_at(text, min((part.meta["start"] for part in node.walk() if "start" in part.meta), default=0))


def parse_sql(text: str) -> "exp.Expr":
    """Parses exactly one DuckDB statement or expression. Raises ValueError."""
    statements = parse_statements(text, DIALECT)
    if len(statements) != 1:
        raise InvalidSql("must be one statement", _line_of(statements[1], text) if statements else 1)
    return statements[0]


@lru_cache(maxsize=4096)
def datasets_in(text: str) -> tuple[str, ...]:
    """The ids that a query reads, in lower case. Raises ValueError unless it is one SELECT over datasets only."""
    return tuple(dataset_lines(text))


def dataset_lines(text: str) -> dict[str, int]:
    """Like `datasets_in`, with a line where each id is read."""
    from sqlglot import exp

    query = parse_sql(text)
    if not isinstance(query, exp.Query | exp.Pivot | exp.Values) or query.find(exp.Into, exp.DML, exp.DDL):
        raise InvalidSql("must be a SELECT", _line_of(query, text))
    lines: dict[str, int] = {}
    for table in query.find_all(exp.Table):
        if not isinstance(table.this, exp.Identifier):
            function = table.this.sql(DIALECT).partition("(")[0].lower() if table.this else ""
            if function not in _ALLOWED_TABLE_FUNCTIONS:
                raise InvalidSql(f"reads {function}(…). It can read only datasets, by their ids", _line_of(table, text))
        elif table.db or not _names_a_cte(table):
            lines.setdefault(".".join(part.name for part in table.parts).lower(), _line_of(table, text))
    return lines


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
    if text.lower().endswith(".sql") and len(text.split()) == 1:
        raise ValueError(f"must be a SELECT. To name a file, use sql_file: {text}")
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


def _token_spans(query: str) -> list[tuple[int, int]]:
    """Where each token but a semicolon starts and ends. Between them are only white space and comments."""
    from sqlglot import TokenType, tokenize

    tokens = tokenize(query, DIALECT)
    return [(token.start, token.end + 1) for token in tokens if token.token_type != TokenType.SEMICOLON]


@lru_cache(maxsize=4096)
def normalized_query(query: str) -> str:
    """The query on one line, without comments and its semicolon. It is hashed in stored fingerprints."""
    parts: list[str] = []
    previous_end = 0
    for start, end in _token_spans(query):
        if parts and start > previous_end:
            parts.append(" ")
        parts.append(query[max(start, previous_end) : end])
        previous_end = end
    return "".join(parts)


@lru_cache(maxsize=4096)
def equivalent_queries(query: str) -> frozenset[str]:
    """The texts that this query may have had as a YAML scalar, before it was moved to a file or back.

    A file may have gained indentation, comments around the query, and a semicolon. YAML may have folded its lines.
    """
    normalized = normalized_query(query)
    texts = {normalized}
    for text in (query, textwrap.dedent(query)):
        if normalized_query(text) == normalized:  # dedenting may change a string of several lines
            spans = _token_spans(text)
            start, end = spans[0][0], spans[-1][1]
            texts |= {text.strip(), text[start:].strip(), text[:end].strip(), text[start:end]}
    return frozenset({query} | {text + ending for text in texts for ending in ("", "\n", ";", ";\n")})


def parenthesized(expression: str) -> str:
    """A `SqlExpression`, ready to be put into a statement. A newline ends any comment on its last line."""
    return f"({expression}\n)"
