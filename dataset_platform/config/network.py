"""The rule that no secret is sent to another host over plain http, and the tests that it is made of."""

import re
from collections.abc import Mapping, Sequence
from ipaddress import IPv6Address, ip_address
from typing import Any
from urllib.parse import parse_qsl

SECRET_NAME = re.compile("(?i)key|token|secret|pass|auth|sig|cookie")
"""Found in the name of a parameter that may hold a secret."""
_PUBLIC_HEADER = re.compile(r"(?i)accept(-.*)?|content-type|user-agent|prefer|cache-control|.*-version")
_HTTP_HOST = re.compile(r"(?i)\s*http://(?:[^/?#\\]*@)?(\[[^\]]*\]|\$\{[^}]*\}|[^:/?#\\]*)")
_SCHEME_AND_HOST = re.compile(r"^(\w+://[^/?#]*|\$\{[^}]*\})")


def is_local_host(host: str) -> bool:
    """Whether the host is a loopback address. There is no DNS lookup: any name but localhost is another host."""
    if host.lower() == "localhost":
        return True
    try:
        address = ip_address(host.strip("[]"))
    except ValueError:
        return False
    mapped = address.ipv4_mapped if isinstance(address, IPv6Address) else None
    return (mapped or address).is_loopback


def is_remote_http(url: str) -> bool:
    """Whether the URL is plain http to another host. False if a ${NAME} hides that: check again after expanding it."""
    match = _HTTP_HOST.match(url)
    return bool(match and "${" not in match[1] and not is_local_host(match[1]))


def may_hold_secrets(
    urls: Sequence[str | None], headers: Mapping[str, str | None], params: Mapping[str, object]
) -> bool:
    """Whether a request's unexpanded settings may hold a secret.

    Any ${NAME} after the host counts, as does a parameter with a suspicious name and any header not known to be public.
    """
    paths = [_SCHEME_AND_HOST.sub("", url, count=1) for url in urls if url]
    parameter_names = [*params, *(name for path in paths for name, _ in parse_qsl(path.partition("?")[2]))]
    sent_headers = {name: value for name, value in headers.items() if value is not None}
    return (
        "${" in f"{paths} {params} {sent_headers}"
        or any(SECRET_NAME.search(name) for name in parameter_names)
        or any(not _PUBLIC_HEADER.fullmatch(name) for name in sent_headers)
    )


def refuse_remote_http(key: str, url: str | None, *, allow_http: bool | None = None) -> None:
    """Raises ValueError for plain http to another host. `allow_http` is None for a section without that setting."""
    if url and is_remote_http(url) and not allow_http:
        opt_out = "" if allow_http is None else ", or set allow_http: true if you trust the network"
        raise ValueError(f"{key} would send secrets to another host unencrypted. Use https://{opt_out}")


def checked_storage_options(options: Mapping[Any, str]) -> dict[str, str]:
    """The lake's `storage_options` without `allow_http`. Raises ValueError for plain http that is not allowed."""
    allow_http = options.get("allow_http", "false").lower()
    if "${" not in allow_http:
        refuse_remote_http("storage_options.endpoint", options.get("endpoint"), allow_http=allow_http == "true")
    return {name: value for name, value in options.items() if name != "allow_http"}
