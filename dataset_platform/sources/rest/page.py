"""Reads one response of an API: its records, its links, and any hint that it is not the last page."""

import hashlib
import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import parse_qsl, urljoin, urlsplit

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
    r"|next(?:page)?(?:marker|id|continuationtoken|partitionkey|rowkey)|(?:page|paging|pagination|resumption|skip)token"
    r"|continuation(?:token|key|marker|uri|url)?|continue|after(?:url|cursor)?|cursor|marker|scrollid|lastevaluatedkey"
)
_HAS_MORE_KEY = re.compile(
    r"has(?:more|next)(?:pages?)?|more(?:records|itemsincollection)?|istruncated|exceededtransferlimit"
)
_IS_LAST_KEY = re.compile(r"done|(?:is)?last(?:page)?|endofstream")
_TOTAL_RECORDS_KEY = re.compile(
    r"(?:odata)?count|total(?:size|results?|items?|elements|records?|entries|rows)?(?:count)?|nbhits"
)
_TOTAL_PAGES_KEY = re.compile(r"(?:total|nb|num)?pages(?:total|count)?|pagecount|lastpage|totalpagecount|numberofpages")
_HEADER_PREFIX = re.compile(r"(?i)^(?:x-)?(?:(?:wp|ms|amzn?|goog)-)?(?:(?:pagination|paging)-(?!token))?")
_ORDINARY_HEADERS = ("content-type", "content-length", "date", "server", "connection", "cache-control", "etag", "vary")
_CONTENT_RANGE = re.compile(r"(?i)(?!bytes)(?:[a-z]+[ =])?(?:\d+-\d+|\*)/(\d+)")
_PAGING_SECTION = re.compile(
    r"(?:response)?meta(?:data)?|pag(?:e|es|ing|ination|er|einfo|econtext)|(?:result)?info|total|links"
)

# The same for the fields that tell how a request went.
_ERROR_CODE_KEY = re.compile(r"err(?:or)?(?:s|code|no|num(?:ber)?)?|fault")
_ERROR_TEXT_KEY = re.compile(r"err(?:or)?(?:msg|message|description|text)")
_ERROR_KEY = re.compile(f"{_ERROR_CODE_KEY.pattern}|{_ERROR_TEXT_KEY.pattern}")
_STATUS_KEY = re.compile(r"(?:response|result|return|http)?(?:status|code|statuscode)|stat|result|outcome")
_SUCCESS_KEY = re.compile(r"(?:is)?success(?:ful)?|ok")
_MESSAGE_KEY = re.compile(r"(?:status)?(?:message|msg)s?|reason|details?|note|notice|info(?:rmation)?|warnings?")
_NO_ERROR = re.compile(r"(?i)0*|2\d\d|false|none|null|ok|success|no[ _]?errors?\.?")
_FAILED_STATUS = re.compile(
    r"(?i)fail(?:ed|ure)?|(?!404)[45]\d\d|notok|nok|ko|.*(?:error|denied|invalid|unauthorized).*"
)
_QUOTA_TEXT = re.compile(
    r"(?is)^(?!.*remaining).*"
    r"(?:rate.?limit|quota|throttl|too.many.(?:requests|calls)|limit.(?:exceeded|reached)|over.\w+.limit|try.again)"
)
_NO_RECORDS_TEXT = re.compile(
    r"(?i)(?:\w+ ){0,2}(?:no|0|zero)[ _](?:more[ _])?(?:data|(?:record|result|item|row|page)s?|entries|\w+ found)"
    r"(?:[ _](?:were )?(?:found|available|returned|left))?\.?|empty|end of \w+\.?"
)
_POSITION_KEY = re.compile(
    r".*(?:prev|page|offset|first|last|link|total|count|cursor|token|before|from|start|sync).*"
    r"|(?:is)?(?:empty|done|end|eof|finished|completed?)|endof\w+"
)


