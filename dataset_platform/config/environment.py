"""`${NAME}` references in settings. They are expanded when a value is used, so that validation needs no secrets."""

import os
import re
from pathlib import Path

from dataset_platform.errors import ConfigError

VARIABLE_REFERENCE = re.compile(r"\$\{(?P<name>\w+)(?::-(?P<default>(?:(?!\$\{)[^}])*))?\}")
"""Matches `${NAME}` and `${NAME:-default}`."""
MALFORMED_REFERENCE = "has a ${ that starts neither ${NAME} nor ${NAME:-default}"


def has_malformed_reference(text: str) -> bool:
    """Finds other tools' syntax, such as ${NAME-default}, which must not be taken for plain text."""
    return "${" in VARIABLE_REFERENCE.sub("", text)


def validate_secret_reference(text: str) -> str:
    """For a secret that must not stand in the YAML, not even as a default."""
    reference = VARIABLE_REFERENCE.fullmatch(text)
    if not reference or reference["default"] is not None:
        raise ValueError("is a secret: write ${NAME}, and set that in the environment or in the project's .env file")
    return text


def expand_variables(text: str, root: Path) -> str:
    """Replaces each reference with its value from the environment, the project's .env file, or its default.

    The result may be a secret, so messages and reports must quote `text` instead.
    """

    def value_of(reference: re.Match[str]) -> str:
        from dotenv import dotenv_values

        name = reference["name"]
        value = os.environ.get(name) or dotenv_values(root / ".env", encoding="utf-8-sig").get(name)
        value = value or reference["default"]
        if value is None:
            raise ConfigError(f"{reference[0]} has no value. Set it in the environment or in the project's .env file.")
        return value

    if has_malformed_reference(text):
        raise ConfigError(f"A setting {MALFORMED_REFERENCE}. To keep those characters, put its text into a variable.")
    return VARIABLE_REFERENCE.sub(value_of, text)
