"""The datasets that are built from a dataset, directly or not, and how an erasure can reach each of them."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, product

import polars as pl
import sqlglot
from sqlglot import exp

from dataset_platform.config.project import DatasetSpec, ProjectConfig, in_dependency_order
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.lifecycle.erasure.matcher import RowMatcher, matcher_from_test
from dataset_platform.lineage import ColumnOrigin, column_lineage
from dataset_platform.schema.columns import Columns
from dataset_platform.store.snapshot import Snapshot

MAX_COLUMN_MAPPINGS = 64


@dataclass(frozen=True)
class DownstreamDataset:
    """A dataset that is built from the root, which is the dataset where the erasure started."""

    dataset: DatasetSpec
    table_id: str
    can_rebuild: bool
    """Whether a full refresh loses nothing but the erased rows."""
    is_granted: bool
    """Whether it still has the grants to read its inputs."""
    has_source_values: bool
    """False if none of its columns is made from a column of the root, as with a count of rows."""
    matcher: RowMatcher | None = None
    """The erasure's condition and keys in this dataset's columns, as far as those are plain copies."""
    has_condition: bool = False
    """Whether the matcher finds every row that satisfies the condition."""
    has_key: bool = False
    """Whether the matcher finds every row of an erased key."""


def downstream_ids(dataset: DatasetSpec) -> list[str]:
    """The ids of all datasets that read this one, directly or not, whether or not their YAML is valid."""
    ids: list[str] = []
    unvisited = [dataset.id]
    while unvisited:
        new_ids = [consumer for consumer in dataset.project.consumers_of(unvisited.pop(0)) if consumer not in ids]
        ids += new_ids
        unvisited += new_ids
    return ids


def find_downstream(root: DatasetSpec, matcher: RowMatcher) -> tuple[list[DownstreamDataset], list[str]]:
    """The downstream datasets that have a table, each after its inputs; and the ids of the tables out of reach."""
    all_ids = downstream_ids(root)
    datasets, ungranted_ids = _load_datasets(root.project, all_ids)
    snapshots = {}
    unreachable_ids = []
    for dataset in datasets:
        try:
            snapshots[dataset.id] = Snapshot(dataset.table_folder)
        except PlatformError:
            unreachable_ids.append(dataset.id)
    table_ids = {snapshot.table_id for snapshot in (Snapshot(root.table_folder), *snapshots.values())} - {""}
    unreachable_ids += _orphaned_tables(root.project, datasets, all_ids, table_ids)
    if not datasets:
        return [], unreachable_ids
    from dataset_platform.sources.derived.upstream_status import UpstreamStatus

    tracer = _ColumnTracer(root.id, matcher.columns, all_ids)
    reachable = []
    for dataset in in_dependency_order(datasets):
        snapshot = snapshots.get(dataset.id)
        if snapshot is None or snapshot.version < 0:
            continue
        # Without its grant, a rebuild would hand the dataset the rows that have come since.
        is_granted = dataset.id not in ungranted_ids
        try:
            lineage = column_lineage(dataset, snapshot.columns)
            if dataset.config.is_derived:
                status = UpstreamStatus(dataset, snapshot)
                can_rebuild = status.has_all_inputs and status.rebuild_loss is None and is_granted
            else:  # a child endpoint: its own columns were fetched for a parent's row, so they may be about it
                lineage = {name: origin for name, origin in lineage.items() if origin.columns}
                can_rebuild = False
        except ConfigError:
            raise
        except PlatformError:  # one of its inputs is damaged
            unreachable_ids.append(dataset.id)
            continue
        copies = tracer.trace(dataset.id, lineage)
        downstream = DownstreamDataset(
            dataset,
            snapshot.table_id,
            can_rebuild=can_rebuild,
            is_granted=is_granted,
            has_source_values=tracer.has_root_values(dataset.id, snapshot.columns),
        )
        reachable.append(_with_matcher(downstream, snapshot.columns, matcher, copies))
    return reachable, unreachable_ids


def _load_datasets(project: ProjectConfig, ids: list[str]) -> tuple[list[DatasetSpec], set[str]]:
    """The datasets whose YAML is valid apart from grants, and the ids of those that lack a grant."""
    project_without_grants = project.reopened(needs_grants=False)
    datasets = []
    ungranted_ids = set()
    for dataset_id in ids:
        try:
            datasets.append(project.dataset(dataset_id))
        except ConfigError:
            with suppress(ConfigError):
                datasets.append(project_without_grants.dataset(dataset_id))
                ungranted_ids.add(dataset_id)
    return datasets, ungranted_ids


class _ColumnTracer:
    """Follows the root's columns through the lineage of the downstream datasets, given in dependency order."""

    def __init__(self, root_id: str, root_columns: Columns, all_downstream_ids: list[str]) -> None:
        self._tainted_ids = {root_id, *all_downstream_ids}
        self._root_name_of = {(root_id, name): name for name in root_columns}
        """For each dataset's column that is a plain copy, the root's column that it copies."""
        self._unrelated: set[tuple[str, str]] = set()
        """The datasets' columns that are made from no column of the root."""

    def trace(self, dataset_id: str, lineage: Mapping[str, ColumnOrigin]) -> dict[str, list[str]]:
        """For each column of the root, the columns of this dataset that are plain copies of it."""
        copies = defaultdict(list)
        for name, origin in lineage.items():
            # A column that other datasets fill too may have the same value for someone else, so it is no copy.
            root_names = {self._root_name_of.get(source) for source in origin.columns}
            root_name = root_names.pop() if len(root_names) == 1 else None
            if origin.is_copy and root_name:
                self._root_name_of[dataset_id, name] = root_name
                copies[root_name].append(name)
            if all(source_id not in self._tainted_ids for source_id, _ in origin.columns - self._unrelated):
                self._unrelated.add((dataset_id, name))
        return dict(copies)

    def has_root_values(self, dataset_id: str, columns: Columns) -> bool:
        return any((dataset_id, name) not in self._unrelated for name in columns)


