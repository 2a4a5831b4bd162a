"""The Python API: a project, its datasets, and their tables."""

from __future__ import annotations

import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from dataset_platform.alerts.after_load import alert_after
from dataset_platform.api.loading import load_and_follow_up
from dataset_platform.catalog.batches import Batch, list_batches, scan_batches
from dataset_platform.catalog.status import dismiss as dismissing
from dataset_platform.catalog.status.finder import ProblemFinder, project_problems
from dataset_platform.catalog.status.problem import Problem
from dataset_platform.checks.results import check_history
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.modes import Mode
from dataset_platform.config.project import DatasetSpec, ProjectConfig, find_project_root
from dataset_platform.errors import ConfigError
from dataset_platform.lifecycle import external_changes, replay, table_checks
from dataset_platform.lifecycle import undo as going_back
from dataset_platform.lifecycle.backups import BackupSummary, create_backup, list_backups
from dataset_platform.lifecycle.change import TableChange, apply_change
from dataset_platform.lifecycle.erasure import unblock as unblocking
from dataset_platform.loading.preview import Preview, preview
from dataset_platform.loading.quarantine import open_quarantined_rows
from dataset_platform.loading.request import LoadRequest, user_trigger
from dataset_platform.schema.columns import Column
from dataset_platform.sources.derived.function_access import check_function_may_open
from dataset_platform.store.ledger.blocklist import BlocklistEntry
from dataset_platform.store.quarantine import scan_quarantine
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot

if typing.TYPE_CHECKING:
    from dataset_platform.lifecycle.erasure.person import PersonResult


class Dataset:
    """Holds the config as it was when the dataset was opened. Each call sees the table's latest version."""

    def __init__(self, declaration: DatasetSpec) -> None:
        self._opened = declaration

    @property
    def _declaration(self) -> DatasetSpec:
        """Every method that touches the table comes through here."""
        check_function_may_open(self._opened)
        return self._opened

    @property
    def id(self) -> str:
        return self._opened.id

    @property
    def config(self) -> DatasetConfig:
        return self._opened.config

    def scan(
        self,
        *,
        batches: Iterable[int] | None = None,
        latest: int | None = None,
        as_of: int | None = None,
        sample: int | None = None,
    ) -> pl.LazyFrame:
        """The table with its system column `_batch`: now, or `as_of` a batch. Later loads do not change the frame.

        It may be narrowed to some `batches`, to the `latest` ones, and to a random `sample` of rows.
        """
        return scan_batches(self._declaration.table_folder, batches, latest, as_of, sample)

    def columns(self) -> list[Column]:
        return list(self._snapshot().columns.values())

    def load(
        self,
        *files: str | Path | Iterable[str | Path],
        mode: Mode | None = None,
        mapping: Mapping[str, str] | None = None,
        force: bool = False,
        backup: bool = False,
        trigger: bool = True,
    ) -> Report:
        """Load the files, and leave them where they are. A failed load is told by its report: look at `ok`."""
        paths = [Path(path) for item in files for path in ([item] if isinstance(item, str | Path) else item)]
        if not paths:
            raise ConfigError("Name at least one file. To load what is new at the dataset's source, call refresh().")
        return load_and_follow_up(
            self._declaration, _request(paths, mode, mapping or {}, force=force, backup=backup, triggers=trigger)
        )

    def refresh(
        self,
        *,
        mode: Mode | None = None,
        force: bool = False,
        full: bool = False,
        backup: bool = False,
        trigger: bool = True,
    ) -> Report:
        """Load what is new at the source or, with `full`, build the table anew from all that it has."""
        return load_and_follow_up(
            self._declaration, _request(None, mode, {}, force=force, full=full, backup=backup, triggers=trigger)
        )

    def preview(
        self, *files: str | Path, mode: Mode | None = None, mapping: Mapping[str, str] | None = None
    ) -> Preview:
        """What loading these files, or those that wait, would do. Changes nothing."""
        return preview(self._declaration, _request([*map(Path, files)] or None, mode, mapping or {}))

    def export(
        self,
        output: str | Path | typing.BinaryIO,
        *,
        columns: Iterable[str] | None = None,
        batches: Iterable[int] | None = None,
        rule: str | None = None,
        **settings: Any,
    ) -> int:
        """Write the table to a path or an open binary file, and return the number of rows.

        The `settings` are those of `dsp export`, such as `format`. By default a path's extension decides.
        """
        from dataset_platform.exports import ExportSettings, export_bytes
        from dataset_platform.exports.export import audited_export, check_destination, save_export
        from dataset_platform.exports.extract import extract_dataset

        names, numbers = [] if columns is None else list(columns), [] if batches is None else list(batches)
        for option, stated, chosen_items in (("columns", columns, names), ("batches", batches, numbers)):
            if stated is not None and not chosen_items:
                raise ConfigError(f"{option} is empty. To export all, leave it out.")
        rows = extract_dataset(self._declaration, columns=names, batches=numbers, rule=rule)
        target = Path(output) if isinstance(output, str | Path) else output
        if isinstance(target, Path):
            check_destination(target)
        chosen = ExportSettings.for_file(target.name if isinstance(target, Path) else None, **settings)
        with audited_export(self._declaration, rows, user_trigger("python"), chosen.format, rule):
            chunks = export_bytes(rows, chosen)
            save_export(chunks, target) if isinstance(target, Path) else target.writelines(chunks)
        return rows.row_count

    def push(self, sink: str, *, full: bool = False, force: bool = False) -> Report:
        """Send what is new to one of the dataset's sinks. A failed push is told by its report: look at `ok`."""
        from dataset_platform.sinks.push import push
        from dataset_platform.sinks.target import SinkTarget

        return push(SinkTarget(self._declaration, sink), _request(None, None, {}, full=full, force=force))

    def rejects(self, *, only_live: bool = True) -> pl.LazyFrame:
        """The quarantined rows that are still open, or all that were kept: one row per fault."""
        snapshot = self._snapshot()
        return (
            open_quarantined_rows(self.config, snapshot)
            if only_live
            else scan_quarantine(snapshot.ledger, only_live=False)
        )

    def status(self) -> list[Problem]:
        """The dataset's open problems, as `dsp status` shows them."""
        return ProblemFinder(self._declaration.project).dataset_problems(self.id)

    def dismiss(
        self,
        *files: str,
        rows: bool = False,
        failed_load: bool = False,
        checks: Sequence[str] = (),
        everything: bool = False,
    ) -> list[Problem]:
        """Close the problems of these rejected files, or the others that are named, and return them."""
        selection = dismissing.ProblemSelection(files, rows, failed_load, checks, everything)
        problems = dismissing.select_problems(self._declaration, selection)
        dismissing.dismiss_problems(self._declaration, problems, user_trigger("python"))
        alert_after(self._declaration)
        return problems

    def history(self) -> Iterator[Report]:
        """Newest first, running loads included."""
        return ReportStore(self._declaration.table_folder).reports()

    def check(self) -> Report:
        """Judge the stored table by all of its checks, now."""
        return self._alerted(table_checks.check_table(self._declaration, _request(None, None, {})))

    def check_results(self) -> pl.LazyFrame:
        """One row for each check that a load or a run of checks has judged, oldest first."""
        return check_history(self._declaration).lazy()

    def batches(self) -> list[Batch]:
        """The batches in the table, oldest first."""
        return list_batches(self._snapshot())

    def backups(self) -> list[BackupSummary]:
        return list_backups(self._declaration)

    def undo(self) -> Report:
        return self._carry_out(going_back.undo())

    def reload(self, without: Sequence[int] = ()) -> Report:
        return self._carry_out(replay.reload(without))

    def delete_batches(self, *numbers: int) -> Report:
        return self._carry_out(going_back.delete_batches(numbers))

    def backup(self, name: str) -> Report:
        return self._carry_out(create_backup(name))

    def rollback(self, name: str) -> Report:
        return self._carry_out(going_back.rollback(name))

    def accept(self) -> Report:
        """Keep what another tool has done to the table's rows, so that loads go on."""
        return self._carry_out(external_changes.accept_external_change())

    def erase(self, where: str) -> Report:
        """Erase the rows that match a SQL condition, for good. The report fails while anything still holds them."""
        from dataset_platform.lifecycle.erasure.commands import erase
        from dataset_platform.lifecycle.erasure.criteria import SqlCriteria

        return erase(self._declaration, _request(None, None, {}), SqlCriteria(where))

    def blocklist(self) -> list[BlocklistEntry]:
        """What erasures block, oldest first. The values are not stored."""
        return unblocking.blocklist_entries(self._declaration)

    def unblock(self, where: str | None = None, *, entries: Iterable[str] = (), everything: bool = False) -> Report:
        """Let loads take the rows of erased people again."""
        return self._carry_out(unblocking.unblock(where=where, entries=list(entries), everything=everything))

    def maintain(self) -> Report:
        from dataset_platform.lifecycle.erasure.commands import maintain

        return self._alerted(maintain(self._declaration, _request(None, None, {})))

    def _carry_out(self, change: TableChange) -> Report:
        return self._alerted(apply_change(self._declaration, _request(None, None, {}), change))

    def _alerted(self, report: Report) -> Report:
        alert_after(self._declaration)
        return report

    def _snapshot(self) -> Snapshot:
        return Snapshot(self._declaration.table_folder)


