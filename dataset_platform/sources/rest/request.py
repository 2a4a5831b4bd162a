"""A REST source's first request."""

from datetime import date
from typing import Any

from dataset_platform.config.connections import RestConnection
from dataset_platform.config.pulls import CURSOR_PLACEHOLDER, RestSource
from dataset_platform.sources.access import ConnectionContext
from dataset_platform.sources.rest.client import RestClient, RestRequest

Start = int | date | str | None


def client_for(access: ConnectionContext[RestConnection], source: RestSource) -> RestClient:
    own = {name: values for name, values in access.connection.params.items() if name not in source.params}
    standing = [(name, access.resolve(value)) for name, values in own.items() for value in values]
    return RestClient(access, source, standing)


def first_call(access: ConnectionContext[RestConnection], source: RestSource, start: Start) -> RestRequest:
    """Without a start, whatever has {cursor} in it is left out."""
    if start is None and source.first_cursor is not None:
        start = int(source.first_cursor) if source.first_cursor.isdecimal() else source.first_cursor
    base = access.resolve(source.base_url or access.connection.base_url)
    endpoint = access.resolve(access.connection.endpoint if source.endpoint is None else source.endpoint)
    url = f"{base.rstrip('/')}/{endpoint.lstrip('/')}" if endpoint else base
    params = [
        (name, str(value)) for name, values in source.params.items() for value in _filled(list(values), start, access)
    ]
    return RestRequest(url, params, None if source.body is None else _filled(source.body, start, access))


def _filled(value: Any, start: Start, access: ConnectionContext[RestConnection]) -> Any:
    def is_wanted(item: Any) -> bool:
        return start is not None or not (isinstance(item, str) and CURSOR_PLACEHOLDER in item)

    if isinstance(value, dict):
        return {key: _filled(item, start, access) for key, item in value.items() if is_wanted(item)}
    if isinstance(value, list):
        return [_filled(item, start, access) for item in value if is_wanted(item)]
    if not isinstance(value, str):
        return value
    if value == CURSOR_PLACEHOLDER and isinstance(start, int):
        return start
    written = start.isoformat().replace("+00:00", "Z") if isinstance(start, date) else str(start)
    return written.join(map(access.resolve, value.split(CURSOR_PLACEHOLDER)))
