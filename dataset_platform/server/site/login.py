"""Logging in and out."""

from fastapi import APIRouter, Request, Response

from dataset_platform.api import sessions
from dataset_platform.server.auth import request_project
from dataset_platform.server.site.rendering import redirect, render
from dataset_platform.server.site.viewer import SESSION_COOKIE

router = APIRouter()


@router.get("/login")
def login_page(request: Request) -> Response:
    return render(request, "login.html")


@router.post("/logout")
def log_out(request: Request) -> Response:
    if token := request.cookies.get(SESSION_COOKIE):
        sessions.end_session(request_project(request), token)
    response = redirect(request, "/login", "You are logged out.")
    response.delete_cookie(SESSION_COOKIE)
    return response
