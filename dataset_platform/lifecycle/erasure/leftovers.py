"""Finds the places that an erasure cannot clear by itself, and words the step that the user has to take for each."""

import json
import os
from collections.abc import Iterator

import polars as pl

from dataset_platform.config.project import OVERWRITES_FOLDER, DatasetSpec
from dataset_platform.lifecycle.erasure.discovery import Discovery
from dataset_platform.lifecycle.erasure.downstream import DownstreamDataset
from dataset_platform.lifecycle.erasure.raw_text import parquet_cells
from dataset_platform.lifecycle.erasure.records import Leftover
from dataset_platform.lifecycle.erasure.search import search_table_text, table_contains_values
from dataset_platform.lifecycle.erasure.text_search import TextVerdict
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.backups import list_backups
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot

_FILE_EXTENSION = r"(?i)\.\w{2,7}(\.(gz|bz2|xz|zst|zip))?$"


def find_leftovers(discovery: Discovery, *, is_erased: bool) -> list[Leftover]:
    """What may still hold the person, or before the rows are erased, what will. It adds to the record's `seen_in`."""
    return [
        *_in_downstream(discovery, is_erased=is_erased),
        *_in_unreachable_tables(discovery),
        *_in_dropzone(discovery),
        *_in_masking_backups(discovery),
        *_in_names(discovery),
    ]


def describe_out_of_reach(dataset: DatasetSpec) -> str:
    """Lists the places that the platform does not own, or that are not a copy of this dataset."""
    places = ["the systems that sent the data", "files that were loaded by name", "exports"]
    if connection := dataset.config.source.connection:
        places.append(f"what connection {connection} has")
    if dataset.inputs:
        places.append(f"its inputs {', '.join(upstream.id for upstream in dataset.inputs)}")
    if dataset.config.show_values:
        places.append("the values that show_values has let into Dagster's event log")
    return f"Outside this erasure: {', '.join(places)}, and copies that other tools made."


def _in_downstream(discovery: Discovery, *, is_erased: bool) -> Iterator[Leftover]:
    """Downstream tables and backups that cannot be rebuilt, and in which the rows cannot be identified."""
    for downstream in discovery.downstream:
        is_identifiable = downstream.has_condition and discovery.is_exact(downstream)
        has_failed = is_erased and downstream.dataset.id in discovery.record.pending  # reported elsewhere
        if is_identifiable or has_failed or not downstream.has_source_values:
            continue
        if downstream.can_rebuild:
            yield from _in_backups_of(discovery, downstream, is_erased=is_erased)
        elif _may_hold_person(
            discovery, downstream, downstream.dataset.id, downstream.dataset.table_folder, is_erased=is_erased
        ):
            yield _downstream_table_leftover(discovery, downstream)


def _in_backups_of(discovery: Discovery, downstream: DownstreamDataset, *, is_erased: bool) -> Iterator[Leftover]:
    dataset_id = downstream.dataset.id
    reached_at = discovery.record.reached_at.get(dataset_id)
    for backup in list_backups(downstream.dataset.table_folder):
        is_newer = reached_at is not None and backup.metadata.created_at > reached_at
        place = f"{dataset_id}/{backup.name}"
        if _may_hold_person(discovery, downstream, place, backup.folder, is_erased=is_erased, is_newer=is_newer):
            yield Leftover(
                message=f"Not reached: backup {backup.name} of {dataset_id}, in which the rows cannot be "
                f"identified. Delete it: dsp backup delete {dataset_id} {backup.name}",
                path=backup.folder.relative_to(discovery.dataset.project.lake),
            )


