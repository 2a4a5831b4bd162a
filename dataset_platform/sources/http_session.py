"""HTTP for the REST, Salesforce and Business Central connectors: timeouts, retries, size limits and origin checks."""

import re
import time
from collections.abc import Callable, Collection
from functools import lru_cache, partial
from http.client import responses as status_phrases
from threading import Lock
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.cookies import RequestsCookieJar, merge_cookies
from requests.structures import CaseInsensitiveDict
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from dataset_platform import log
from dataset_platform.config.models.connections.apis import HttpConnection
from dataset_platform.config.network import is_remote_http
from dataset_platform.connections.certificates import configured_ca_file, https_ca_file
from dataset_platform.connections.context import ConnectionContext, TransientError
from dataset_platform.errors import SourceError
from dataset_platform.readers.json.codec import JSON_DECODER
from dataset_platform.sources.rate_limit import wait_for_turn

MAX_RESPONSE_BYTES = 128 * 2**20
MAX_REDIRECTS = 10
RETRY_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
MAX_IDLE_CONNECTIONS = 64
_RATE_LIMIT_HEADER = re.compile(r"(?i)(?:x-)?rate-?limit-(remaining|reset)")
_SCHEME_AND_AUTHORITY = re.compile(r"[^/]*(?://[^/]+)?(?=/[^/]|$)")
_DEFAULT_PORTS = {"http": 80, "https": 443}


class HttpSession(requests.Session):
    """A requests session that applies a connection's timeout, CA bundle and retry policy.

    Network errors and `retry_statuses` are retried, and then raise SourceError. Any other response is returned. That
    includes redirects, because only the caller knows where its credentials may go: see `follow_redirects`.
    Several threads may share it.
    """

    def __init__(
        self, context: ConnectionContext[HttpConnection], retry_statuses: Collection[int] = RETRY_STATUSES
    ) -> None:
        super().__init__()
        self.context = context
        self.retry_statuses = retry_statuses
        self.headers["User-Agent"] = "dataset-platform"
        self._ca_file = configured_ca_file(context) or https_ca_file()
        self._environment_settings: dict[str, Any] = {}
        self._retry_lock = Lock()
        self._was_throttled = False
        self._is_closed = False
        for scheme in _DEFAULT_PORTS:
            self.mount(f"{scheme}://", HTTPAdapter(pool_maxsize=MAX_IDLE_CONNECTIONS))

    def request(
        self,
        method: Any,
        url: Any,
        *arguments: Any,
        answers: Collection[int] = (),
        retries: bool = True,
        **options: Any,
    ) -> requests.Response:
        """`answers` are statuses that are not retried. Without `retries`, the caller gets the TransientError."""
        options |= {"timeout": self.context.timeout, "allow_redirects": False, "stream": True, "verify": self._ca_file}
        origin = url_origin(url)
        if origin.startswith("http://") and not is_remote_http(origin):
            options["proxies"] = {"no_proxy": urlsplit(url).hostname}  # a proxy would get local traffic unencrypted
        attempt = partial(self._request_once, method, url, answers, *arguments, **options)
        return self._with_retries(attempt) if retries else attempt()

    def close(self) -> None:
        self._is_closed = True
        super().close()

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        """Unlike requests' own, it takes no login from ~/.netrc, and skips the merging of settings that we lack."""
        prepared = requests.PreparedRequest()
        prepared.prepare_method(request.method)
        prepared.prepare_url(request.url or "", request.params or "")
        headers = CaseInsensitiveDict[Any]([*self.headers.items(), *request.headers.items()])
        prepared.prepare_headers({name: value for name, value in headers.items() if value is not None})
        if self.cookies:
            prepared.prepare_cookies(merge_cookies(RequestsCookieJar(), self.cookies))
        prepared.prepare_body(request.data or None, request.files, request.json)
        return prepared

    def merge_environment_settings(self, url: Any, *arguments: Any, **options: Any) -> Any:
        """Once for each server, since looking up the proxies takes as long as the rest of a request."""
        origin = url_origin(url)
        if origin not in self._environment_settings:
            self._environment_settings[origin] = super().merge_environment_settings(url, *arguments, **options)
        return self._environment_settings[origin]

    def get_redirect_target(self, resp: requests.Response) -> None:
        """Disabled, or requests would read a redirect's body without a size limit."""

    def _with_retries(self, attempt: Callable[[], requests.Response]) -> requests.Response:
        """Once the server has throttled us, the other threads wait while one request is retried.

        Otherwise they would use up each new allowance of a rate limit, and that request would run out of retries.
        """
        with self._retry_lock:
            pass
        try:
            return attempt()
        except TransientError as error:
            failures = [error]
        failed_at = time.monotonic()

        def next_attempt() -> requests.Response:
            if self._is_closed:
                raise self.context.error("the pull has ended")
            if failures:
                raise failures.pop()
            return attempt()

        if not self._was_throttled:
            return self.context.retry(next_attempt)
        if not self._retry_lock.acquire(blocking=False):
            self._retry_lock.acquire()
            if self.context.retries and time.monotonic() - failed_at > (failures[0].retry_after or 0):
                failures.clear()  # it has waited already
        try:
            return self.context.retry(next_attempt)
        finally:
            self._retry_lock.release()

    def _request_once(
        self, method: str, url: str, answers: Collection[int], *arguments: Any, **options: Any
    ) -> requests.Response:
        context = self.context
        server = urlsplit(url).netloc
        wait_for_turn(context)
        try:
            with super().request(method, url, *arguments, **options) as response:
                response._content = self._read_body(response)
        except requests.exceptions.SSLError as error:
            if "EOF" in str(error):
                raise context.transient_error(f"{server} closed the connection") from None
            fix = f"If a private authority signed its certificate, set {context.setting_name('ca_file')}."
            raise context.error(f"no trusted connection to {server} can be made", fix, error.args[0]) from None
        except (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError) as error:
            if "timed out" in str(error):
                fix = f"If it is only slow, raise {context.setting_name('timeout_seconds')}."
                raise context.transient_error(f"{server} timed out after {context.timeout:g} s", fix) from None
            fix = "Check its URL and the network."
            raise context.transient_error(f"{server} cannot be reached, or closed the connection", fix) from None
        except (requests.exceptions.InvalidHeader, UnicodeEncodeError):
            raise context.error("a header's value has a line break or a character that HTTP does not allow") from None

        log.debug("http response", connection=context.name, status=response.status_code, bytes=len(response.content))
        is_throttled = response.status_code == 403 and _is_rate_limited(response)
        if is_throttled or (response.status_code in self.retry_statuses and response.status_code not in answers):
            if is_throttled or response.status_code == 429:
                self._was_throttled = True
            reason = f"{server} answered {status_text(response)}"
            raise context.transient_error(reason, detail=body_text(response), retry_after=retry_after(response))
        return response

    def _read_body(self, response: requests.Response) -> bytes:
        body = bytearray()
        for chunk in response.iter_content(2**18):
            body += chunk
            if len(body) > MAX_RESPONSE_BYTES:
                reason = f"a response is over {MAX_RESPONSE_BYTES // 2**20} MiB, the limit"
                raise self.context.error(reason, "Request smaller pages.")
        return bytes(body)


