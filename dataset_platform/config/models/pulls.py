"""The `source` sections that pull rows from a database or an API."""

import hashlib
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dataset_platform.config.models.connections.databases import data_selection_of
from dataset_platform.config.models.fields import (
    Headers,
    JsonBody,
    JsonPath,
    Parameters,
    Scalar,
    Section,
    Url,
    one_or_many,
    parse_duration,
)
from dataset_platform.config.models.source import AddedColumn, Format
from dataset_platform.config.network import may_hold_secrets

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
