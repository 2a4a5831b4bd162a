"""Which addresses are on this machine, and the rule that no secret goes to another one over plain http."""

import re
from collections.abc import Mapping, Sequence
from ipaddress import IPv6Address, ip_address
from typing import Any
from urllib.parse import parse_qsl

SECRET_NAME = re.compile("(?i)key|token|secret|pass|auth|sig|cookie")
_PUBLIC_HEADER = re.compile(r"(?i)accept(-.*)?|content-type|user-agent|prefer|cache-control|.*-version")
_HTTP_HOST = re.compile(r"(?i)\s*http://(?:[^/?#\\]*@)?(\[[^\]]*\]|\$\{[^}]*\}|[^:/?#\\]*)")


def is_local_host(host: str) -> bool:
    """Whether it is a loopback address. No name is looked up, so any name but localhost counts as another host."""
    if host.lower() == "localhost":
        return True
    try:
        address = ip_address(host.strip("[]"))
    except ValueError:
        return False
    mapped = address.ipv4_mapped if isinstance(address, IPv6Address) else None
    return (mapped or address).is_loopback


def is_remote_http(url: str) -> bool:
    """Whether it is plain http to another host. False if a ${NAME} hides that: check again once it is filled in."""
    found = _HTTP_HOST.match(url)
    return bool(found and "${" not in found[1] and not is_local_host(found[1]))


def may_hold_secrets(
    urls: Sequence[str | None], headers: Mapping[str, str | None], params: Mapping[str, object]
) -> bool:
    """Of a request's settings as they are written. Any ${NAME} after the host counts, and any header of its own."""
    targets = [re.sub(r"^(\w+://[^/?#]*|\$\{[^}]*\})", "", url, count=1) for url in urls if url]
    names = [*params, *(name for target in targets for name, _ in parse_qsl(target.partition("?")[2]))]
    sent_headers = {name: value for name, value in headers.items() if value is not None}
    return (
        "${" in f"{targets} {params} {sent_headers}"
        or any(SECRET_NAME.search(name) for name in names)
        or any(not _PUBLIC_HEADER.fullmatch(name) for name in sent_headers)
    )


def refuse_remote_http(key: str, url: str | None, *, allow_http: bool | None = None) -> None:
    """For a section's validator. `allow_http` is None where there is no such setting."""
    if url and is_remote_http(url) and not allow_http:
        way = "" if allow_http is None else ", or set allow_http: true if you trust the network"
        raise ValueError(f"{key} would send secrets to another host unencrypted. Use https://{way}")


def checked_storage_options(options: Mapping[Any, str]) -> dict[str, str]:
    """The lake's `storage_options` as its libraries take them. Raises ValueError for plain http that is not allowed."""
    allow_http = options.get("allow_http", "false").lower()
    if "${" not in allow_http:
        refuse_remote_http("storage_options.endpoint", options.get("endpoint"), allow_http=allow_http == "true")
    return {name: value for name, value in options.items() if name != "allow_http"}
