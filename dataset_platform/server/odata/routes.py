"""The addresses of the OData services, one service for each dataset."""

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from dataset_platform.server.auth import Authenticated, Principal, audit_download, public_url, readable_dataset
from dataset_platform.server.limits import PAGE_SLOT
from dataset_platform.server.odata import protocol
from dataset_platform.server.odata.csdl import metadata_document
from dataset_platform.server.odata.feed import Feed
from dataset_platform.server.odata.protocol import PREFIX, VERSION_HEADER, ODataFailure
from dataset_platform.server.odata.query import read_options
from dataset_platform.server.odata.table import entity_set_name, title_of

_ROW_OPTIONS = ("$select", "$filter", "$orderby", "$top", "$skip", "$count", "$format", "$skiptoken")


router = APIRouter(
    prefix=PREFIX,
    tags=["OData"],
    responses={status: {"model": ODataFailure} for status in (400, 401, 404, 406, 422, 429, 503)},
    dependencies=[PAGE_SLOT],
)


def _documented(*names: str) -> dict[str, Any]:
    """Routes read their options themselves, since FastAPI passes over those that are unknown or repeated."""
    return {"parameters": [{"name": name, "in": "query", "schema": {"type": "string"}} for name in names]}


@router.get("/{dataset_id}")
@router.get("/{dataset_id}/", include_in_schema=False)
def service_document(request: Request, caller: Authenticated, dataset_id: str) -> Response:
    """The address to give to Power BI or Excel."""
    feed, options = _opened(request, caller, dataset_id, ["$format"])
    form, name = _json_format(request, options), entity_set_name(feed.dataset)
    context = {} if form.metadata == "none" else {"@odata.context": f"{feed.root}/$metadata"}
    entity_set = {"name": name, "title": title_of(feed.dataset), "kind": "EntitySet", "url": quote(name)}
    return Response(json.dumps(context | {"value": [entity_set]}), headers=VERSION_HEADER, media_type=form.media_type)


@router.get("/{dataset_id}/$metadata", response_class=Response, responses={200: {"content": {"application/xml": {}}}})
def metadata(request: Request, caller: Authenticated, dataset_id: str) -> Response:
    feed, options = _opened(request, caller, dataset_id, ["$format"])
    protocol.check_xml(options.get("$format"))
    return Response(metadata_document(feed.entities()), headers=VERSION_HEADER, media_type="application/xml")


@router.get(
    "/{dataset_id}/{entity_set}", responses={410: {"model": ODataFailure}}, openapi_extra=_documented(*_ROW_OPTIONS)
)
def entities(request: Request, caller: Authenticated, dataset_id: str, entity_set: str) -> Response:
    """A page of rows. The service document names the entity set. Follow `@odata.nextLink` until there is none."""
    feed, options = _opened(request, caller, dataset_id, _ROW_OPTIONS)
    feed.check_name(entity_set)
    form = _json_format(request, options)
    preferred = protocol.preferred_page_size(",".join(request.headers.getlist("prefer")))
    body, size = feed.page(options, form, preferred)
    if "$skiptoken" not in options:
        audit_download(caller.key, feed.dataset, "odata", None)
    applied = {"Preference-Applied": f"odata.maxpagesize={size}"} if preferred else {}
    return Response(body, headers=VERSION_HEADER | applied, media_type=form.media_type)


@router.get(
    "/{dataset_id}/{entity_set}/$count",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}},
    openapi_extra=_documented("$filter"),
)
def count(request: Request, caller: Authenticated, dataset_id: str, entity_set: str) -> Response:
    feed, options = _opened(request, caller, dataset_id, ["$filter"])
    feed.check_name(entity_set)
    return Response(str(feed.count(options)), headers=VERSION_HEADER, media_type="text/plain")


def _opened(
    request: Request, caller: Principal, dataset_id: str, supported: Sequence[str]
) -> tuple[Feed, dict[str, str]]:
    dataset = readable_dataset(caller, dataset_id)
    protocol.check_version(request.headers.get("odata-maxversion"))
    feed = Feed(dataset, f"{public_url(request)}{PREFIX}/{dataset.id}", caller.key.seal)
    return feed, read_options(request.query_params.multi_items(), supported)


def _json_format(request: Request, options: dict[str, str]) -> protocol.JsonFormat:
    return protocol.json_format(options.get("$format"), ",".join(request.headers.getlist("accept")))
