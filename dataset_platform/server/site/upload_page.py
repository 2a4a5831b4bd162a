"""The page for people who have only a browser. It holds no data, and calls the API with the key that they type."""

from collections.abc import Callable
from importlib.resources import files

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

router = APIRouter(include_in_schema=False)
_POLICY = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


def _serving(name: str, media_type: str) -> Callable[[], Response]:
    content = (files("dataset_platform.server.site") / name).read_bytes()
    return lambda: Response(content, media_type=media_type, headers={"Content-Security-Policy": _POLICY})


router.get("/upload")(_serving("upload.html", "text/html"))
router.get("/upload.css")(_serving("upload.css", "text/css"))
router.get("/upload.js")(_serving("upload.js", "text/javascript"))


@router.get("/")
def home() -> RedirectResponse:
    return RedirectResponse("upload")
