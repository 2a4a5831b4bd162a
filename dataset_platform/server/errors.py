"""Error responses. They never repeat a key, and never reveal the server's files or settings."""

import logging
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from dataset_platform import log
from dataset_platform.api.keys import SECRET_PATTERN
from dataset_platform.errors import AdviceWording, PlatformError

server_log = logging.getLogger("dsp.server")
"""For the operator: it gets the details that a response leaves out."""

HTTP_WORDING: AdviceWording = {"map": "add map=HEADER=COLUMN to the URL"}
"""A client can run no other operation. Over HTTP, `force` only confirms an upload that shrinks the table."""


class Failure(BaseModel):
    """The body of an error response."""

    detail: str


def error_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """The error statuses of a route, for its OpenAPI description."""
    return {status: {"model": Failure} for status in statuses}


def http_error(status: int, error: PlatformError) -> HTTPException:
    """The response for an error that is about the request itself, and so may be shown to the client."""
    return HTTPException(status, SECRET_PATTERN.sub("***", error.worded(HTTP_WORDING)))


def reject_unknown_parameters(request: Request) -> None:
    """FastAPI ignores unknown and repeated parameters, so a misspelled `mode` would seem to have been applied."""
    route = request.scope["route"]
    operation = request.app.openapi()["paths"][route.path][min(route.methods).lower()]
    parameters = operation.get("parameters", [])
    schemas = {parameter["name"]: parameter["schema"] for parameter in parameters if parameter["in"] == "query"}
    for name in request.query_params:
        if name not in schemas:
            raise HTTPException(422, f"A parameter is not known. There are: {', '.join(schemas)}.")
        alternatives = schemas[name].get("anyOf", [schemas[name]])
        is_list = any(schema.get("type") == "array" for schema in alternatives)
        if len(request.query_params.getlist(name)) > 1 and not is_list:
            raise HTTPException(422, f"{name} is given twice.")


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    def invalid_parameters(_: Request, error: RequestValidationError) -> JSONResponse:
        detail = " ".join(f"{mistake['loc'][1]}: {mistake['msg']}." for mistake in error.errors())
        return JSONResponse({"detail": detail}, 422)

    @app.exception_handler(PlatformError)
    @app.exception_handler(OSError)
    def unavailable(_: Request, error: Exception) -> JSONResponse:
        server_log.error("%s", error)
        log.stack(error)
        return JSONResponse({"detail": "The settings or the storage have a fault. The server's log says which."}, 503)
