"""How the API says no. An answer never repeats a key, nor tells of the server's files and settings."""

import logging
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from dataset_platform.api.keys import SECRET_PATTERN
from dataset_platform.errors import PlatformError


class Failure(BaseModel):
    detail: str


def error_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For a route's documentation."""
    return {status: {"model": Failure} for status in statuses}


def http_error(status: int, error: PlatformError) -> HTTPException:
    """For an error about the call itself, which may quote it."""
    return HTTPException(status, SECRET_PATTERN.sub("***", str(error)))


def reject_unknown_parameters(request: Request) -> None:
    """A misspelled `mode` or an imagined filter must not pass for one that was applied."""
    route = request.scope["route"]
    known = {
        each["name"]: each["schema"]
        for each in request.app.openapi()["paths"][route.path][min(route.methods).lower()].get("parameters", [])
        if each["in"] == "query"
    }
    for name in request.query_params:
        if name not in known:
            raise HTTPException(422, f"A parameter is not known. There are: {', '.join(known)}.")
        is_list = any(each.get("type") == "array" for each in known[name].get("anyOf", [known[name]]))
        if len(request.query_params.getlist(name)) > 1 and not is_list:
            raise HTTPException(422, f"{name} is given twice.")


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        return JSONResponse({"detail": " ".join(f"{each['loc'][1]}: {each['msg']}." for each in error.errors())}, 422)

    @app.exception_handler(PlatformError)
    @app.exception_handler(OSError)
    def unavailable(_: Request, error: Exception) -> JSONResponse:
        logging.getLogger("dsp.server").error("%s", error)
        return JSONResponse({"detail": "The settings or the storage have a fault. The server's log says which."}, 503)
