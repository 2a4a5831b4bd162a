"""Discovers and pulls the records of a JSON API."""

from typing import Any

import requests

from dataset_platform.config.models.connections.apis import RestConnection
from dataset_platform.config.models.rest import RestSource
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.readers.json import record_paths
from dataset_platform.sources.connectors import DiscoveredObject
from dataset_platform.sources.http_session import parse_json, status_text
from dataset_platform.sources.pulls.options import ExtractOptions
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.sources.rest.client import RestClient
from dataset_platform.sources.rest.extraction import Extraction
from dataset_platform.sources.rest.page import ResponsePage, default_records_path, extract_records
from dataset_platform.text import counted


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
    """Page through the endpoint, for each parent and each window, and write its records as JSON."""
    with RestClient(context, source) as client:
        Extraction(client, source, options, writer).run()


def _call_endpoint(
    context: ConnectionContext[RestConnection], endpoint: str | None
) -> tuple[RestClient, requests.Response]:
    source = RestSource(type="rest", connection=context.name, endpoint=endpoint)
    with RestClient(context, source) as client:
        return client, client.send(client.first_request())
