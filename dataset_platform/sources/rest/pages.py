"""One reply of an API: its records, and what it says of further pages."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

import jsonpath
import requests

from dataset_platform.errors import Rejected
from dataset_platform.readers import json_paths
from dataset_platform.readers.shapes import Native
from dataset_platform.sources.access import Access

_LINK = re.compile(r'<([^>]*)>((?:\s*;\s*[\w*-]+(?:\s*=\s*(?:"[^"]*"|[^\s;,]*))?)*)')
_RELATION = re.compile(r'(?i);\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]*))')
_NEXT = re.compile(
    r"(?:odata)?next(?:page|records)?(?:url|uri|link|cursor|token|offset|number|key)?|(?:continuation|page)token"
)
_MORE = {"hasmore", "hasnext", "hasnextpage", "hasmorepages", "more", "morerecords", "istruncated"}
_LAST = {"done", "islast", "islastpage", "last"}
_TOTALS = {
    "total",
    "count",
    "totalcount",
    "totalsize",
    "totalresults",
    "totalitems",
    "totalelements",
    "totalrecords",
    "totalentries",
    "odatacount",
}
_PAGES = {"totalpages", "pages", "pagecount", "lastpage", "numpages"}


@dataclass
class Page:
    reply: requests.Response
    document: Any
    records: list[dict[str, Any]]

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
        facts = [
            (f"its header {n}", n.lower().removeprefix("x-").removeprefix("wp-"), v)
            for n, v in self.reply.headers.items()
        ]
        facts = [(shown, key, Native(value) if value.isdecimal() else value) for shown, key, value in facts]
        for shown, key, value in [*facts, *(_envelope(self.document, "$", 0) if looks_at_body else ())]:
            word = re.sub("[^a-z]", "", key.lower())
            number = int(value) if type(value) is Native and value.isdecimal() else 0
            if _NEXT.fullmatch(word) and value and value not in ("0", "-1", "null"):
                return f"{shown} has a value"
            if (word in _MORE and value is True) or (word in _LAST and value is False):
                return f"{shown} is {str(value).lower()}"
            if (word in _TOTALS and number > len(self.records)) or (word in _PAGES and number > 1):
                return f"{shown} counts more than it has"
        return None


def records_path(document: Any, access: Access[Any]) -> str:
    """If the source states none."""
    try:
        if (path := json_paths.default_path(document)) != "$":
            return path
    except Rejected:
        pass
    choices = " or ".join([*(f'"{each}"' for each in json_paths.suggested_paths(document)), '"$" for one record'])
    raise access.error("it is not plain where a reply has its records", f"State source.path: {choices}.")


def records_of(document: Any, path: str, access: Access[Any]) -> list[dict[str, Any]]:
    found = [] if document in (None, {}) else json_paths.select(document, path)
    if found is None:
        container = re.split(r"\[[*?]", path)[0]  # a list that is empty, or of which a filter leaves nothing
        items = json_paths.select(document, container) if container != path else None
        if items is None or (items and "?" not in path):
            choices = " or ".join(f'"{each}"' for each in json_paths.suggested_paths(document))
            keys = ", ".join(list(document)[:20]) if isinstance(document, dict) else None
            fix = f"State source.path: {choices}." if choices else "Check source.path."
            raise access.error(f"a reply has nothing at {path}", fix, keys and f"an object with the keys {keys}")
    if any(record is None or isinstance(record, list) for record in found or ()):
        raise access.error(f"{path} leads to lists or nulls", "State source.path so that it leads to objects.")
    return [record if isinstance(record, dict) else {"value": record} for record in found or () if record != {}]


def _envelope(value: Any, path: str, level: int) -> Iterator[tuple[str, str, Any]]:
    """The keys around the records, which stand in a list."""
    if isinstance(value, dict) and level < 4:
        for key, item in value.items():
            yield f"{path}.{key}", key, item
            yield from _envelope(item, f"{path}.{key}", level + 1)
