"""The `source` section that pulls records from a REST API."""

import re
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.connections import Connection
from dataset_platform.config.models.connections.apis import RestConnection
from dataset_platform.config.models.fields import (
    ONE_OR_MANY,
    Duration,
    Headers,
    JsonBody,
    JsonPath,
    Parameters,
    Scalar,
    Url,
    matching,
)
from dataset_platform.config.models.pulls import PulledSource
from dataset_platform.config.network import is_remote_http, may_hold_secrets
from dataset_platform.config.placeholders import CURSOR, PARENT_PREFIX, WINDOW_BOUNDS, placeholders_in

if TYPE_CHECKING:
    from dataset_platform.config.models.dataset import DatasetConfig

_SECRET_PARAMETER = re.compile(r"(?i)authorization|cookie|password|secret|api.?key|(?:access|auth|api|private).?token")

_Prefix = Annotated[Scalar, matching(r"[a-z]\w*", "must start with a letter, and have only letters, digits and _")]
_TimeFormat = Annotated[Scalar, matching(r"unix|unix_ms|.*%.*", "must be unix, unix_ms or a pattern such as %Y%m%d")]


class Pagination(Section):
    """How a REST source requests the following pages."""

    type: Literal["page", "offset", "cursor", "link", "header_link", "odata", "none"]
    """The pagination style. `none` declares that one response has all records."""
    param: Scalar | None = None
    """The parameter for the page number, offset or token. By default the name of the type."""
    send_in: Literal["query", "body"] | None = None
    """Where the parameters go; by default in the body, if there is one. There, a.b is the key b inside a."""
    first_page: int | None = Field(None, ge=0)
    """The number of the first page. By default 1, and an extra request verifies that there is no page 0."""
    first_offset: int = Field(0, ge=0, le=1)
    """The offset of the first record."""
    page_size: int | None = Field(None, ge=1)
    """How many records to request per page."""
    size_param: Scalar = "limit"
    """The parameter for page_size."""
    next_path: JsonPath | None = None
    """The JSONPath of the next token or link."""
    next_header: Scalar | None = None
    """The response header that has the next token or link, instead of next_path."""
    has_more_path: JsonPath | None = None
    """The JSONPath of the flag that says whether more pages follow."""
    total_pages_path: JsonPath | None = None
    """The JSONPath of the page count."""
    total_path: JsonPath | None = None
    """The JSONPath of the total record count. A pull that ends with fewer records fails."""
    check_total: bool = True
    """Whether a total that a page states under a usual name is held to, like total_path. Turn it off for estimates."""
    end_status: int | None = Field(None, ge=200, le=499)
    """The status with which the API answers a request past its last page, if not with an empty page like the others."""
    max_pages: int = Field(100_000, ge=1)
    """A pull with more pages fails."""

    @model_validator(mode="after")
    def _fits_the_type(self) -> Self:
        if self.next_path and self.next_header:
            raise ValueError("takes either next_path or next_header")
        if (self.type in ("cursor", "link")) != bool(self.next_path or self.next_header):
            raise ValueError("next_path goes with type cursor or link, and those need it, or next_header")
        if self.type != "page" and (self.total_pages_path or self.first_page is not None):
            raise ValueError("total_pages_path and first_page apply to type page")
        if self.param and self.type not in ("page", "offset", "cursor"):
            raise ValueError("param applies to types page, offset and cursor")
        return self


class Parent(Section):
    """`source.parent`: the dataset for whose rows a child endpoint is called."""

    dataset: Scalar
    """The parent's id. `parent: ID` is short for this key alone."""
    rows: Literal["all", "new"] = "all"
    """`new` calls the endpoint only for new and changed rows of the parent. It needs load.key."""
    columns: Annotated[tuple[Scalar, ...], ONE_OR_MANY] = ()
    """The parent's columns to add to each record, beside those that the request uses."""
    prefix: _Prefix = "parent_"
    """The start of the added columns' names."""


def _id_as_parent(value: object) -> object:
    return {"dataset": value} if isinstance(value, str) else value


def _iso_time(text: str) -> str:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("must be a date or a timestamp, such as 2025-01-31 or 2025-01-31T09:00:00Z") from None
    return text


