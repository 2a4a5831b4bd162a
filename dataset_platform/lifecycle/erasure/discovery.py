"""The search step of an erasure: finds the matches in its dataset, and the datasets and sinks that are affected.

It changes nothing in the storage. The affected datasets are noted in the erasure's record, which the caller saves.
"""

from dataclasses import dataclass, field, replace

import polars as pl

from dataset_platform import log
from dataset_platform.config.project import DatasetSpec
from dataset_platform.lifecycle.erasure.criteria import ErasureCriteria
from dataset_platform.lifecycle.erasure.downstream import DownstreamDataset, find_downstream
from dataset_platform.lifecycle.erasure.hashes import ErasureHashes
from dataset_platform.lifecycle.erasure.matcher import MatchedRows, RowMatcher, has_identifying_key
from dataset_platform.lifecycle.erasure.records import ErasureRecord
from dataset_platform.lifecycle.erasure.search import (
    DatasetMatches,
    all_columns,
    all_preparations,
    find_matches,
    read_only_context,
    table_contains_values,
)
from dataset_platform.lifecycle.erasure.sink_erasure import SinkErasure
from dataset_platform.lifecycle.erasure.text_search import TextSearch
from dataset_platform.loading.context import LoadContext


@dataclass
class Discovery:
    """What the search of an erasure found."""

    dataset: DatasetSpec
    """Where the erasure started."""
    record: ErasureRecord
    hashes: ErasureHashes
    matches: DatasetMatches
    """In that dataset."""
    matched_values: list[pl.DataFrame]
    """The values of the condition's columns that satisfied it."""
    downstream: list[DownstreamDataset]
    unreachable_ids: list[str]
    """Downstream tables that are damaged, or whose YAML is invalid or gone."""
    sinks: dict[str, SinkErasure] = field(default_factory=dict)
    """By the id of their dataset."""

    @property
    def text_search(self) -> TextSearch:
        return self.matches.matcher.text_search

    def is_exact(self, downstream: DownstreamDataset) -> bool:
        """Whether the dataset's matcher finds every row that came from the erased rows."""
        if downstream.has_condition:
            return downstream.has_key or not self.hashes.has_other_versions
        return downstream.has_key and not self.hashes.has_rows_without_key


def discover(context: LoadContext, record: ErasureRecord, criteria: ErasureCriteria | None) -> Discovery:
    """Searches by the `criteria`, or without them by the hashes that an earlier run stored with the `record`."""
    dataset = context.dataset
    if record.is_searched:
        hashes = ErasureHashes.model_validate_json(record.read_hashes(dataset.table_folder))
    else:
        hashes = ErasureHashes(salt=record.salt)
    matched_values: list[pl.DataFrame] = []

    def observe(matched: MatchedRows) -> None:
        matched_values.append(matched.values.unique())
        hashes.add_matches(matched)

    matcher = _root_matcher(context, hashes, criteria)
    context.request.progress(f"Searching {dataset.id}")
    matches = find_matches(context, replace(matcher, observer=observe))
    hashes.batches.update(matches.matcher.batches)
    # Downstream datasets are searched by key even where this one is not.
    keyed_matcher = hashes.with_known_keys(replace(matches.matcher, keys=matches.keys, observer=hashes.add_values))
    if matches.keys is not None:
        hashes.add_keys(matches.keys)
    downstream, unreachable_ids = find_downstream(dataset, keyed_matcher)
    discovery = Discovery(dataset, record, hashes, matches, matched_values, downstream, unreachable_ids)
    _follow_renames(record, dataset.id, downstream)
    _select_affected(context, discovery, has_criteria=criteria is not None)
    log.debug("erasure scope", pending=record.pending, unreachable=unreachable_ids, resumed=record.is_searched)
    return discovery


def _root_matcher(context: LoadContext, hashes: ErasureHashes, criteria: ErasureCriteria | None) -> RowMatcher:
    """The matcher for the dataset where the erasure starts. It notes the shape of the criteria in `hashes`."""
    config = context.config
    snapshot = context.pending.base
    if criteria:
        matcher = criteria.matcher(config, all_columns(snapshot), all_preparations(context))
        hashes.columns = matcher.condition_columns
        hashes.needs_one_column = matcher.needs_one_column
        hashes.next_batch = snapshot.ledger.state.next_batch
    else:
        matcher = hashes.matcher(config, all_columns(snapshot), snapshot.ledger)
    matcher = replace(matcher, batches=tuple(hashes.batches))
    return hashes.with_known_keys(matcher) if has_identifying_key(config) else matcher


def _follow_renames(record: ErasureRecord, root_id: str, all_downstream: list[DownstreamDataset]) -> None:
    """Datasets may have been renamed since the last run. A downstream one is recognized by its Delta table's id."""
    record.follow_rename(record.dataset_id, root_id)
    record.dataset_id = root_id
    recorded_ids = {table_id: dataset_id for dataset_id, table_id in record.affected.items()}
    for downstream in all_downstream:
        current_id = downstream.dataset.id
        record.follow_rename(recorded_ids.get(downstream.table_id, current_id), current_id)


def _select_affected(context: LoadContext, discovery: Discovery, *, has_criteria: bool) -> None:
    """Fills `record.pending`, `record.affected` and `discovery.sinks`.

    A dataset is affected if it has or had matching rows, if an earlier run did not finish in it, or if one of its
    inputs is affected. The sinks of other datasets are searched too, since they may hold rows that the lake has lost.
    """
    root = context.dataset
    record = discovery.record
    text_search = discovery.text_search
    unfinished_ids = {*record.pending, *(record.affected.keys() - record.reached_at.keys())}
    searches_all_sinks = has_criteria or not record.is_run_complete

    pending_ids = []
    if discovery.matches.had_rows or root.id in unfinished_ids:
        pending_ids.append(root.id)
    if pending_ids or searches_all_sinks:
        discovery.sinks[root.id] = SinkErasure(root, discovery.matches.matcher)

    for downstream in discovery.downstream:
        dataset = downstream.dataset
        matcher = downstream.matcher
        is_affected = dataset.id in unfinished_ids or any(upstream.id in pending_ids for upstream in dataset.inputs)
        if matcher and (has_criteria or is_affected):
            context.request.progress(f"Searching {dataset.id}")
            matches = find_matches(read_only_context(context, dataset), matcher)
            matcher = matches.matcher
            is_affected = is_affected or matches.had_rows
        if has_criteria and not is_affected and downstream.can_rebuild and not downstream.has_condition:
            is_affected = downstream.has_source_values and table_contains_values(dataset.table_folder, text_search)
        if is_affected:
            pending_ids.append(dataset.id)
            record.affected[dataset.id] = downstream.table_id
            discovery.sinks[dataset.id] = SinkErasure(
                dataset, matcher, is_exact=discovery.is_exact(downstream), is_rebuilt=downstream.can_rebuild
            )
        elif searches_all_sinks and (matcher or downstream.has_source_values):
            discovery.sinks[dataset.id] = SinkErasure(dataset, matcher)

    for dataset_id in discovery.unreachable_ids:
        folder = root.project.lake / dataset_id
        if pending_ids or dataset_id in unfinished_ids or table_contains_values(folder, text_search):
            record.affected.setdefault(dataset_id, "")
            record.reached_at.pop(dataset_id, None)

    existing_ids = {*discovery.unreachable_ids, *(downstream.dataset.id for downstream in discovery.downstream)}
    record.affected = {name: table_id for name, table_id in record.affected.items() if name in existing_ids}
    record.pending = pending_ids
