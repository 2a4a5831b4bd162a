"""The variables in a REST request that choose its rows, as in /accounts/${ACCOUNT}/orders.

A cursor holds only for the values under which it was set. Secrets are left out, so that they can be rotated.
"""

import hashlib
import json
import re
from pathlib import Path

from dataset_platform.config.connections import Connection, RestConnection
from dataset_platform.config.environment import VARIABLE_REFERENCE, expand_variables
from dataset_platform.config.pulls import PulledSource, RestSource
from dataset_platform.errors import ConfigError

_SECRET_NAME = re.compile(
    r"(?i)(?:token|secret|password|passwd|authorization|signature|cookie"
    r"|(?:^|[_-])(?:auth|pass|sig)"
    r"|(?:^|api|app|access|auth|private|secret|subscription)[_-]?key)$"
)
"""Only names that leave no doubt. If PROJECT_KEY or ASSIGNEE counted, a new value would keep the old cursor."""


def request_fingerprint(source: PulledSource, connection: Connection, root: Path) -> str | None:
    """A hash of their values. None if there are none, or if one has no value, which the pull itself reports."""
    if not isinstance(source, RestSource) or not isinstance(connection, RestConnection):
        return None
    named = [*(connection.params | source.params).items(), *(connection.headers | source.headers).items()]
    named += (source.body or {}).items()
    texts = [source.base_url, connection.endpoint if source.endpoint is None else source.endpoint]
    texts += [json.dumps(value) for name, value in named if not _SECRET_NAME.search(name)]
    references = [reference for text in texts for reference in VARIABLE_REFERENCE.finditer(text or "")]
    try:
        values = {
            each["name"]: expand_variables(each[0], root)
            for each in references
            if not _SECRET_NAME.search(each["name"])
        }
    except ConfigError:
        return None
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16] if values else None
