"""Expires the batches that every dataset which is built from them has processed, where keep.until_processed asks."""

from dataset_platform.config.project import DatasetSpec
from dataset_platform.lifecycle.change import ChangeContext, TableChange, apply_change, short_list
from dataset_platform.loading.request import LoadRequest
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import counted


def processed_batches(dataset: DatasetSpec, live: list[int]) -> list[int]:
    """None while any YAML file is wrong: it may be that of a reader."""
    if not dataset.config.keep.until_processed:
        return []
    from dataset_platform.sources.derived.upstream_status import UpstreamStatus

    project = dataset.project
    readers = [] if project.datasets()[1] else list(map(project.dataset, project.consumers_of(dataset.id)))
    done = [UpstreamStatus(reader, Snapshot(reader.table_folder)).processed_batches(dataset.id) for reader in readers]
    return sorted(set(live).intersection(*done)) if done else []


def expire_processed_inputs(dataset: DatasetSpec, request: LoadRequest) -> None:
    """After a run of a derived dataset. If this fails or is cut short, maintenance makes up for it."""

    def build(context: ChangeContext) -> str:
        batches = processed_batches(context.dataset, context.draft.ledger_state.live_batches())
        rows = context.draft.expire_batches(batches) if batches else 0
        return f"expire batch {short_list(batches)}, {counted(rows, 'row')}, which all readers have processed"

    for each in dataset.inputs:
        if each.config.keep.until_processed and processed_batches(
            each, Snapshot(each.table_folder).ledger.state.live_batches()
        ):
            apply_change(
                each, LoadRequest(request.started_by, progress=request.progress), TableChange("delete_batches", build)
            )
