"""Writes tags to a dataset's YAML file, once the new text is known to mean the same in all else."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import yaml

from dataset_platform.authoring.yaml_edits import NotEditable, with_list, without_key
from dataset_platform.config.dataset import DatasetConfig, DeclaredColumn
from dataset_platform.config.project import DatasetSpec, InvalidConfig
from dataset_platform.errors import PlatformError

TagChanges = Mapping[str, tuple[str, ...]]
"""For each column that changes, all the tags that it is to have."""
BOM = "\ufeff"


def write_tags(dataset: DatasetSpec, tags: TagChanges) -> None:
    before = dataset.file.read_bytes()
    text, config = before.decode().removeprefix(BOM), dataset.config
    for column, wanted in tags.items():
        declared = config.columns.get(column, DeclaredColumn()).model_copy(update={"tags": wanted})
        config = config.model_copy(update={"columns": config.columns | {column: declared}})
        text = _edited(dataset, text, column, config)
    after = (BOM * before.startswith(BOM.encode()) + text).encode()
    replace_text(dataset.file, dataset.project.relative_path(dataset.file), before, after)


def _edited(dataset: DatasetSpec, text: str, column: str, meant: DatasetConfig) -> str:
    path, wanted = ("columns", column, "tags"), meant.columns[column].tags
    with suppress(NotEditable, yaml.YAMLError):
        edited = with_list(text, path, wanted)
        # Without the key, tags from the defaults, an anchor or a layout may apply again.
        for candidate in [edited] if wanted else [without_key(edited, path), edited]:
            with suppress(InvalidConfig):
                read = dataset.project.parse_dataset(dataset.file, candidate)
                if read.model_dump(exclude={"sensitivity"}) == meant.model_dump(exclude={"sensitivity"}):  # inherited
                    return candidate
    raise PlatformError(
        f"{dataset.project.relative_path(dataset.file)}: the tags of {column} cannot be edited without changing something "
        f"else, such as what shares an anchor with it. Nothing was written. "
        f"Set columns.{column}.tags to [{', '.join(wanted)}] by hand."
    )


def replace_text(path: Path, shown: str, before: bytes, after: bytes) -> None:
    path = path.resolve()
    if not os.access(path, os.W_OK):
        raise PlatformError(f"{shown} is read-only. Nothing was written.")
    handle, name = tempfile.mkstemp(prefix=".", dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(after)
            file.flush()
            os.fsync(handle)
        shutil.copymode(path, name)
        if path.read_bytes() != before:
            raise PlatformError(f"{shown} changed meanwhile. Nothing was written.")
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
