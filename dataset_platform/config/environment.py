"""`${NAME}` in a setting, read when the value is used so that validation needs no secrets."""

import os
import re
from pathlib import Path

from dotenv import dotenv_values

from dataset_platform.errors import ConfigError

REFERENCE = re.compile(r"\$\{(\w+)\}")


def expand(text: str, root: Path) -> str:
    """The result may be a secret: messages and reports name `text` instead."""

    def lookup(reference: re.Match[str]) -> str:
        value = os.environ.get(reference[1]) or dotenv_values(root / ".env", encoding="utf-8-sig").get(reference[1])
        if not value:
            raise ConfigError(f"{reference[0]} has no value. Set it in the environment or in the project's .env file.")
        return value

    return REFERENCE.sub(lookup, text)
