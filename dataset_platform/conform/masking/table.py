"""What a rule must know of a table, be it a dataset's or a database's."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from dataset_platform.config.dataset import PERSONAL_TAGS
from dataset_platform.config.fields import did_you_mean
from dataset_platform.config.masking import MaskingRule
from dataset_platform.conform.tags.suggestions import columns_mentioning_personal_data, suggest_tags
from dataset_platform.errors import ConfigError
from dataset_platform.schema.names import column_name
from dataset_platform.schema.types import ColumnType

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
