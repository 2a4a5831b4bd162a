"""Pages through an API. It reaches the last page or fails, so that a pull is never silently incomplete."""

import copy
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any

import requests

from dataset_platform.config.models.rest import Pagination
from dataset_platform.errors import SourceError
from dataset_platform.readers.json.codec import json_as_text
from dataset_platform.readers.shapes import JsonNumber
from dataset_platform.sources.http_session import body_text, parse_json, status_error
from dataset_platform.sources.rest.client import RestClient, RestRequest
from dataset_platform.sources.rest.page import (
    ResponsePage,
    default_records_path,
    error_in_body,
    extract_records,
    mentions_quota,
    paginated_items,
)

_SETTING = "source.pagination"
_CHECK_SETTING = f"Check {_SETTING}."
_PAST_THE_END_STATUSES = (400, 404, 416, 422)
_NOT_FOUND_STATUSES = (404, 410)
_ONE_PAGE = Pagination(type="none")


@dataclass(frozen=True)
class Position:
    """What the pages so far have shown. With a request, it is all that is needed to go on from there."""

    path: str | None
    page_count: int = 0
    item_count: int = 0
    largest_page: int = 0
    total_records: int = 0
    """The total that the pull is held to, or 0."""
    total_pages: int = 0
    outline: dict[str, str] = field(default_factory=dict)
    """The pages' `ResponsePage.outline`, with only the values that all of them share."""


