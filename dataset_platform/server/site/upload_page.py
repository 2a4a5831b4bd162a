"""The routes of the upload page, for people who have only a browser. It calls the API with the key that they type."""

import json
from importlib.resources import files

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from dataset_platform.config.file_formats import FILE_FORMATS
from dataset_platform.config.models.modes import LOAD_MODES

router = APIRouter(include_in_schema=False)
_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


@router.get("/")
def home() -> RedirectResponse:
    return RedirectResponse("upload")


@router.get("/upload")
def page() -> Response:
    return _response(_read("upload.html"), "text/html")


@router.get("/upload.css")
def style_sheet() -> Response:
    return _response(_read("upload.css"), "text/css")


@router.get("/upload.js")
def script() -> Response:
    lists = {
        "REPLACING_MODES": [mode.name for mode in LOAD_MODES.values() if mode.replaces],
        "EXTENSIONS": [file_format.extensions[0] for file_format in FILE_FORMATS.values() if file_format.extensions],
    }
    text = _read("upload.js")
    for name, items in lists.items():
        text = text.replace(f"const {name} = [];", f"const {name} = {json.dumps(items)};")
    return _response(text, "text/javascript")


def _read(name: str) -> str:
    return (files("dataset_platform.server.site") / name).read_text("utf-8")


def _response(text: str, media_type: str) -> Response:
    return Response(text, media_type=media_type, headers={"Content-Security-Policy": _CONTENT_SECURITY_POLICY})