@dataclass
class ResponsePage:
    """One response, with its body parsed."""

    response: requests.Response
    document: Any
    records: list[Record]
    items: Sequence[Any] = ()
    """The list that the server paginates. It differs from `records` if source.path filters it or leads inside it."""

    path: str = "$"
    """The JSONPath of the records."""

    @cached_property
    def digest(self) -> str:
        """Identifies the items."""
        return hashlib.sha256(json.dumps(self.items).encode()).hexdigest()[:32]

    @cached_property
    def _path_keys(self) -> set[str]:
        return set(map(_letters_of, re.findall(r"\w+", self.path)))

    @cached_property
    def _envelope(self) -> list[tuple[str, str, Any]]:
        return list(_envelope_fields(self.document, self._path_keys))

    @cached_property
    def _paging_fields(self) -> list[tuple[str, Any]]:
        """The name and value of each field that is about this list of records, and not about another one."""
        return [
            (_letters_of(key), value)
            for location, key, value in (self._envelope if self.path != "$" else ())
            if all(
                section in self._path_keys or _PAGING_SECTION.fullmatch(section)
                for section in map(_letters_of, location.split(".")[1:-1])
            )
        ]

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
        fields = self._header_fields()
        if self.response.status_code == 206 and all(key != "total" for _, key, _ in fields):
            return "its status is 206 Partial Content"
        if include_body:
            fields += self._envelope
        for location, key, value in fields:
            if location.endswith(".cursors.after"):  # it marks the page's last record, whether or not more follow
                continue
            if (hint := self._hint_in(_letters_of(key), value)) and not self._repeats_request(key, value):
                return f"{location} {hint}"
        return None

    def has_more_flag(self) -> bool:
        """Whether a field such as has_more is true."""
        return any(_HAS_MORE_KEY.fullmatch(_letters_of(key)) and value is True for _, key, value in self._envelope)

    def says_more_follows(self) -> bool:
        """Whether its own has_more is true. Unlike a link, that is never set on a last page."""
        return any(_HAS_MORE_KEY.fullmatch(key) and value is True for key, value in self._paging_fields)

    def has_next_link(self) -> bool:
        """Whether it names a next page, and does not deny that there is one."""
        if any(_HAS_MORE_KEY.fullmatch(key) and value is False for key, value in self._paging_fields):
            return False
        links = [(key, value) for key, value in self._paging_fields if key.startswith("next")]
        return bool(self.header_link()) or any(self._hint_in(key, value) for key, value in links)

    def says_it_is_last(self) -> bool:
        """Whether a field such as has_more is false, or one such as next is null."""
        fields = [(_letters_of(key), value) for _, key, value in self._envelope]
        has_more = [value for key, value in fields if _HAS_MORE_KEY.fullmatch(key)]
        links = [value for key, value in fields if key.startswith("next") and _NEXT_PAGE_KEY.fullmatch(key)]
        return bool(has_more or links) and not any(has_more + links)

    def stated_totals(self) -> tuple[int, int]:
        """How many records and how many pages it says there are, under a usual name. 0 if it does not say."""
        fields = [(_letters_of(key), value) for _, key, value in self._header_fields()] + self._paging_fields
        numbers = [
            (key, int(value))
            for key, value in fields
            if isinstance(value, str) and value.isdecimal() and len(value) < 16
        ]
        totals = [number for key, number in numbers if key != "count" and _TOTAL_RECORDS_KEY.fullmatch(key)]
        counts = [  # a count may also be that of this page, or the size that was asked for
            number
            for key, number in numbers
            if key == "count" and number != len(self.items) and not self._repeats_request(key, str(number))
        ]
        records = max(totals or counts, default=0)
        pages = max((number for key, number in numbers if _TOTAL_PAGES_KEY.fullmatch(key)), default=0)
        return records, pages

    def outline(self) -> dict[str, str]:
        """What tells a page from a notice: the fields around its records, and the values of those that are a status."""
        fields = {}
        for location, key, value in self._envelope:
            name = _letters_of(key)
            if not value or isinstance(value, dict) or _POSITION_KEY.fullmatch(name):
                continue
            is_status = isinstance(value, str) and (_STATUS_KEY.fullmatch(name) or _MESSAGE_KEY.fullmatch(name))
            if not (is_status and _NO_RECORDS_TEXT.fullmatch(value)):
                fields[location] = value if is_status else ""
        return fields

    def _repeats_request(self, key: str, value: Any) -> bool:
        """Whether a field such as `after` or `count` only repeats a filter or a page size of the request."""
        return key in ("after", "count") and (key, value) in parse_qsl(urlsplit(self.response.url).query)

    def _header_fields(self) -> list[tuple[str, str, Any]]:
        """The headers, in the form of `_envelope_fields`."""
        fields = []
        for name, value in self.response.headers.items():
            if name.lower() in _ORDINARY_HEADERS:
                continue
            if name.lower() == "content-range" and (match := _CONTENT_RANGE.fullmatch(value.strip())):
                fields.append((f"its header {name}", "total", match[1]))
            else:
                fields.append((f"its header {name}", _HEADER_PREFIX.sub("", name), value))
        return fields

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
    if not isinstance(document, dict):
        return None
    if path == "$" and not all(_is_about_outcome(_letters_of(key)) for key in document):
        return None  # they are a record's own fields
    values = _data_values(document, set(map(_letters_of, re.findall(r"\w+", path or ""))))
    has_records = path != "$" and any(isinstance(value, list) and value for value in values)
    fields = [(key, value) for key, value in document.items() if not re.match(rf"\$\.{re.escape(key)}\b", path or "")]
    for section in ("meta", "status", "metadata"):
        if isinstance(document.get(section), dict) and not has_records:
            fields += document[section].items()
    named = [(_letters_of(key), value) for key, value in fields]
    codes = [value for key, value in named if _ERROR_CODE_KEY.fullmatch(key) and value and isinstance(value, str)]
    if any(map(_NO_ERROR.fullmatch, codes)):  # its message may say anything
        named = [(key, value) for key, value in named if not _ERROR_TEXT_KEY.fullmatch(key)]
    if not any(_reports_error(key, value, has_records=has_records) for key, value in named):
        return None
    return encode_json({key: value for key, value in fields if _is_about_outcome(_letters_of(key))})