class Paginator:
    """The state of one pass over an endpoint's pages. To add a style of pagination, extend `_next_request`."""

    def __init__(
        self,
        client: RestClient,
        request: RestRequest,
        path: str | None,
        settings: Pagination | None,
        counts_from_one: Event,
        *,
        merges_rows: bool,
    ) -> None:
        """The passes over one endpoint share `counts_from_one`, so that only the first ones probe for a page 0."""
        self._client = client
        self._context = client.context
        self._is_configured = settings is not None
        self._settings = settings = settings or _ONE_PAGE
        self._counts_from_one = counts_from_one
        self._merges_rows = merges_rows
        self._base_request = request
        if settings.page_size:
            self._base_request = self._with_parameter(request, settings.size_param, settings.page_size)
        self._first_page = 1 if settings.first_page is None else settings.first_page
        self._position = Position(path)
        self._seen_digests: set[str] = set()
        self.bookmark: dict[str, Any] = {}
        """JSON from which `pages` can go on at the latest page. It may hold secrets that a link repeats."""
        self.is_consistent = True
        """False after the pages have contradicted each other. None of them is then worth keeping."""
        self.is_not_found = False
        """True after a failure because the server does not know what the first page asks for."""

    @property
    def page_count(self) -> int:
        return self._position.page_count

    def pages(self, bookmark: dict[str, Any] | None = None) -> Iterator[ResponsePage]:
        """From a bookmark, its page comes again. If that page has changed, all pages come again."""
        settings = self._settings
        request: RestRequest | None = self._first_request()
        page = None
        if bookmark and (resumed := self._resume(bookmark)):
            request, page = resumed
        previous: ResponsePage | None = None
        while request is not None:
            if self.page_count == settings.max_pages:
                fix = f"If that is right, raise {_SETTING}.max_pages."
                raise self._context.error(f"it has more than {settings.max_pages:,} pages", fix)
            page = page or self._fetch(request, previous)
            if page is None:
                break
            self.is_consistent = False
            self.bookmark = {"request": vars(request), "position": vars(self._position), "digest": page.digest}
            self._check_not_repeated(request, page)
            if previous and self._is_numbered:
                self._check_no_overlap(previous, page)
            self._advance(page)
            if self.page_count == 1 and settings.type == "page" and settings.first_page is None:
                self._check_no_page_zero(page)
            request = self._next_request(page)
            self.is_consistent = True
            yield page

            previous = page
            page = None
        assert previous is not None
        self.is_consistent = False
        self._check_complete(previous)

    def _resume(self, bookmark: dict[str, Any]) -> tuple[RestRequest, ResponsePage] | None:
        """Ask for the bookmark's page again. Records may have moved since, and a token may have expired."""
        stored = bookmark["request"]
        request = RestRequest(stored["url"], [(name, value) for name, value in stored["params"]], stored["body"])
        position = Position(**bookmark["position"])
        response = self._client.send(request)
        if response.status_code in (401, 403):
            self._client.raise_for_status(response)
        if not response.ok:
            return None
        try:
            page = self._parse(response, position.path)
        except SourceError:
            return None
        if page.digest != bookmark["digest"]:
            return None
        self._position = position
        return request, page

    def _advance(self, page: ResponsePage) -> None:
        before = self._position
        outline = page.outline() if self._settings.type != "none" else {}
        self._position = replace(
            before,
            path=page.path if page.document else before.path,
            page_count=before.page_count + 1,
            item_count=before.item_count + len(page.items),
            largest_page=max(before.largest_page, len(page.items)),
            outline=before.outline
            | {key: value if before.outline.get(key, value) == value else "" for key, value in outline.items()},
        )
        records, pages = 0, 0
        if self._settings.check_total and self._settings.type != "none":
            records, pages = page.stated_totals()
        if self._settings.total_path:
            records = self._read_integer(page, "total_path") or 0
        if self._settings.total_pages_path:
            pages = self._read_integer(page, "total_pages_path") or 0
        self._position = replace(
            self._position,
            total_records=self._held_total(before.total_records, records, self._position.item_count, page),
            total_pages=self._held_total(before.total_pages, pages, self.page_count, page),
        )

    def _held_total(self, earlier: int, stated: int, fetched: int, page: ResponsePage) -> int:
        """The total to hold the pull to, since records come and go while it runs."""
        if not earlier or not page.items:  # what is added after the last records belongs to the next pull
            return earlier or stated
        if self._is_numbered:  # a delete shifts a record out of the pull
            return max(earlier, stated)
        return min(earlier, stated) if stated >= fetched else earlier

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
                return self._request_at(self._first_page + self.page_count) if self._has_next_number(page) else None
            case "offset":  # count what came, because a server may cap the page size
                is_last = not page.items or self._has_reached_total(page)
                return None if is_last else self._request_at(self._settings.first_offset + self._position.item_count)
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

    def _fetch(self, request: RestRequest, previous: ResponsePage | None) -> ResponsePage | None:
        """None if the response is the API's way to say that `previous` was the last page."""
        try:
            response = self._client.send(request)
            status = response.status_code
            fix = f"If that is how the API ends its pages, set {_SETTING}.end_status: {status}."
            if previous and (status in _PAST_THE_END_STATUSES or status == self._settings.end_status != 200):
                if status >= 400 and mentions_quota(body_text(response)):
                    raise status_error(response, self._context)
                if self._may_end_with(status, previous):
                    return None
                raise status_error(response, self._context, fix if self._is_numbered else None)
            self.is_not_found = previous is None and status in _NOT_FOUND_STATUSES
            self._client.raise_for_status(response)
            page = self._parse(response, self._position.path)
            if previous and not page.items and (difference := self._difference_from_earlier_pages(page)):
                if self._may_end_with(status, previous):
                    return None
                raise self._context.error(
                    f"an empty page {difference}, so it may not be the end", fix, body_text(response)
                )
        except SourceError as error:
            if previous:
                raise SourceError(f"{error.reason} That was page {self.page_count + 1}.", error.detail) from None
            raise
        return page

    def _parse(self, response: requests.Response, path: str | None) -> ResponsePage:
        context = self._context
        if response.status_code == 202:
            raise context.error("the server has only accepted the request (202), and has no records yet")
        document = None if response.status_code == 204 else parse_json(response, context)
        if error := error_in_body(document, path):
            raise context.error("a response reports an error, although its status does not", detail=error)
        path = path or (default_records_path(document, context) if document else "$")
        records = extract_records(document, path, context)
        return ResponsePage(response, document, records, paginated_items(document or None, path) or [], path)

    def _may_end_with(self, status: int, previous: ResponsePage) -> bool:
        """Whether the request was past the last page, by the settings or by what the earlier pages showed."""
        if status == self._settings.end_status:
            return True
        position = self._position
        has_all_records = position.total_records > 0 and position.item_count == position.total_records
        if has_all_records and self._settings.total_path:
            return True
        if not self._is_numbered or self._server_tells_end or previous.has_more_flag():
            return False
        has_all_pages = position.total_pages > 0 and position.page_count == position.total_pages
        if previous.has_next_link():  # then the server may have capped the first page, or count only its records
            return position.page_count > 1 and (has_all_records or has_all_pages or self._is_short(previous))
        return has_all_records or has_all_pages or self._is_short(previous) or previous.says_it_is_last()

    def _is_short(self, page: ResponsePage) -> bool:
        """A server may cap the page size, so the earlier pages tell best how long a full one is."""
        position = self._position
        full_size = position.largest_page if position.page_count > 1 else self._settings.page_size or 0
        return len(page.items) < full_size

    def _difference_from_earlier_pages(self, page: ResponsePage) -> str | None:
        if page.document in (None, {}) or paginated_items(page.document, page.path) is None:
            return "has no list of records"
        if not self._is_numbered and self._next_request(page):  # it does not claim to be the end
            return None
        earlier = self._position.outline
        for key, value in page.outline().items():
            if key not in earlier:
                return "has a field that the pages before it lack"
            if earlier[key] not in ("", value):
                return "has another status or message than the pages before it"
        return None

    def _has_next_number(self, page: ResponsePage) -> bool:
        total_pages = self._read_integer(page, "total_pages_path")
        if total_pages is not None:
            return self.page_count < total_pages
        return self._has_more(page) or (bool(page.items) and not self._has_reached_total(page))

    def _has_reached_total(self, page: ResponsePage) -> bool:
        total = self._read_integer(page, "total_path")
        return total is not None and self._position.item_count >= total

    def _next_token(self, page: ResponsePage) -> Any:
        """The token or link at next_path or in next_header. Null, false and "" mean none, but 0 is a token."""
        if self._settings.next_header:
            text = page.response.headers.get(self._settings.next_header, "").strip()
            return None if text in ("", "null") else text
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
        if path is None or (not page.document and self.page_count == 1):
            return None
        matches = page.values_at(path)
        if len(matches) != 1 or matches[0] is None:
            reason = f"page {self.page_count} has no single value at {path}"
            raise self._context.error(reason, f"Check {_SETTING}.{key}.")
        return (json_as_text(matches[0]) or "").lower()

    # Checks that the pull is complete

    def _check_not_repeated(self, request: RestRequest, page: ResponsePage) -> None:
        digests = {hashlib.sha256(ascii(request).encode()).hexdigest()[:32]}
        if page.items:
            digests.add(page.digest)
        if digests & self._seen_digests:
            raise self._context.error("it repeats an earlier page, so paging goes in a loop", _CHECK_SETTING)
        self._seen_digests |= digests

    def _check_no_page_zero(self, page_one: ResponsePage) -> None:
        """Fail if the API counts from 0. One that counts from 1 answers page 0 with an error, nothing, or page 1."""
        if self._counts_from_one.is_set():
            return
        response = self._client.send(self._request_at(0), answers=(500,))
        records = []
        if response.ok:
            with suppress(SourceError):
                records = self._parse(response, self._position.path).records
        if records and records != page_one.records:
            fix = f"Set {_SETTING}.first_page to 0 or 1."
            raise self._context.error("its page 0 has other records than its page 1", fix)
        if page_one.records:
            self._counts_from_one.set()

    def _check_no_overlap(self, previous: ResponsePage, page: ResponsePage) -> None:
        """Fail if records with an id end one page and start the next. Records without an id may really be equal.

        Repeats are harmless if rows are merged by their key, but a single one may come from offsets that start at 1.
        """
        first = page.items[0] if page.items else None
        if not isinstance(first, dict) or "id" not in first or first not in previous.items:
            return
        repeated = previous.items[previous.items.index(first) :]
        if repeated == page.items[: len(repeated)] and (len(repeated) == 1 or not self._merges_rows):
            records = "record" if len(repeated) == 1 else "records"
            reason = f"page {self.page_count + 1} starts with the last {records} of the page before"
            fix = f"If its offsets start at 1, set {_SETTING}.first_offset. Otherwise its records moved meanwhile."
            raise self._context.transient_error(reason, fix)

    def _check_complete(self, last_page: ResponsePage) -> None:
        """Fail if the last page shows that records are missing."""
        context = self._context
        settings = self._settings
        ended_at_empty_page = self._is_numbered and not last_page.items and not self._server_tells_end
        follows_server = not self._is_numbered and settings.type != "none"
        has_lost_token = follows_server and self.page_count > 1 and not settings.has_more_path
        if (
            self._has_more(last_page)
            or (ended_at_empty_page and last_page.has_more_flag())
            or (has_lost_token and last_page.says_more_follows() and self._next_request(last_page) is None)
        ):
            reason = f"page {self.page_count} says that more follows, and gives no way to it"
            raise context.error(reason, _CHECK_SETTING)

        if settings.total_path:
            self._check_totals(last_page)

        # A wrong next_path or type looks just like an API that has only one page.
        may_be_misconfigured = follows_server and not settings.has_more_path and self.page_count == 1
        needs_hints = may_be_misconfigured or not self._is_configured
        if needs_hints and (hint := last_page.hint_of_more_pages(include_body=last_page.path != "$")):
            fix = _CHECK_SETTING if self._is_configured else f"Set {_SETTING}; type: none if this response is all."
            raise context.error("the response is one page of several", fix, hint)
        self._check_totals(last_page)

    def _check_totals(self, last_page: ResponsePage) -> None:
        position = self._position
        fix = _CHECK_SETTING
        if not self._settings.total_path:
            fix += " If the API's total is an estimate, or counts something else, set check_total: false there."
        if position.item_count < position.total_records:
            reason = f"its pages end after {position.item_count:,} of {position.total_records:,} records"
            raise self._context.error(reason, fix)
        page_count = position.page_count
        if self._is_numbered and not last_page.items and not self._settings.total_pages_path:
            page_count = max(page_count - 1, 1)
        if page_count < position.total_pages:
            raise self._context.error(f"its pages end after {page_count:,} of {position.total_pages:,}", fix)
