"""Adds the site to the server: its routes, the checks that all of them share, and its error pages."""

from collections.abc import AsyncIterator
from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import quote, urlsplit

import anyio
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dataset_platform import log
from dataset_platform.api.publishing import configured_public_url
from dataset_platform.errors import PlatformError
from dataset_platform.server import limits
from dataset_platform.server.auth import public_url, request_project
from dataset_platform.server.errors import server_log
from dataset_platform.server.site import (
    actions,
    catalog,
    dataset,
    history,
    inbox,
    login,
    quarantine,
    rows,
    sharing,
    upload,
)
from dataset_platform.server.site.browsing import narrow_checks
from dataset_platform.server.site.rendering import render, url
from dataset_platform.server.site.viewer import Forbidden, find_viewer, require_viewer

MAX_FORM_BYTES = 2 * 1024 * 1024


class _PageError(Exception):
    """An error of one of the site's routes. It becomes a page, where the API's errors become JSON."""

    def __init__(self, error: HTTPException) -> None:
        self.error = error


def add_site(app: FastAPI) -> None:
    checks = [Depends(_errors_as_pages), Depends(_refuse_other_hosts), Depends(_refuse_other_sites)]
    with_login = [*checks, Depends(require_viewer)]
    for routes in (catalog, dataset, rows, history):
        app.include_router(routes.router, dependencies=[Depends(narrow_checks), *with_login], include_in_schema=False)
    for routes in (actions, sharing, inbox, quarantine):
        app.include_router(routes.router, dependencies=with_login, include_in_schema=False)
    for routes in (login, upload):
        app.include_router(routes.router, dependencies=checks, include_in_schema=False)
    app.mount("/static", _StaticFiles(packages=[("dataset_platform.server.site", "static")]))
    app.add_middleware(_limit_forms)
    app.exception_handler(_PageError)(_error_page)
    app.router.default = _with_not_found_page(app.router.default)


def is_known_host(request: Request) -> bool:
    """Another site can point its own name at this server, but not an IP address, localhost or the public name."""
    try:
        host = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
        public = configured_public_url(request_project(request))
        if host != "localhost" and not (public and host == urlsplit(public).hostname):
            ip_address(host)
    except ValueError:
        return False
    return True


class _StaticFiles(StaticFiles):
    """The style sheets and scripts, which hold nothing of a project. A browser may keep them while they are current."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers["Cache-Control"] = "no-cache"
        return response


def _with_not_found_page(not_found: ASGIApp) -> ASGIApp:
    """An unknown address gets a page in a browser, and the API's JSON elsewhere."""

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        if "text/html" in Headers(scope=scope).get("accept", ""):
            raise _PageError(HTTPException(404, "There is no page at this address."))
        await not_found(scope, receive, send)

    return respond


def _limit_forms(app: ASGIApp) -> ASGIApp:
    """Middleware that bounds a form's size and time, since FastAPI reads it before any login is checked.

    Uploads are not affected. Their routes declare no body, and read it themselves.
    """

    async def middleware(scope: Scope, receive: Receive, send: Send) -> None:
        deadline = anyio.current_time() + limits.STALL_SECONDS
        size = 0
        is_complete = False

        async def receive_within_limits() -> Message:
            nonlocal size, is_complete
            if is_complete or getattr(scope.get("route"), "body_field", None) is None:
                return await receive()
            with anyio.CancelScope(deadline=deadline) as timer:
                message = await receive()
            if timer.cancelled_caught:
                raise HTTPException(408, "The form took too long to arrive.", {"Connection": "close"})
            size += len(message.get("body", b""))
            if size > MAX_FORM_BYTES:
                raise HTTPException(413, "The form is too large.", {"Connection": "close"})
            is_complete = not message.get("more_body")
            return message

        await app(scope, receive_within_limits, send)

    return middleware


async def _errors_as_pages() -> AsyncIterator[None]:
    try:
        yield
    except HTTPException as error:
        raise _PageError(error) from None
    except RequestValidationError:
        raise _PageError(HTTPException(422, "A part of the address or of the form is missing or wrong.")) from None
    except (PlatformError, OSError) as error:
        server_log.error("%s", error)
        log.stack(error)
        reason = "The settings or the storage have a fault. The server's log tells your engineers which."
        raise _PageError(HTTPException(503, reason)) from None


def _refuse_other_hosts(request: Request) -> None:
    if not is_known_host(request):
        server_log.warning(
            "The site refused the host %.100r. Set api.public_url, and have a proxy pass the Host header on.",
            request.headers.get("host"),
        )
        raise HTTPException(400, "The site does not answer under this name. Its log tells your engineers more.")


def _refuse_other_sites(request: Request) -> None:
    """Protects forms against cross-site requests, by headers that a browser sets and a page cannot."""
    if request.method in ("GET", "HEAD"):
        return
    if fetch_site := request.headers.get("sec-fetch-site"):
        is_own = fetch_site == "same-origin"
    else:  # browsers send that header only over HTTPS and to localhost
        addresses = map(urlsplit, (public_url(request), str(request.base_url)))
        is_own = request.headers.get("origin") in {f"{address.scheme}://{address.netloc}" for address in addresses}
    if not is_own:
        raise HTTPException(403, "This form did not come from this site, so nothing was done.")


def _error_page(request: Request, page_error: _PageError) -> Response:
    error = page_error.error
    if error.status_code == 401 and request.method == "GET":
        target = f"{quote(request.scope['path'])}?{request.url.query}".rstrip("?")
        return RedirectResponse(url(request, "/login", next=None if target == "/" else target), 303)
    with suppress(PlatformError, OSError):  # an unknown address has had no route to find out who is looking
        if is_known_host(request):
            find_viewer(request)
    dataset_id = error.dataset_id if isinstance(error, Forbidden) else None
    status = error.status_code
    response = render(request, "error.html", status, status=status, reason=error.detail, dataset_id=dataset_id)
    if error.headers and "Retry-After" in error.headers:
        response.headers["Retry-After"] = error.headers["Retry-After"]
    return response