def mentions_quota(text: str) -> bool:
    """Whether a server's text says that a quota or a rate limit is used up."""
    return bool(_QUOTA_TEXT.search(text))


def _reports_error(key: str, value: Any, *, has_records: bool) -> bool:
    """Beside records, a status such as `failed` may describe what they belong to."""
    if _ERROR_KEY.fullmatch(key):
        if isinstance(value, dict) and "code" in value and value["code"] is not None:
            value = value["code"]
        return _is_set(value) and not (isinstance(value, str) and _NO_ERROR.fullmatch(value))
    if _SUCCESS_KEY.fullmatch(key):
        return value is False or value in ("false", "0")
    is_status = bool(_STATUS_KEY.fullmatch(key)) and isinstance(value, str) and not _NO_ERROR.fullmatch(value)
    if is_status and value.lower() == "error":
        return True
    if has_records or not (is_status or _MESSAGE_KEY.fullmatch(key)) or isinstance(value, dict):
        return False
    return mentions_quota(json_as_text(value) or "") or bool(is_status and _FAILED_STATUS.fullmatch(value))


def _is_about_outcome(key: str) -> bool:
    return any(pattern.fullmatch(key) for pattern in (_ERROR_KEY, _STATUS_KEY, _SUCCESS_KEY, _MESSAGE_KEY))


def _data_values(document: dict[str, Any], path_keys: Collection[str]) -> Iterator[Any]:
    """The values at any depth outside lists, except errors and warnings."""
    for _, key, value in _envelope_fields(document, path_keys):
        if not _ERROR_KEY.fullmatch(_letters_of(key)) and not key.startswith("warning"):
            yield value


def _is_set(value: Any) -> bool:
    """False for null, false, zero and anything empty, and for an object that has only such values."""
    if isinstance(value, dict):
        return any(map(_is_set, value.values()))
    return bool(value) and value != "0"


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
    return _compiled(path).findall(document) if isinstance(document, dict | list) else []


@lru_cache(64)
def _compiled(path: str) -> jsonpath.JSONPath | jsonpath.CompoundJSONPath:
    return jsonpath.compile(path, strict=True)


def _outline(document: Any) -> str | None:
    """Describe the document's structure, for an error's detail: its keys may be data, such as email addresses."""
    if paths := record_paths.suggested_paths(document):
        return "records at " + " or ".join(f'"{path}"' for path in paths)
    if isinstance(document, dict):
        return f"an object with the keys {', '.join(list(document)[:20])}"
    return None


def _envelope_fields(
    value: Any, path_keys: Collection[str], path: str = "$", depth: int = 0
) -> Iterator[tuple[str, str, Any]]:
    """The path, key and value of each field outside any list, and so outside the records.

    The keys on the way to the records do not count for the depth, since GraphQL nests them deeply.
    """
    if not isinstance(value, dict) or depth >= MAX_ENVELOPE_DEPTH:
        return
    for key, item in value.items():
        item_path = f"{path}.{key}"
        is_wrapped_total = key == "value" and path.endswith(".total")  # as Elasticsearch has it
        if key in ("total", "count") and path.endswith(".pages"):
            yield item_path, "pages", item
        else:
            yield item_path, "total" if is_wrapped_total else key, item
        if key in ("link", "links") and isinstance(item, list):
            for link in item:
                if isinstance(link, dict) and "next" in (link.get("rel"), link.get("relation")):
                    yield item_path, "next", link
        yield from _envelope_fields(item, path_keys, item_path, depth if _letters_of(key) in path_keys else depth + 1)


@lru_cache(1024)
def _letters_of(key: str) -> str:
    return re.sub("[^a-z]", "", key.lower())
