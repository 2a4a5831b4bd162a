"""Runs a query through the REST API. Fields that one URL cannot hold are fetched by Id, page for page."""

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
from dataset_platform.sources.http_session import refuse_other_server
from dataset_platform.sources.salesforce.client import SalesforceClient
from dataset_platform.sources.salesforce.query import ID, SoqlQuery

IDS_PER_QUERY = 200


def can_run(query: SoqlQuery) -> bool:
    return query.room >= 0 or replace(query, columns=(ID,)).room >= 200


def count(org: SalesforceClient, query: SoqlQuery, most: int) -> int:
    counting = replace(query, columns=("COUNT()",), order=(), limit=most)
    return int(org.call(partial(_first_page, counting))["totalSize"])


def pages(org: SalesforceClient, query: SoqlQuery, cursor: str | None) -> Generator[pl.DataFrame]:
    """The cursor comes with the first fields, so a record that changes before the others come is pulled again."""
    if query.room >= 0:
        yield from _pages(org, query)
        return
    if not can_run(query):
        raise SourceError("source.filter is too long for the REST API. Shorten it, or use source.api: bulk.")
    names = [name for name in dict.fromkeys([cursor, *query.columns]) if name and name != ID]
    first = _filled(query, names)
    groups, names = [], names[len(first.columns) - 1 :]
    while names:
        groups.append(_filled(_by_id(query, ["0" * 18] * IDS_PER_QUERY), names))
        names = names[len(groups[-1].columns) - 1 :]
    for page in _pages(org, first):
        for group in groups:
            page = _joined(org, page, group)
        yield page.select(query.columns)


def _filled(query: SoqlQuery, names: Sequence[str]) -> SoqlQuery:
    """With Id, and as many of the first names as its URL can take."""
    room, taken = replace(query, columns=(ID,)).room, [ID]
    for name in names:
        if (room := room - len(quote_plus(f",{name}"))) < 0:
            break
        taken.append(name)
    return replace(query, columns=tuple(taken))


def _by_id(query: SoqlQuery, ids: list[str]) -> SoqlQuery:
    return SoqlQuery(query.sobject, query.columns, (f"{ID} IN {quote_soql_value(ids)}",))


def _joined(org: SalesforceClient, page: pl.DataFrame, group: SoqlQuery) -> pl.DataFrame:
    ids = page[ID].unique(maintain_order=True).to_list()
    queries = (_by_id(group, ids[start : start + IDS_PER_QUERY]) for start in range(0, len(ids), IDS_PER_QUERY))
    more = pl.concat([_frame([], group.columns), *(part for query in queries for part in _pages(org, query))])
    joined = page.join(more, on=ID, maintain_order="left")
    if joined.height != page.height:
        raise org.access.transient_error(
            "records vanished while their fields were read in groups", "Use source.api: bulk."
        )
    return joined


def _pages(org: SalesforceClient, query: SoqlQuery) -> Iterator[pl.DataFrame]:
    reply, followed = org.call(partial(_first_page, query)), set[str]()
    while True:
        try:
            yield _frame(reply["records"], query.columns)
        except KeyError as missing:
            raise org.access.error(
                f"a reply lacks {missing}", "If it is a field, leave it out of source.columns."
            ) from None
        if reply["done"]:
            return
        link = reply.get("nextRecordsUrl")
        if not link or link in followed:
            raise org.access.transient_error("a page is not the last, but leads to no new one")
        followed.add(link)
        reply = org.call(partial(_next_page, org, link))


def _first_page(query: SoqlQuery, client: Salesforce) -> Any:
    return client.query(str(query), include_deleted=query.includes_deleted)


def _next_page(org: SalesforceClient, link: str, client: Salesforce) -> Any:
    url = urljoin(client.base_url, link)
    refuse_other_server(url, client.base_url, org.access)
    return client.query_more("/" + url.split("/", 3)[3], identifier_is_url=True)


def _frame(records: list[Any], names: Sequence[str]) -> pl.DataFrame:
    def column(name: str) -> pl.Series:
        values = records
        for step in name.split("."):
            values = [None if value is None else value[step] for value in values]
        return pl.Series(name, list(map(json_as_text, values)), pl.String)

    return pl.DataFrame(list(map(column, names)))
