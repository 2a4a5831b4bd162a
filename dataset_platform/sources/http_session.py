"""A requests session with timeouts, bounded retries and bounded replies, which follows no link to another server."""

from collections.abc import Callable, Collection
from http.client import responses
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from dataset_platform.config.models.connections.apis import HttpConnection
from dataset_platform.config.network import is_remote_http
from dataset_platform.connections.certificates import configured_ca_file, https_ca_file
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import SourceError
from dataset_platform.readers.json.codec import JSON_DECODER

MAX_RESPONSE_BYTES = 128 * 2**20
MAX_REDIRECTS = 10
RETRY_STATUSES = frozenset({408, 429, 500, 502, 503, 504})


class HttpSession(requests.Session):
    """Failures that may pass are retried, and then raise SourceError. Other replies come back as they are."""

    def __init__(self, access: ConnectionContext[HttpConnection], passing: Collection[int] = RETRY_STATUSES) -> None:
        super().__init__()
        self.access, self.passing = access, passing
        self.auth = lambda request: request  # otherwise ~/.netrc would take the place of the connection's login
        self.headers["User-Agent"] = "dataset-platform"
        self._authorities = configured_ca_file(access) or https_ca_file()

    def request(self, method: Any, url: Any, *arguments: Any, **options: Any) -> requests.Response:
        """Redirects come back too: see `following`."""
        options |= {"timeout": self.access.timeout, "allow_redirects": False, "stream": True}
        options["verify"] = self._authorities
        origin = url_origin(url)
        if origin.startswith("http://") and not is_remote_http(origin):  # a proxy would get it unencrypted
            options["proxies"] = {"no_proxy": urlsplit(url).hostname}
        return self.access.retry(lambda: self._once(method, url, *arguments, **options))

    def get_redirect_target(self, resp: requests.Response) -> None:
        """Otherwise requests reads a redirect's body without a limit, to prepare the next request."""

    def _once(self, method: str, url: str, *arguments: Any, **options: Any) -> requests.Response:
        access, server = self.access, urlsplit(url).netloc
        try:
            with super().request(method, url, *arguments, **options) as reply:
                body = bytearray()
                for piece in reply.iter_content(2**18):
                    body += piece
                    if len(body) > MAX_RESPONSE_BYTES:
                        raise access.error(
                            f"a reply is over {MAX_RESPONSE_BYTES // 2**20} MiB, the limit", "Ask for smaller pages."
                        )
                reply._content = bytes(body)
        except requests.exceptions.SSLError as error:
            if "EOF" in str(error):
                raise access.transient_error(f"{server} hung up") from None
            fix = f"If a private authority signed its certificate, state {access.setting_name('ca_file')}."
            raise access.error(f"no trusted connection to {server} can be made", fix, error.args[0]) from None
        except (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError) as error:
            if "timed out" in str(error):
                fix = f"If it is only slow, raise {access.setting_name('timeout_seconds')}."
                raise access.transient_error(f"{server} was silent for {access.timeout:g} s", fix) from None
            raise access.transient_error(
                f"{server} cannot be reached, or hung up", "Check its URL and the network."
            ) from None
        except (requests.exceptions.InvalidHeader, UnicodeEncodeError):
            raise access.error("a header's value has a line break or a sign that HTTP cannot carry") from None
        if reply.status_code in self.passing:
            raise access.transient_error(
                f"{server} answered {status_text(reply)}", said=body_text(reply), wait=retry_after(reply)
            )
        return reply


def follow_redirects(
    url: str, send: Callable[[str], requests.Response], access: ConnectionContext[Any]
) -> requests.Response:
    """Send, and follow redirects. `send` decides whether it may go to each URL, and with what."""
    for _ in range(MAX_REDIRECTS):
        if not (reply := send(url)).is_redirect:
            return reply
        url = urljoin(reply.url, reply.headers["Location"])
    raise access.error(f"the server redirects more than {MAX_REDIRECTS} times", "Check its URL and the login.")


def url_origin(url: str) -> str:
    """Scheme, host and port, as requests itself will read them."""
    try:
        parts = urlsplit(requests.Request("GET", url).prepare().url or "")
        host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
        return f"{parts.scheme}://{host}:{parts.port or {'http': 80, 'https': 443}.get(parts.scheme)}"
    except (requests.RequestException, ValueError):
        return "no valid URL"


def refuse_other_server(url: str, home: str, access: ConnectionContext[Any], fix: str | None = None) -> None:
    if url_origin(url) != url_origin(home):
        raise access.error(
            f"it leads to {url_origin(url)}, which is another server. The login is never sent there", fix
        )


def parse_json(reply: requests.Response, access: ConnectionContext[Any], quotable: bool = True) -> Any:
    """With every number as it was written: see readers/json/codec.py."""
    declares_charset = "charset=" in reply.headers.get("Content-Type", "").lower()
    try:
        text = reply.content.decode(reply.encoding or "utf-8" if declares_charset else "utf-8")
        return JSON_DECODER.decode(text.removeprefix("\ufeff"))
    except (ValueError, LookupError, RecursionError) as error:
        said = f"{access.redact(body_text(reply))[:200]} ({error})" if quotable else None
        kind = reply.headers.get("Content-Type", "no type").partition(";")[0]
        raise access.error(f"a reply is not valid JSON ({kind})", "Check the URL.", said) from None


def status_error(reply: requests.Response, access: ConnectionContext[Any], fix: str | None = None) -> SourceError:
    return access.error(f"{urlsplit(reply.url).netloc} answered {status_text(reply)}", fix, body_text(reply))


def status_text(reply: requests.Response) -> str:
    return f"{reply.status_code} {responses.get(reply.status_code, '')}".strip()


def body_text(reply: requests.Response) -> str:
    return reply.content[:20_000].decode(errors="replace")


def retry_after(reply: requests.Response) -> float | None:
    try:
        return Retry().parse_retry_after(reply.headers["Retry-After"])
    except (KeyError, InvalidHeader):
        return None
