"""Writes tags to a dataset's YAML file, once the new text is known to mean the same in all else.

The tags to suggest for a dataset, and what adding or removing some comes to.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl
import yaml

from dataset_platform.authoring.new_dataset import NewDataset
from dataset_platform.authoring.yaml_edits import NotEditable, with_list, without_key
from dataset_platform.config.models.columns import PERSONAL_TAGS, DeclaredColumn
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.project import DatasetSpec, InvalidConfig
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.privacy.tags.detection import TagSuggestion, suggest_tags
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.names import column_name
from dataset_platform.store.snapshot import Snapshot, sample_rows
from dataset_platform.text import did_you_mean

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
        f"{dataset.project.relative_path(dataset.file)}: the tags of {column} cannot "
        "be edited without changing something "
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


TagChoice = tuple[str, str | None]
"""A column, and one tag or all."""


def new_suggestions(dataset_id: str, config: DatasetConfig, samples: Sequence[pl.DataFrame]) -> list[TagSuggestion]:
    """Those that the config neither has nor overrules. Declared columns that no sample has go by their names."""
    sampled = {name for sample in samples for name in sample.columns}
    others = {n: dtype_of(c.type) if c.type else pl.Null() for n, c in config.columns.items() if n not in sampled}
    found = {
        (each.column, each.tag): each
        for sample in (*samples, pl.DataFrame(schema=others))
        for each in suggest_tags(sample.drop(config.source.add_columns, strict=False), dataset_id)
    }
    return [
        each
        for each in found.values()
        if each.tag not in map(column_name, tags_of(config, each.column))
        and not (each.tag in PERSONAL_TAGS and each.column in config.not_personal_columns)
    ]


def suggestions_for(dataset: DatasetSpec, snapshot: Snapshot) -> list[TagSuggestion]:
    return new_suggestions(dataset.id, dataset.config, [sample_rows(snapshot)])


def tag_new_dataset(dataset: NewDataset, config: DatasetConfig, samples: Sequence[pl.DataFrame] = ()) -> None:
    found = new_suggestions(dataset.id, config, samples)
    for column, tags in tags_after_adding(config, [(each.column, each.tag) for each in found]).items():
        dataset.settings.setdefault("columns", {}).setdefault(column, {})["tags"] = list(tags)
    if found:
        dataset.notes.append(f"Tagged {', '.join(f'{each.column} as {each.tag}' for each in found)}.")


def tags_of(config: DatasetConfig, column: str) -> tuple[str, ...]:
    return config.columns[column].tags if column in config.columns else ()


def parse_tag_choices(words: Iterable[str], columns: Sequence[str], unclassified: Sequence[str]) -> list[TagChoice]:
    """From COLUMN and COLUMN=TAG. In place of a column, `all` and `unclassified` name several."""
    groups = {"all": columns, "unclassified": unclassified} | {column: [column] for column in columns}
    parts = [word.partition("=") for word in words]
    if "unclassified" not in columns:  # a column that is named in the same command is no longer one of them
        named = {column for column, _, _ in parts}
        groups["unclassified"] = [column for column in unclassified if column not in named]
    chosen: list[TagChoice] = []
    for column, equals, tag in parts:
        if column not in groups:
            raise ConfigError(f'There is no column "{column}".{did_you_mean(column, columns)}')
        if equals and not column_name(tag):
            raise ConfigError(f"Name a tag after the =, as in {column}=email.")
        chosen += [(name, tag or None) for name in groups[column]]
    return chosen


def tags_after_adding(config: DatasetConfig, pairs: Iterable[tuple[str, str]]) -> TagChanges:
    changed: dict[str, tuple[str, ...]] = {}
    for column, tag in pairs:
        tags = changed.get(column, tags_of(config, column))
        if column_name(tag) not in map(column_name, tags):
            changed[column] = (*tags, tag)
    return changed


def tags_after_removing(config: DatasetConfig, chosen: Iterable[TagChoice]) -> TagChanges:
    changed: dict[str, tuple[str, ...]] = {}
    for column, tag in chosen:
        tags = changed.get(column, tags_of(config, column))
        if (kept := tuple(own for own in tags if tag and column_name(own) != column_name(tag))) != tags:
            changed[column] = kept
    return changed
