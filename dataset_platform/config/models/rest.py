"""The `source` section that pulls records from a REST API."""

import re
from typing import Literal, Self

from pydantic import Field, model_validator

from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.connections import Connection
from dataset_platform.config.models.connections.apis import RestConnection
from dataset_platform.config.models.fields import Headers, JsonBody, JsonPath, Parameters, Scalar, Url
from dataset_platform.config.models.pulls import PulledSource
from dataset_platform.config.network import is_remote_http, may_hold_secrets

CURSOR_PLACEHOLDER = "{cursor}"
"""In a REST request, stands for the cursor value that the pull starts from."""
_SECRET_PARAMETER = re.compile(r"(?i)authorization|cookie|password|secret|api.?key|(?:access|auth|api|private).?token")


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
    has_more_path: JsonPath | None = None
    """The JSONPath of the flag that says whether more pages follow."""
    total_pages_path: JsonPath | None = None
    """The JSONPath of the page count."""
    total_path: JsonPath | None = None
    """The JSONPath of the total record count. A pull that ends with fewer records fails."""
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
    """An endpoint of a REST API."""

    transport_keys = ("pagination", "headers")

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

    @property
    def removes_deleted_rows(self) -> bool:
        """Many endpoints list only recent or open records."""
        return self.deletes == "remove"

    @property
    def key_interval(self) -> str:
        """An endpoint cannot list its keys alone, so comparing them costs a full pull."""
        return self.verify.keys or ("always" if self.removes_deleted_rows else "never")

    @property
    def sends_secrets(self) -> bool:
        values = {**self.params, **(self.body or {})}
        return may_hold_secrets([self.base_url, f"/{self.endpoint or ''}"], self.headers, values)


def validate_rest_source(source: RestSource, connection: Connection | None) -> Violations:
    """`connection` is None if it does not exist."""
    yield from _validate_rest_request(source)
    yield from _validate_rest_secrets(source, connection)


def _validate_rest_request(source: RestSource) -> Violations:
    if source.body is not None and source.method != "POST":
        yield ("source", "body"), "needs method: POST"
    if source.pagination and source.pagination.send_in == "body" and source.method != "POST":
        yield ("source", "pagination", "send_in"), "body needs method: POST"
    if re.match(r"\w+://", source.endpoint or ""):
        yield ("source", "endpoint"), "is what follows the base URL, as in /orders"
    if CURSOR_PLACEHOLDER in f"{source.endpoint}{source.headers}":
        yield ("source",), f"{CURSOR_PLACEHOLDER} can stand only in params and body"
    for key, section in (("params", source.params), ("body", source.body)):
        if CURSOR_PLACEHOLDER in str(section) and not source.cursor:
            yield ("source", key), f"{CURSOR_PLACEHOLDER} needs source.cursor"
    whole_values = [value for values in source.params.values() for value in values]
    whole_values += (source.body or {}).values()
    placeholder_count = f"{source.params}{source.body}".count(CURSOR_PLACEHOLDER)
    if placeholder_count > whole_values.count(CURSOR_PLACEHOLDER) and source.first_cursor is None:
        reason = f"{CURSOR_PLACEHOLDER} is part of a longer value"
        yield ("source",), f"needs first_cursor, as in 1970-01-01T00:00:00Z, since {reason}"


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
