"""Writes an export to a file, which appears whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path

from dataset_platform.errors import ConfigError, PlatformError


def check_destination(path: Path) -> None:
    if path.is_dir():
        raise ConfigError(f"The output {path} is a folder. Name a file.")
    if not path.parent.is_dir():
        raise ConfigError(f"The output's folder {path.parent} does not exist.")


def save_export(chunks: Iterable[bytes], path: Path) -> None:
    try:
        if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
            with path.open("wb") as file:
                file.writelines(chunks)
        else:
            _replace(chunks, path.resolve())
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PlatformError(f"{path} cannot be written: {error.strerror or error}.") from None


def _replace(chunks: Iterable[bytes], path: Path) -> None:
    temporary = path.with_name(f".dsp-{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
