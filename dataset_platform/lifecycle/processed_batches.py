"""Retention by `keep.until_processed`: a batch expires once every dataset that reads it has processed it."""

from dataset_platform.config.project import DatasetSpec
from dataset_platform.lifecycle.change import TableChange, apply_change
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.request import LoadRequest
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import counted, short_list


def processed_batches(dataset: DatasetSpec, live_batches: list[int]) -> list[int]:
    """The batches that may expire. There are none while any YAML file is invalid, since it may be a consumer's."""
    if not dataset.config.keep.until_processed:
        return []
    from dataset_platform.sources.derived.upstream_status import UpstreamStatus

    project = dataset.project
    _, invalid = project.datasets()
    consumer_ids = project.consumers_of(dataset.id)
    if invalid or not consumer_ids:
        return []
    batches = set(live_batches)
    for consumer in map(project.dataset, consumer_ids):
        status = UpstreamStatus(consumer, Snapshot(consumer.table_folder))
        batches.intersection_update(status.processed_batches(dataset.id))
    return sorted(batches)


def expire_processed_inputs(dataset: DatasetSpec, request: LoadRequest) -> None:
    """Call it after a run of a derived dataset. If it fails, maintenance expires the batches later."""
    for upstream in dataset.inputs:
        if not upstream.config.keep.until_processed:
            continue
        if processed_batches(upstream, Snapshot(upstream.table_folder).ledger.state.live_batches()):
            change = TableChange("delete_batches", _expire_processed_batches, reruns_checks=True)
            apply_change(upstream, LoadRequest(request.started_by, progress=request.progress), change)


def _expire_processed_batches(context: LoadContext) -> str:
    batches = processed_batches(context.dataset, context.pending.ledger_state.live_batches())
    row_count = context.pending.expire_batches(batches) if batches else 0
    return f"expire batch {short_list(batches)}, {counted(row_count, 'row')}, which all readers have processed"
