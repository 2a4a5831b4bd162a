"""The settings of `dsp serve`."""

import re
from typing import Annotated

from pydantic import AfterValidator

from dataset_platform.config.fields import Section

_UNITS = {"KB": 10**3, "MB": 10**6, "GB": 10**9}


def parse_size(size: str) -> int:
    if not (found := re.fullmatch(r"([1-9][0-9]{0,5}) ?([KMG]B)", size.upper())):
        raise ValueError("must be a size in KB, MB or GB, such as 500MB")
    return int(found[1]) * _UNITS[found[2]]


def _size(text: str) -> str:
    parse_size(text)
    return text


def validate_base_url(text: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", text, re.ASCII):
        raise ValueError("must be an address such as https://data.example.com, without a login, ? or #")
    return text.rstrip("/")


class ApiSettings(Section):
    public_url: (
        Annotated[str, AfterValidator(lambda text: text if "${" in text else validate_base_url(text))] | None
    ) = None
    """The address that callers reach the server at, for share links and next pages. Behind a proxy it is needed. May
    hold ${NAME}. By default the variable DSP_PUBLIC_URL."""
    max_upload: Annotated[str, AfterValidator(_size)] = "500MB"
    """The size of one upload's files together, in KB, MB or GB."""
