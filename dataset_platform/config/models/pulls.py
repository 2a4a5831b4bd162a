"""The `source` sections that pull rows from a database or an API."""

import hashlib
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.connections import Connection, data_selection_of
from dataset_platform.config.models.connections.apis import RestConnection
from dataset_platform.config.models.connections.databases import SQL_SCHEMES, SqlConnection, dialect_of
from dataset_platform.config.models.fields import (
    Headers,
    JsonBody,
    JsonPath,
    Parameters,
    Scalar,
    Url,
    one_or_many,
    parse_duration,
)
from dataset_platform.config.models.modes import UPDATING_MODES
from dataset_platform.config.models.source import AddedColumn, Format
from dataset_platform.config.network import is_remote_http, may_hold_secrets

if TYPE_CHECKING:
    from dataset_platform.config.models.dataset import DatasetConfig


CURSOR_PLACEHOLDER = "{cursor}"
"""In a REST request, where the pull's start goes."""


def _look_back(text: str) -> str:
    if not re.fullmatch(r"\d{1,15} ?[smhd]?", text):
        raise ValueError("must be a time such as 30s, 10m, 2h or 1d; or, for a cursor that is a number, a number")
    return text


def _interval(text: str) -> str:
    if text != "never":
        parse_duration(text)
    return text


def _field_name(text: str) -> str:
    if not re.fullmatch(r"[^\W\d]\w*(?:\.[^\W\d]\w*)*", text):
        raise ValueError(f'"{text}" is not an API name, which has only letters, digits and _')
    return text


def _ordering(text: str) -> str:
    if not re.fullmatch(r"(?i)[^\W\d][\w.]*(?: (?:asc|desc))?", text):
        raise ValueError(f'"{text}" is not a field\'s name, with or without asc or desc')
    return text


def _ordering_list(value: object) -> object:
    return [" ".join(part.split()) for part in value.split(",")] if isinstance(value, str) else value


FieldName = Annotated[str, AfterValidator(_field_name)]
FieldNames = Annotated[tuple[FieldName, ...], BeforeValidator(one_or_many, json_schema_input_type=str | list[str])]
Orderings = Annotated[
    tuple[Annotated[str, AfterValidator(_ordering)], ...],
    BeforeValidator(_ordering_list, json_schema_input_type=str | list[str]),
]


class PulledSource(Section):
    connection: str
    """A connection of platform.yaml."""
    cursor: Scalar | None = None
    """A column whose time or number rises with each new or changed row. Each pull then takes only those."""
    look_back: Annotated[Scalar, AfterValidator(_look_back)] | None = None
    """How far behind the cursor each pull starts, for rows that commit late. By default 10m, or 1000 for a number."""
    null_cursor: Literal["load", "drop", "newest"] = "load"
    """A row without a cursor value is loaded, is left out, or takes the pull's greatest value."""
    format: Format = Field(default_factory=Format)
    """How text values are read, and the files that are named in `dsp load`."""
    add_columns: tuple[AddedColumn, ...] = ()
    """Columns that record where and when each row came from."""

    @property
    def is_incremental(self) -> bool:
        return self.cursor is not None

    @property
    def label(self) -> str:
        """What reports call a pull."""
        names = (getattr(self, key, None) for key in ("table", "endpoint", "object", "entity"))
        return next(filter(None, names), self.connection)

    def scope_hash(self, connection: Section) -> str:
        """Changes with the settings that say which rows and columns are pulled."""
        beside = {"connection", "look_back", "format", "add_columns", *self._how()}
        settings = self.model_dump_json(exclude=beside, exclude_defaults=True) + data_selection_of(connection)
        return hashlib.sha256(settings.encode()).hexdigest()[:16]

    def _how(self) -> set[str]:
        """The source's own keys that change how rows come, but not which."""
        return set()


class SqlSource(PulledSource):
    type: Literal["sql"]
    """The kind of source."""
    table: Scalar
    """A table or view, as `dsp discover` lists it: NAME or SCHEMA.NAME, without quotes."""
    query: str | None = None
    """SELECT … FROM that table, with WHERE, GROUP BY, HAVING, ORDER BY and LIMIT, in the database's own SQL."""


