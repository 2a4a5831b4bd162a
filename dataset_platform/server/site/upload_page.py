"""The routes of the upload page, for people who have only a browser. It calls the API with the key that they type."""

from importlib.resources import files

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

router = APIRouter(include_in_schema=False)
_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


@router.get("/")
def home() -> RedirectResponse:
    return RedirectResponse("upload")


@router.get("/upload")
def page() -> Response:
    return _static_file("upload.html", "text/html")


@router.get("/upload.css")
def style_sheet() -> Response:
    return _static_file("upload.css", "text/css")


@router.get("/upload.js")
def script() -> Response:
    return _static_file("upload.js", "text/javascript")


def _static_file(name: str, media_type: str) -> Response:
    content = (files("dataset_platform.server.site") / name).read_bytes()
    return Response(content, media_type=media_type, headers={"Content-Security-Policy": _CONTENT_SECURITY_POLICY})