class Window(Section):
    """`source.window`: splits a pull into ranges of time, for an API that limits the range of a request."""

    start: Annotated[Scalar, AfterValidator(_iso_time)]
    """Where the first window starts: a date or a timestamp."""
    step: Duration
    """The length of a window, such as 12h, 30d or 4w."""
    format: _TimeFormat | None = None
    """How {start} and {end} are written: unix, unix_ms, or a pattern such as %Y%m%d. By default like `start`."""
    inclusive: bool | None = None
    """Whether the API includes {end} in the range. If so, a window of dates ends a day before the next one starts."""

    @property
    def has_dates(self) -> bool:
        """Whether the bounds are written without a time of day."""
        if self.format:
            return "%" in self.format and not re.search("%[HITXRcs]", self.format)
        try:
            date.fromisoformat(self.start)
        except ValueError:
            return False
        return True

    @model_validator(mode="after")
    def _has_whole_days(self) -> Self:
        if self.has_dates and self.step % timedelta(days=1):
            raise ValueError("has dates, so its step must be whole days. For hours, write start as a timestamp")
        return self


class RestSource(PulledSource):
    """An endpoint of a REST API."""

    transport_keys = ("pagination", "headers", "concurrency")

    type: Literal["rest"]
    """The source type."""
    base_url: Url | None = None
    """Overrides the connection's. It must be on the same server, or on one of its other_hosts."""
    endpoint: Scalar | None = None
    """The path after the base URL."""
    method: Literal["GET", "POST"] = "GET"
    """The HTTP method."""
    params: Parameters = Field(default_factory=dict)
    """Query parameters, merged over the connection's. A list repeats a parameter, and null removes it."""
    headers: Headers = Field(default_factory=dict)
    """Headers, merged over the connection's. Null removes one."""
    body: JsonBody | None = None
    """The JSON body of a POST. Numbers, true and false are text only if they are quoted."""
    path: JsonPath | None = None
    """The JSONPath of the records. By default the response is a list, or has one under data, results, records or
    value."""
    first_cursor: Scalar | None = None
    """The value of {cursor} in the first pull. Without it, that pull omits a parameter that is only {cursor}."""
    pagination: Pagination | None = None
    """How to request the following pages. Without it, a response that indicates more pages fails the pull."""
    parent: Annotated[Parent, BeforeValidator(_id_as_parent, json_schema_input_type=Parent | str)] | None = None
    """The dataset for each of whose rows the endpoint is called, with its values in place of {parent.COLUMN}."""
    window: Window | None = None
    """The ranges of time for which the endpoint is called, with their bounds in place of {start} and {end}."""
    concurrency: int = Field(16, ge=1, le=64)
    """How many calls for parents or windows run at a time."""

    @property
    def follows_parent(self) -> bool:
        """Whether it is called only for the new and changed rows of its parent."""
        return self.parent is not None and self.parent.rows == "new"

    @property
    def is_incremental(self) -> bool:
        return self.cursor is not None or self.follows_parent

    @property
    def placeholders(self) -> list[str]:
        return list(dict.fromkeys(placeholders_in([self.endpoint, self.params, self.body])))

    @property
    def requested_parent_fields(self) -> list[str]:
        """What follows `parent.` in the placeholders: a column, or a field inside one as in user.login."""
        return [name.removeprefix(PARENT_PREFIX) for name in self.placeholders if name.startswith(PARENT_PREFIX)]

    @property
    def parent_headers(self) -> dict[str, str]:
        """For each field of the parent that is added to the records, the key that it gets there."""
        if self.parent is None:
            return {}
        fields = [*self.requested_parent_fields, *self.parent.columns]
        return {field: self.parent.prefix + field.replace(".", "_") for field in fields}

    @property
    def removes_deleted_rows(self) -> bool:
        """Many endpoints list only recent or open records."""
        return self.deletes == "remove" or (self.deletes is None and self.follows_parent)

    @property
    def key_interval(self) -> str:
        """An endpoint cannot list its keys alone, so comparing them costs a full pull."""
        return self.verify.keys or ("always" if self.removes_deleted_rows and not self.follows_parent else "never")

    @property
    def sends_secrets(self) -> bool:
        values = {**self.params, **(self.body or {})}
        return may_hold_secrets([self.base_url, f"/{self.endpoint or ''}"], self.headers, values)


