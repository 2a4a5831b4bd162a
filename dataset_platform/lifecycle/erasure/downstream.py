"""The datasets that are built from one, directly or not, and how an erasure can reach each of them."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, product

import polars as pl

from dataset_platform.config.project import DatasetSpec, ProjectConfig, in_dependency_order
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.lifecycle.erasure.matcher import RowMatcher, matcher_by_test
from dataset_platform.schema.columns import Columns
from dataset_platform.store.snapshot import Snapshot

MAX_COLUMN_MAPPINGS = 64


@dataclass(frozen=True)
class DownstreamDataset:
    dataset: DatasetSpec
    table_id: str
    can_rebuild: bool
    is_granted: bool
    has_source_values: bool
    """False if none of its columns is made from a column of the erased dataset, as with a count of rows."""
    matcher: RowMatcher | None = None
    """The erasure's condition and keys in its own columns, as far as those are plain copies."""
    has_condition: bool = False
    """Whether the matcher finds every row that satisfies the condition."""
    has_key: bool = False
    """Whether it finds every row of an erased key."""


def find_downstream(root: DatasetSpec, matcher: RowMatcher) -> tuple[list[DownstreamDataset], list[str]]:
    """Those that have a table, each after its inputs; and the ids of the tables that are out of reach."""
    readers, valid, ungranted = _readers(root)
    snapshots, damaged = {}, []
    for dataset in valid:
        try:
            snapshots[dataset.id] = Snapshot(dataset.table_folder)
        except PlatformError:
            damaged.append(dataset.id)
    sources = {snapshot.table_id for snapshot in (Snapshot(root.table_folder), *snapshots.values())} - {""}
    unreached = [*damaged, *_strays(root, valid, readers, sources)]
    if not valid:
        return [], unreached
    from dataset_platform.lineage import column_lineage
    from dataset_platform.sources.derived.upstream_status import UpstreamStatus

    found = []
    copies = {(root.id, name): name for name in matcher.columns}
    unrelated: set[tuple[str, str]] = set()
    for dataset in in_dependency_order(valid):
        snapshot = snapshots.get(dataset.id)
        if snapshot is None or snapshot.version < 0:
            continue
        try:
            lineage, standing = column_lineage(dataset, snapshot.columns), UpstreamStatus(dataset, snapshot)
            # Without its grant, a rebuild would hand it the rows that have come since.
            can_rebuild = standing.has_all_inputs and standing.rebuild_loss is None and dataset.id not in ungranted
        except ConfigError:
            raise
        except PlatformError:  # one of its inputs is damaged
            unreached.append(dataset.id)
            continue
        names: dict[str, list[str]] = defaultdict(list)
        for name, origin in lineage.items():
            # A column that other datasets fill too may have the same value for someone else.
            roots = {copies.get(column) for column in origin.columns}
            if origin.is_copy and len(roots) == 1 and (theirs := roots.pop()):
                copies[dataset.id, name] = theirs
                names[theirs].append(name)
            if all(table != root.id and table not in readers for table, _ in origin.columns - unrelated):
                unrelated.add((dataset.id, name))
        has_source_values = any((dataset.id, name) not in unrelated for name in snapshot.columns)
        descendant = DownstreamDataset(
            dataset, snapshot.table_id, can_rebuild, dataset.id not in ungranted, has_source_values
        )
        found.append(_with_matcher(descendant, snapshot.columns, matcher, dict(names)))
    return found, unreached


def _readers(root: DatasetSpec) -> tuple[list[str], list[DatasetSpec], set[str]]:
    """The ids of all that read it, directly or not; those whose YAML is right; and which of these lack a grant."""
    ids, valid, ungranted = root.project.consumers_of(root.id), [], set()
    lenient = ProjectConfig(root.project.root, needs_grants=False)
    for name in ids:
        ids += [reader for reader in root.project.consumers_of(name) if reader not in ids]
        try:
            valid.append(root.project.dataset(name))
        except ConfigError:
            with suppress(ConfigError):
                valid.append(lenient.dataset(name))
                ungranted.add(name)
    return ids, valid, ungranted


