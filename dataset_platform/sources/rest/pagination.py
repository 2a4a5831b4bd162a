"""Pages through an API. It reaches the last page or fails, so that a pull is never silently incomplete."""

import copy
import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import requests

from dataset_platform.config.models.rest import Pagination
from dataset_platform.errors import SourceError
from dataset_platform.readers.json.codec import encode_json, json_as_text
from dataset_platform.readers.shapes import JsonNumber
from dataset_platform.sources.http_session import parse_json
from dataset_platform.sources.rest.client import RestClient, RestRequest
from dataset_platform.sources.rest.page import (
    ResponsePage,
    default_records_path,
    error_in_body,
    extract_records,
    paginated_items,
)

_SETTING = "source.pagination"
_CHECK_SETTING = f"Check {_SETTING}."


class Paginator:
    """The state of one pass over an endpoint's pages. To add a style of pagination, extend `_next_request`."""

    def __init__(self, client: RestClient, request: RestRequest, path: str | None, settings: Pagination | None) -> None:
        self._client = client
        self._context = client.context
        self._path = path
        self._is_configured = settings is not None
        self._settings = settings = settings or Pagination(type="none")
        self._base_request = request
        if settings.page_size:
            self._base_request = self._with_parameter(request, settings.size_param, settings.page_size)
        self._first_page = 1 if settings.first_page is None else settings.first_page
        self._page_count = 0
        self._item_count = 0
        self._seen_digests: set[bytes] = set()

    def pages(self) -> Iterator[ResponsePage]:
        settings = self._settings
        request: RestRequest | None = self._first_request()
        previous: ResponsePage | None = None
        while request is not None:
            if self._page_count == settings.max_pages:
                fix = f"If that is right, raise {_SETTING}.max_pages."
                raise self._context.error(f"it has more than {settings.max_pages:,} pages", fix)
            page = self._fetch(request)
            self._check_not_repeated(request, page)
            if previous and self._is_numbered:
                self._check_no_overlap(previous, page)
            self._page_count += 1
            self._item_count += len(page.items)
            if self._page_count == 1 and settings.type == "page" and settings.first_page is None:
                self._check_no_page_zero(page)
            yield page

            previous = page
            request = self._next_request(page)
        self._check_complete(page)

    @property
    def _is_numbered(self) -> bool:
        """Whether we compute each page's position. Otherwise the server gives a token or a link."""
        return self._settings.type in ("page", "offset")

    @property
    def _server_tells_end(self) -> bool:
        return any([self._settings.has_more_path, self._settings.total_pages_path, self._settings.total_path])

    # Requests

    def _first_request(self) -> RestRequest:
        if self._settings.type == "page":
            return self._request_at(self._first_page)
        if self._settings.type == "offset":
            return self._request_at(self._settings.first_offset)
        return self._base_request

    def _next_request(self, page: ResponsePage) -> RestRequest | None:
        """The request for the page after this one, or None at the end."""
        if self._has_more(page) is False:
            return None
        match self._settings.type:
            case "page":
                return self._request_at(self._first_page + self._page_count) if self._has_next_number(page) else None
            case "offset":  # count what came, because a server may cap the page size
                is_last = not page.items or self._has_reached_total(page)
                return None if is_last else self._request_at(self._settings.first_offset + self._item_count)
            case "cursor":
                token = self._next_token(page)
                return None if token is None else self._request_at(token)
            case "link":
                link = self._next_token(page)
                return self._request_to(page.absolute_url(str(link)) if link else None)
            case "header_link":
                return self._request_to(page.header_link())
            case "odata":
                return self._request_to(page.odata_link())
            case "none":
                return None

    def _request_at(self, position: Any) -> RestRequest:
        """The request for a page number, an offset or a token."""
        return self._with_parameter(self._base_request, self._settings.param or self._settings.type, position)

    def _request_to(self, url: str | None) -> RestRequest | None:
        return RestRequest(url, body=self._base_request.body) if url else None

    def _with_parameter(self, request: RestRequest, name: str, value: Any) -> RestRequest:
        """Set a pagination parameter, in the query or in the body. In the body, `a.b` is the key b inside a."""
        send_in = self._settings.send_in or ("query" if request.body is None else "body")
        if send_in == "query":
            other_params = [(key, text) for key, text in request.params if key != name]
            return replace(request, params=[*other_params, (name, str(value))])

        body = copy.deepcopy(request.body or {})
        *parents, key = name.split(".")
        section = body
        for parent in parents:
            section = section.setdefault(parent, {})
            if not isinstance(section, dict):
                raise self._context.error(f"source.body has no section {parent} for {name}", _CHECK_SETTING)
        is_integer = type(value) is JsonNumber and value.lstrip("-").isdecimal()
        section[key] = int(value) if is_integer else value
        return replace(request, body=body)

    # Responses

    def _fetch(self, request: RestRequest) -> ResponsePage:
        try:
            response = self._client.send(request)
            self._client.raise_for_status(response)
            page = self._parse(response)
            was_announced = self._page_count and (self._server_tells_end or not self._is_numbered)
            if was_announced and (page.document == {} or paginated_items(page.document, self._path or "$") is None):
                raise self._context.error("a page that was announced has no list of records")
        except SourceError as error:
            page_number = f" That was page {self._page_count + 1}." if self._page_count else ""
            raise SourceError(error.reason + page_number, error.detail) from None
        return page

    def _parse(self, response: requests.Response) -> ResponsePage:
        context = self._context
        if response.status_code == 202:
            raise context.error("the server has only accepted the request (202), and has no records yet")
        document = None if response.status_code == 204 else parse_json(response, context)
        if error := error_in_body(document, self._path):
            raise context.error("a response reports an error, although its status does not", detail=error)
        if not self._path and document:
            self._path = default_records_path(document, context)
        path = self._path or "$"
        records = extract_records(document, path, context)
        return ResponsePage(response, document, records, paginated_items(document or None, path) or [])

    def _has_next_number(self, page: ResponsePage) -> bool:
        total_pages = self._read_integer(page, "total_pages_path")
        if total_pages is not None:
            return self._page_count < total_pages
        return self._has_more(page) or (bool(page.items) and not self._has_reached_total(page))

    def _has_reached_total(self, page: ResponsePage) -> bool:
        total = self._read_integer(page, "total_path")
        return total is not None and self._item_count >= total

    def _next_token(self, page: ResponsePage) -> Any:
        """The token or link at next_path. Null, false and "" mean that there is none, but 0 is a token."""
        matches = page.values_at(self._settings.next_path or "$")
        token = matches[0] if matches else None
        if len(matches) > 1 or isinstance(token, dict | list):
            raise self._context.error(f"{_SETTING}.next_path leads to more than one plain value", "Make it more exact.")
        return None if token is False or token == "" else token

    def _has_more(self, page: ResponsePage) -> bool | None:
        """The flag at has_more_path, or None if that is not set."""
        text = self._read_text(page, "has_more_path")
        if text is None:
            return None
        if text not in ("true", "false", "1", "0"):
            raise self._context.error(f"{_SETTING}.has_more_path leads to neither true nor false")
        return text in ("true", "1")

    def _read_integer(self, page: ResponsePage, key: str) -> int | None:
        text = self._read_text(page, key)
        if text is None:
            return None
        if not text.isdecimal():
            raise self._context.error(f"{_SETTING}.{key} does not lead to a whole number")
        return int(text)

    def _read_text(self, page: ResponsePage, key: str) -> str | None:
        """The value at the path that the setting `key` holds. None if it is not set, or the only response is empty."""
        path = getattr(self._settings, key)
        if path is None or (not page.document and self._page_count == 1):
            return None
        matches = page.values_at(path)
        if len(matches) != 1 or matches[0] is None:
            reason = f"page {self._page_count} has no single value at {path}"
            raise self._context.error(reason, f"Check {_SETTING}.{key}.")
        return (json_as_text(matches[0]) or "").lower()

    # Checks that the pull is complete

    def _check_not_repeated(self, request: RestRequest, page: ResponsePage) -> None:
        digests = {_digest(repr(request))}
        if page.items:
            digests.add(_digest(encode_json(page.items)))
        if digests & self._seen_digests:
            raise self._context.error("it repeats an earlier page, so paging goes in a loop", _CHECK_SETTING)
        self._seen_digests |= digests

    def _check_no_page_zero(self, page_one: ResponsePage) -> None:
        """Fail if the API counts from 0. One that counts from 1 answers page 0 with an error, nothing, or page 1."""
        response = self._client.probe(self._request_at(0))
        if not response.ok:
            return
        try:
            records = self._parse(response).records
        except SourceError:
            return
        if records and records != page_one.records:
            fix = f"Set {_SETTING}.first_page to 0 or 1."
            raise self._context.error("its page 0 has other records than its page 1", fix)

    def _check_no_overlap(self, previous: ResponsePage, page: ResponsePage) -> None:
        """Fail if a record with an id ends one page and starts the next. Records without an id may really be equal."""
        if not previous.items or not page.items:
            return
        last = previous.items[-1]
        if isinstance(last, dict) and "id" in last and last == page.items[0]:
            reason = f"page {self._page_count + 1} starts with the last record of the page before"
            fix = f"If its offsets start at 1, set {_SETTING}.first_offset. Otherwise its records moved meanwhile."
            raise self._context.transient_error(reason, fix)

    def _check_complete(self, last_page: ResponsePage) -> None:
        """Fail if the last page shows that records are missing."""
        context = self._context
        settings = self._settings
        ended_at_empty_page = self._is_numbered and not last_page.items and not self._server_tells_end
        if self._has_more(last_page) or (ended_at_empty_page and last_page.has_more_flag()):
            reason = f"page {self._page_count} says that more follows, and gives no way to it"
            raise context.error(reason, _CHECK_SETTING)

        total = self._read_integer(last_page, "total_path")
        if total is not None and self._item_count < total:
            raise context.error(f"its pages end after {self._item_count:,} of {total:,} records", _CHECK_SETTING)

        # A wrong next_path or type looks just like an API that has only one page.
        follows_server = not self._is_numbered and settings.type != "none"
        may_be_misconfigured = follows_server and not settings.has_more_path and self._page_count == 1
        if self._is_configured and not may_be_misconfigured:
            return
        if hint := last_page.hint_of_more_pages(include_body=self._path != "$"):
            fix = _CHECK_SETTING if self._is_configured else f"Set {_SETTING}; type: none if this response is all."
            raise context.error("the response is one page of several", fix, hint)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:16]
