"""Fills the placeholders and ${NAME} references of a request, in one pass, so that a value is never read as either."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

from dataset_platform.config.models.rest import RestSource
from dataset_platform.config.placeholders import CURSOR, TOKEN, placeholders_in
from dataset_platform.readers.json.codec import json_as_text

PlaceholderValue = str | int | float | bool
"""Its type counts only where the placeholder is a whole value of the body."""
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*["]""")


class RequestTemplate:
    """A source's endpoint, parameters and body. Without a value for {cursor}, the items that need one are left out."""

    def __init__(self, source: RestSource, resolve: Callable[[str], str]) -> None:
        self._source = source
        self._resolve = resolve

    def endpoint(self, values: Mapping[str, PlaceholderValue]) -> str:
        return self._fill(self._source.endpoint or "", values, in_url=True)

    def params(self, values: Mapping[str, PlaceholderValue]) -> list[tuple[str, str]]:
        return [
            (name, self._fill(text, values))
            for name, texts in self._source.params.items()
            for text in texts
            if _can_fill(text, values)
        ]

    def body(self, values: Mapping[str, PlaceholderValue]) -> dict[str, Any] | None:
        def render(item: Any) -> Any:
            if isinstance(item, dict):
                return {key: render(inner) for key, inner in item.items() if _can_fill(inner, values)}
            if isinstance(item, list):
                return [render(inner) for inner in item if _can_fill(inner, values)]
            if not isinstance(item, str):
                return item
            token = TOKEN.fullmatch(item)
            if token and token["placeholder"] in values:
                return values[token["placeholder"]]
            return self._fill(item, values, in_body=True)

        return None if self._source.body is None else dict(render(self._source.body))

    def _fill(
        self, text: str, values: Mapping[str, PlaceholderValue], *, in_url: bool = False, in_body: bool = False
    ) -> str:
        def replacement(token: re.Match[str]) -> str:
            if token["name"]:
                return self._resolve(token[0])
            if name := token["escaped"]:
                is_plain_anyway = in_body and name != CURSOR and name not in values
                return token[0] if is_plain_anyway else f"{{{name}}}"
            if token["placeholder"] not in values:
                return token[0]
            value = _as_literal(json_as_text(values[token["placeholder"]]) or "", token)
            return quote(value, safe="") if in_url else value

        return TOKEN.sub(replacement, text)


def _can_fill(item: Any, values: Mapping[str, PlaceholderValue]) -> bool:
    return CURSOR in values or not isinstance(item, str) or CURSOR not in placeholders_in(item)


def _as_literal(value: str, token: re.Match[str]) -> str:
    """A value between quotes cannot end them: ' is doubled as in OData, and " is escaped as in JSON and GraphQL."""
    for literal in _QUOTED.finditer(token.string):
        if literal.start() < token.start() < literal.end():
            return value.replace("'", "''") if literal[0][0] == "'" else json.dumps(value, ensure_ascii=False)[1:-1]
    return value
