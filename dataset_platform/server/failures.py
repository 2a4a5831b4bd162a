"""How the API says no. An answer never repeats what was sent, nor tells of the server's files and settings."""

import logging
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from dataset_platform.errors import PlatformError


class Failure(BaseModel):
    detail: str


def failures(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For a route's documentation."""
    return {status: {"model": Failure} for status in statuses}


def answer_failures(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        return JSONResponse({"detail": " ".join(f"{each['loc'][1]}: {each['msg']}." for each in error.errors())}, 422)

    @app.exception_handler(PlatformError)
    @app.exception_handler(OSError)
    def unavailable(_: Request, error: Exception) -> JSONResponse:
        logging.getLogger("dsp.server").error("%s", error)
        return JSONResponse({"detail": "The settings or the storage have a fault. The server's log says which."}, 503)
