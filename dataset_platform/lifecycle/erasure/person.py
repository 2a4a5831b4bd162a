"""Finds a person in every dataset by a column tag and a value, to erase their rows or to export them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel, computed_field

from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.exports.export import check_destination, save_export
from dataset_platform.lifecycle.erasure.criteria import ValueCriteria
from dataset_platform.lifecycle.erasure.person_coverage import (
    SearchedColumns,
    columns_by_tag,
    gaps_in_dropzone,
    gaps_in_kept_files,
    gaps_in_undeclared_tables,
    gaps_in_untagged_columns,
    has_ignored_columns,
)
from dataset_platform.lifecycle.erasure.records import open_erasures
from dataset_platform.lifecycle.erasure.run import ErasureRun
from dataset_platform.lifecycle.erasure.search import DatasetMatches, Place, search_dataset
from dataset_platform.loading.request import LoadRequest
from dataset_platform.schema.columns import BATCH, LINE
from dataset_platform.schema.names import column_name
from dataset_platform.sources.derived.function_access import check_function_may_open
from dataset_platform.sources.pulls.checkpoint import delete_checkpoints
from dataset_platform.store.audit import audit_event, audit_scope
from dataset_platform.store.erasure_log import EVERY_TABLE, log_erasure
from dataset_platform.store.reports.report import Report
from dataset_platform.store.staged_uploads import delete_uploads
from dataset_platform.text import counted

_RowsByPlace = dict[Place, list[dict[str, Any]]]


class PersonResult(BaseModel):
    """The outcome of erasing or exporting one person in all datasets."""

    summary: str
    datasets: list[str]
    """The datasets in which the person was found."""
    problems: list[str] = []
    """What could not be searched, and untagged columns that have the value."""
    notes: list[str] = []
    reports: list[Report] = []
    """The reports of the erasures that found something or failed."""

    @property
    def ok(self) -> bool:
        return self.status == "success"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> str:
        return "failure" if self.problems or not all(report.ok for report in self.reports) else "success"


class PersonSearch:
    """One person across a project. An error in one dataset becomes a problem of the result, and stops no other."""

    def __init__(self, project: ProjectConfig, request: LoadRequest, tag: str, value: str) -> None:
        if not tag.strip() or not any(character.isalnum() for character in value):
            raise ConfigError("Name a tag and the person's value, such as email and jo@example.com.")
        self._lake = project.lake  # first, so that a mistake in platform.yaml is not reported once per dataset
        self._project = project
        self._request = request
        self._tag = column_name(tag)
        self._value = value.strip()
        datasets, self._invalid_datasets = project.datasets()
        for dataset in datasets:
            check_function_may_open(dataset)
        self._all_columns, self._errors = columns_by_tag(datasets, self._tag)
        self._with_tag = [columns for columns in self._all_columns if columns.tagged]

    def describe_erasure(self) -> str | None:
        """What `erase` will do, or None if it has nothing to change."""
        lines = []
        rebuilt_ids: list[str] = []
        for columns in self._with_tag:
            dataset = columns.dataset
            if dataset.id in rebuilt_ids:
                continue
            with self._collecting_errors(dataset):
                erasure = ErasureRun(dataset, self._request, self._criteria(columns))
                plan = erasure.plan()
                rebuilt_ids += erasure.rebuilt_ids
                if erasure.may_change_anything:
                    lines += [f"{dataset.id}, by {', '.join(columns.tagged)}: {plan.text}", ""]
        return "\n".join([*lines, *self._problems()]) if lines else None

    def erase(self) -> PersonResult:
        delete_checkpoints(self._lake)  # also if no table has the tag yet
        delete_uploads(self._lake)
        tagged = {columns.dataset.id: list(columns.tagged) for columns in self._with_tag}
        has_environments = bool(self._project.platform.environments)
        if has_environments:  # they may hold the person even if this lake does not
            log_erasure(self._lake, [EVERY_TABLE], self._tag, tagged)
        found_ids = []
        runs: list[tuple[DatasetSpec, str, Report]] = []
        for columns in self._with_tag:
            dataset = columns.dataset
            with self._collecting_errors(dataset):
                erasure = ErasureRun(dataset, self._request, self._criteria(columns))
                report = erasure.run()
                if erasure.has_found:
                    found_ids.append(dataset.id)
                if erasure.has_found or not report.ok:
                    runs.append((dataset, erasure.id, report))
        reports = [
            self._resume_if_cleared(dataset, erasure_id, report, found_ids) for dataset, erasure_id, report in runs
        ]
        if found_ids or has_environments:
            log_erasure(self._lake, [EVERY_TABLE], self._tag, tagged)
        problems = self._problems(is_erased=True)
        is_complete = not problems and all(report.ok for report in reports)
        summary = self._summary("Erased the person", found_ids, is_complete=is_complete)
        return PersonResult(
            summary=summary, datasets=found_ids, problems=problems, notes=self._notes(), reports=reports
        )

    def _resume_if_cleared(
        self, dataset: DatasetSpec, erasure_id: str, report: Report, erased_ids: list[str]
    ) -> Report:
        """Resumes an erasure that stayed open for a downstream dataset which has had its own erasure since."""
        for record in open_erasures(dataset.table_folder):
            if record.id == erasure_id and record.seen_in.intersection(erased_ids):
                resumed = ErasureRun(dataset, self._request, record=record).run()
                return report.model_copy(update={"status": resumed.status, "errors": resumed.errors})
        return report

    def export(self, path: Path) -> PersonResult:
        """Writes the person's rows to a JSON file that only its owner can read."""
        check_destination(path)
        rows_by_dataset = {}
        problems = []
        for columns in self._with_tag:
            dataset_id = columns.dataset.id
            with self._collecting_errors(columns.dataset):
                rows_by_place, matches = self._collect_rows(columns)
                if rows_by_place:
                    rows_by_dataset[dataset_id] = rows_by_place
                elif matches.has_match:
                    problems.append(f"Left out: a file or a report of {dataset_id} has the value, but in no row.")
                for name in matches.unreadable_files:
                    problems.append(f"Not searched: {name} of {dataset_id}, which cannot be read.")
        row_count = self._write_export(rows_by_dataset, path)
        problems += self._problems()
        found_ids = list(rows_by_dataset)
        outcome = f"Wrote {counted(row_count, 'row')} to {path}. Found the person"
        summary = self._summary(outcome, found_ids, is_complete=not problems)
        return PersonResult(summary=summary, datasets=found_ids, problems=problems, notes=self._notes())

    def _collect_rows(self, columns: SearchedColumns) -> tuple[_RowsByPlace, DatasetMatches]:
        """All the person's rows in the table, and from its versions and copies those that are not listed yet."""
        rows_by_place: _RowsByPlace = {}
        listed_rows: set[frozenset[tuple[str, str]]] = set()

        def collect(place: Place, rows: pl.DataFrame) -> None:
            for row in rows.drop(BATCH, LINE, strict=False).iter_rows(named=True):
                cells = frozenset((name, str(cell)) for name, cell in row.items() if cell is not None)
                if place == "table" or cells not in listed_rows:
                    listed_rows.add(cells)
                    rows_by_place.setdefault(place, []).append(row)

        matches = search_dataset(columns.dataset, self._request, self._criteria(columns), collect)
        return rows_by_place, matches

    def _write_export(self, rows_by_dataset: dict[str, _RowsByPlace], path: Path) -> int:
        """Returns the number of rows."""
        row_count = sum(len(rows) for rows_by_place in rows_by_dataset.values() for rows in rows_by_place.values())
        document = {
            "tag": self._tag,
            "value": self._value,
            "exported_at": datetime.now(UTC),
            "datasets": rows_by_dataset,
        }
        trigger = self._request.started_by
        event = audit_event("export", list(rows_by_dataset), trigger, format="json", tag=self._tag, rows=row_count)
        with audit_scope(self._lake, event):
            try:
                path.touch(mode=0o600)  # save_export keeps the mode of an existing file
            except OSError as error:
                raise PlatformError(f"{path} cannot be written: {error.strerror}.") from None
            save_export([json.dumps(document, indent=2, ensure_ascii=False, default=str).encode(), b"\n"], path)
        return row_count

    def _criteria(self, columns: SearchedColumns) -> ValueCriteria:
        return ValueCriteria(self._tag, self._value, columns.tagged)

    @contextmanager
    def _collecting_errors(self, dataset: DatasetSpec) -> Iterator[None]:
        try:
            yield
        except PlatformError as error:
            self._errors[dataset.id] = error

    def _problems(self, *, is_erased: bool = False) -> list[str]:
        """Everything that the search by tag has missed or may have missed."""
        problems = []
        for columns in self._all_columns:
            with self._collecting_errors(columns.dataset):
                problems += self._gaps_in(columns, is_erased=is_erased)
        problems += [f"Not searched: {name}, whose YAML is wrong. See: dsp validate" for name in self._invalid_datasets]
        problems += [f"Not searched: {name}. {error}" for name, error in self._errors.items()]
        problems += gaps_in_undeclared_tables(self._project)
        if not self._with_tag:
            problems.append(f"No column of any table has the tag {self._tag}. dsp tag ID suggests and adds tags.")
        return problems

    def _gaps_in(self, columns: SearchedColumns, *, is_erased: bool) -> list[str]:
        dataset = columns.dataset
        if not columns.has_table:
            return gaps_in_dropzone(dataset, self._value)
        if gaps := gaps_in_untagged_columns(columns, self._request, self._tag, self._value):
            return gaps
        # With a tagged column, the kept files have the value anyway until the person's own rows are erased.
        if not columns.tagged or (is_erased and has_ignored_columns(dataset)):
            return gaps_in_kept_files(dataset, self._value)
        return []

    def _notes(self) -> list[str]:
        similar = ", ".join(f"{columns.dataset.id}.{name}" for columns in self._all_columns for name in columns.similar)
        return [f"Only searched, since they look like {self._tag} but lack the tag: {similar}."] if similar else []

    def _summary(self, outcome: str, found_ids: list[str], *, is_complete: bool) -> str:
        sentences = [f"Searched {counted(len(self._with_tag), 'dataset')} by the tag {self._tag}."]
        sentences.append(f"{outcome} in {', '.join(found_ids)}." if found_ids else "Found nobody there.")
        if not is_complete:
            sentences.append("It is not complete: see above.")
        return " ".join(sentences)
