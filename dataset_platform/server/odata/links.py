"""Next links. The server keeps nothing of a read: its $skiptoken says where it stands, and is signed."""

import base64
import hashlib
import hmac
import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass

from dataset_platform.server.odata.refusals import Refusal, gone

LINK_MINUTES = 30
READ_HOURS = 6
CARRIED = ("$select", "$filter", "$orderby", "$count", "$format")
"""The options that a next link repeats. What is left of $top and $skip is in its token."""


@dataclass(frozen=True)
class Bookmark:
    table_id: str
    version: int
    after: int
    """The number of the last row that was sent."""
    top: int | None
    page_size: int
    count: int | None
    started_at: float
    issued_at: float


def token_of(bookmark: Bookmark, seal: str, dataset_id: str, options: Mapping[str, str]) -> str:
    body = base64.urlsafe_b64encode(json.dumps(astuple(bookmark)).encode()).decode().rstrip("=")
    return f"{body}.{_signature(body, seal, dataset_id, options)}"


def bookmark_in(options: Mapping[str, str], seal: str, dataset_id: str, now: float) -> Bookmark:
    body, _, signature = options["$skiptoken"].partition(".")
    if not hmac.compare_digest(signature.encode(), _signature(body, seal, dataset_id, options).encode()):
        raise Refusal("$skiptoken: Follow a next link unchanged, with the key that it was given to.")
    if options.keys() & {"$top", "$skip"}:
        raise Refusal("$top and $skip go with the first page. A next link remembers them.")
    bookmark = Bookmark(*json.loads(base64.urlsafe_b64decode(body + "==")))
    if now > min(bookmark.issued_at + LINK_MINUTES * 60, bookmark.started_at + READ_HOURS * 3600):
        raise gone(f"A next link lasts {LINK_MINUTES} minutes, and a whole read {READ_HOURS} hours.")
    return bookmark


def _signature(body: str, seal: str, dataset_id: str, options: Mapping[str, str]) -> str:
    signed = json.dumps(["odata", body, dataset_id, *(options.get(name) for name in CARRIED)])
    return hmac.new(seal.encode(), signed.encode(), hashlib.sha256).hexdigest()[:32]
