"""Suggests column tags for a dataset, and adds or removes tags in its YAML file, for `dsp tag` and `dsp add`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import polars as pl
import yaml

from dataset_platform.authoring.new_dataset import NewDataset
from dataset_platform.authoring.yaml_edits import NotEditable, decode_yaml, replace_file, with_list, without_key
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
"""For each column that changes, its complete new list of tags."""
TagChoice = tuple[str, str | None]
"""A column and one of its tags, or None for all of them."""


def tags_of(config: DatasetConfig, column: str) -> tuple[str, ...]:
    return config.columns[column].tags if column in config.columns else ()


# Suggestions


def suggestions_for(dataset: DatasetSpec, snapshot: Snapshot) -> list[TagSuggestion]:
    """The new tags that a sample of the stored table suggests."""
    return _new_suggestions(dataset.id, dataset.config, [sample_rows(snapshot)])


def tag_new_dataset(dataset: NewDataset, config: DatasetConfig, samples: Sequence[pl.DataFrame] = ()) -> None:
    """Adds all suggested tags to the settings of a new dataset, with a note."""
    pairs = [(suggestion.column, suggestion.tag) for suggestion in _new_suggestions(dataset.id, config, samples)]
    for column, tags in tags_after_adding(config, pairs).items():
        dataset.settings.setdefault("columns", {}).setdefault(column, {})["tags"] = list(tags)
    if pairs:
        dataset.notes.append(f"Tagged {', '.join(f'{column} as {tag}' for column, tag in pairs)}.")


def _new_suggestions(dataset_id: str, config: DatasetConfig, samples: Sequence[pl.DataFrame]) -> list[TagSuggestion]:
    """The suggested tags that the config neither has nor overrules with `not_personal`.

    A declared column that is in no sample gets suggestions by its name alone.
    """
    sampled_columns = {name for sample in samples for name in sample.columns}
    unsampled_schema = {
        name: dtype_of(column.type) if column.type else pl.Null()
        for name, column in config.columns.items()
        if name not in sampled_columns
    }
    suggestions = {}
    for sample in (*samples, pl.DataFrame(schema=unsampled_schema)):
        for suggestion in suggest_tags(sample.drop(config.source.add_columns, strict=False), dataset_id):
            is_present = suggestion.tag in map(column_name, tags_of(config, suggestion.column))
            is_overruled = suggestion.tag in PERSONAL_TAGS and suggestion.column in config.not_personal_columns
            if not is_present and not is_overruled:
                suggestions[suggestion.column, suggestion.tag] = suggestion
    return list(suggestions.values())


# The user's choices. Tags are compared in snake_case, so `Card Number` equals `card_number`.


def parse_tag_choices(words: Iterable[str], columns: Sequence[str], unclassified: Sequence[str]) -> list[TagChoice]:
    """Parses COLUMN and COLUMN=TAG. The words `all` and `unclassified` stand for several columns."""
    parsed_words = [word.partition("=") for word in words]
    named = {name for name, _, _ in parsed_words}
    columns_by_name = {"all": columns, "unclassified": [column for column in unclassified if column not in named]}
    columns_by_name |= {column: [column] for column in columns}  # a real column of such a name wins
    choices: list[TagChoice] = []
    for name, equals_sign, tag in parsed_words:
        if name not in columns_by_name:
            raise ConfigError(f'There is no column "{name}".{did_you_mean(name, columns)}')
        if equals_sign and not column_name(tag):
            raise ConfigError(f"Name a tag after the =, as in {name}=email.")
        choices += [(column, tag or None) for column in columns_by_name[name]]
    return choices


def tags_after_adding(config: DatasetConfig, pairs: Iterable[tuple[str, str]]) -> TagChanges:
    """`pairs` are columns with a tag to add."""
    changes: dict[str, tuple[str, ...]] = {}
    for column, tag in pairs:
        tags = changes.get(column, tags_of(config, column))
        if column_name(tag) not in map(column_name, tags):
            changes[column] = (*tags, tag)
    return changes


def tags_after_removing(config: DatasetConfig, choices: Iterable[TagChoice]) -> TagChanges:
    changes: dict[str, tuple[str, ...]] = {}
    for column, removed_tag in choices:
        tags = changes.get(column, tags_of(config, column))
        kept = tuple(tag for tag in tags if column_name(tag) != column_name(removed_tag)) if removed_tag else ()
        if kept != tags:
            changes[column] = kept
    return changes


# Editing the file


def write_tags(dataset: DatasetSpec, changes: TagChanges) -> None:
    """Edits the dataset's YAML file. If any column cannot be edited safely, nothing is written."""
    original = dataset.file.read_bytes()
    text = decode_yaml(original)
    expected = dataset.config
    for column, tags in changes.items():
        declared = expected.columns.get(column, DeclaredColumn()).model_copy(update={"tags": tags})
        expected = expected.model_copy(update={"columns": expected.columns | {column: declared}})
        text = _with_verified_tags(dataset, text, column, expected)
    replace_file(dataset.file, dataset.project.relative_path(dataset.file), original, text)


def _with_verified_tags(dataset: DatasetSpec, text: str, column: str, expected: DatasetConfig) -> str:
    """The text with one column's new tags. It is parsed again to verify that it gives exactly the expected config."""
    path = ("columns", column, "tags")
    tags = expected.columns[column].tags
    ignored = {"sensitivity"}  # `expected` has the inherited one, which parsing a single file does not give
    with suppress(NotEditable, yaml.YAMLError):
        edited = with_list(text, path, tags)
        # An empty list is removed, unless that would bring back tags from the defaults, an anchor or a layout.
        candidates = [edited] if tags else [without_key(edited, path), edited]
        for candidate in candidates:
            with suppress(InvalidConfig):
                parsed = dataset.project.parse_dataset(dataset.file, candidate)
                if parsed.model_dump(exclude=ignored) == expected.model_dump(exclude=ignored):
                    return candidate
    raise PlatformError(
        f"{dataset.project.relative_path(dataset.file)}: the tags of {column} cannot be edited without changing "
        "something else, such as what shares an anchor with it. Nothing was written. "
        f"Set columns.{column}.tags to [{', '.join(tags)}] by hand."
    )
