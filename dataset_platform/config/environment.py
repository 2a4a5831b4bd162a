"""`${NAME}` in a setting, read when the value is used so that validation needs no secrets."""

import os
import re
from pathlib import Path

from dotenv import dotenv_values

from dataset_platform.errors import ConfigError

VARIABLE_REFERENCE = re.compile(r"\$\{(?P<name>\w+)(?::-(?P<default>(?:(?!\$\{)[^}])*))?\}")
"""`${NAME}`, or `${NAME:-default}`."""
MALFORMED_REFERENCE = "has a ${ that starts neither ${NAME} nor ${NAME:-default}"


def has_malformed_reference(text: str) -> bool:
    """Another tool's way to name a variable, such as ${NAME-default}, must not pass for plain text."""
    return "${" in VARIABLE_REFERENCE.sub("", text)


def expand_variables(text: str, root: Path) -> str:
    """The result may be a secret: messages and reports name `text` instead."""

    def lookup(reference: re.Match[str]) -> str:
        name, default = reference["name"], reference["default"]
        value = os.environ.get(name) or dotenv_values(root / ".env", encoding="utf-8-sig").get(name) or default
        if value is None:
            raise ConfigError(f"{reference[0]} has no value. Set it in the environment or in the project's .env file.")
        return value

    if has_malformed_reference(text):
        raise ConfigError(f"A setting {MALFORMED_REFERENCE}. To keep those characters, put its text into a variable.")
    return VARIABLE_REFERENCE.sub(lookup, text)