def _with_matcher(
    downstream: DownstreamDataset, columns: Columns, root_matcher: RowMatcher, copies: dict[str, list[str]]
) -> DownstreamDataset:
    """Translates the root's matcher to this dataset. `copies` are its columns, by the root's column that they copy."""
    copied_columns = [name for name in root_matcher.condition_columns if name in copies]
    # A condition that holds for nulls would also match the rows that an outer join has left empty.
    has_condition = copied_columns == root_matcher.condition_columns and not root_matcher.matches_nulls
    uses_condition = has_condition or (root_matcher.needs_one_column and bool(copied_columns))
    knows_keys = root_matcher.keys is not None or root_matcher.is_known_key is not None
    has_key = knows_keys and all(name in copies for name in root_matcher.config.key)

    root_names = []
    usable_matcher = replace(root_matcher, scope=None)
    if uses_condition:
        root_names += copied_columns
    else:
        usable_matcher = replace(usable_matcher, test=_no_rows, unprepared_values=None)
    if has_key:
        root_names += [name for name in root_matcher.config.key if name not in root_names]
    else:
        usable_matcher = replace(usable_matcher, keys=None, is_known_key=None)
    if not root_names:
        return downstream

    # A self-join copies a column twice, so each choice of copies is tested.
    choices = islice(product(*(copies[name] for name in root_names)), MAX_COLUMN_MAPPINGS)
    mappings = [dict(zip(root_names, choice, strict=True)) for choice in choices]

    def test(rows: pl.DataFrame) -> pl.Series:
        is_match = _no_rows(rows)
        for mapping in mappings:
            is_match |= usable_matcher.matches(pl.DataFrame({root: rows[copy] for root, copy in mapping.items()}))
        return is_match

    tested_columns = [copy for name in root_names for copy in copies[name]]
    matcher = replace(
        matcher_from_test(downstream.dataset.config, columns, tested_columns, test),
        text_search=root_matcher.text_search,
        clears_ignored_cells=root_matcher.clears_ignored_cells,
        sql=_rename_columns(root_matcher.sql, mappings) if root_matcher.sql and has_condition else None,
    )
    return replace(downstream, matcher=matcher, has_condition=has_condition, has_key=has_key)


def _no_rows(rows: pl.DataFrame) -> pl.Series:
    return pl.repeat(False, rows.height, eager=True)


def _rename_columns(sql: str, mappings: list[dict[str, str]]) -> str | None:
    """The condition in a downstream dataset's columns. Its sinks take the values to look for from this."""
    try:
        parsed = sqlglot.parse_one(sql)
    except sqlglot.errors.SqlglotError:
        return None
    conditions = []
    for mapping in mappings:
        condition = parsed.copy()
        for column in condition.find_all(exp.Column):
            identifier = column.parts[0]  # the other parts are fields of a struct
            identifier.replace(exp.to_identifier(mapping.get(identifier.name, identifier.name), quoted=True))
        conditions.append(f"({condition.sql()})")
    return " OR ".join(dict.fromkeys(conditions))


def _orphaned_tables(
    project: ProjectConfig, loaded_datasets: list[DatasetSpec], all_downstream_ids: list[str], table_ids: set[str]
) -> list[str]:
    """The tables without a valid YAML file that were built from the Delta tables `table_ids`, directly or not.

    Where the YAML does not tell what a table was built from, its ledger does.
    """
    valid_datasets, _ = project.datasets()
    valid_ids = {dataset.id.lower() for dataset in (*valid_datasets, *loaded_datasets)}
    orphans = set()
    candidates = {}
    for folder in project.lake.glob("[0-9A-Za-z]*"):
        if folder.name.lower() in valid_ids or not (folder / "_ledger").is_dir():
            continue
        if folder.name in all_downstream_ids:
            orphans.add(folder.name)
        with suppress(PlatformError, OSError):  # a damaged table elsewhere must not block the erasure
            snapshot = Snapshot(folder)
            consumption = snapshot.ledger.state.derived
            input_table_ids = set(consumption.positions) if consumption else set()
            candidates[folder.name] = (snapshot.table_id, input_table_ids)
    tainted_table_ids = set(table_ids)
    while True:
        names = [name for name, (_, inputs) in candidates.items() if name in orphans or inputs & tainted_table_ids]
        if not names:
            return sorted(orphans)
        for name in names:
            table_id, _ = candidates.pop(name)
            orphans.add(name)
            tainted_table_ids.add(table_id)
