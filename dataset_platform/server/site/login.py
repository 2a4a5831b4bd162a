"""Logging in and out. Each way in ends with the same kind of session."""

import re
import secrets
from datetime import timedelta
from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import ValidationError

from dataset_platform.api import sessions
from dataset_platform.config.access.roles import Person
from dataset_platform.config.models.login import OpenIdSettings
from dataset_platform.server.auth import public_url, request_project
from dataset_platform.server.errors import server_log
from dataset_platform.server.site import openid, proxy
from dataset_platform.server.site.rendering import delete_cookie, redirect, render, set_cookie
from dataset_platform.server.site.viewer import SESSION_COOKIE, MaybeLoggedIn

CALLBACK_PATH = "/login/callback"
PENDING_COOKIE = "dsp_login"
_PENDING_LIFETIME = timedelta(minutes=15)

router = APIRouter()


def _target(path: Annotated[str, Query(alias="next")] = "/") -> str:
    """Where to go after the login. Only a path of this site will do, and only one that fits into a cookie."""
    return path if re.fullmatch(r"/(?!/|login\b)[!-\[\]-~]{0,1000}", path) else "/"


Target = Annotated[str, Depends(_target)]


@router.get("/login")
def login_page(request: Request, viewer: MaybeLoggedIn, target: Target) -> Response:
    if viewer:
        return redirect(request, target)
    project = request_project(request)
    has_openid = project.platform.login.openid is not None
    has_proxy = proxy.shared_secret(project) is not None
    return render(request, "login.html", target=target, has_openid=has_openid, has_proxy=has_proxy)


@router.get("/login/openid")
def go_to_provider(request: Request, target: Target) -> Response:
    pending = openid.PendingLogin(target=target)
    root = request_project(request).root
    address = openid.authorization_url(_provider(request), root, public_url(request) + CALLBACK_PATH, pending)
    response = RedirectResponse(address, 303)
    set_cookie(request, response, PENDING_COOKIE, quote(pending.model_dump_json()), _PENDING_LIFETIME)
    return response


@router.get(CALLBACK_PATH)
def return_from_provider(request: Request, state: str = "", code: str = "", error: str = "") -> Response:
    settings = _provider(request)
    try:
        pending = openid.PendingLogin.model_validate_json(unquote(request.cookies.get(PENDING_COOKIE, "")))
    except ValidationError:
        pending = None
    if pending is None or not secrets.compare_digest(state.encode(), pending.state.encode()):
        raise HTTPException(403, "This login was started in another browser, or too long ago. Try again.")
    if not code:
        server_log.warning("The OpenID provider refused a login: %.100r", error)
        raise HTTPException(403, "The login was cancelled, or your login provider refused it.")
    root = request_project(request).root
    person = openid.person_for_code(settings, root, public_url(request) + CALLBACK_PATH, pending, code)
    response = _log_in(request, person, "openid", _target(pending.target))
    delete_cookie(request, response, PENDING_COOKIE)
    return response


@router.get("/login/proxy")
def log_in_by_proxy(request: Request, target: Target) -> Response:
    person = proxy.person_from_proxy(request, request_project(request))
    if person is None:
        server_log.warning("A login was refused: it lacks the proxy's user header, or %s.", proxy.SECRET_HEADER)
        raise HTTPException(403, "The proxy did not say who you are. The server's log tells your engineers more.")
    return _log_in(request, person, "proxy", target)


@router.get(sessions.LINK_PATH)
def log_in_by_link(request: Request, viewer: MaybeLoggedIn, token: str = "") -> Response:
    if person := sessions.use_link(request_project(request), token):
        return _log_in(request, person, "link", "/")
    if viewer:
        return redirect(request, "/")
    raise HTTPException(403, "This link has been used or has expired. To get a new one, run: dsp login")


@router.post("/logout")
def log_out(request: Request) -> Response:
    _end_session(request)
    response = redirect(request, "/login", "You are logged out.")
    delete_cookie(request, response, SESSION_COOKIE)
    return response


def _log_in(request: Request, person: Person, method: sessions.LoginMethod, target: str) -> Response:
    project = request_project(request)
    _end_session(request)
    response = redirect(request, target)
    token = sessions.log_in(project, person, method)
    set_cookie(request, response, SESSION_COOKIE, token, project.platform.login.session)
    return response


def _end_session(request: Request) -> None:
    if token := request.cookies.get(SESSION_COOKIE):
        sessions.log_out(request_project(request), token)


def _provider(request: Request) -> OpenIdSettings:
    settings = request_project(request).platform.login.openid
    if settings is None:
        raise HTTPException(404, "This site has no login provider.")
    return settings
