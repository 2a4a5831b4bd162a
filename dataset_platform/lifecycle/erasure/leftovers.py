"""The places of ours that an erasure cannot clear by itself, each with the step that the user has to take."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from dataset_platform.config.project import OVERWRITES_FOLDER, DatasetSpec
from dataset_platform.lifecycle.erasure.downstream import DownstreamDataset
from dataset_platform.lifecycle.erasure.hashes import ErasureHashes
from dataset_platform.lifecycle.erasure.raw_text import cells_of_parquet
from dataset_platform.lifecycle.erasure.records import ErasureRecord, Leftover
from dataset_platform.lifecycle.erasure.search import DatasetMatches
from dataset_platform.lifecycle.erasure.text_search import TextSearch, TextVerdict
from dataset_platform.storage.path import StoragePath
from dataset_platform.store import quarantine
from dataset_platform.store.backups import BACKUPS_FOLDER as BACKUPS_FOLDER
from dataset_platform.store.backups import list_backups
from dataset_platform.store.delta.data_files import DATA_FILE_GLOB
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot


def is_exact(descendant: DownstreamDataset, hashes: ErasureHashes) -> bool:
    """Whether its matcher finds every row that came from the erased ones."""
    if descendant.has_condition:
        return descendant.has_key or not hashes.has_other_versions
    return descendant.has_key and not hashes.has_rows_without_key


@dataclass(frozen=True)
class LeftoverSearch:
    dataset: DatasetSpec
    record: ErasureRecord
    hashes: ErasureHashes
    text: TextSearch
    is_done: bool
    """Whether the rows have been erased. Before that, it tells what will be left."""

    def all(
        self, findings: DatasetMatches, descendants: Sequence[DownstreamDataset], unreached: Sequence[str]
    ) -> list[Leftover]:
        return [
            *(leftover for descendant in descendants for leftover in self._in_descendant(descendant)),
            *self._in_unreached(unreached),
            *self._in_files(findings),
            *self._in_masking_backups(),
            *self._in_names(),
        ]

    def _in_descendant(self, descendant: DownstreamDataset) -> Iterator[Leftover]:
        name, folder = descendant.dataset.id, descendant.dataset.table_folder
        is_proven = descendant.has_condition and is_exact(descendant, self.hashes)
        if is_proven or not descendant.has_source_values or (self.is_done and name in self.record.pending):
            return
        is_affected = self.record.affected.get(name) == descendant.table_id
        is_in_doubt = is_affected and not is_exact(descendant, self.hashes)
        will_change = descendant.matcher is not None and not self.is_done
        if not descendant.can_rebuild:
            if self._may_hold(name, folder, is_in_doubt, will_change):
                drop = f"run dsp drop {name}"
                if descendant.dataset.config.sinks:
                    drop = f"empty the tables of its sinks and {drop}"
                step = f"Erase there by its own columns (dsp erase {name} --where SQL), or {drop}."
                why = "keeps earlier results" if descendant.is_granted else "lacks a grant to be rebuilt"
                message = f"Not reached: {name}, which {why}, and in which the rows cannot be identified."
                yield Leftover(message=f"{message} {step} {self._closing(name)}", path=name)
            return
        reached_at = self.record.reached_at.get(name)
        for backup in list_backups(folder):
            is_older = reached_at is None or backup.metadata.created_at <= reached_at
            place = f"{name}/{backup.name}"
            if self._may_hold(place, backup.folder, is_in_doubt and is_older, will_change):
                yield Leftover(
                    message=f"Not reached: backup {backup.name} of {name}, in which the rows cannot be identified. "
                    f"Delete it: dsp backup delete {name} {backup.name}",
                    path=backup.folder.relative_to(folder.parent),
                )

    def _may_hold(self, place: str, folder: StoragePath, is_in_doubt: bool, will_change: bool) -> bool:
        if has_values(folder, self.text) and not will_change:
            self.record.seen_in.add(place)
            return True
        return is_in_doubt and place not in self.record.seen_in

    def _closing(self, place: str) -> str:
        if place in self.record.seen_in:
            return f"Then run: dsp maintain {self.dataset.id}"
        return f"Once it holds nothing of the person, confirm that: {self._dismissal}"

    def _in_unreached(self, ids: Sequence[str]) -> Iterator[Leftover]:
        for name in ids:
            cells = cells_of_parquet(_data_files(self.dataset.project.lake / name))
            if name in self.record.affected or self.text.verdict(cells) is not TextVerdict.ABSENT:
                yield Leftover(
                    message=f"Not reached: {name}, whose YAML is wrong or gone, or whose table is damaged. "
                    f"Fix that and run dsp maintain {self.dataset.id}, or run: dsp drop {name}",
                    path=name,
                )

    def _in_files(self, findings: DatasetMatches) -> Iterator[Leftover]:
        finish = f"Then run: dsp maintain {self.dataset.id}"
        for name in findings.waiting:
            yield Leftover(
                message=f"Not reached: {self._shown(name)}, which waits in the dropzone and holds the person. "
                f"Load it with dsp refresh {self.dataset.id}, or take the rows out of it, or delete it. {finish}"
            )
        for name in findings.unreadable:
            yield Leftover(
                message=f"Not searched: {self._shown(name)}, which cannot be read and may hold the person. Delete it "
                f"and run dsp maintain {self.dataset.id}, or fix it and run the same dsp erase again. "
                f"To accept it as it is: {self._dismissal}"
            )

    def _shown(self, file_name: str) -> str:
        """The record of an erasure must not keep the person's name in that of a file."""
        return "a file named after the person" if self._is_named([file_name]) else file_name

    def _in_masking_backups(self) -> Iterator[Leftover]:
        """Their rows are the only way back for a database, and are tied to their positions, so none is taken out."""
        config, lake = self.dataset.config, self.dataset.project.lake
        connections = {config.source.connection, *(sink.connection for sink in config.sinks.values())}
        for job in sorted((lake / OVERWRITES_FOLDER).glob("*/backup-*")):
            connection, place = job.parent.name, f"{OVERWRITES_FOLDER}/{job.parent.name}/{job.name}"
            is_closed = job.local_path is not None and not os.access(job.local_path, os.R_OK | os.X_OK)
            files = [] if is_closed else sorted(job.glob("*.rows"))
            # Hashes know only what an earlier search has seen.
            was_missed = self.text.is_hashed and any(each.path == place for each in self.record.leftovers)
            if is_closed or (files and was_missed):
                yield Leftover(
                    message=f"Not searched: {job.name}, a backup of masking in place that only its owner can read. "
                    "Run the same dsp erase as that user.",
                    path=place,
                )
                continue
            verdict = self.text.verdict(cells_of_parquet(files)) if files else TextVerdict.ABSENT
            # The dataset may have pulled masked values, which tell nothing about the originals in the backup.
            is_of_source = bool(files and self.hashes.values) and self._masked_the_source(job)
            if (
                verdict is TextVerdict.FOUND
                or is_of_source
                or (verdict is TextVerdict.UNSURE and connection in connections)
            ):
                holds = "holds" if verdict is TextVerdict.FOUND else "may hold"
                yield Leftover(
                    message=f"Not reached: {job.name}, a backup of masking in place, which {holds} the person. "
                    f"Delete it: dsp backup delete {connection} {job.name}",
                    path=f"{place}/{files[-1].name}",
                )

    def _masked_the_source(self, job: StoragePath) -> bool:
        source = self.dataset.config.source
        if job.parent.name != source.connection:
            return False
        table = getattr(source, "table", None)
        if table is None:  # a query may read any table
            return True
        targets = json.loads((job / "job.json").read_bytes())["targets"]
        return table.rpartition(".")[2].strip('"`[]').lower() in {target["name"][1].lower() for target in targets}

    def _in_names(self) -> Iterator[Leftover]:
        snapshot = Snapshot(self.dataset.table_folder)
        files = [file for report in ReportStore(snapshot.folder).reports() for file in report.files]
        loaded = snapshot.ledger.entries().select("name").unique().collect().to_series()
        # A file without a header row gives its first values as headers. Plain words are the columns' own names.
        headers = pl.Series([column.header for column in snapshot.columns.values()], dtype=pl.String)
        in_header = self.text.verdict([headers.filter(headers.str.contains(r"[@\d]"))]) is TextVerdict.FOUND
        if in_header or self._is_named([*loaded, *(file.name for file in files)]):
            what = "the header of a column" if in_header else "the name of a delivered file"
            yield Leftover(
                message=f"Not reached: {what}, which has the person's value. It stays until "
                f"dsp drop {self.dataset.id}. To accept that: {self._dismissal}"
            )

    def _is_named(self, file_names: list[str]) -> bool:
        stems = pl.Series(file_names, dtype=pl.String).str.replace(r"(?i)\.\w{2,7}(\.(gz|bz2|xz|zst|zip))?$", "")
        return self.text.verdict([stems, stems.str.replace_all("_", " ")]) is TextVerdict.FOUND

    @property
    def _dismissal(self) -> str:
        return f"dsp erase {self.dataset.id} --dismiss {self.record.id}"


def has_values(table_folder: StoragePath, text: TextSearch) -> bool:
    return text.verdict(cells_of_parquet(_data_files(table_folder))) is TextVerdict.FOUND


def _data_files(table_folder: StoragePath) -> list[StoragePath]:
    """Of all its versions, its quarantine and its backups."""
    in_backups = table_folder.glob(f"{BACKUPS_FOLDER}/*/{DATA_FILE_GLOB}")
    return [*table_folder.glob(DATA_FILE_GLOB), *quarantine.quarantine_files(table_folder), *in_backups]


def outside_notes(dataset: DatasetSpec) -> list[str]:
    """What is not ours to erase, or is not a copy of this dataset."""
    connection = dataset.config.source.connection
    places = ["the systems that sent the data", "files that were named in dsp load", "exports"]
    if connection:
        places.append(f"what connection {connection} has")
    if dataset.inputs:
        places.append(f"its inputs {', '.join(each.id for each in dataset.inputs)}")
    if dataset.config.show_values:
        places.append("the values that show_values has let into Dagster's event log")
    return [f"Outside this erasure: {', '.join(places)}, and copies that other tools made."]
