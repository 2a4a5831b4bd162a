"""What the function of a Python dataset is given besides its inputs: a client for its connection, and its cursor."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import requests

from dataset_platform.config.models.connections.apis import RestConnection
from dataset_platform.config.models.rest import RestSource
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import SourceError
from dataset_platform.sources.rest.client import RestClient, RestRequest

MAX_CURSOR_BYTES = 64 * 1024
"""Every later version of the ledger repeats the cursor."""


class Client:
    """The parameter `connection`: requests with the connection's login, retries and rate limit. Threads may share it.

    Arguments are sent as they are. Neither `${NAME}` nor a placeholder in them is filled in.
    """

    def __init__(self, context: ConnectionContext[RestConnection]) -> None:
        self._context = context
        self._base_url = context.resolve(context.connection.base_url)
        self._client = RestClient(context, RestSource(type="rest", connection=context.name))

    def get(self, path: str = "", **options: Any) -> requests.Response:
        return self.request("GET", path, **options)

    def post(self, path: str = "", **options: Any) -> requests.Response:
        return self.request("POST", path, **options)

    def request(
        self,
        method: str,
        path: str = "",
        *,
        params: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        json: Any = None,
        data: Any = None,
        allow: Collection[int] = (),
    ) -> requests.Response:
        """`path` follows the base URL, or is a whole URL. A status from 300 up fails the load, unless it is allowed.

        In `params`, a list repeats a parameter and None leaves it out.
        """
        url = path
        if not re.match("(?i)https?://", path):
            url = f"{self._base_url.rstrip('/')}/{path.lstrip('/')}" if path else self._base_url
        query = [
            (name, str(value).lower() if isinstance(value, bool) else str(value))
            for name, values in (params or {}).items()
            for value in (values if isinstance(values, list | tuple) else [values])
            if value is not None
        ]
        if hasattr(data, "read") or hasattr(data, "__next__"):
            raise TypeError("data must be bytes, text or a mapping, since a retry sends it again")
        request = RestRequest(url, query, json, method=method.upper(), headers=dict(headers or {}), data=data)
        response = self._client.send(request, allow)
        if response.status_code not in allow:
            self._client.raise_for_status(response)
        return response

    def secret(self, name: str) -> str:
        """The value of `${NAME}`, as for a signature. From now on errors hide it."""
        self._context.refuse_remote_http(self._base_url)
        return self._context.resolve("${" + name + "}")

    def close(self) -> None:
        self._client.__exit__()


@dataclass(slots=True)
class Cursor:
    """The parameter `cursor`. What `value` holds when the function ends is committed with its rows."""

    value: Any = None
    """Anything that JSON can hold. None in the first run, and in a full refresh."""


def cursor_text(cursor: Cursor, context: ConnectionContext[RestConnection] | None) -> str:
    """The cursor as the ledger stores it. It must come back as it is, and hold no secret."""
    try:
        text = json.dumps(cursor.value, allow_nan=False)
        comes_back = json.loads(text) == cursor.value
    except (TypeError, ValueError):
        comes_back = False
    if not comes_back:
        raise SourceError(
            "cursor.value must be text, a number, or lists and dicts of those with text keys. "
            "Store a time as its isoformat()."
        )
    if len(text) > MAX_CURSOR_BYTES:
        raise SourceError(f"cursor.value takes over {MAX_CURSOR_BYTES // 1024} KiB, the limit.")
    if context:
        without_server = text.replace(context.resolve(context.connection.base_url), "")
        if context.redact(without_server) != without_server:
            raise SourceError("cursor.value holds a secret, which would be stored in the lake. Keep only the position.")
    return text
