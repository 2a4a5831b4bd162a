"""Rules that tie the settings of a pulled source together."""

import re
from collections.abc import Iterator

from dataset_platform.config.loader.documents import Violations
from dataset_platform.config.models.connections.databases import (
    SQL_SCHEMES,
    Connection,
    RestConnection,
    SqlConnection,
    dialect_of,
)
from dataset_platform.config.models.dataset import UPDATING_MODES, DatasetConfig
from dataset_platform.config.models.pulls import (
    CURSOR_PLACEHOLDER,
    BusinessCentralSource,
    EntitySource,
    PulledSource,
    RestSource,
    SalesforceSource,
    SqlSource,
)
from dataset_platform.config.network import is_remote_http

_HOLDS_A_SECRET = re.compile(r"(?i)authorization|cookie|password|secret|api.?key|(?:access|auth|api|private).?token")
_LOSES_ROWS = "would lose rows with a cursor, which moves past those that the limit cuts off"


def validate_pulled_source(config: DatasetConfig, source: PulledSource, connection: Connection | None) -> Violations:
    if source.cursor and config.load.mode == "replace":
        yield ("load", "mode"), "replace needs all rows in each pull, so it does not go with source.cursor"
    for key in ("look_back", "null_cursor"):
        if key in source.model_fields_set and not source.is_incremental:
            yield ("source", key), "needs source.cursor"
    if config.load.supersede:
        yield ("load", "supersede"), "applies to files"
    if isinstance(source, SqlSource) and source.query:
        yield from ((("source", "query"), reason) for reason in _query_faults(config, source, source.query, connection))
    if isinstance(source, RestSource):
        yield from _request_rules(source)
    if isinstance(source, RestSource) and isinstance(connection, RestConnection):
        yield from _encryption_rules(source, connection)
    if isinstance(source, SalesforceSource) and source.is_incremental and config.mode in UPDATING_MODES:
        ids = [name for name, column in config.columns.items() if column.from_ == "Id"] or ["id"]
        if config.key != ids:
            yield ("load", "key"), f"must be {ids[0]}, by which Salesforce tells of changed and deleted records"
    if isinstance(source, EntitySource):
        if source.limit and source.cursor:
            yield ("source", "limit"), _LOSES_ROWS
        yield from ((("source", "filter"), reason) for reason in _filter_faults(source))


def _query_faults(config: DatasetConfig, source: SqlSource, query: str, connection: Connection | None) -> Iterator[str]:
    """A URL in the environment hides the dialect. Then any will do, and the pull checks again."""
    from dataset_platform.config.table_query import parse_table_query

    known = dialect_of(connection.url) if isinstance(connection, SqlConnection) else None
    first, *others = [known] if known else dict.fromkeys(SQL_SCHEMES.values())
    for dialect in [*others, first]:
        try:
            select = parse_table_query(query, source.table, dialect)
        except ValueError as error:
            if dialect == first:
                yield str(error)
            continue
        if source.cursor and (select.args.get("limit") or select.args.get("offset")):
            yield f"LIMIT {_LOSES_ROWS}"
        if source.cursor and select.args.get("group") and config.mode not in UPDATING_MODES:
            yield "GROUP BY with a cursor needs load.key, since a group's figures change"
        return


def _secret_rules(source: RestSource) -> Violations:
    """A dataset's settings are copied into each of its reports."""
    for key, values in (("headers", source.headers), ("params", source.params), ("body", source.body or {})):
        for name, value in values.items():
            if value and isinstance(value, str | tuple) and _HOLDS_A_SECRET.search(name) and "${" not in str(value):
                yield ("source", key, name), "is a secret: write ${NAME}, and set that in the environment or in .env"


def _request_rules(source: RestSource) -> Violations:
    yield from _secret_rules(source)
    if source.body is not None and source.method != "POST":
        yield ("source", "body"), "needs method: POST"
    if source.pagination and source.pagination.send_in == "body" and source.method != "POST":
        yield ("source", "pagination", "send_in"), "body needs method: POST"
    if re.match(r"\w+://", source.endpoint or ""):
        yield ("source", "endpoint"), "is what follows the base URL, as in /orders"
    if CURSOR_PLACEHOLDER in f"{source.endpoint}{source.headers}":
        yield ("source",), f"{CURSOR_PLACEHOLDER} can stand only in params and body"
    for key, value in (("params", source.params), ("body", source.body)):
        if CURSOR_PLACEHOLDER in str(value) and not source.cursor:
            yield ("source", key), f"{CURSOR_PLACEHOLDER} needs source.cursor"
    stand_alone = [*(v for values in source.params.values() for v in values), *(source.body or {}).values()].count(
        CURSOR_PLACEHOLDER
    )
    if f"{source.params}{source.body}".count(CURSOR_PLACEHOLDER) > stand_alone and source.first_cursor is None:
        yield (
            ("source",),
            f"needs first_cursor, as in 1970-01-01T00:00:00Z, since {CURSOR_PLACEHOLDER} is part of a longer value",
        )


def _encryption_rules(source: RestSource, connection: RestConnection) -> Violations:
    if source.sends_secrets and is_remote_http(source.base_url or connection.base_url) and not connection.allow_http:
        way = f"Use https://, or set connections.{source.connection}.allow_http: true if you trust the network"
        yield ("source",), f"its headers or parameters may be secrets, and would go to another host unencrypted. {way}"


def _filter_faults(source: EntitySource) -> Iterator[str]:
    """The filter is put in brackets beside the cursor's condition, and must stay inside them."""
    literal = r"'(?:[^'\\]|\\.)*'" if isinstance(source, SalesforceSource) else r"'[^']*'"
    bare = re.sub(literal, "''", source.filter or "", flags=re.S)
    if "'" in bare.replace("''", ""):
        yield "has a quote that is not closed"
    if isinstance(source, BusinessCentralSource) and re.search(r"(?i)/\s*(?:any|all)\s*\(", bare):
        yield "has any() or all(), which Business Central ignores without a word"
    count = 1
    while count:
        bare, count = re.subn(r"\([^()]*\)", " ", bare)
    if re.search("[()]", bare):
        yield "has brackets that do not match"
    if isinstance(source, SalesforceSource) and re.search(r"(?i)^\s*where\s|\s(?:order\s+by|limit\s+\d)", bare):
        yield "is only the condition, without WHERE. ORDER BY and LIMIT go in source.order and source.limit"
