"""How an OData service says no."""

import inspect
import json
from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from dataset_platform.server.keys import SECRET_PATTERN

PREFIX = "/odata"
VERSION_HEADER = {"OData-Version": "4.0"}


class ODataRefusal(HTTPException):
    """What is not supported is a 400 too: a 501 would read as a fault of the server, and be retried."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(status, message)


class ODataError(BaseModel):
    code: str
    message: str


class ODataFailure(BaseModel):
    error: ODataError


def use_odata_error_format(app: FastAPI) -> None:
    """Under /odata, what the app's handlers say takes OData's form, be it of a key, an address or the storage."""
    app.exception_handlers.update({kind: _shaped(handler) for kind, handler in app.exception_handlers.items()})


def _shaped(handler: Callable[..., Any]) -> Callable[..., Any]:
    async def answer(request: Request, error: Exception) -> Response:
        result = handler(request, error)
        plain: Response = await result if inspect.isawaitable(result) else result
        if not request.scope["path"].startswith(f"{PREFIX}/"):
            return plain
        message = SECRET_PATTERN.sub("***", json.loads(bytes(plain.body))["detail"])
        failure = ODataFailure(error=ODataError(code=str(plain.status_code), message=message))
        headers = {name: value for name, value in plain.headers.items() if not name.startswith("content-")}
        return JSONResponse(
            failure.model_dump(), plain.status_code, headers | VERSION_HEADER | {"Content-Language": "en"}
        )

    return answer
