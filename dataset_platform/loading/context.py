"""What every step of a load needs to know, and the fingerprint of the settings that it runs under."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.modes import LoadMode
from dataset_platform.config.project import DatasetSpec
from dataset_platform.loading.request import LoadRequest
from dataset_platform.store.ledger.blocklist import Blocklist
from dataset_platform.store.ledger.fingerprints import config_fingerprint, digest
from dataset_platform.store.ledger.ledger import FileOptions, Ledger, LedgerEntry
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import Message, Report
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace


@dataclass(frozen=True)
class LoadContext:
    """One attempt of a load, or of another change of a table. After a conflict, the next attempt gets a new context."""

    dataset: DatasetSpec
    request: LoadRequest
    pending: PendingCommit
    report: Report
    workspace: Workspace
    is_dry_run: bool = False
    """A dry run may change the pending commit, but nothing in the storage."""
    is_sample: bool = False
    """Whether this is a preview of only the source's first rows, on a table without its stored rows."""

    @classmethod
    def dry_run(
        cls,
        dataset: DatasetSpec,
        request: LoadRequest,
        snapshot: Snapshot,
        workspace: Workspace,
        *,
        is_sample: bool = False,
    ) -> "LoadContext":
        """The context of a load that is never committed. `workspace` must be a dry run's."""
        report = Report(dataset=dataset.id, started_by=request.started_by, mode=dataset.config.mode, config={})
        pending = PendingCommit(snapshot, dataset.config, workspace)
        return cls(dataset, request, pending, report, workspace, is_dry_run=True, is_sample=is_sample)

    def for_file(self, options: FileOptions | None) -> "LoadContext":
        """The context in which a file with these options is read."""
        if options is None or options == FileOptions(mapped=self.request.mapped):
            return self
        config = self.config.with_format(options.format)
        if options.correction:  # it is no full delivery, and its invalid rows stay in quarantine
            load = config.load.model_copy(update={"on_invalid": "quarantine", "close_missing": False})
            config = config.model_copy(update={"load": load})
        request = replace(self.request, mapped=options.mapped)
        return replace(self, dataset=replace(self.dataset, config=config), request=request)

    @property
    def config(self) -> DatasetConfig:
        return self.dataset.config

    @property
    def blocklists(self) -> list[tuple[Blocklist, Ledger]]:
        """All that keep rows out of this load, each with the ledger that has its hashes."""
        own = self.pending.ledger_state.blocklist
        return [*([(own, self.pending.base.ledger)] if own else []), *self._production_blocklists]

    @property
    def blocked_columns(self) -> set[str]:
        entries = [entry for blocklist, _ in self.blocklists for entry in blocklist.entries]
        return {column.name for entry in entries for column in entry.columns}

    @cached_property
    def _production_blocklists(self) -> list[tuple[Blocklist, Ledger]]:
        production = self.dataset.project.production
        if production is None:
            return []
        from dataset_platform.loading.production import production_blocklists

        return list(production_blocklists(self.dataset, production))

    @cached_property
    def mode(self) -> LoadMode:
        return self.config.load_mode

    @cached_property
    def fingerprint(self) -> str:
        return settings_fingerprint(self.config, self.request.mapped)

    @cached_property
    def read_settings_json(self) -> str:
        """What a ledger entry stores to read its file again. It is computed once for all files of a load."""
        return self.config.read_settings_json

    def has_settings_of(self, entry: LedgerEntry) -> bool:
        """Whether the entry was loaded under the settings of this load."""
        if entry.config == self.fingerprint:
            return True
        if any(entry.config == settings_fingerprint(same, self.request.mapped) for same in self.config.equivalents()):
            return True
        # A stored fingerprint may also cover the columns' tags. The entry has the columns as they were declared then.
        columns = DatasetConfig.model_validate_json(entry.settings).columns
        earlier = self.config.model_copy(update={"columns": columns})
        if config_fingerprint(earlier) != config_fingerprint(self.config):
            return False
        return entry.config == settings_fingerprint(earlier, self.request.mapped, with_tags=True)

    def latest_batch_entries(self) -> list[LedgerEntry]:
        """The stored ledger entries of the latest live batch."""
        live = self.pending.ledger_state.live
        return self.pending.base.ledger.find_entries(pl.col("batch") == live[-1][1]) if live else []

    def repeats_latest_batch(self, sha256: str) -> bool:
        """Whether the latest batch was one item with this hash, loaded under the same settings."""
        entries = self.latest_batch_entries()
        return len(entries) == 1 and entries[0].sha256 == sha256 and self.has_settings_of(entries[0])

    def add_note(self, text: str) -> None:
        """Add a note to the report. `text` must hold no value of the dataset."""
        self.report.notes.append(Message.plain(text))


def settings_fingerprint(config: DatasetConfig, header_mapping: Mapping[str, str], *, with_tags: bool = False) -> str:
    """Identifies the settings and the header mapping of a load. Each ledger entry stores it."""
    return digest(f"{config_fingerprint(config, with_tags=with_tags)} {sorted(header_mapping.items())}", 16)