def follow_redirects(
    url: str, send: Callable[[str], requests.Response], context: ConnectionContext[Any]
) -> requests.Response:
    """Call `send` for the URL and for each redirect. `send` decides whether a URL is allowed, and what it gets."""
    for _ in range(MAX_REDIRECTS):
        response = send(url)
        if not response.is_redirect:
            return response
        url = urljoin(response.url, response.headers["Location"])
    raise context.error(f"the server redirects more than {MAX_REDIRECTS} times", "Check its URL and the login.")


def url_origin(url: str) -> str:
    """The URL's scheme, host and port. requests parses it, so that we check the server that it will really call."""
    start = _SCHEME_AND_AUTHORITY.match(url)
    return _parse_origin(start[0] if start and "//" in start[0] else url)


@lru_cache(256)
def _parse_origin(url: str) -> str:
    try:
        parts = urlsplit(requests.Request("GET", url).prepare().url or "")
        host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
        return f"{parts.scheme}://{host}:{parts.port or _DEFAULT_PORTS.get(parts.scheme)}"
    except (requests.RequestException, ValueError):
        return "an invalid URL"


def require_same_origin(url: str, base_url: str, context: ConnectionContext[Any], fix: str | None = None) -> None:
    """Fail if a link or redirect leads away from the server that the credentials are for."""
    origin = url_origin(url)
    if origin != url_origin(base_url):
        raise context.error(f"it leads to {origin}, which is another server. The login is never sent there", fix)


def parse_json(response: requests.Response, context: ConnectionContext[Any], *, holds_token: bool = False) -> Any:
    """The body as JSON, with every digit of its numbers kept. With `holds_token`, an error does not quote the body."""
    declares_charset = "charset=" in response.headers.get("Content-Type", "").lower()
    encoding = response.encoding if declares_charset and response.encoding else "utf-8"
    try:
        return JSON_DECODER.decode(response.content.decode(encoding).removeprefix("\ufeff"))
    except (ValueError, LookupError, RecursionError) as error:
        detail = None if holds_token else f"{context.redact(body_text(response))[:200]} ({error})"
        content_type = response.headers.get("Content-Type", "no type").partition(";")[0]
        raise context.error(f"a response is not valid JSON ({content_type})", "Check the URL.", detail) from None


def status_error(response: requests.Response, context: ConnectionContext[Any], fix: str | None = None) -> SourceError:
    """The error for a response with an unexpected status."""
    return context.error(f"{urlsplit(response.url).netloc} answered {status_text(response)}", fix, body_text(response))


def status_text(response: requests.Response) -> str:
    """As in "404 Not Found". The server's own phrase is not used, because it could hold anything."""
    return f"{response.status_code} {status_phrases.get(response.status_code, '')}".strip()


def body_text(response: requests.Response) -> str:
    """The start of the body, for an error's detail."""
    return response.content[:20_000].decode(errors="replace")


def retry_after(response: requests.Response) -> float | None:
    """The seconds that a valid Retry-After header asks for, or else those until an exhausted rate limit is reset."""
    try:
        return Retry().parse_retry_after(response.headers["Retry-After"])
    except (KeyError, InvalidHeader):
        pass
    limit = _rate_limit(response)
    reset = limit.get("reset")
    if limit.get("remaining", 0) or reset is None:
        return None
    if reset > 1e9:  # a time, in seconds or milliseconds since 1970
        reset = (reset / 1000 if reset > 1e12 else reset) - time.time()
    return max(reset, 0) + 1


def _is_rate_limited(response: requests.Response) -> bool:
    """Some APIs send the rate limit's headers with every response, also with a refusal for lack of rights."""
    limit = _rate_limit(response)
    return "Retry-After" in response.headers or (bool(limit) and not limit.get("remaining"))


def _rate_limit(response: requests.Response) -> dict[str, float]:
    """The numbers `remaining` and `reset`, as far as the headers have them."""
    return {
        match[1].lower(): float(value)
        for name, value in response.headers.items()
        if (match := _RATE_LIMIT_HEADER.fullmatch(name)) and re.fullmatch(r"[0-9]+(?:\.[0-9]+)?", value.strip())
    }
