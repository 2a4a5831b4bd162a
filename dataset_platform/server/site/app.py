"""Adds the site to the server: its routes, the checks that all of them share, and its error pages."""

from collections.abc import AsyncIterator
from urllib.parse import quote, urlsplit

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from dataset_platform import log
from dataset_platform.errors import PlatformError
from dataset_platform.server.auth import public_url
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
from dataset_platform.server.site.rendering import render, url
from dataset_platform.server.site.viewer import Forbidden, require_viewer


class _PageError(Exception):
    """An error of one of the site's routes. It becomes a page, where the API's errors become JSON."""

    def __init__(self, error: HTTPException) -> None:
        self.error = error


def add_site(app: FastAPI) -> None:
    checks = [Depends(_errors_as_pages), Depends(_refuse_other_sites)]
    for routes in (catalog, dataset, rows, history, actions, sharing, inbox, quarantine):
        app.include_router(routes.router, dependencies=[*checks, Depends(require_viewer)], include_in_schema=False)
    for routes in (login, upload):
        app.include_router(routes.router, dependencies=checks, include_in_schema=False)
    app.mount("/static", StaticFiles(packages=[("dataset_platform.server.site", "static")]))
    app.exception_handler(_PageError)(_error_page)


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
    dataset_id = error.dataset_id if isinstance(error, Forbidden) else None
    status = error.status_code
    return render(request, "error.html", status, status=status, reason=error.detail, dataset_id=dataset_id)
