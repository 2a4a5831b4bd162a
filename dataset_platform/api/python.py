"""The public Python API: a project and its datasets. It checks its arguments and calls the operations beside it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar, get_args

import polars as pl

from dataset_platform import api, log
from dataset_platform.api.caller import Caller
from dataset_platform.api.environments import follow_erasures
from dataset_platform.config.loader.environments import chosen_environment
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.environments import BASE
from dataset_platform.config.models.modes import ModeName
from dataset_platform.config.project import DatasetSpec, ProjectConfig, find_project_root
from dataset_platform.errors import AdviceWording, ConfigError, PlatformError
from dataset_platform.exports.settings import ExportSettings
from dataset_platform.sources.derived.function_access import check_function_may_open, environment_of_running_function

if TYPE_CHECKING:
    from dataset_platform.api.refreshing import RefreshOutcome
    from dataset_platform.catalog.batches import Batch
    from dataset_platform.catalog.diff import DatasetDiff
    from dataset_platform.catalog.profile import Profile
    from dataset_platform.catalog.status.problem import Problem
    from dataset_platform.lifecycle.backups import BackupSummary
    from dataset_platform.lifecycle.erasure.person import PersonResult
    from dataset_platform.loading.preview import Preview
    from dataset_platform.loading.verify import Verification
    from dataset_platform.schema.columns import Column
    from dataset_platform.store.ledger.blocklist import BlocklistEntry
    from dataset_platform.store.reports.report import Report

T = TypeVar("T")
_WORDING: AdviceWording = {
    "force": "pass force=True",
    "full": "pass full=True",
    "map": "pass mapping={HEADER: COLUMN}",
    "project": "pass its folder to open_project()",
    "accept": "call the dataset's accept()",
    "batches": "call the dataset's batches()",
    "blocklist": "call the dataset's blocklist()",
    "full_refresh": "call the dataset's refresh(full=True)",
    "maintain": "call the dataset's maintain()",
    "preview_file": "pass its path to preview()",
    "reload": "call the dataset's reload()",
    "reload_without": "call the dataset's reload(without=[BATCH])",
    "rollback": "call the dataset's rollback(BACKUP)",
    "status": "call the dataset's status()",
    "undo": "call the dataset's undo()",
    "command": None,
}


@contextmanager
def _python_advice() -> Iterator[None]:
    """Word the advice of a raised error for Python. `_caller` does that for reports."""
    try:
        yield
    except PlatformError as error:
        error.wording = _WORDING
        raise


class Project:
    """A folder with a platform.yaml. Each call reads the YAML again."""

    @_python_advice()
    def __init__(self, path: Path, env: str | None = None) -> None:
        log.configure(debug=log.is_enabled())  # obeys DSP_LOG
        self.root = find_project_root(path)
        self.env = env or environment_of_running_function(self.root) or chosen_environment(self.root)
        if self.env != BASE:
            self._config()  # an unknown name fails here

    def _config(self) -> ProjectConfig:
        return follow_erasures(ProjectConfig(self.root, self.env))

    def dataset(self, dataset_id: str) -> Dataset:
        return Dataset(self._config().dataset(dataset_id))

    def datasets(self) -> list[Dataset]:
        """All datasets. Raises ConfigError, with every mistake, if any of the YAML is wrong."""
        return [Dataset(spec) for spec in self._config().validate()]

    def status(self, *ids: str) -> list[Problem]:
        """The open problems of these datasets, or of the whole project. Invalid YAML is one of them."""
        return api.status.project_problems(self._config(), ids)

    def refresh(
        self,
        *ids: str,
        space: str | None = None,
        parallel: int | None = None,
        full: bool = False,
        force: bool = False,
        backup: bool = False,
        trigger: bool = True,
    ) -> list[RefreshOutcome]:
        """Refresh these datasets, or those of a space, or else all, as `dsp refresh` does. Check each one's `ok`."""
        project = self._config()
        selected = api.refreshing.select_ids(project, ids, space)
        for dataset in project.datasets()[0]:
            if dataset.id in selected:
                check_function_may_open(dataset)
        return api.refreshing.refresh_many(
            project, _caller(), selected, parallel=parallel, full=full, force=force, backup=backup, trigger=trigger
        )

    def query(self, sql: str) -> pl.DataFrame:
        """Run one SELECT in DuckDB's SQL, whose tables are the ids of datasets."""
        with api.reading.query(self._config(), _caller(), sql) as blocks:
            return pl.concat(blocks)

    def erase_person(self, tag: str, value: str) -> PersonResult:
        """Erase, in every dataset, the rows that have the value in a column with the tag. Check the result's `ok`."""
        return api.erasure.erase_person(self._config(), _caller(), tag, value)

    def export_person(self, tag: str, value: str, output: str | Path) -> PersonResult:
        """Write the rows that `erase_person` would erase to a JSON file, and change nothing."""
        return api.erasure.export_person(self._config(), _caller(), tag, value, Path(output))


