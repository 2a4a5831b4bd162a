"""Finds a person in every dataset by a column tag and a value, to erase their rows or to export them."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import polars as pl
from pydantic import BaseModel, computed_field

from dataset_platform.alerts.after_load import alert_after
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.exports.export import check_destination, save_export
from dataset_platform.lifecycle.erasure import commands, person_coverage
from dataset_platform.lifecycle.erasure.criteria import ValueCriteria
from dataset_platform.lifecycle.erasure.person_coverage import SearchedColumns, columns_by_tag
from dataset_platform.lifecycle.erasure.records import open_erasures
from dataset_platform.lifecycle.erasure.search import DatasetMatches, search_dataset
from dataset_platform.loading.request import LoadRequest
from dataset_platform.schema.columns import BATCH, LINE
from dataset_platform.schema.names import column_name
from dataset_platform.sources.derived.function_access import check_function_may_open
from dataset_platform.store.audit import audit_event, audit_scope
from dataset_platform.store.reports.report import Report
from dataset_platform.text import counted


class PersonResult(BaseModel):
    summary: str
    datasets: list[str]
    """Those in which the person was found."""
    problems: list[str] = []
    """What could not be searched, and columns without the tag that have the value."""
    notes: list[str] = []
    reports: list[Report] = []
    """Of the erasures that found something or failed."""

    @property
    def ok(self) -> bool:
        return self.status == "success"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> str:
        return "failure" if self.problems or not all(report.ok for report in self.reports) else "success"


class PersonSearch:
    def __init__(self, project: ProjectConfig, request: LoadRequest, tag: str, value: str) -> None:
        if not tag.strip() or not any(character.isalnum() for character in value):
            raise ConfigError("Name a tag and the person's value, as in: --tag email --value jo@example.com")
        self._lake = project.lake  # first, since a mistake in platform.yaml is not one of each dataset
        self._project, self._request, self._tag, self._value = project, request, column_name(tag), value.strip()
        valid, self._invalid = project.datasets()
        for dataset in valid:
            check_function_may_open(dataset)
        self._columns, self._errors = columns_by_tag(valid, self._tag)

    def with_progress(self, progress: Callable[[str], None]) -> Self:
        self._request = replace(self._request, progress=progress)
        return self

    def describe_erasure(self) -> str | None:
        """What `erase` will do, or None if it has nothing to change."""
        lines = []
        rebuilt: list[str] = []
        for columns in self._tagged:
            if columns.dataset.id in rebuilt:
                continue
            with self._failing_alone(columns.dataset):
                trial = commands.new_erasure(columns.dataset, self._request, self._criteria(columns))
                planned = trial.plan()
                rebuilt += trial.rebuilt
                if trial.may_change_anything:
                    lines += [f"{columns.dataset.id}, by {', '.join(columns.tagged)}: {planned.text}", ""]
        return "\n".join([*lines, *self._problems()]) if lines else None

    def erase(self) -> PersonResult:
        reports: dict[str, Report] = {}
        found, open_ids = [], {}
        for columns in self._tagged:
            with self._failing_alone(dataset := columns.dataset):
                running = commands.new_erasure(dataset, self._request, self._criteria(columns))
                report = running.run()
                if running.has_found:
                    found.append(dataset.id)
                if running.has_found or not report.ok:
                    reports[dataset.id], open_ids[dataset.id] = report, running.id
        for columns in self._tagged:
            # A derived dataset that an erasure could not reach may have been erased from by its own columns since.
            dataset = columns.dataset
            for record in open_erasures(dataset.table_folder):
                if record.id == open_ids.get(dataset.id) and record.seen_in.intersection(found):
                    later = commands.continue_erasure(dataset, self._request, record)
                    reports[dataset.id] = reports[dataset.id].model_copy(
                        update={"status": later.status, "errors": later.errors}
                    )
            alert_after(dataset)
        problems = self._problems(is_erased=True)
        summary = self._summary("Erased the person", found, bool(problems) or not all(r.ok for r in reports.values()))
        return PersonResult(
            summary=summary, datasets=found, problems=problems, notes=self._notes(), reports=list(reports.values())
        )

    def export(self, path: Path) -> PersonResult:
        """As JSON: by dataset, the rows in the table, and those that only its versions and copies have."""
        check_destination(path)
        datasets, unsearched = {}, []
        for columns in self._tagged:
            with self._failing_alone(dataset := columns.dataset):
                rows, findings = self._rows_in(columns)
                if rows:
                    datasets[dataset.id] = rows
                elif findings.has_match:
                    unsearched.append(f"Left out: a file or a report of {dataset.id} has the value, but in no row.")
                unsearched += [
                    f"Not searched: {name} of {dataset.id}, which cannot be read." for name in findings.unreadable
                ]
        count = sum(len(rows) for places in datasets.values() for rows in places.values())
        document = {"tag": self._tag, "value": self._value, "exported_at": datetime.now(UTC), "datasets": datasets}
        event = audit_event(
            "export", list(datasets), self._request.started_by, format="json", tag=self._tag, rows=count
        )
        with audit_scope(self._lake, event):
            _create_private(path)
            save_export([json.dumps(document, indent=2, ensure_ascii=False, default=str).encode(), b"\n"], path)
        problems = [*unsearched, *self._problems()]
        summary = self._summary(
            f"Wrote {counted(count, 'row')} to {path}. Found the person", list(datasets), bool(problems)
        )
        return PersonResult(summary=summary, datasets=list(datasets), problems=problems, notes=self._notes())

    def _rows_in(self, columns: SearchedColumns) -> tuple[dict[str, list[dict[str, Any]]], DatasetMatches]:
        places: dict[str, list[dict[str, Any]]] = {}
        known: set[frozenset[tuple[str, str]]] = set()

        def collect(place: str, rows: pl.DataFrame) -> None:
            for row in rows.drop(BATCH, LINE, strict=False).iter_rows(named=True):
                cells = frozenset((name, str(cell)) for name, cell in row.items() if cell is not None)
                if place == "table" or cells not in known:
                    known.add(cells)
                    places.setdefault(place, []).append(row)

        return places, search_dataset(columns.dataset, self._request, self._criteria(columns), collect)

    @cached_property
    def _tagged(self) -> list[SearchedColumns]:
        return [columns for columns in self._columns if columns.tagged]

    def _criteria(self, columns: SearchedColumns) -> ValueCriteria:
        return ValueCriteria(self._tag, self._value, columns.tagged)

    @contextmanager
    def _failing_alone(self, dataset: DatasetSpec) -> Iterator[None]:
        try:
            yield
        except PlatformError as error:
            self._errors[dataset.id] = error

    def _problems(self, *, is_erased: bool = False) -> list[str]:
        problems = []
        for columns in self._columns:
            with self._failing_alone(columns.dataset):
                problems += self._gaps_in(columns, is_erased)
        problems += [f"Not searched: {name}, whose YAML is wrong. See: dsp validate" for name in self._invalid]
        problems += [f"Not searched: {name}. {error}" for name, error in self._errors.items()]
        problems += person_coverage.in_undeclared_tables(self._project)
        if not self._tagged:
            problems.append(f"No column of any table has the tag {self._tag}. dsp tag ID suggests and adds tags.")
        return problems

    def _gaps_in(self, columns: SearchedColumns, is_erased: bool) -> list[str]:
        dataset = columns.dataset
        if not columns.has_table:
            return person_coverage.in_dropzone(dataset, self._value)
        if gaps := person_coverage.in_untagged_columns(columns, self._request, self._tag, self._value):
            return gaps
        # Until they are erased, the rows that have the value in a tagged column are in the kept files too.
        if not columns.tagged or (is_erased and dataset.config.load.extra_columns == "ignore"):
            return person_coverage.in_kept_files(dataset, self._value)
        return []

    def _notes(self) -> list[str]:
        similar = ", ".join(f"{columns.dataset.id}.{name}" for columns in self._columns for name in columns.similar)
        return [f"Only searched, since they look like {self._tag} but lack the tag: {similar}."] if similar else []

    def _summary(self, done: str, found: list[str], has_problems: bool) -> str:
        searched = f"Searched {counted(len(self._tagged), 'dataset')} by the tag {self._tag}."
        outcome = f"{done} in {', '.join(found)}." if found else "Found nobody there."
        return f"{searched} {outcome}{' It is not complete: see above.' if has_problems else ''}"


def _create_private(path: Path) -> None:
    try:
        path.touch(mode=0o600)
    except OSError as error:
        raise PlatformError(f"{path} cannot be written: {error.strerror}.") from None