def _with_matcher(
    descendant: DownstreamDataset, columns: Columns, root: RowMatcher, names: dict[str, list[str]]
) -> DownstreamDataset:
    """`names` are its columns, by the root's columns that they copy."""
    copied = [name for name in root.condition_columns if name in names]
    # A condition that holds for nulls would also take the rows that an outer join has left empty.
    has_condition = copied == root.condition_columns and not root.matches_nulls
    uses_condition = has_condition or (root.needs_one_column and bool(copied))
    knows_keys = root.keys is not None or root.is_known_key is not None
    has_key = knows_keys and all(name in names for name in root.config.key)
    used = list(dict.fromkeys([*(copied if uses_condition else ()), *(root.config.key if has_key else ())]))
    if not used:
        return descendant
    judge = replace(root, scope=None)
    if not uses_condition:
        judge = replace(judge, test=lambda values: pl.repeat(False, values.height, eager=True), spellings=None)
    if not has_key:
        judge = replace(judge, keys=None, is_known_key=None)
    # A join of a dataset with itself copies a column twice.
    mappings = list(islice(product(*(names[name] for name in used)), MAX_COLUMN_MAPPINGS))

    def test(rows: pl.DataFrame) -> pl.Series:
        found = pl.repeat(False, rows.height, eager=True)
        for mapping in mappings:
            found |= judge.matches(pl.DataFrame({theirs: rows[own] for theirs, own in zip(used, mapping, strict=True)}))
        return found

    own_columns = [own for name in used for own in names[name]]
    matcher = matcher_by_test(descendant.dataset.config, columns, own_columns, test)
    renamings = [dict(zip(used, mapping, strict=True)) for mapping in mappings]
    sql = _renamed_sql(root.sql, renamings) if root.sql and has_condition else None
    matcher = replace(matcher, text_search=root.text_search, sql=sql)
    return replace(descendant, matcher=matcher, has_condition=has_condition, has_key=has_key)


def _renamed_sql(sql: str, renamings: list[dict[str, str]]) -> str | None:
    """The condition in a derived dataset's columns, from which its sinks take the values to look for."""
    import sqlglot
    from sqlglot import exp

    try:
        parsed = sqlglot.parse_one(sql)
    except sqlglot.errors.SqlglotError:
        return None
    conditions = []
    for names in renamings:
        condition = parsed.copy()
        for first, *_ in (column.parts for column in condition.find_all(exp.Column)):
            first.replace(exp.to_identifier(names.get(first.name, first.name), quoted=True))
        conditions.append(f"({condition.sql()})")
    return " OR ".join(dict.fromkeys(conditions))


def _strays(root: DatasetSpec, valid: list[DatasetSpec], readers: list[str], sources: set[str]) -> list[str]:
    """Tables built from these whose YAML is wrong or gone. Where it cannot be read, their ledgers tell."""
    project, sources = root.project, set(sources)
    sound = {each.id.lower() for each in (*project.datasets()[0], *valid)}
    found, tables = set[str](), dict[str, tuple[str, set[str]]]()
    for folder in project.lake.glob("[0-9A-Za-z]*"):
        if folder.name.lower() in sound or not (folder / "_ledger").is_dir():
            continue
        found |= {folder.name} & set(readers)
        with suppress(PlatformError, OSError):  # a damaged table elsewhere must not stand in the way
            table = Snapshot(folder)
            read = table.ledger.state.consumption
            tables[folder.name] = (table.table_id, set(read.positions if read else ()))
    while more := [name for name, (_, inputs) in tables.items() if name in found or inputs & sources]:
        found |= set(more)
        sources |= {tables.pop(name)[0] for name in more}
    return sorted(found)
