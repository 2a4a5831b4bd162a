"""`${NAME}` and `${file:PATH}` in settings. They are expanded on use, so that validation needs no secrets."""

import os
import re
from pathlib import Path

from dataset_platform.errors import ConfigError

VARIABLE_REFERENCE = re.compile(
    r"\$\{(?P<name>file:(?!-)(?P<file>(?:(?!\$\{|:-)[^}])+)|\w+)(?::-(?P<default>(?:(?!\$\{)[^}])*))?\}"
)
"""Matches `${NAME}` and `${file:PATH}`, each with or without `:-default`."""
MAX_SECRET_FILE_BYTES = 1024 * 1024
MALFORMED_REFERENCE = "has a ${ that starts neither ${NAME} nor ${NAME:-default} nor ${file:PATH}"


def has_malformed_reference(text: str) -> bool:
    """Finds other tools' syntax, such as ${NAME-default}, which must not be taken for plain text."""
    return "${" in VARIABLE_REFERENCE.sub("", text)


def validate_secret_reference(text: str) -> str:
    """For a secret that must not stand in the YAML, not even as a default."""
    reference = VARIABLE_REFERENCE.fullmatch(text)
    if not reference or reference["default"] is not None:
        raise ValueError("is a secret: write ${NAME}, and set that in the environment or in the project's .env file")
    return text


def variable_value(name: str, root: Path) -> str | None:
    """The value in the process's environment, or else in the project's .env file."""
    if value := os.environ.get(name):
        return value
    path = root / ".env"
    if not path.is_fifo() and not (path.is_file() and name.encode() in path.read_bytes()):
        return None
    from dotenv import dotenv_values

    return dotenv_values(path, encoding="utf-8-sig").get(name)


def _file_value(reference: re.Match[str], root: Path) -> str:
    """A file's text without its last line break. It is read on each use, since a secrets manager may replace it."""
    label = "${" + reference["name"] + "}"
    try:
        with (root / Path(reference["file"]).expanduser()).open("rb") as file:
            content = file.read(MAX_SECRET_FILE_BYTES + 1)
        if len(content) > MAX_SECRET_FILE_BYTES:
            raise ConfigError(f"{label} is larger than 1 MB, which no secret is.")
        value = content.decode("utf-8-sig").rstrip("\r\n") or reference["default"]
    except UnicodeDecodeError:
        raise ConfigError(f"{label} is not UTF-8 text.") from None
    except OSError as error:
        if not isinstance(error, FileNotFoundError) or reference["default"] is None:
            raise ConfigError(f"{label} cannot be read: {error.strerror}.") from None
        value = reference["default"]
    if value is None:
        raise ConfigError(f"{label} is empty.")
    return value


def expand_variables(text: str, root: Path) -> str:
    """Replaces each reference with its value from the environment, the project's .env file, a file, or its default.

    The result may be a secret, so messages and reports must quote `text` instead.
    """

    def value_of(reference: re.Match[str]) -> str:
        if reference["file"]:
            return _file_value(reference, root)
        value = variable_value(reference["name"], root) or reference["default"]
        if value is None:
            raise ConfigError(f"{reference[0]} has no value. Set it in the environment or in the project's .env file.")
        return value

    if has_malformed_reference(text):
        raise ConfigError(f"A setting {MALFORMED_REFERENCE}. To keep those characters, put its text into a variable.")
    return VARIABLE_REFERENCE.sub(value_of, text)