class Pagination(Section):
    type: Literal["page", "offset", "cursor", "link", "header_link", "odata", "none"]
    """How the next page is asked for. `none` vouches that one reply is everything."""
    param: Scalar | None = None
    """The parameter that carries the page's number, the offset or the token. By default the name of the type."""
    send_in: Literal["query", "body"] | None = None
    """Where the parameters go; by default in the body, if there is one. There, a.b is the key b inside a."""
    first_page: int | None = Field(None, ge=0)
    """The first page's number. By default 1, and one more request makes sure that there is no page 0."""
    first_offset: int = Field(0, ge=0, le=1)
    """The offset of the first record."""
    page_size: int | None = Field(None, ge=1)
    """How many records to ask for."""
    size_param: Scalar = "limit"
    """The parameter that carries page_size."""
    next_path: JsonPath | None = None
    """Where a reply has the next token or link."""
    has_more_path: JsonPath | None = None
    """Where a reply says whether more follows."""
    total_pages_path: JsonPath | None = None
    """Where a reply has the number of pages."""
    total_path: JsonPath | None = None
    """Where a reply has the number of all records. A pull that ends with fewer fails."""
    max_pages: int = Field(100_000, ge=1)
    """A pull with more pages fails."""

    @model_validator(mode="after")
    def _fits_the_type(self) -> Self:
        if (self.type in ("cursor", "link")) != bool(self.next_path):
            raise ValueError("next_path goes with type cursor or link, and those need it")
        if self.type != "page" and (self.total_pages_path or self.first_page is not None):
            raise ValueError("total_pages_path and first_page apply to type page")
        if self.param and self.type not in ("page", "offset", "cursor"):
            raise ValueError("param applies to types page, offset and cursor")
        return self


class RestSource(PulledSource):
    type: Literal["rest"]
    """The kind of source."""
    base_url: Url | None = None
    """Instead of the connection's: on the same server, or on one of its other_hosts."""
    endpoint: Scalar | None = None
    """What follows the base URL."""
    method: Literal["GET", "POST"] = "GET"
    """The HTTP method."""
    params: Parameters = Field(default_factory=dict)
    """Query parameters, over the connection's. A list repeats one, and null leaves it out."""
    headers: Headers = Field(default_factory=dict)
    """Headers, over the connection's; null leaves one out."""
    body: JsonBody | None = None
    """What a POST sends, as JSON. Numbers, true and false are text only if they stand in quotes."""
    path: JsonPath | None = None
    """Where a reply has the records. By default it is a list, or has one under data, results, records or value."""
    first_cursor: Scalar | None = None
    """What {cursor} is in the first pull. Without it, a parameter that is only {cursor} is left out then."""
    pagination: Pagination | None = None
    """How to get the following pages. Without it, a reply that plainly has more fails the pull."""

    @property
    def sends_secrets(self) -> bool:
        values = {**self.params, **(self.body or {})}
        return may_hold_secrets([self.base_url, f"/{self.endpoint or ''}"], self.headers, values)

    def _how(self) -> set[str]:
        return {"pagination", "headers"}


class EntitySource(PulledSource):
    columns: FieldNames = ()
    """The fields to pull, by their API names. By default all."""
    filter: str | None = None
    """A condition in the service's own language: SOQL for Salesforce, OData for Business Central."""
    order: Orderings = ()
    """The fields to sort by, as in "Name, Amount desc"."""
    limit: int | None = Field(None, ge=1)
    """The most rows to pull. It does not go with a cursor."""


class SalesforceSource(EntitySource):
    type: Literal["salesforce"]
    """The kind of source."""
    object: FieldName
    """The object's API name, such as Account or Invoice__c."""
    api: Literal["auto", "rest", "bulk"] = "auto"
    """By default Bulk API 2.0 for many rows or fields, and REST otherwise."""
    compare_every: Annotated[Scalar, AfterValidator(_interval)] = "1d"
    """How often a pull takes all records, to find the changes and deletions that the cursor misses; or never."""

    @property
    def is_incremental(self) -> bool:
        return self.limit is None

    def _how(self) -> set[str]:
        return {"api", "compare_every"}


class BusinessCentralSource(EntitySource):
    type: Literal["business_central"]
    """The kind of source."""
    company: Scalar | None = None
    """A company's name or id. By default the connection's, or the only one."""
    entity: FieldName
    """The entity set, such as customers."""
    api: Scalar = Field("v2.0", pattern=r"^(?:\w[\w.-]*/\w[\w.-]*/)?\w[\w.]*$")
    """The standard API's version, or a custom API as PUBLISHER/GROUP/VERSION."""
    decimal_scale: int = Field(20, ge=0, le=30)
    """The decimals of a column whose scale is variable. Business Central stores up to 20."""
    page_size: int = Field(5000, ge=1, le=20_000)
    """How many rows to ask for at a time. It shrinks when the server runs out of time."""

    def _how(self) -> set[str]:
        return {"page_size"}


AnyPulledSource = SqlSource | RestSource | SalesforceSource | BusinessCentralSource

_HOLDS_A_SECRET = re.compile(r"(?i)authorization|cookie|password|secret|api.?key|(?:access|auth|api|private).?token")
_LOSES_ROWS = "would lose rows with a cursor, which moves past those that the limit cuts off"


def validate_pulled_source(config: "DatasetConfig", source: PulledSource, connection: Connection | None) -> Violations:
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


def _query_faults(
    config: "DatasetConfig", source: SqlSource, query: str, connection: Connection | None
) -> Iterator[str]:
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
