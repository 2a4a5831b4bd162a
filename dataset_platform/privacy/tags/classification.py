"""All tags of a table's columns, as masking needs them: declared, detected, and inherited from other datasets."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from dataset_platform import log
from dataset_platform.config.models.columns import PERSONAL_TAGS
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.lineage import InputColumn, column_lineage
from dataset_platform.privacy.tags.detection import columns_mentioning_personal_data, suggest_tags
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.names import column_name
from dataset_platform.schema.types import ColumnType
from dataset_platform.store.snapshot import Snapshot, sample_rows, table_to_read

PERSONAL = "personal"
NOT_PERSONAL = "not_personal"
UNCLASSIFIED = "unclassified"
"""The tag by which a masking rule can match the text columns that nobody has classified."""
BUILT_IN_TAGS = frozenset({*PERSONAL_TAGS, PERSONAL, NOT_PERSONAL, UNCLASSIFIED, "country", "url"})

TagsByColumn = dict[str, set[str]]
Detector = Callable[[DatasetSpec, Snapshot], TagsByColumn]
_detected: dict[tuple[str, str], tuple[int, TagsByColumn]] = {}


@dataclass(frozen=True)
class ClassifiedTable:
    """What a masking rule must know about a table, whether it is a dataset's or a database's."""

    name: str
    types: Mapping[str, ColumnType | None]
    """The columns in order, under the names that its frames have. None for a column that has had no value yet."""
    tags: Mapping[str, Collection[str]] = field(default_factory=dict)
    """A column with the tag `personal` must be masked, explicitly kept, or left out."""
    unique: Sequence[Sequence[str]] = ()
    """The columns of its key and of each unique constraint."""
    max_lengths: Mapping[str, int] = field(default_factory=dict)
    required: Collection[str] = ()
    """The columns that may not be null."""

    @property
    def unclassified(self) -> list[str]:
        """The columns that hold text, and of which no tag says whether it is personal."""
        return [
            name
            for name, column_type in self.types.items()
            if column_type and _holds_text(column_type) and not _is_classified(column_type, self.tags.get(name, ()))
        ]


def classified_table(
    dataset: DatasetSpec, snapshot: Snapshot, columns: Columns | None = None, detect: Detector | None = None
) -> ClassifiedTable:
    """One version of the dataset's table, with all its tags.

    `columns` replaces the snapshot's own. `detect` replaces `sampled_tags`, also for the datasets upstream.
    """
    tags = _all_tags(dataset, snapshot, detect or sampled_tags, cache={})
    types = {name: column.type for name, column in (columns or snapshot.columns).items()}
    return ClassifiedTable(dataset.id, types, {name: tags.get(name, set()) for name in types})


def personal_columns(dataset: DatasetSpec) -> set[str]:
    """The columns that are declared or detected as personal, or that are made from or refer to such a column."""
    return _columns_with(PERSONAL, _all_tags(dataset, table_to_read(dataset), sampled_tags, cache={}))


def detect_tags(sample: pl.DataFrame, table_name: str) -> TagsByColumn:
    """The tags that a sample of a table shows. Every column with personal data also gets `personal`."""
    tags: TagsByColumn = defaultdict(set)
    with log.step("detect tags", table=table_name, rows=sample.height):
        for suggestion in suggest_tags(sample, table_name):
            tags[suggestion.column].add(suggestion.tag)
            if suggestion.tag in PERSONAL_TAGS:
                tags[suggestion.column].add(PERSONAL)
        for name in columns_mentioning_personal_data(sample.drop(_columns_with(PERSONAL, tags))):
            tags[name].add(PERSONAL)
    return dict(tags)


def _all_tags(
    dataset: DatasetSpec, snapshot: Snapshot, detect: Detector, cache: dict[str, TagsByColumn]
) -> TagsByColumn:
    """The dataset's own tags, and those that it gets from others. `cache` has the datasets already visited."""
    if dataset.id not in cache:
        tags = _own_tags(dataset, snapshot, detect)
        from_references = [(name, PERSONAL) for name in _columns_referencing_personal(dataset, detect)]
        for name, tag in [*from_references, *_inherited_tags(dataset, snapshot, detect, cache)]:
            if name not in dataset.config.not_personal_columns:
                tags.setdefault(name, set()).add(tag)
        cache[dataset.id] = tags
    return cache[dataset.id]


