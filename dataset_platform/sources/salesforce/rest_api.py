"""Runs a query through the REST API. Fields that do not fit in its URL are fetched by Id, for each page."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote_plus, urljoin

import polars as pl
from simple_salesforce.api import Salesforce
from simple_salesforce.format import quote_soql_value

from dataset_platform.errors import SourceError
from dataset_platform.readers.json.codec import json_as_text
from dataset_platform.sources.http_session import require_same_origin
from dataset_platform.sources.salesforce.client import SalesforceClient
from dataset_platform.sources.salesforce.query import ID, SoqlQuery

IDS_PER_QUERY = 200
ID_LENGTH = 18
MIN_BYTES_FOR_FIELDS = 200


def can_run(query: SoqlQuery) -> bool:
    """Whether the query fits in a URL, as a whole or split by fields."""
    return query.spare_url_bytes >= 0 or replace(query, columns=(ID,)).spare_url_bytes >= MIN_BYTES_FOR_FIELDS


def count_rows(client: SalesforceClient, query: SoqlQuery, limit: int) -> int:
    """How many rows the query returns, counted up to `limit`."""
    count_query = replace(query, columns=("COUNT()",), order=(), limit=limit)
    return int(client.call(partial(_first_page, count_query))["totalSize"])


def pages(client: SalesforceClient, query: SoqlQuery, cursor: str | None) -> Generator[pl.DataFrame]:
    """The query's rows as text, page by page."""
    if query.spare_url_bytes >= 0:
        yield from _fetch_pages(client, query)
        return
    if not can_run(query):
        raise SourceError("source.filter is too long for the REST API. Shorten it, or use source.api: bulk.")
    main_query, field_groups = _split_by_fields(query, cursor)
    for page in _fetch_pages(client, main_query):
        for group in field_groups:
            page = _join_fields(client, page, group)
        yield page.select(query.columns)


def _split_by_fields(query: SoqlQuery, cursor: str | None) -> tuple[SoqlQuery, list[SoqlQuery]]:
    """The query with the fields that fit in its URL, and queries by Id for the other fields.

    The cursor is in the first, so that a record which changes between the requests is pulled again next time.
    """
    remaining = [name for name in dict.fromkeys([cursor, *query.columns]) if name and name != ID]
    main_query, remaining = _fill_with_fields(query, remaining)
    longest_query_by_id = _query_by_ids(query, ["0" * ID_LENGTH] * IDS_PER_QUERY)
    field_groups = []
    while remaining:
        group, remaining = _fill_with_fields(longest_query_by_id, remaining)
        field_groups.append(group)
    return main_query, field_groups


def _fill_with_fields(query: SoqlQuery, names: list[str]) -> tuple[SoqlQuery, list[str]]:
    """The query for Id and as many of the names as fit in its URL, and the names that are left."""
    spare_bytes = replace(query, columns=(ID,)).spare_url_bytes
    count = 0
    for name in names:
        spare_bytes -= len(quote_plus(f",{name}"))
        if spare_bytes < 0:
            break
        count += 1
    return replace(query, columns=(ID, *names[:count])), names[count:]


def _query_by_ids(query: SoqlQuery, ids: list[str]) -> SoqlQuery:
    return SoqlQuery(query.sobject, query.columns, conditions=(f"{ID} IN {quote_soql_value(ids)}",))


def _join_fields(client: SalesforceClient, page: pl.DataFrame, group: SoqlQuery) -> pl.DataFrame:
    """Add the group's fields to the page's records."""
    ids = page[ID].unique(maintain_order=True).to_list()
    frames = [_to_frame([], group.columns)]
    for start in range(0, len(ids), IDS_PER_QUERY):
        frames += _fetch_pages(client, _query_by_ids(group, ids[start : start + IDS_PER_QUERY]))
    joined = page.join(pl.concat(frames), on=ID, how="inner", maintain_order="left")
    if joined.height != page.height:
        reason = "records vanished while their fields were read in groups"
        raise client.context.transient_error(reason, "Use source.api: bulk.")
    return joined


def _fetch_pages(client: SalesforceClient, query: SoqlQuery) -> Iterator[pl.DataFrame]:
    visited: set[str] = set()
    response = client.call(partial(_first_page, query))
    while True:
        try:
            page = _to_frame(response["records"], query.columns)
        except KeyError as missing_key:
            fix = "If it is a field, leave it out of source.columns."
            raise client.context.error(f"a response lacks {missing_key}", fix) from None
        yield page
        if response["done"]:
            return
        link = response.get("nextRecordsUrl")
        if not link or link in visited:
            raise client.context.transient_error("a page is not the last, but leads to no new one")
        visited.add(link)
        response = client.call(partial(_next_page, client, link))


def _first_page(query: SoqlQuery, api: Salesforce) -> Any:
    return api.query(str(query), include_deleted=query.includes_deleted)


def _next_page(client: SalesforceClient, link: str, api: Salesforce) -> Any:
    url = urljoin(api.base_url, link)
    require_same_origin(url, api.base_url, client.context)
    path = "/" + url.split("/", 3)[3]
    return api.query_more(path, identifier_is_url=True)


def _to_frame(records: list[Any], names: Sequence[str]) -> pl.DataFrame:
    """The records as columns of text. A name such as Account.Name leads into nested records."""
    columns = []
    for name in names:
        values = records
        for key in name.split("."):
            values = [None if value is None else value[key] for value in values]
        columns.append(pl.Series(name, list(map(json_as_text, values)), pl.String))
    return pl.DataFrame(columns)
