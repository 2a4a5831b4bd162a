"""How an OData service says no.

What a request's headers and $format ask of the answer's form.
"""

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


@dataclass(frozen=True)
class JsonFormat:
    metadata: str
    ieee754: bool

    @property
    def media_type(self) -> str:
        return f"application/json;odata.metadata={self.metadata}" + ";IEEE754Compatible=true" * self.ieee754


def json_format(stated: str | None, accept: str) -> JsonFormat:
    """`stated` is $format, which goes before the Accept header."""
    if stated is not None and stated.lower() == "json":
        stated, accept = None, accept if "application/json" in accept.lower() else ""
    wanted = (accept or "*/*") if stated is None else stated
    offers = []
    for offer in wanted.lower().split(","):
        media_type, *rest = (part.strip() for part in offer.split(";"))
        parameters = {name.strip(): value.strip('" ') for name, _, value in (part.partition("=") for part in rest)}
        metadata = parameters.get("odata.metadata", parameters.get("metadata", "minimal"))
        weight = float(parameters["q"]) if re.fullmatch(r"[01]?\.?[0-9]+", parameters.get("q", "")) else 1
        if media_type in ("application/json", "application/*", "*/*") and metadata in ("minimal", "none") and weight:
            form = JsonFormat(metadata, parameters.get("ieee754compatible") == "true")
            offers.append(((weight, "*" not in media_type), form))
    if not offers:
        raise ODataRefusal(f"{quoted(wanted)} is not served. Ask for JSON, with odata.metadata minimal or none.", 406)
    return max(offers, key=lambda offer: offer[0])[1]


def check_xml(stated: str | None) -> None:
    if stated is not None and stated.lower() not in ("xml", "application/xml"):
        raise ODataRefusal(f"$metadata is served as XML, not as {quoted(stated)}.", 406)


def check_version(greatest: str | None) -> None:
    if greatest and re.match(r"[0-3]\.", greatest):
        raise ODataRefusal("This service speaks OData 4.0, which is above the request's OData-MaxVersion.")


def preferred_page_size(prefer: str) -> int | None:
    """HTTP has a server pass over a preference that it cannot read."""
    found = re.search(r'(?i)(?:^|,)\s*(?:odata\.)?maxpagesize\s*=\s*"?([1-9][0-9]{0,18})"?\s*(?:[,;]|$)', prefer)
    return int(found[1]) if found else None