def _request(files: list[Path] | None, mode: Mode | None, mapping: Mapping[str, str], **options: Any) -> LoadRequest:
    if mode is not None and mode not in typing.get_args(Mode):
        raise ConfigError(f'"{mode}" is not one of {", ".join(typing.get_args(Mode))}.')
    return LoadRequest(user_trigger("python"), files, mode=mode, mapped=mapping, **options)


class Project:
    """Reads the YAML anew for each call."""

    def __init__(self, path: Path) -> None:
        self.root = find_project_root(path)

    def dataset(self, dataset_id: str) -> Dataset:
        return Dataset(ProjectConfig(self.root).dataset(dataset_id))

    def status(self, *ids: str) -> list[Problem]:
        """The open problems of these datasets, or of the whole project. Broken YAML is one of them."""
        return project_problems(ProjectConfig(self.root), ids)

    def query(self, sql: str) -> pl.DataFrame:
        """One SELECT in DuckDB's SQL, whose tables are the ids of datasets."""
        from dataset_platform.catalog.sql import query_datasets

        with query_datasets(ProjectConfig(self.root), sql) as blocks:
            return pl.concat(blocks)

    def erase_person(self, tag: str, value: str) -> PersonResult:
        """Erase, in every dataset, the rows that have the value in a column with the tag. Look at `ok`."""
        from dataset_platform.lifecycle.erasure.person import PersonSearch

        return PersonSearch(ProjectConfig(self.root), _request(None, None, {}), tag, value).erase()

    def export_person(self, tag: str, value: str, output: str | Path) -> PersonResult:
        """Write the rows that `erase_person` would erase to a JSON file, and change nothing."""
        from dataset_platform.lifecycle.erasure.person import PersonSearch

        return PersonSearch(ProjectConfig(self.root), _request(None, None, {}), tag, value).export(Path(output))

    def datasets(self) -> list[Dataset]:
        """Raises ConfigError, with every mistake, if any of the YAML is wrong."""
        return [Dataset(declaration) for declaration in ProjectConfig(self.root).validate()]
