"""Expires the batches that every dataset which is built from them has processed, where keep.until_processed asks."""

from dataset_platform.config.project import Declaration
from dataset_platform.errors import counted
from dataset_platform.lifecycle.change import Change, Context, carry_out, listed
from dataset_platform.loading.request import Request
from dataset_platform.store.snapshot import Snapshot


def processed_batches(dataset: Declaration, live: list[int]) -> list[int]:
    """None while any YAML file is wrong: it may be that of a reader."""
    if not dataset.config.keep.until_processed:
        return []
    from dataset_platform.sources.derived.standing import Standing

    project = dataset.project
    readers = [] if project.datasets()[1] else list(map(project.dataset, project.readers_of(dataset.id)))
    done = [Standing(reader, Snapshot(reader.table_folder)).processed(dataset.id) for reader in readers]
    return sorted(set(live).intersection(*done)) if done else []


def release_inputs(dataset: Declaration, request: Request) -> None:
    """After a run of a derived dataset. If this fails or is cut short, maintenance makes up for it."""

    def build(context: Context) -> str:
        batches = processed_batches(context.dataset, context.draft.ledger.batches())
        rows = context.draft.expire(batches) if batches else 0
        return f"expire batch {listed(batches)}, {counted(rows, 'row')}, which all readers have processed"

    for each in dataset.inputs:
        if each.config.keep.until_processed and processed_batches(
            each, Snapshot(each.table_folder).ledger.state.batches()
        ):
            carry_out(each, Request(request.started_by, progress=request.progress), Change("delete_batches", build))