def validate_rest_source(config: "DatasetConfig", source: RestSource, connection: Connection | None) -> Violations:
    """`connection` is None if it does not exist."""
    yield from _validate_rest_request(source)
    yield from _validate_placeholders(source)
    yield from _validate_parent(config, source)
    yield from _validate_rest_secrets(source, connection)


def _validate_rest_request(source: RestSource) -> Violations:
    if source.body is not None and source.method != "POST":
        yield ("source", "body"), "needs method: POST"
    if source.pagination and source.pagination.send_in == "body" and source.method != "POST":
        yield ("source", "pagination", "send_in"), "body needs method: POST"
    if re.match(r"\w+://", source.endpoint or ""):
        yield ("source", "endpoint"), "is what follows the base URL, as in /orders"
    if "concurrency" in source.model_fields_set and not (source.parent or source.window):
        yield ("source", "concurrency"), "needs source.parent or source.window, since pages come one after the other"


def _validate_placeholders(source: RestSource) -> Violations:
    """A body may be GraphQL, so an unknown name in braces is plain text there."""
    for key, template in (("endpoint", source.endpoint), ("params", source.params), ("body", source.body)):
        for name in dict.fromkeys(placeholders_in(template)):
            if name == CURSOR:
                if key == "endpoint":
                    yield ("source",), "{cursor} can stand only in params and body"
                elif not source.cursor:
                    yield ("source", key), "{cursor} needs source.cursor"
            elif name.startswith(PARENT_PREFIX):
                if not source.parent:
                    yield ("source", key), f"{{{name}}} needs source.parent"
            elif key == "body":
                continue
            elif name not in WINDOW_BOUNDS:
                advice = f"For a parent's column, write {{parent.{name}}}. For plain braces, write {{{{{name}}}}}"
                yield ("source", key), f"{{{name}}} is not a placeholder. {advice}"
            elif not source.window:
                yield ("source", key), f"{{{name}}} needs source.window"
    for name in placeholders_in(source.headers):
        if name == CURSOR or name in WINDOW_BOUNDS or name.startswith(PARENT_PREFIX):
            yield ("source", "headers"), f"{{{name}}} can stand only in params and body"
    if source.window and not set(WINDOW_BOUNDS) <= set(source.placeholders):
        yield ("source", "window"), "needs {start} and {end} in the endpoint, params or body"

    whole_values = [value for values in source.params.values() for value in values]
    whole_values += (source.body or {}).values()
    cursor_count = list(placeholders_in([source.params, source.body])).count(CURSOR)
    if cursor_count > whole_values.count("{cursor}") and source.first_cursor is None:
        yield ("source",), "needs first_cursor, as in 1970-01-01T00:00:00Z, since {cursor} is part of a longer value"


def _validate_parent(config: "DatasetConfig", source: RestSource) -> Violations:
    if source.parent is None:
        return
    if not source.requested_parent_fields:
        yield ("source", "parent"), "needs {parent.COLUMN} in the endpoint, params or body"
    if len(set(source.parent_headers.values())) < len(source.parent_headers):
        yield ("source", "parent"), "has two fields that would fill the same column"
    has_own_key = config.key and not set(config.key) & set(config.generated_columns)
    if source.cursor and source.follows_parent:
        yield ("source", "parent", "rows"), "new takes the place of source.cursor. Set only one of them"
    elif source.is_incremental and not (has_own_key and config.load_mode.updates_rows):
        path = ("source", "cursor") if source.cursor else ("source", "parent", "rows")
        yield path, "needs load.key, and mode upsert or history, in a child endpoint"


def _validate_rest_secrets(source: RestSource, connection: Connection | None) -> Violations:
    """Secrets must be variables, since each report copies the dataset's settings, and must be sent encrypted."""
    for key, section in (("headers", source.headers), ("params", source.params), ("body", source.body or {})):
        for name, value in section.items():
            if value and isinstance(value, str | tuple) and _SECRET_PARAMETER.search(name) and "${" not in str(value):
                yield ("source", key, name), "is a secret: write ${NAME}, and set that in the environment or in .env"
    if not isinstance(connection, RestConnection) or connection.allow_http:
        return
    if source.sends_secrets and is_remote_http(source.base_url or connection.base_url):
        reason = "its headers or parameters may be secrets, and would go to another host unencrypted"
        advice = f"Use https://, or set connections.{source.connection}.allow_http: true if you trust the network"
        yield ("source",), f"{reason}. {advice}"
