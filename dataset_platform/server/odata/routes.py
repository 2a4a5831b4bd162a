"""The routes of the OData services, one service for each dataset."""

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from dataset_platform import api
from dataset_platform.server.auth import Authenticated, Principal, public_url
from dataset_platform.server.limits import PAGE_SLOT
from dataset_platform.server.odata import edm, protocol
from dataset_platform.server.odata.feed import Feed
from dataset_platform.server.odata.protocol import PREFIX, VERSION_HEADER, ODataFailure
from dataset_platform.server.odata.query import read_options

_ROW_OPTIONS = ("$select", "$filter", "$orderby", "$top", "$skip", "$count", "$format", "$skiptoken")


router = APIRouter(
    prefix=PREFIX,
    tags=["OData"],
    responses={status: {"model": ODataFailure} for status in (400, 401, 404, 406, 422, 429, 503)},
    dependencies=[PAGE_SLOT],
)


def _openapi_parameters(*names: str) -> dict[str, Any]:
    """Routes read their options themselves, since FastAPI ignores those that are unknown or repeated."""
    return {"parameters": [{"name": name, "in": "query", "schema": {"type": "string"}} for name in names]}


@router.get("/{dataset_id}")
@router.get("/{dataset_id}/", include_in_schema=False)
def service_document(request: Request, principal: Authenticated, dataset_id: str) -> Response:
    """The address to give to Power BI or Excel."""
    feed, options = _open_feed(request, principal, dataset_id, ["$format"])
    json_format = _json_format(request, options)
    config = feed.dataset.config
    name = edm.entity_set_name(feed.dataset)
    title = config.external_label or config.name or feed.dataset.id
    document: dict[str, Any] = {"@odata.context": f"{feed.root}/$metadata"} if json_format.has_metadata else {}
    document["value"] = [{"name": name, "title": title, "kind": "EntitySet", "url": quote(name)}]
    return Response(json.dumps(document), headers=VERSION_HEADER, media_type=json_format.media_type)


@router.get("/{dataset_id}/$metadata", response_class=Response, responses={200: {"content": {"application/xml": {}}}})
def metadata(request: Request, principal: Authenticated, dataset_id: str) -> Response:
    """The entity set's properties and key."""
    feed, options = _open_feed(request, principal, dataset_id, ["$format"])
    protocol.check_xml(options.get("$format"))
    return Response(edm.metadata_document(feed.entities()), headers=VERSION_HEADER, media_type="application/xml")


@router.get(
    "/{dataset_id}/{entity_set}",
    responses={410: {"model": ODataFailure}},
    openapi_extra=_openapi_parameters(*_ROW_OPTIONS),
)
def entities(request: Request, principal: Authenticated, dataset_id: str, entity_set: str) -> Response:
    """A page of rows. The service document names the entity set. Follow `@odata.nextLink` until there is none."""
    feed, options = _open_feed(request, principal, dataset_id, _ROW_OPTIONS)
    feed.require_entity_set(entity_set)
    json_format = _json_format(request, options)
    preferred = protocol.preferred_page_size(",".join(request.headers.getlist("prefer")))
    body, size = feed.page(options, json_format, preferred)
    if "$skiptoken" not in options:
        api.sending.audit_download(feed.dataset, principal.key, "odata", None)
    applied = {"Preference-Applied": f"odata.maxpagesize={size}"} if preferred else {}
    return Response(body, headers=VERSION_HEADER | applied, media_type=json_format.media_type)


@router.get(
    "/{dataset_id}/{entity_set}/$count",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}},
    openapi_extra=_openapi_parameters("$filter"),
)
def count(request: Request, principal: Authenticated, dataset_id: str, entity_set: str) -> Response:
    """The number of rows that match `$filter`."""
    feed, options = _open_feed(request, principal, dataset_id, ["$filter"])
    feed.require_entity_set(entity_set)
    return Response(str(feed.count(options)), headers=VERSION_HEADER, media_type="text/plain")


def _open_feed(
    request: Request, principal: Principal, dataset_id: str, supported: Sequence[str]
) -> tuple[Feed, dict[str, str]]:
    dataset = principal.dataset(dataset_id, "read")
    protocol.check_version(request.headers.get("odata-maxversion"))
    feed = Feed(dataset, f"{public_url(request)}{PREFIX}/{dataset.id}", principal.key.seal)
    return feed, read_options(request.query_params.multi_items(), supported)


def _json_format(request: Request, options: dict[str, str]) -> protocol.JsonFormat:
    return protocol.json_format(options.get("$format"), ",".join(request.headers.getlist("accept")))
