"""The tags of a dataset's columns, as masking needs them: declared, detected, and inherited from other datasets."""

from collections.abc import Iterator

from dataset_platform.config.project import DatasetSpec
from dataset_platform.conform.masking.table import ClassifiedTable, detect_tags
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.names import column_name
from dataset_platform.store.sample import sample_rows
from dataset_platform.store.snapshot import Snapshot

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
    from dataset_platform.sources.derived.lineage import column_lineage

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
