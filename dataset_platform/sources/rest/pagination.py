"""Goes through an API's pages. It ends at the last one or fails; it never stops short without a word."""

import copy
import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import requests

from dataset_platform.config.models.pulls import Pagination
from dataset_platform.errors import SourceError
from dataset_platform.readers.json.codec import encode_json, json_as_text
from dataset_platform.readers.shapes import JsonNumber
from dataset_platform.sources.http_session import parse_json
from dataset_platform.sources.rest.client import RestClient, RestRequest
from dataset_platform.sources.rest.page import ResponsePage, complaint_in, items_of, records_of, records_path

_SETTING = "source.pagination"


class Paginator:
    def __init__(self, client: RestClient, first: RestRequest, path: str | None, settings: Pagination | None) -> None:
        self._client, self._access, self._path = client, client.access, path
        self._is_stated, self._settings = settings is not None, settings or Pagination(type="none")
        size = self._settings.page_size
        self._first = self._with(first, self._settings.size_param, size) if size else first
        self._first_page = 1 if self._settings.first_page is None else self._settings.first_page
        self._pages = self._records = 0

    def pages(self) -> Iterator[ResponsePage]:
        settings, seen = self._settings, set[bytes]()
        start = {"page": self._first_page, "offset": settings.first_offset}.get(settings.type)
        call: RestRequest | None = self._first if start is None else self._at(start)
        before: ResponsePage | None = None
        while call is not None:
            if self._pages == settings.max_pages:
                raise self._error(
                    f"it has more than {settings.max_pages:,} pages", f"If so, raise {_SETTING}.max_pages."
                )
            page = self._page(call)
            marks = {_digest(repr(call)), *([_digest(encode_json(page.items))] if page.items else ())}
            if marks & seen:
                raise self._error("it repeats an earlier page, so paging goes in a loop", f"Check {_SETTING}.")
            if before:
                self._check_no_overlap(before, page)
            seen |= marks
            before = page
            self._pages, self._records = self._pages + 1, self._records + len(page.items)
            if self._pages == 1 and settings.type == "page" and settings.first_page is None:
                self._check_no_page_0(page)
            yield page
            call = None if self._has_more(page) is False else self._next(page)
            if call is None:
                self._check_complete(page)

    def _page(self, call: RestRequest) -> ResponsePage:
        try:
            page = self._read(self._client.checked(self._client.send(call)))
            is_promised = self._pages and (self._settings.type not in ("page", "offset") or self._knows_its_end)
            if is_promised and (page.document == {} or items_of(page.document, self._path or "$") is None):
                raise self._error("a page that was announced has no list of records")
            return page
        except SourceError as error:
            raise SourceError(
                error.reason + f" That was page {self._pages + 1}." * bool(self._pages), error.detail
            ) from None

    def _read(self, reply: requests.Response) -> ResponsePage:
        if reply.status_code == 202:
            raise self._error("the server has only accepted the request (202), and has no records yet")
        document = parse_json(reply, self._access) if reply.status_code != 204 else None
        if complaint := complaint_in(document, self._path):
            raise self._access.error("a reply tells of an error, although its status does not", said=complaint)
        self._path = self._path or (records_path(document, self._access) if document else None)
        path = self._path or "$"
        return ResponsePage(
            reply, document, records_of(document, path, self._access), items_of(document or None, path) or []
        )

    @property
    def _knows_its_end(self) -> bool:
        return any([self._settings.has_more_path, self._settings.total_pages_path, self._settings.total_path])

    def _next(self, page: ResponsePage) -> RestRequest | None:
        steps: dict[str, Callable[[ResponsePage], RestRequest | None]] = {
            "page": self._next_number,
            "offset": self._next_offset,
            "cursor": lambda page: None if (token := self._token(page)) is None else self._at(token),
            "link": lambda page: self._linked((link := self._token(page)) and page.resolved(str(link))),
            "header_link": lambda page: self._linked(page.header_link()),
            "odata": lambda page: self._linked(page.odata_link()),
            "none": lambda page: None,
        }
        return steps[self._settings.type](page)

    def _next_number(self, page: ResponsePage) -> RestRequest | None:
        if (total := self._number(page, "total_pages_path")) is not None:
            goes_on = self._pages < total
        else:
            goes_on = self._has_more(page) or (bool(page.items) and not self._has_all(page))
        return self._at(self._first_page + self._pages) if goes_on else None

    def _next_offset(self, page: ResponsePage) -> RestRequest | None:
        """It goes by the records that came, since a server may give fewer than it was asked for."""
        return self._at(self._settings.first_offset + self._records) if page.items and not self._has_all(page) else None

    def _has_all(self, page: ResponsePage) -> bool:
        total = self._number(page, "total_path")
        return total is not None and self._records >= total

    def _token(self, page: ResponsePage) -> Any:
        found = page.values_at(self._settings.next_path or "$")
        if len(found) > 1 or (found and isinstance(found[0], dict | list)):
            raise self._error(f"{_SETTING}.next_path leads to more than one plain value", "Make it more exact.")
        return None if not found or found[0] is None or found[0] is False or found[0] == "" else found[0]

    def _linked(self, url: str | None) -> RestRequest | None:
        return RestRequest(url, body=self._first.body) if url else None

    def _at(self, value: Any) -> RestRequest:
        return self._with(self._first, self._settings.param or self._settings.type, value)

    def _with(self, call: RestRequest, name: str, value: Any) -> RestRequest:
        if (self._settings.send_in or ("query" if call.body is None else "body")) == "query":
            return replace(call, params=[*(pair for pair in call.params if pair[0] != name), (name, str(value))])
        inner = body = copy.deepcopy(call.body or {})
        *path, key = name.split(".")
        for step in path:
            if not isinstance(inner := inner.setdefault(step, {}), dict):
                raise self._error(f"source.body has no section {step} for {name}", f"Check {_SETTING}.")
        inner[key] = int(value) if type(value) is JsonNumber and value.lstrip("-").isdecimal() else value
        return replace(call, body=body)

    def _has_more(self, page: ResponsePage) -> bool | None:
        if (word := self._stated(page, "has_more_path")) not in (None, "true", "false", "1", "0"):
            raise self._error(f"{_SETTING}.has_more_path leads to neither true nor false")
        return None if word is None else word in ("true", "1")

    def _number(self, page: ResponsePage, key: str) -> int | None:
        if (text := self._stated(page, key)) is not None and not text.isdecimal():
            raise self._error(f"{_SETTING}.{key} leads to no whole number")
        return None if text is None else int(text)

    def _stated(self, page: ResponsePage, key: str) -> str | None:
        if (path := getattr(self._settings, key)) is None or (not page.document and self._pages == 1):
            return None
        if len(found := page.values_at(path)) != 1 or found[0] is None:
            raise self._error(f"page {self._pages} has no single value at {path}", f"Check {_SETTING}.{key}.")
        return (json_as_text(found[0]) or "").lower()

    def _check_no_page_0(self, first: ResponsePage) -> None:
        """An API that counts from 1 refuses page 0, or gives nothing for it, or page 1."""
        session, records = self._client.session, []
        passing, session.passing = session.passing, set(session.passing) - {500}  # as for an offset below 0
        reply, session.passing = self._client.send(self._at(0)), passing
        with suppress(SourceError):
            records = self._read(reply).records if reply.ok else []
        if records and records != first.records:
            raise self._error(
                "its page 0 has other records than its page 1", f"State {_SETTING}.first_page, as 0 or 1."
            )

    def _check_no_overlap(self, before: ResponsePage, page: ResponsePage) -> None:
        last, first = before.items[-1:], page.items[:1]
        if (
            self._settings.type in ("page", "offset")
            and last
            and last == first
            and isinstance(last[0], dict)
            and "id" in last[0]
        ):
            fix = f"If its offsets start at 1, state {_SETTING}.first_offset. Otherwise its records moved meanwhile."
            raise self._access.transient_error(
                f"page {self._pages + 1} starts with the last record of the page before", fix
            )

    def _check_complete(self, last: ResponsePage) -> None:
        settings = self._settings
        ends_empty = settings.type in ("page", "offset") and not last.items and not self._knows_its_end
        if self._has_more(last) or (ends_empty and last.says_more_follows()):
            raise self._error(
                f"page {self._pages} says that more follows, and gives no way to it", f"Check {_SETTING}."
            )
        if (total := self._number(last, "total_path")) is not None and self._records < total:
            raise self._error(f"its pages end after {self._records:,} of {total:,} records", f"Check {_SETTING}.")
        is_unproven = (
            settings.type not in ("page", "offset", "none") and not settings.has_more_path and self._pages == 1
        )
        if (is_unproven or not self._is_stated) and (sign := last.sign_of_more(looks_at_body=self._path != "$")):
            fix = f"Check {_SETTING}." if self._is_stated else f"State {_SETTING}; type: none if this reply is all."
            raise self._access.error("the reply is one page of several", fix, sign)  # its keys may be data

    def _error(self, reason: str, fix: str | None = None) -> SourceError:
        return self._access.error(reason, fix)


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:16]
