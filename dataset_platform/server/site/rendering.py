"""Turns templates into pages, and ends a form with a redirect and a message."""

import re
import time
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from typing import Any, Literal
from urllib.parse import quote, unquote, urlencode, urlsplit

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from dataset_platform.errors import PlatformError
from dataset_platform.server.auth import public_url
from dataset_platform.text import counted

MessageKind = Literal["good", "warning", "bad"]
MAX_MESSAGE_LENGTH = 300
"""Percent-encoded, it still fits into a cookie."""
_MESSAGE_COOKIE = "dsp_message"
_CHANGE_COOKIE = "dsp_changed_at"
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",  # with no-referrer, a browser would send its forms without an Origin
}
_SECONDS_PER_UNIT = {"year": 365 * 86400, "month": 30 * 86400, "day": 86400, "hour": 3600, "minute": 60}


def render(request: Request, template: str, /, status_code: int = 200, **context: Any) -> HTMLResponse:
    """A page. Besides `context`, its template gets `request`, `viewer` (or None) and `url`."""
    kind, _, text = unquote(request.cookies.get(_MESSAGE_COOKIE, "")).partition(":")
    shared = {
        "request": request,
        "viewer": getattr(request.state, "viewer", None),
        "flash": {"kind": kind, "text": text} if text else None,
    }
    html = _environment(_prefix(request)).get_template(template).render(shared | context)
    response = HTMLResponse(html, status_code, _PAGE_HEADERS)
    if text:
        delete_cookie(request, response, _MESSAGE_COOKIE)
    return response


def redirect(request: Request, path: str, message: str | None = None, kind: MessageKind = "good") -> RedirectResponse:
    """Go to a path of the site, whose page shows the message once. It travels in a cookie, so quote no data in it."""
    response = RedirectResponse(url(request, path), 303)
    if message:
        value = quote(f"{kind}:{message[:MAX_MESSAGE_LENGTH]}")
        set_cookie(request, response, _MESSAGE_COOKIE, value, timedelta(minutes=1))
    return response


def mark_change(request: Request, response: Response) -> None:
    """Call it when an action has ended. The person's next lists then show its result, in any server process."""
    set_cookie(request, response, _CHANGE_COOKIE, str(time.time_ns()), timedelta(minutes=5))


def last_change(request: Request) -> float:
    """The time of the person's latest `mark_change`, or 0."""
    nanoseconds = request.cookies.get(_CHANGE_COOKIE, "")
    return int(nanoseconds) / 1e9 if re.fullmatch("[0-9]{1,20}", nanoseconds) else 0


def set_cookie(request: Request, response: Response, name: str, value: str, lifetime: timedelta) -> None:
    """No script can read it, no other site's form sends it, and from a site with HTTPS it never travels without."""
    response.set_cookie(
        name,
        value,
        max_age=int(lifetime.total_seconds()),
        path=_prefix(request) or "/",
        secure=public_url(request).startswith("https:"),
        httponly=True,
        samesite="lax",
    )


def delete_cookie(request: Request, response: Response, name: str) -> None:
    response.delete_cookie(name, path=_prefix(request) or "/")


def url(request: Request, path: str, /, **query: Any) -> str:
    """The link to a path of the site. Parameters that are None or empty are left out, and a list repeats its name."""
    return _url(_prefix(request), path, **query)


def _url(prefix: str, path: str, /, **query: Any) -> str:
    parameters = urlencode({name: value for name, value in query.items() if value not in (None, "")}, doseq=True)
    return f"{prefix}{path}?{parameters}" if parameters else f"{prefix}{path}"


def _url_with(prefix: str, request: Request, /, **changes: Any) -> str:
    """The current page, with some parameters changed."""
    current = {name: request.query_params.getlist(name) for name in request.query_params}
    return _url(prefix, quote(request.scope["path"]), **(current | changes))


def _prefix(request: Request) -> str:
    """The path under which a proxy serves the site, if any."""
    if not hasattr(request.state, "prefix"):
        try:
            request.state.prefix = urlsplit(public_url(request)).path
        except PlatformError:  # the page that says so must still render
            request.state.prefix = ""
    prefix: str = request.state.prefix
    return prefix


@cache
def _environment(prefix: str) -> Environment:
    environment = Environment(
        loader=PackageLoader("dataset_platform.server.site"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"url": partial(_url, prefix), "url_with": partial(_url_with, prefix)}
    environment.filters |= {"number": _number, "counted": counted, "ago": _ago, "utc": _utc}
    return environment


def _number(value: float | None) -> str:
    return "–" if value is None else f"{value:,}"


def _utc(value: datetime | str) -> datetime:
    timestamp = datetime.fromisoformat(value) if isinstance(value, str) else value
    return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)


def _ago(value: datetime | str) -> str:
    """As in "3 hours ago" or "in 2 days"."""
    seconds = (datetime.now(UTC) - _utc(value)).total_seconds()
    for unit, length in _SECONDS_PER_UNIT.items():
        if abs(seconds) >= length:
            span = counted(round(abs(seconds) / length), unit)
            return f"{span} ago" if seconds > 0 else f"in {span}"
    return "just now"