def _may_hold_person(
    discovery: Discovery,
    downstream: DownstreamDataset,
    place: str,
    folder: StoragePath,
    *,
    is_erased: bool,
    is_newer: bool = False,
) -> bool:
    """Whether the table or backup in `folder` has the values as text, or may have rows derived from them.

    A place in which the values were once seen is clear when they are gone. So is one that `is_newer` than the
    erasure. Any other affected place stays in doubt until the user dismisses the erasure.
    """
    will_be_erased_from = downstream.matcher is not None and not is_erased
    if table_contains_values(folder, discovery.text_search) and not will_be_erased_from:
        discovery.record.seen_in.add(place)
        return True
    if is_newer or place in discovery.record.seen_in:
        return False
    is_affected = discovery.record.affected.get(downstream.dataset.id) == downstream.table_id
    return is_affected and not discovery.is_exact(downstream)


def _downstream_table_leftover(discovery: Discovery, downstream: DownstreamDataset) -> Leftover:
    dataset_id = downstream.dataset.id
    cause = "keeps earlier results" if downstream.is_granted else "lacks a grant to be rebuilt"
    if not downstream.dataset.config.is_derived:
        cause = "was pulled for the rows of its parent"
    drop = f"run dsp drop {dataset_id}"
    if downstream.dataset.config.sinks:
        drop = f"empty the tables of its sinks and {drop}"
    if dataset_id in discovery.record.seen_in:
        last_step = f"Then run: dsp maintain {discovery.dataset.id}"
    else:
        last_step = f"Once it holds nothing of the person, confirm that: {_dismiss_command(discovery)}"
    return Leftover(
        message=f"Not reached: {dataset_id}, which {cause}, and in which the rows cannot be identified. "
        f"Erase there by its own columns (dsp erase {dataset_id} --where SQL), or {drop}. {last_step}",
        path=dataset_id,
    )


def _in_unreachable_tables(discovery: Discovery) -> Iterator[Leftover]:
    for dataset_id in discovery.unreachable_ids:
        folder = discovery.dataset.project.lake / dataset_id
        if (
            dataset_id in discovery.record.affected
            or search_table_text(folder, discovery.text_search) is not TextVerdict.ABSENT
        ):
            yield Leftover(
                message=f"Not reached: {dataset_id}, whose YAML is wrong or gone, or whose table is damaged. "
                f"Fix that and run dsp maintain {discovery.dataset.id}, or run: dsp drop {dataset_id}",
                path=dataset_id,
            )


def _in_dropzone(discovery: Discovery) -> Iterator[Leftover]:
    """Files that wait to be loaded, and files that cannot be read."""
    dataset_id = discovery.dataset.id
    for name in discovery.matches.waiting_files:
        yield Leftover(
            message=f"Not reached: {_safe_file_name(discovery, name)}, which waits in the dropzone and holds the "
            f"person. Load it with dsp refresh {dataset_id}, or take the rows out of it, or delete it. "
            f"Then run: dsp maintain {dataset_id}"
        )
    for name in discovery.matches.unreadable_files:
        yield Leftover(
            message=f"Not searched: {_safe_file_name(discovery, name)}, which cannot be read and may hold the person. "
            f"Delete it and run dsp maintain {dataset_id}, or fix it and run the same dsp erase again. "
            f"To accept it as it is: {_dismiss_command(discovery)}"
        )


def _safe_file_name(discovery: Discovery, file_name: str) -> str:
    """The message is stored, so it must not repeat a file name that contains the person's value."""
    return "a file named after the person" if _any_name_has_values(discovery, [file_name]) else file_name