class Dataset:
    """One dataset, with its config as it was when it was opened. Each call sees the table's latest version.

    No method asks for confirmation. One that returns a report does not raise if the work fails: check `ok`.
    """

    def __init__(self, spec: DatasetSpec) -> None:
        self._unchecked_spec = spec

    @property
    def _spec(self) -> DatasetSpec:
        """Every access to the table comes through here, so that a Python dataset's function cannot bypass grants."""
        check_function_may_open(self._unchecked_spec)
        follow_erasures(self._unchecked_spec.project)
        return self._unchecked_spec

    @property
    def id(self) -> str:
        return self._unchecked_spec.id

    @property
    def config(self) -> DatasetConfig:
        return self._unchecked_spec.config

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
        return api.reading.scan(self._spec, _caller(), batches=batches, latest=latest, as_of=as_of, sample=sample)

    @_python_advice()
    def diff(
        self,
        *,
        against: str | None = None,
        backup: str | None = None,
        as_of: int | None = None,
        key: str | Sequence[str] | None = None,
        ignore: str | Sequence[str] = (),
        rows: int = 0,
    ) -> DatasetDiff:
        """Compare the table with that of the environment `against`, with a backup, or with itself `as_of` a batch.

        `key` matches rows instead of `load.key`. `rows` is the number of examples of each kind of change.
        """
        if rows < 0:
            raise ConfigError("rows must be 0 or more.")
        key = [key] if isinstance(key, str) else key
        ignore = [ignore] if isinstance(ignore, str) else ignore
        return api.reading.diff(
            self._spec, _caller(), against=against, backup=backup, as_of=as_of, key=key, ignore=ignore, rows=rows
        )

    def profile(self) -> Profile:
        """Each column's nulls, distinct values, range and distribution. It is computed once for each version."""
        return api.reading.profile(self._spec, _caller())

    def columns(self) -> list[Column]:
        """The table's columns, with type, label and description."""
        return api.reading.columns(self._spec)

    @_python_advice()
    def load(
        self,
        *files: str | Path | Iterable[str | Path],
        mode: ModeName | None = None,
        mapping: Mapping[str, str] | None = None,
        force: bool = False,
        backup: bool = False,
        trigger: bool = True,
    ) -> Report:
        """Load the files, and leave them where they are. `mapping` maps headers to columns, or to "" to skip them."""
        paths: list[Path] = []
        for item in files:
            paths += [Path(item)] if isinstance(item, str | Path) else map(Path, item)
        if not paths:
            raise ConfigError("Name at least one file. To load what is new at the dataset's source, call refresh().")
        _check_mode(mode)
        return api.loading.load_files(
            self._spec, _caller(), paths, mode=mode, mapping=mapping, force=force, backup=backup, trigger=trigger
        )

    @_python_advice()
    def refresh(
        self,
        *,
        mode: ModeName | None = None,
        force: bool = False,
        full: bool = False,
        backup: bool = False,
        trigger: bool = True,
        from_: str | float | date | None = None,
        to: str | float | date | None = None,
    ) -> Report:
        """Load what is new at the source or, with `full`, rebuild the table from all that the source has.

        `from_` and `to` pull that range of the cursor again, with both ends, and leave its position alone.
        """
        _check_mode(mode)
        return api.loading.refresh(
            self._spec,
            _caller(),
            mode=mode,
            force=force,
            full=full,
            backup=backup,
            trigger=trigger,
            cursor_from=None if from_ is None else str(from_),
            cursor_to=None if to is None else str(to),
        )

    @_python_advice()
    def preview(
        self, *files: str | Path, mode: ModeName | None = None, mapping: Mapping[str, str] | None = None
    ) -> Preview:
        """What loading these files, or else the source, would do. Changes nothing."""
        _check_mode(mode)
        return api.previews.preview(self._spec, _caller(), list(map(Path, files)), mode=mode, mapping=mapping)

    @_python_advice()
    def verify(self) -> Verification:
        """Compare all values of the table with its source. Changes nothing."""
        return api.previews.verify(self._spec, _caller())

    @_python_advice()
    def export(
        self,
        output: str | Path | BinaryIO,
        *,
        columns: Iterable[str] | None = None,
        batches: Iterable[int] | None = None,
        rule: str | None = None,
        **settings: Any,
    ) -> int:
        """Write the table to a path or an open binary file, and return the number of rows.

        The `settings` are those of `dsp export`, such as `format`. By default a path's extension decides.
        """
        destination = Path(output) if isinstance(output, str | Path) else output.writelines
        file_name = destination.name if isinstance(destination, Path) else None
        extract = api.sending.export(
            self._spec,
            _caller(),
            destination,
            ExportSettings.for_file(file_name, **settings),
            columns=_export_selection("columns", columns),
            batches=_export_selection("batches", batches),
            rule=rule,
        )
        return extract.row_count

    @_python_advice()
    def push(self, sink: str, *, full: bool = False, force: bool = False) -> Report:
        """Send what is new to one of the dataset's sinks or, with `full`, everything."""
        return api.sending.push(self._spec, _caller(), sink, full=full, force=force)

    def rejects(self, *, only_live: bool = True) -> pl.LazyFrame:
        """The quarantined rows that are still open, or all that were kept: one row per error."""
        return api.reading.quarantined_rows(self._spec, _caller(), include_closed=not only_live)

    def status(self) -> list[Problem]:
        """The dataset's open problems, as `dsp status` shows them."""
        return api.status.dataset_problems(self._spec)

    def dismiss(
        self,
        *files: str,
        rows: bool = False,
        failed_load: bool = False,
        misread: bool = False,
        checks: Sequence[str] = (),
        everything: bool = False,
    ) -> list[Problem]:
        """Close the problems of these rejected files, and the others that are named. Returns them."""
        return api.status.dismiss(
            self._spec,
            _caller(),
            files,
            rows=rows,
            failed_load=failed_load,
            misread=misread,
            checks=checks,
            everything=everything,
        )

    def history(self) -> Iterator[Report]:
        """The dataset's reports, newest first, including running loads."""
        return api.reading.history(self._spec)

    def check(self) -> Report:
        """Run all checks on the stored table."""
        return api.status.check(self._spec, _caller())

    def check_results(self) -> pl.LazyFrame:
        """One row for each time that a check was evaluated, oldest first."""
        return api.status.check_results(self._spec).lazy()

    def batches(self) -> list[Batch]:
        """The batches in the table, oldest first."""
        return api.reading.batches(self._spec)

    def backups(self) -> list[BackupSummary]:
        """The table's backups, oldest first."""
        return api.changes.list_backups(self._spec)

    def undo(self) -> Report:
        """Undo the latest change. Repeat it to go further back."""
        return api.changes.undo(self._spec, _caller())

    @_python_advice()
    def reload(self, without: Sequence[int] = ()) -> Report:
        """Rebuild the table from the kept originals, under the current settings, leaving out some batches."""
        return api.changes.reload(self._spec, _caller(), without)

    def delete_batches(self, *numbers: int) -> Report:
        """Delete batches. Their files do not load again by themselves."""
        return api.changes.delete_batches(self._spec, _caller(), numbers)

    def backup(self, name: str) -> Report:
        """Copy the table as it is now."""
        return api.changes.create_backup(self._spec, _caller(), name)

    def rollback(self, name: str) -> Report:
        """Restore the table from a backup. That can be undone."""
        return api.changes.rollback(self._spec, _caller(), name)

    def accept(self) -> Report:
        """Accept another tool's change of the rows, so that loads continue."""
        return api.changes.accept(self._spec, _caller())

    def erase(self, where: str) -> Report:
        """Erase the rows that match a SQL condition, permanently. The report fails while anything still holds them."""
        return api.erasure.erase(self._spec, _caller(), where)

    def blocklist(self) -> list[BlocklistEntry]:
        """What erasures block, oldest first. The values are not stored."""
        return api.erasure.blocklist(self._spec)

    def unblock(self, where: str | None = None, *, entries: Iterable[str] = (), everything: bool = False) -> Report:
        """Let loads take the rows of erased people again."""
        return api.erasure.unblock(self._spec, _caller(), where=where, entries=list(entries), everything=everything)

    def maintain(self) -> Report:
        """Finish open erasures, apply retention, compact the table, and delete what undo no longer needs."""
        return api.maintenance.maintain(self._spec, _caller())


def _caller() -> Caller:
    return replace(Caller.user("python"), wording=_WORDING)


def _check_mode(mode: str | None) -> None:
    if mode is not None and mode not in get_args(ModeName):
        raise ConfigError(f'"{mode}" is not one of {", ".join(get_args(ModeName))}.')


def _export_selection(option: str, items: Iterable[T] | None) -> list[T]:
    """An empty selection is refused, because it would be taken for "all" and export more than was meant."""
    if items is None:
        return []
    selected = list(items)
    if not selected:
        raise ConfigError(f"{option} is empty. To export all, leave it out.")
    return selected
