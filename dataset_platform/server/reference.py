"""The API's OpenAPI schema, and the page that shows it. Both need a key or a login."""

from importlib.resources import files
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, JSONResponse

from dataset_platform.server.auth import authenticate, sent_secret
from dataset_platform.server.site.app import is_known_host
from dataset_platform.server.site.viewer import find_viewer


def _require_key_or_login(request: Request, secret: Annotated[str | None, Depends(sent_secret)]) -> None:
    if not (is_known_host(request) and find_viewer(request)):
        authenticate(request, secret)


router = APIRouter(include_in_schema=False, dependencies=[Depends(_require_key_or_login)])


@router.get("/openapi.json")
def schema(request: Request) -> Response:
    return JSONResponse(request.app.openapi())


@router.get("/docs")
def page() -> Response:
    response = get_swagger_ui_html(
        openapi_url="openapi.json",
        title="API · Dataset Platform",
        swagger_js_url="docs/swagger-ui-bundle.js",
        swagger_css_url="docs/swagger-ui.css",
        swagger_favicon_url="static/icon.svg",
        swagger_ui_parameters={"validatorUrl": None},
    )
    response.headers["X-Frame-Options"] = "DENY"
    return response


@router.get("/docs/{name}")
def asset(name: Literal["swagger-ui-bundle.js", "swagger-ui.css"]) -> Response:
    return FileResponse(str(files("fastapi_offline") / "static" / name))
