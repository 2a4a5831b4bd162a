"""Pulls the records of an API."""

from collections.abc import Sequence
from typing import Any

from dataset_platform.config.models.connections.apis import RestConnection
from dataset_platform.config.models.pulls import RestSource
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.readers.json import record_paths
from dataset_platform.schema.names import loose_name
from dataset_platform.sources.connectors import DiscoveredObject
from dataset_platform.sources.http_session import parse_json, status_text
from dataset_platform.sources.pulls.options import ExtractOptions, resolve_name
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.sources.rest.client import RestClient, client_for, first_call
from dataset_platform.sources.rest.page import ResponsePage, records_of, records_path
from dataset_platform.sources.rest.pagination import Paginator
from dataset_platform.text import counted

RECORDS_PER_WRITE = 5_000


def discover(access: ConnectionContext[RestConnection], inside: str | None) -> list[DiscoveredObject]:
    """An API has no catalog. One endpoint is called, and the lists in its reply are the offers."""
    client, reply = _ask_once(access, inside)
    if not (inside or access.connection.endpoint) and (reply.ok or reply.status_code in (404, 405)):
        detail = f"It answers {status_text(reply)}. To test the login too: dsp discover {access.name} ENDPOINT"
        return [DiscoveredObject("/", "base URL", detail)]
    document = parse_json(client.checked(reply), access)
    return [
        DiscoveredObject(
            inside or access.connection.endpoint, "endpoint", f"{counted(len(records), 'record')} at {path}"
        )
        for path in record_paths.suggested_paths(document) or ["$[*]" if isinstance(document, list) else "$"]
        for records in [record_paths.select_records(document, path) or []]
    ]


def declare(access: ConnectionContext[RestConnection], name: str) -> tuple[str, dict[str, Any]]:
    """It states the pagination only where the reply has a link to the next page."""
    client, reply = _ask_once(access, name)
    document = parse_json(client.checked(reply), access)
    paths = record_paths.suggested_paths(document)
    path = paths[0] if paths and all(each.startswith(paths[0]) for each in paths) else records_path(document, access)
    page = ResponsePage(reply, document, records_of(document, path, access))
    source: dict[str, Any] = {"type": "rest", "endpoint": name, "path": path}
    if page.header_link() or page.odata_link():
        source["pagination"] = {"type": "odata" if page.odata_link() else "header_link"}
    elif isinstance(document, dict) and str(document.get("next")).startswith(("http://", "https://")):
        source["pagination"] = {"type": "link", "next_path": "$.next"}
    return name.partition("?")[0], {"source": source}


def pull(access: ConnectionContext[RestConnection], source: RestSource, ask: ExtractOptions, outlet: RowWriter) -> None:
    client = client_for(access, source)
    first = first_call(access, source, ask.since.value if ask.since else None)
    waiting: list[dict[str, Any]] = []
    size, cursor, has_cursor = 0, list[str](), False

    def write() -> None:
        nonlocal size, cursor, has_cursor
        if ask.cursor and not has_cursor:
            cursor, has_cursor = _cursor_keys(ask.cursor, waiting)
        outlet.write_records(waiting, cursor)
        waiting.clear()
        size = 0

    with client.session:
        for page in Paginator(client, first, source.path, source.pagination).pages():
            waiting += page.records
            size += len(page.reply.content)
            if ask.sample_rows and len(waiting) >= ask.sample_rows:
                del waiting[ask.sample_rows :]
                break
            if not ask.sample_rows and (len(waiting) >= RECORDS_PER_WRITE or size > 8 * 2**20):
                write()
    names = list({key: None for record in waiting for key in record})
    write()
    if ask.cursor and outlet.count and not has_cursor and not ask.since:
        resolve_name(ask.cursor, names, "source.cursor", "key")


def _ask_once(access: ConnectionContext[RestConnection], endpoint: str | None) -> tuple[RestClient, Any]:
    source = RestSource(type="rest", connection=access.name, endpoint=endpoint)
    client = client_for(access, source)
    with client.session:
        return client, client.send(first_call(access, source, None))


def _cursor_keys(cursor: str, records: Sequence[dict[str, Any]]) -> tuple[list[str], bool]:
    """The keys that lead to the cursor as the records spell them, and whether any record has it. a.b is b inside a."""
    for steps in dict.fromkeys([(cursor,), tuple(cursor.split("."))]):
        keys, level = list[str](), list[Any](records)
        for step in steps:
            names = list({key: None for value in level if isinstance(value, dict) for key in value})
            if loose_name(step) not in map(loose_name, names):
                break
            keys.append(resolve_name(step, names, "source.cursor", "key"))
            level = [value.get(keys[-1]) for value in level if isinstance(value, dict)]
        else:
            return keys, True
    return [cursor], False
