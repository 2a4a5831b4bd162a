"""Discovers and pulls the records of a JSON API."""

from collections.abc import Iterable, Iterator
from typing import Any

import requests

from dataset_platform.config.models.connections.apis import RestConnection
from dataset_platform.config.models.rest import RestSource
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.readers.json import record_paths
from dataset_platform.schema.names import loose_name
from dataset_platform.sources.connectors import DiscoveredObject
from dataset_platform.sources.http_session import parse_json, status_text
from dataset_platform.sources.pulls.options import ExtractOptions, resolve_name
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.sources.rest.client import RestClient
from dataset_platform.sources.rest.page import Record, ResponsePage, default_records_path, extract_records
from dataset_platform.sources.rest.pagination import Paginator
from dataset_platform.text import counted

RECORDS_PER_WRITE = 5_000
BYTES_PER_WRITE = 8 * 2**20


def discover(context: ConnectionContext[RestConnection], inside: str | None) -> list[DiscoveredObject]:
    """An API has no catalog. So call one endpoint, and list the paths at which its response has records."""
    endpoint = inside or context.connection.endpoint
    client, response = _call_endpoint(context, inside)
    if not endpoint and (response.ok or response.status_code in (404, 405)):
        detail = f"It answers {status_text(response)}. To test the login too: dsp discover {context.name} ENDPOINT"
        return [DiscoveredObject("/", "base URL", detail)]

    client.raise_for_status(response)
    document = parse_json(response, context)
    root_path = "$[*]" if isinstance(document, list) else "$"
    objects = []
    for path in record_paths.suggested_paths(document) or [root_path]:
        records = record_paths.select_records(document, path) or []
        objects.append(DiscoveredObject(endpoint, "endpoint", f"{counted(len(records), 'record')} at {path}"))
    return objects


def declare(context: ConnectionContext[RestConnection], name: str) -> tuple[str, dict[str, Any]]:
    """The dataset for an endpoint. It gets a `pagination` only if the response links to a next page."""
    client, response = _call_endpoint(context, name)
    client.raise_for_status(response)
    document = parse_json(response, context)

    paths = record_paths.suggested_paths(document)
    has_one_outer_list = paths and all(path.startswith(paths[0]) for path in paths)
    path = paths[0] if has_one_outer_list else default_records_path(document, context)
    page = ResponsePage(response, document, extract_records(document, path, context))

    source: dict[str, Any] = {"type": "rest", "endpoint": name, "path": path}
    if page.odata_link():
        source["pagination"] = {"type": "odata"}
    elif page.header_link():
        source["pagination"] = {"type": "header_link"}
    elif isinstance(document, dict) and str(document.get("next")).startswith(("http://", "https://")):
        source["pagination"] = {"type": "link", "next_path": "$.next"}
    return name.partition("?")[0], {"source": source}


def pull(
    context: ConnectionContext[RestConnection], source: RestSource, options: ExtractOptions, writer: RowWriter
) -> None:
    """Page through the endpoint, and write its records as JSON."""
    cursor_path: list[str] | None = None
    with RestClient(context, source) as client:
        request = client.first_request(options.since.value if options.since else None)
        pages = Paginator(client, request, source.path, source.pagination).pages()
        batches = [_sample(pages, options.sample_rows)] if options.sample_rows else _batches(pages)
        for records in batches:
            if options.cursor:
                cursor_path = cursor_path or _find_cursor_path(options.cursor, records)
                writer.write_records(records, cursor_path or [options.cursor])
            else:
                writer.write_records(records)
    if options.cursor and writer.count and not cursor_path and not options.since:
        # No record has the cursor. This fails, and suggests a similar key.
        resolve_name(options.cursor, _keys_of(records), "source.cursor", "key")


def _call_endpoint(
    context: ConnectionContext[RestConnection], endpoint: str | None
) -> tuple[RestClient, requests.Response]:
    source = RestSource(type="rest", connection=context.name, endpoint=endpoint)
    with RestClient(context, source) as client:
        return client, client.send(client.first_request())


def _batches(pages: Iterable[ResponsePage]) -> Iterator[list[Record]]:
    """The pages' records, gathered into batches that are worth writing. The last batch may be empty."""
    records: list[Record] = []
    size = 0
    for page in pages:
        records += page.records
        size += len(page.response.content)
        if len(records) >= RECORDS_PER_WRITE or size > BYTES_PER_WRITE:
            yield records
            records = []
            size = 0
    yield records


def _sample(pages: Iterable[ResponsePage], count: int) -> list[Record]:
    """The first records. No further page is requested once there are enough."""
    records: list[Record] = []
    for page in pages:
        records += page.records
        if len(records) >= count:
            break
    return records[:count]


def _find_cursor_path(cursor: str, records: list[Record]) -> list[str] | None:
    """The keys that lead to the cursor, as the records spell them. `a.b` is a key of that name, or else b inside a."""
    return _find_path([cursor], records) or _find_path(cursor.split("."), records)


def _find_path(steps: list[str], records: list[Record]) -> list[str] | None:
    path = []
    values: list[Any] = records
    for step in steps:
        keys = _keys_of(values)
        if loose_name(step) not in map(loose_name, keys):
            return None
        key = resolve_name(step, keys, "source.cursor", "key")
        path.append(key)
        values = [value.get(key) for value in values if isinstance(value, dict)]
    return path


def _keys_of(values: list[Any]) -> list[str]:
    """The distinct keys of the JSON objects among the values, in order."""
    return list(dict.fromkeys(key for value in values if isinstance(value, dict) for key in value))
