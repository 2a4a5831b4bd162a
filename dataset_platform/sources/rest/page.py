"""One reply of an API: its records, and what it says of further pages."""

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

_LINK = re.compile(r'<([^>]*)>((?:\s*;\s*[\w*-]+(?:\s*=\s*(?:"[^"]*"|[^\s;,]*))?)*)')
_RELATION = re.compile(r'(?i);\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]*))')
_NEXT = re.compile(
    r"(?:odata)?next(?:page|records)?(?:url|uri|link|cursor|token|offset|start|number|key)?"
    r"|(?:continuation|page)token|after(?:url|cursor)|cursor"
)
_MORE = re.compile(r"has(?:more|next)(?:pages?)?|more(?:records|itemsincollection)?|istruncated|exceededtransferlimit")
_LAST = re.compile(r"done|(?:is)?last(?:page)?|endofstream")
_TOTAL = re.compile(
    r"(?:odata)?count|total(?:size|results?|items?|elements|records?|entries|rows|value)?(?:count)?|nbhits"
)
_PAGES = re.compile(r"(?:total|nb|num)?pages|pagecount|lastpage")


@dataclass
class ResponsePage:
    reply: requests.Response
    document: Any
    records: list[dict[str, Any]]
    items: Sequence[Any] = ()
    """What the server pages by. The path may lead inside these, or leave some out."""

    def values_at(self, path: str) -> list[Any]:
        return jsonpath.findall(path, self.document, strict=True) if isinstance(self.document, dict | list) else []

    def header_link(self) -> str | None:
        for target, parameters in _LINK.findall(self.reply.headers.get("Link", "")):
            if (relation := _RELATION.search(parameters)) and "next" in (
                relation[1] or relation[2] or ""
            ).lower().split():
                return self.resolved(target)
        return None

    def odata_link(self) -> str | None:
        document = self.document if isinstance(self.document, dict) else {}
        link = document.get("@odata.nextLink") or document.get("@nextLink") or document.get("odata.nextLink")
        context = document.get("@odata.context") or document.get("@context") or ""
        return urljoin(self.resolved(str(context)), str(link)) if link else None

    def resolved(self, link: str) -> str:
        return urljoin(self.reply.url, link.strip())

    def sign_of_more(self, looks_at_body: bool) -> str | None:
        """What plainly shows that this page is not the only one."""
        if self.header_link():
            return "its Link header has a next page"
        headers = [(f"its header {n}", re.sub("(?i)^(x-)?(wp-)?", "", n), v) for n, v in self.reply.headers.items()]
        for shown, key, value in [*headers, *(_envelope(self.document, "$", 0) if looks_at_body else ())]:
            word, text = re.sub("[^a-z]", "", key.lower()), (json_as_text(value) or "").lower()
            number = int(text) if text.isdecimal() else 0
            is_token = _NEXT.fullmatch(word) or (word == "offset" and isinstance(value, str) and not text.isdecimal())
            if is_token and value and text not in ("0", "-1", "null"):
                return f"{shown} has a value"
            if (_MORE.fullmatch(word) and text in ("true", "1")) or (_LAST.fullmatch(word) and value is False):
                return f"{shown} is {text}"
            if (_TOTAL.fullmatch(word) and number > len(self.items)) or (_PAGES.fullmatch(word) and number > 1):
                return f"{shown} counts more than it has"
        return None

    def says_more_follows(self) -> bool:
        facts = _envelope(self.document, "$", 0)
        return any(_MORE.fullmatch(re.sub("[^a-z]", "", key.lower())) and value is True for _, key, value in facts)


def complaint_in(document: Any, path: str | None) -> str | None:
    """What a reply with status 200 says has gone wrong, beside its records."""
    if not isinstance(document, dict) or path == "$":
        return None
    keys = [key for key in ("errors", "error") if document.get(key) and not (path or "").startswith(f"$.{key}")]
    keys += [key for key in ("success", "ok") if document.get(key) is False]
    return encode_json({key: document[key] for key in (*keys, "message") if key in document}) if keys else None


def items_of(document: Any, path: str) -> list[Any] | None:
    """The outermost list on the path, which is what the server counts. None if that is null or missing."""
    container = re.split(r"\[[*?]|\.\*", path)[0]
    found = jsonpath.findall(container, document, strict=True) if isinstance(document, dict | list) else []
    if not found or found == [None]:
        return None
    return record_paths.select_records(document, container + "[*]" * (container != path)) or []


def records_path(document: Any, access: ConnectionContext[Any]) -> str:
    """If the source states none."""
    try:
        if (path := record_paths.default_path(document)) != "$":
            return path
    except Rejected:
        pass
    fix = 'State source.path, as "$" for one record.'
    raise access.error("it is not plain where a reply has its records", fix, _outline(document))


def records_of(document: Any, path: str, access: ConnectionContext[Any]) -> list[dict[str, Any]]:
    found = [] if document in (None, {}) else record_paths.select_records(document, path)
    if found is None:
        container = re.split(r"\[[*?]", path)[0]  # a list that is empty, or of which a filter leaves nothing
        items = record_paths.select_records(document, container) if container != path else None
        if items is None or (items and "?" not in path):
            raise access.error(f"a reply has nothing at {path}", "Check source.path.", _outline(document))
    if any(record is None or isinstance(record, list) for record in found or ()):
        raise access.error(f"{path} leads to lists or nulls", "State source.path so that it leads to objects.")
    return [record if isinstance(record, dict) else {"value": record} for record in found or () if record != {}]


def _outline(document: Any) -> str | None:
    """Where a reply has records. Its keys may be data, such as email addresses, so this counts as what it said."""
    if paths := record_paths.suggested_paths(document):
        return "records at " + " or ".join(f'"{path}"' for path in paths)
    return f"an object with the keys {', '.join(list(document)[:20])}" if isinstance(document, dict) else None


def _envelope(value: Any, path: str, level: int) -> Iterator[tuple[str, str, Any]]:
    """The keys around the records, which stand in a list."""
    if isinstance(value, dict) and level < 4:
        for key, item in value.items():
            yield f"{path}.{key}", "total" if key == "value" and path.endswith(".total") else key, item
            for link in item if key in ("link", "links") and isinstance(item, list) else ():
                if isinstance(link, dict) and "next" in (link.get("rel"), link.get("relation")):
                    yield f"{path}.{key}", "next", link
            yield from _envelope(item, f"{path}.{key}", level + 1)
