"""What a rule must know of a table, be it a dataset's or a database's.

The tags of a dataset's columns, as masking needs them: declared, detected, and inherited from other datasets.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from dataset_platform.config.models.columns import PERSONAL_TAGS
from dataset_platform.config.models.masking import MaskingRule
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.privacy.tags.detection import columns_mentioning_personal_data, suggest_tags
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.names import column_name
from dataset_platform.schema.types import ColumnType
from dataset_platform.store.snapshot import Snapshot, sample_rows
from dataset_platform.text import did_you_mean

UNCLASSIFIED = "unclassified"
"""The tag by which a rule can mask the text columns that nobody has classified."""
_CLASSIFYING_TAGS = {"personal", "not_personal"}
_BUILT_IN_TAGS = {*PERSONAL_TAGS, *_CLASSIFYING_TAGS, UNCLASSIFIED, "country", "url"}


@dataclass(frozen=True)
class ClassifiedTable:
    name: str
    types: Mapping[str, ColumnType | None]
    """Its columns in order, as its frames name them. A rule names them in snake_case. None: it has no value yet."""
    tags: Mapping[str, Collection[str]] = field(default_factory=dict)
    """Declared and detected. A column with the tag `personal` must be masked, kept or left out."""
    unique: Sequence[Sequence[str]] = ()
    """Its key and each unique constraint, as the columns that are unique together."""
    max_lengths: Mapping[str, int] = field(default_factory=dict)
    required: Collection[str] = ()
    """The columns that take no null."""

    @property
    def unclassified(self) -> list[str]:
        """The columns that hold text, and of which no tag says whether it is personal."""
        return [
            name
            for name, column_type in self.types.items()
            if column_type and _holds_text(column_type) and not _is_classified(column_type, self.tags.get(name, ()))
        ]


def _is_classified(column_type: ColumnType, tags: Collection[str]) -> bool:
    """A nested column gets the tag `country` from one of its fields, which says nothing about the others."""
    return not _CLASSIFYING_TAGS.isdisjoint(tags) or ("country" in tags and not column_type.is_nested)


def _holds_text(column_type: ColumnType) -> bool:
    return column_type.kind in ("string", "binary") or any(map(_holds_text, column_type.children))


def detect_tags(sample: pl.DataFrame, table_name: str) -> dict[str, set[str]]:
    """For `Table.tags`, from some of its rows."""
    tags: dict[str, set[str]] = defaultdict(set)
    for found in suggest_tags(sample, table_name):
        tags[found.column] |= {found.tag, "personal"} if found.tag in PERSONAL_TAGS else {found.tag}
    for name in columns_mentioning_personal_data(sample.drop(name for name in tags if "personal" in tags[name])):
        tags[name].add("personal")
    return dict(tags)


def check_rule_names(rule_name: str, rule: MaskingRule, tables: Sequence[ClassifiedTable]) -> None:
    """A name that none of the rule's tables has is a slip or a renamed column, whose values would go out unmasked."""
    columns = {column_name(name) for table in tables for name in table.types}
    tags = _BUILT_IN_TAGS.union(*(own for table in tables for own in table.tags.values()))
    for setting in ("columns", "include_columns", "exclude_columns", "tags"):
        noun, known = ("tag", tags) if setting == "tags" else ("column", columns)
        for name in getattr(rule, setting):
            if name not in known:
                where = " or ".join(dict.fromkeys(table.name for table in tables))
                raise ConfigError(
                    f'masking.{rule_name}.{setting}: there is no {noun} "{name}" in {where}.{did_you_mean(name, known)}'
                )


TagsByColumn = dict[str, set[str]]


def classified_table(dataset: DatasetSpec, snapshot: Snapshot, columns: Columns | None = None) -> ClassifiedTable:
    """One version of the dataset's table, with the tags of its columns. Every personal column has `personal`."""
    tags = _all_tags(dataset, snapshot, {})
    types = {name: column.type for name, column in (columns or snapshot.columns).items()}
    return ClassifiedTable(dataset.id, types, {name: tags.get(name, set()) for name in types})


def personal_columns(dataset: DatasetSpec) -> set[str]:
    """The columns that are declared or detected as personal, or that are made from or refer to such a column."""
    return _tagged(_all_tags(dataset, Snapshot(dataset.table_folder), {}), "personal")


def _all_tags(dataset: DatasetSpec, snapshot: Snapshot, cache: dict[str, TagsByColumn]) -> TagsByColumn:
    if dataset.id not in cache:
        tags = _own_tags(dataset, snapshot)
        referring = ((name, "personal") for name in _referring_to_personal(dataset))
        for name, tag in (*referring, *_inherited_tags(dataset, snapshot, cache)):
            if name not in dataset.config.not_personal_columns:
                tags.setdefault(name, set()).add(tag)
        cache[dataset.id] = tags
    return cache[dataset.id]


def _own_tags(dataset: DatasetSpec, snapshot: Snapshot) -> TagsByColumn:
    config = dataset.config
    detected = detect_tags(sample_rows(snapshot), dataset.id) if snapshot.columns else {}
    tags = {name: found for name, found in detected.items() if name not in config.not_personal_columns}
    for name, column in config.columns.items():
        tags.setdefault(name, set()).update(map(column_name, column.tags))
    for name in config.personal_columns:
        tags[name].add("personal")
    return tags


def _referring_to_personal(dataset: DatasetSpec) -> Iterator[str]:
    """The columns that a `references` check ties to a personal one. While the other YAML is wrong, any may be."""
    for check in dataset.config.checks:
        if not check.references:
            continue
        target_id, _, column = str(check.references).partition(".")
        try:
            target = dataset.project.dataset(target_id)
            is_personal = column in _tagged(_own_tags(target, Snapshot(target.table_folder)), "personal")
        except PlatformError:
            is_personal = True
        if is_personal:
            yield from check.column


def _inherited_tags(
    dataset: DatasetSpec, snapshot: Snapshot, cache: dict[str, TagsByColumn]
) -> Iterator[tuple[str, str]]:
    """A derived column is personal if one of the columns that it is made from is, and not personal if all are not."""
    if not dataset.inputs:
        return
    from dataset_platform.lineage import column_lineage

    personal, not_personal, input_columns = set[tuple[str, str]](), set[tuple[str, str]](), set[str]()
    for upstream in dataset.inputs:
        table = Snapshot(upstream.table_folder)
        tags = _all_tags(upstream, table, cache)
        personal |= {(upstream.id, name) for name in _tagged(tags, "personal")}
        not_personal |= {(upstream.id, name) for name in _tagged(tags, "not_personal")}
        input_columns |= table.columns.keys()
    harmless_names = input_columns - {name for _, name in personal}
    lineage = column_lineage(dataset, snapshot.columns)
    for name in snapshot.columns:
        if name not in lineage:  # as with a Python function, which may have made it from any input column
            if personal and name not in harmless_names:
                yield name, "personal"
        elif lineage[name].columns & personal:
            yield name, "personal"
        elif lineage[name].columns and lineage[name].columns <= not_personal:
            yield name, "not_personal"


def _tagged(tags: TagsByColumn, tag: str) -> set[str]:
    return {name for name, own in tags.items() if tag in own}
