"""What a request's headers and $format ask of the answer's form."""

import re
from dataclasses import dataclass

from dataset_platform.errors import quoted
from dataset_platform.server.odata.refusals import ODataRefusal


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
