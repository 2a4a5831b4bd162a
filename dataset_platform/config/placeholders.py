"""`{name}` placeholders in a REST request. `{{name}}` stands for that text in single braces.

Other braces are plain text, so JSON in a parameter and GraphQL need no escapes.
"""

import re
from collections.abc import Iterator

from dataset_platform.config.environment import VARIABLE_REFERENCE

CURSOR = "cursor"
WINDOW_BOUNDS = ("start", "end")
PARENT_PREFIX = "parent."

_NAME = r"[^\W\d][\w.-]*"
TOKEN = re.compile(rf"{VARIABLE_REFERENCE.pattern}|\{{\{{(?P<escaped>{_NAME})\}}\}}|\{{(?P<placeholder>{_NAME})\}}")
"""Matches a `${NAME}` reference, an escaped placeholder or a placeholder."""


def placeholders_in(template: object) -> Iterator[str]:
    """The names in a text, or in the values of lists and mappings at any depth."""
    if isinstance(template, str):
        yield from (token["placeholder"] for token in TOKEN.finditer(template) if token["placeholder"])
    elif isinstance(template, dict | list | tuple):
        for item in template.values() if isinstance(template, dict) else template:
            yield from placeholders_in(item)