def _own_tags(dataset: DatasetSpec, snapshot: Snapshot, detect: Detector) -> TagsByColumn:
    """The declared and the detected tags. Declaring `not_personal` overrides detection."""
    config = dataset.config
    detected = detect(dataset, snapshot) if snapshot.columns else {}
    tags = {name: set(column_tags) for name, column_tags in detected.items() if name not in config.not_personal_columns}
    for name, column in config.columns.items():
        tags.setdefault(name, set()).update(map(column_name, column.tags))
    for name in config.personal_columns:
        tags[name].add(PERSONAL)
    return tags


def sampled_tags(dataset: DatasetSpec, snapshot: Snapshot) -> TagsByColumn:
    """The tags that a sample shows. A server asks often, so they are kept while the data files stay the same."""
    content = hash((snapshot.table_id, tuple(snapshot.columns), frozenset(file.name for file in snapshot.files)))
    key = (str(snapshot.folder), dataset.id)
    known = _detected.get(key)
    if known is None or known[0] != content:
        known = _detected[key] = content, detect_tags(sample_rows(snapshot), dataset.id)
    return known[1]


def _columns_referencing_personal(dataset: DatasetSpec, detect: Detector) -> Iterator[str]:
    """The columns that a `references` check ties to a personal one. While the target's YAML is invalid, assume so."""
    for check in dataset.config.checks:
        if not check.references:
            continue
        target_id, _, column = str(check.references).partition(".")
        try:
            target = dataset.project.dataset(target_id)
            is_personal = column in _columns_with(PERSONAL, _own_tags(target, table_to_read(target), detect))
        except PlatformError:
            is_personal = True
        if is_personal:
            yield from check.column


def _inherited_tags(
    dataset: DatasetSpec, snapshot: Snapshot, detect: Detector, cache: dict[str, TagsByColumn]
) -> Iterator[tuple[str, str]]:
    """A derived column is personal if any column that it is made from is, and not personal if none of them is."""
    if not dataset.inputs:
        return
    personal: set[InputColumn] = set()
    not_personal: set[InputColumn] = set()
    input_names: set[str] = set()
    for upstream in dataset.inputs:
        upstream_snapshot = table_to_read(upstream)
        tags = _all_tags(upstream, upstream_snapshot, detect, cache)
        personal |= {(upstream.id, name) for name in _columns_with(PERSONAL, tags)}
        not_personal |= {(upstream.id, name) for name in _columns_with(NOT_PERSONAL, tags)}
        input_names |= upstream_snapshot.columns.keys()
    harmless_names = input_names - {name for _, name in personal}

    lineage = column_lineage(dataset, snapshot.columns)
    for name in snapshot.columns:
        origin = lineage.get(name)
        if origin is None:  # as with a Python function, which may have made it from any input column
            if personal and name not in harmless_names:
                yield name, PERSONAL
        elif origin.columns & personal:
            yield name, PERSONAL
        elif origin.columns and origin.columns <= not_personal:
            yield name, NOT_PERSONAL


def _columns_with(tag: str, tags: TagsByColumn) -> set[str]:
    return {name for name, column_tags in tags.items() if tag in column_tags}


def _is_classified(column_type: ColumnType, tags: Collection[str]) -> bool:
    """`country` classifies a plain column. A nested one may have it from one field, which says nothing of the rest."""
    return PERSONAL in tags or NOT_PERSONAL in tags or ("country" in tags and not column_type.is_nested)


def _holds_text(column_type: ColumnType) -> bool:
    return column_type.kind in ("string", "binary") or any(map(_holds_text, column_type.children))
