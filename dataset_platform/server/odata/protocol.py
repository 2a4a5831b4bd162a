"""OData over HTTP: its form of errors, and what a request's headers and $format ask of the response."""

import inspect
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from dataset_platform.api.keys import SECRET_PATTERN
from dataset_platform.text import quoted

PREFIX = "/odata"
VERSION_HEADER = {"OData-Version": "4.0"}


class ODataRefusal(HTTPException):
    """A request that cannot be served. An unsupported feature is a 400 too, since clients would retry a 501."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(status, message)


class ODataError(BaseModel):
    """What went wrong. `code` is the HTTP status."""

    code: str
    message: str


class ODataFailure(BaseModel):
    """The body of an error response under /odata."""

    error: ODataError


def use_odata_error_format(app: FastAPI) -> None:
    """Wrap all of the app's error handlers, so that under /odata their responses take OData's form."""
    for error_type, handler in list(app.exception_handlers.items()):
        app.exception_handlers[error_type] = _in_odata_form(handler)


def _in_odata_form(handler: Callable[..., Any]) -> Callable[..., Any]:
    async def handle(request: Request, error: Exception) -> Response:
        result = handler(request, error)
        response: Response = await result if inspect.isawaitable(result) else result
        if not request.scope["path"].startswith(f"{PREFIX}/"):
            return response
        message = SECRET_PATTERN.sub("***", json.loads(bytes(response.body))["detail"])
        failure = ODataFailure(error=ODataError(code=str(response.status_code), message=message))
        headers = {name: value for name, value in response.headers.items() if not name.startswith("content-")}
        return JSONResponse(
            failure.model_dump(), response.status_code, headers | VERSION_HEADER | {"Content-Language": "en"}
        )

    return handle


@dataclass(frozen=True)
class JsonFormat:
    """The variant of JSON that a client asks for."""

    metadata: str
    """`minimal` or `none`."""
    ieee754: bool
    """Whether Int64 and Decimal values are sent as strings."""

    @property
    def has_metadata(self) -> bool:
        return self.metadata != "none"

    @property
    def media_type(self) -> str:
        media_type = f"application/json;odata.metadata={self.metadata}"
        return f"{media_type};IEEE754Compatible=true" if self.ieee754 else media_type


def json_format(format_option: str | None, accept: str) -> JsonFormat:
    """The best format that the client accepts. The option $format overrides the Accept header."""
    if format_option is None:
        requested = accept or "*/*"
    elif format_option.lower() == "json":  # the header may still have parameters for it
        requested = accept if "application/json" in accept.lower() else "*/*"
    else:
        requested = format_option
    candidates = []
    for media_range in requested.lower().split(","):
        media_type, parameters = _parse_media_range(media_range)
        metadata = parameters.get("odata.metadata", parameters.get("metadata", "minimal"))
        weight = float(parameters["q"]) if re.fullmatch(r"[01]?\.?[0-9]+", parameters.get("q", "")) else 1
        if media_type in ("application/json", "application/*", "*/*") and metadata in ("minimal", "none") and weight:
            priority = (weight, "*" not in media_type)
            candidates.append((priority, JsonFormat(metadata, parameters.get("ieee754compatible") == "true")))
    if not candidates:
        raise ODataRefusal(
            f"{quoted(requested)} is not served. Ask for JSON, with odata.metadata minimal or none.", 406
        )
    _, best = max(candidates, key=lambda candidate: candidate[0])
    return best


def _parse_media_range(media_range: str) -> tuple[str, dict[str, str]]:
    media_type, *pairs = media_range.split(";")
    parameters = {}
    for pair in pairs:
        name, _, value = pair.strip().partition("=")
        parameters[name.strip()] = value.strip('" ')
    return media_type.strip(), parameters


def check_xml(format_option: str | None) -> None:
    if format_option is not None and format_option.lower() not in ("xml", "application/xml"):
        raise ODataRefusal(f"$metadata is served as XML, not as {quoted(format_option)}.", 406)


def check_version(max_version: str | None) -> None:
    if max_version and re.match(r"[0-3]\.", max_version):
        raise ODataRefusal("This service speaks OData 4.0, which is above the request's OData-MaxVersion.")


def preferred_page_size(prefer: str) -> int | None:
    """The Prefer header's maxpagesize. As HTTP demands, a preference that cannot be parsed is ignored."""
    match = re.search(r'(?i)(?:^|,)\s*(?:odata\.)?maxpagesize\s*=\s*"?([1-9][0-9]{0,18})"?\s*(?:[,;]|$)', prefer)
    return int(match[1]) if match else None
