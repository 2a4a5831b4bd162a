"""Sending a table out: as an export, or by a push to a sink."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from dataset_platform.api.caller import Caller, finish
from dataset_platform.config.project import DatasetSpec
from dataset_platform.exports.export import audited_export, check_destination, export_bytes, save_export
from dataset_platform.exports.extract import Extract, extract_dataset
from dataset_platform.exports.settings import ExportSettings
from dataset_platform.loading.request import LoadRequest
from dataset_platform.store.reports.report import Report
from dataset_platform.text import counted


def export(
    dataset: DatasetSpec,
    caller: Caller,
    destination: Path | Callable[[Iterable[bytes]], None],
    settings: ExportSettings,
    *,
    columns: Sequence[str] = (),
    batches: Sequence[int] = (),
    rule: str | None = None,
) -> Extract:
    """Write the table to a file, or hand its bytes to a function. `rule` names a masking rule to apply.

    Returns the extract, which has the exported columns and the number of rows.
    """
    if isinstance(destination, Path):
        check_destination(destination)
    extract = extract_dataset(dataset, columns=columns, batches=batches, rule=rule)
    with audited_export(dataset, extract, caller.started_by, settings.format, rule):
        chunks = export_bytes(_with_progress(extract, caller), settings)
        if isinstance(destination, Path):
            save_export(chunks, destination)
        else:
            destination(chunks)
    return extract


def push(dataset: DatasetSpec, caller: Caller, sink: str, *, full: bool = False, force: bool = False) -> Report:
    """Send what is new to one of the dataset's sinks or, with `full`, empty its table and send everything."""
    from dataset_platform.sinks import push as pushing  # imports the database layer
    from dataset_platform.sinks.target import SinkTarget

    target = SinkTarget(dataset, sink)
    if full and target.sink.mode in ("append", "merge"):
        lost = f"all rows of {target.display_name}, also those that {target.dataset.id} no longer has"
        caller.ask(f"This will delete {lost}{', if this sink created it' * (target.sink.mode == 'merge')}.")
    request = LoadRequest(caller.started_by, full=full, force=force, progress=caller.progress)
    return finish(dataset, caller, pushing.push(target, request))


def _with_progress(extract: Extract, caller: Caller) -> Extract:
    def blocks() -> Iterator[pl.DataFrame]:
        rows_read = 0
        for block in extract.blocks():
            rows_read += block.height
            caller.progress(f"Read {rows_read:,} of {counted(extract.row_count, 'row')}")
            yield block

    return replace(extract, blocks=blocks)
