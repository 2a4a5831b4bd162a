"""Reads one response of an API: its records, its links, and any hint that it is not the last page."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

import jsonpath
import requests

from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import Rejected
from dataset_platform.readers.json import record_paths
from dataset_platform.readers.json.codec import encode_json, json_as_text

Record = dict[str, Any]

MAX_ENVELOPE_DEPTH = 4

# The Link header. requests' own parser breaks on commas and semicolons in a URL, and on several relations in one rel.
_LINK = re.compile(r'<([^>]*)>((?:\s*;\s*[\w*-]+(?:\s*=\s*(?:"[^"]*"|[^\s;,]*))?)*)')
_LINK_RELATION = re.compile(r'(?i);\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]*))')

# The names that APIs give their pagination fields, in lower case and with letters only.
_NEXT_PAGE_KEY = re.compile(
    r"(?:odata)?next(?:page|records)?(?:url|uri|link|cursor|token|offset|start|number|key)?"
    r"|(?:continuation|page)token|after(?:url|cursor)|cursor"
)
_HAS_MORE_KEY = re.compile(
    r"has(?:more|next)(?:pages?)?|more(?:records|itemsincollection)?|istruncated|exceededtransferlimit"
)
_IS_LAST_KEY = re.compile(r"done|(?:is)?last(?:page)?|endofstream")
_TOTAL_RECORDS_KEY = re.compile(
    r"(?:odata)?count|total(?:size|results?|items?|elements|records?|entries|rows|value)?(?:count)?|nbhits"
)
_TOTAL_PAGES_KEY = re.compile(r"(?:total|nb|num)?pages|pagecount|lastpage")


@dataclass
class ResponsePage:
    """One response, with its body parsed."""

    response: requests.Response
    document: Any
    records: list[Record]
    items: Sequence[Any] = ()
    """The list that the server paginates. It differs from `records` if source.path filters it or leads inside it."""

    def values_at(self, path: str) -> list[Any]:
        """All matches of a JSONPath."""
        return _find_all(self.document, path)

    def header_link(self) -> str | None:
        """The URL of the next page in the Link header."""
        for target, parameters in _LINK.findall(self.response.headers.get("Link", "")):
            match = _LINK_RELATION.search(parameters)
            relations = (match[1] or match[2] or "") if match else ""
            if "next" in relations.lower().split():
                return self.absolute_url(target)
        return None

    def odata_link(self) -> str | None:
        """The URL of the next page, as OData gives it. A relative link starts from the context URL."""
        if not isinstance(self.document, dict):
            return None
        document = self.document
        link = document.get("@odata.nextLink") or document.get("@nextLink") or document.get("odata.nextLink")
        context_url = document.get("@odata.context") or document.get("@context") or ""
        return urljoin(self.absolute_url(str(context_url)), str(link)) if link else None

    def absolute_url(self, link: str) -> str:
        return urljoin(self.response.url, link.strip())

    def hint_of_more_pages(self, *, include_body: bool) -> str | None:
        """Describe a header or a field that shows that this page is not the only one."""
        if self.header_link():
            return "its Link header has a next page"
        fields = [
            (f"its header {name}", re.sub("(?i)^(x-)?(wp-)?", "", name), value)
            for name, value in self.response.headers.items()
        ]
        if include_body:
            fields += _envelope_fields(self.document)
        for location, key, value in fields:
            if hint := self._hint_in(_letters_of(key), value):
                return f"{location} {hint}"
        return None

    def has_more_flag(self) -> bool:
        """Whether a field such as has_more is true."""
        fields = _envelope_fields(self.document)
        return any(_HAS_MORE_KEY.fullmatch(_letters_of(key)) and value is True for _, key, value in fields)

    def _hint_in(self, key: str, value: Any) -> str | None:
        text = (json_as_text(value) or "").lower()
        number = int(text) if text.isdecimal() else 0
        is_opaque_offset = key == "offset" and isinstance(value, str) and not text.isdecimal()
        if (_NEXT_PAGE_KEY.fullmatch(key) or is_opaque_offset) and value and text not in ("0", "-1", "null"):
            return "has a value"
        if _HAS_MORE_KEY.fullmatch(key) and text in ("true", "1"):
            return f"is {text}"
        if _IS_LAST_KEY.fullmatch(key) and value is False:
            return "is false"
        if _TOTAL_RECORDS_KEY.fullmatch(key) and number > len(self.items):
            return "counts more records than the response has"
        if _TOTAL_PAGES_KEY.fullmatch(key) and number > 1:
            return "counts more than one page"
        return None


def error_in_body(document: Any, path: str | None) -> str | None:
    """The fields, as JSON, in which a response with status 200 reports an error beside its records."""
    if not isinstance(document, dict) or path == "$":
        return None
    keys = [key for key in ("errors", "error") if document.get(key) and not (path or "").startswith(f"$.{key}")]
    keys += [key for key in ("success", "ok") if document.get(key) is False]
    if not keys:
        return None
    return encode_json({key: document[key] for key in (*keys, "message") if key in document})


def paginated_items(document: Any, path: str) -> list[Any] | None:
    """The outermost list on the path, which is what the server counts. None if that list is null or missing."""
    list_path = re.split(r"\[[*?]|\.\*", path)[0]
    if _find_all(document, list_path) in ([], [None]):
        return None
    items_path = path if list_path == path else f"{list_path}[*]"
    return record_paths.select_records(document, items_path) or []


def default_records_path(document: Any, context: ConnectionContext[Any]) -> str:
    """Where the records are if the source sets no path. Fails unless the document has one obvious list."""
    try:
        path = record_paths.default_path(document)
    except Rejected:
        path = "$"
    if path == "$":
        fix = 'Set source.path, to "$" for one record.'
        raise context.error("it is not clear where a response has its records", fix, _outline(document))
    return path


def extract_records(document: Any, path: str, context: ConnectionContext[Any]) -> list[Record]:
    """The records at the path. A scalar becomes a record with the key `value`."""
    if document in (None, {}):
        return []
    matches = record_paths.select_records(document, path)
    if matches is None:
        if _leads_to_empty_list(document, path):
            return []
        raise context.error(f"a response has nothing at {path}", "Check source.path.", _outline(document))
    if any(match is None or isinstance(match, list) for match in matches):
        raise context.error(f"{path} leads to lists or nulls", "Set source.path so that it leads to objects.")
    return [match if isinstance(match, dict) else {"value": match} for match in matches if match != {}]


def _leads_to_empty_list(document: Any, path: str) -> bool:
    """Whether a path without matches is still right: its list is empty, or its filter leaves nothing."""
    list_path = re.split(r"\[[*?]", path)[0]
    if list_path == path:
        return False
    items = record_paths.select_records(document, list_path)
    return items is not None and (not items or "?" in path)


def _find_all(document: Any, path: str) -> list[Any]:
    return jsonpath.findall(path, document, strict=True) if isinstance(document, dict | list) else []


def _outline(document: Any) -> str | None:
    """Describe the document's structure, for an error's detail: its keys may be data, such as email addresses."""
    if paths := record_paths.suggested_paths(document):
        return "records at " + " or ".join(f'"{path}"' for path in paths)
    if isinstance(document, dict):
        return f"an object with the keys {', '.join(list(document)[:20])}"
    return None


def _envelope_fields(value: Any, path: str = "$", depth: int = 0) -> Iterator[tuple[str, str, Any]]:
    """The path, key and value of each field outside any list, and so outside the records."""
    if not isinstance(value, dict) or depth >= MAX_ENVELOPE_DEPTH:
        return
    for key, item in value.items():
        item_path = f"{path}.{key}"
        is_wrapped_total = key == "value" and path.endswith(".total")  # as Elasticsearch has it
        yield item_path, "total" if is_wrapped_total else key, item
        if key in ("link", "links") and isinstance(item, list):
            for link in item:
                if isinstance(link, dict) and "next" in (link.get("rel"), link.get("relation")):
                    yield item_path, "next", link
        yield from _envelope_fields(item, item_path, depth + 1)


def _letters_of(key: str) -> str:
    return re.sub("[^a-z]", "", key.lower())