def _in_masking_backups(discovery: Discovery) -> Iterator[Leftover]:
    """Backups of masking in place. No row can be removed from one: a rollback needs each at its position."""
    config = discovery.dataset.config
    own_connections = {config.source.connection, *(sink.connection for sink in config.sinks.values())}
    for job in sorted((discovery.dataset.project.lake / OVERWRITES_FOLDER).glob("*/backup-*")):
        connection = job.parent.name
        place = f"{OVERWRITES_FOLDER}/{connection}/{job.name}"
        is_forbidden = job.local_path is not None and not os.access(job.local_path, os.R_OK | os.X_OK)
        files = [] if is_forbidden else sorted(job.glob("*.rows"))
        # Hashes recognize only what an earlier search has seen.
        was_skipped = discovery.text_search.is_hashed and any(
            leftover.path == place for leftover in discovery.record.leftovers
        )
        if is_forbidden or (files and was_skipped):
            yield Leftover(
                message=f"Not searched: {job.name}, a backup of masking in place that only its owner can read. "
                "Run the same dsp erase as that user.",
                path=place,
            )
            continue
        if not files:
            continue
        verdict = discovery.text_search.verdict(_original_cells(files))
        # The dataset may have pulled masked values, which tell nothing about the originals in the backup.
        is_of_source = bool(discovery.hashes.values) and _has_masked_source_table(discovery, job)
        is_unsure = verdict is TextVerdict.UNSURE and connection in own_connections
        if verdict is TextVerdict.FOUND or is_of_source or is_unsure:
            holds = "holds" if verdict is TextVerdict.FOUND else "may hold"
            names = _backup_names(job)
            commands = " && ".join(f"dsp backup delete {connection} {name}" for name in names)
            yield Leftover(
                message=f"Not reached: {' and its copy '.join(names)}, a backup of masking in place, which {holds} "
                f"the person. Delete it: {commands}",
                path=f"{place}/{files[-1].name}",
            )


def _original_cells(files: list[StoragePath]) -> Iterator[pl.Series]:
    """A backup of SQLite has a letter for the type before each value, which would hide its first word."""
    for cells in parquet_cells(files):
        yield cells
        if cells.str.contains("^[tirb]").all():
            yield cells.str.slice(1)


def _backup_names(job: StoragePath) -> list[str]:
    """A backup may have been renamed, and its copies share its files."""
    try:
        return json.loads((job / "job.json").read_bytes()).get("renamed_to") or [job.name]
    except (FileNotFoundError, ValueError):
        return [job.name]


def _has_masked_source_table(discovery: Discovery, job: StoragePath) -> bool:
    source = discovery.dataset.config.source
    if job.parent.name != source.connection:
        return False
    table = getattr(source, "table", None)
    if table is None:  # a query may read any table
        return True
    targets = json.loads((job / "job.json").read_bytes())["targets"]
    masked_tables = {target["name"][1].lower() for target in targets}  # a name is a schema and a table
    return table.rpartition(".")[2].strip('"`[]').lower() in masked_tables


def _in_names(discovery: Discovery) -> Iterator[Leftover]:
    """Column headers and the names of delivered files, which stay in the ledger and the reports."""
    snapshot = Snapshot(discovery.dataset.table_folder)
    file_names = snapshot.ledger.entries().select("name").unique().collect().to_series().to_list()
    file_names += [file.name for report in ReportStore(snapshot.folder).reports() for file in report.files]
    # A file without a header row gives its first values as headers. Plain words are real column names.
    headers = pl.Series([column.header for column in snapshot.columns.values()], dtype=pl.String)
    value_like_headers = headers.filter(headers.str.contains(r"[@\d]"))
    is_in_header = discovery.text_search.verdict([value_like_headers]) is TextVerdict.FOUND
    if is_in_header or _any_name_has_values(discovery, file_names):
        place = "the header of a column" if is_in_header else "the name of a delivered file"
        yield Leftover(
            message=f"Not reached: {place}, which has the person's value. It stays until "
            f"dsp drop {discovery.dataset.id}. To accept that: {_dismiss_command(discovery)}"
        )


def _any_name_has_values(discovery: Discovery, file_names: list[str]) -> bool:
    stems = pl.Series(file_names, dtype=pl.String).str.replace(_FILE_EXTENSION, "")
    return discovery.text_search.verdict([stems, stems.str.replace_all("_", " ")]) is TextVerdict.FOUND


def _dismiss_command(discovery: Discovery) -> str:
    return f"dsp erase {discovery.dataset.id} --dismiss {discovery.record.id}"
