"""Turns reports into Dagster's events and metadata. Every dataset value that Dagster stores passes through here."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import dagster as dg
from polars.exceptions import PolarsError

from dataset_platform.catalog.batches import list_batches
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.lineage import column_lineage
from dataset_platform.masking_in_place.reports import MaskingReport
from dataset_platform.orchestration.redacted_report import file_errors, redacted_report
from dataset_platform.orchestration.runs import sink_key
from dataset_platform.privacy.redaction import redacted_text, shows_values, visible_columns
from dataset_platform.schema.columns import Column, Columns
from dataset_platform.store.backups import backups_in_snapshot
from dataset_platform.store.reports.report import Report
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import short_list, shortened

PREVIEW_ROWS = 10
PREVIEW_COLUMNS = 50
LATEST_COUNT = 10
"""How many of its latest files, batches and backups an asset lists."""
MAX_REJECTIONS_IN_FAILURE = 10
MASKING_GROUP = "masked_in_place"

_DAMAGE = (OSError, ValueError, PlatformError, PolarsError)

AssetEvent = dg.AssetMaterialization | dg.AssetObservation


def load_metadata(dataset: DatasetSpec, report: Report) -> dict[str, Any]:
    """Describes the table as it is now, so that a load that is published late does not hide a later one."""
    snapshot = Snapshot(dataset.table_folder)
    visible = visible_columns(dataset, snapshot.columns)
    metadata = {
        "dagster/row_count": snapshot.row_count,
        "dagster/column_schema": table_schema(snapshot.columns, dataset.config, visible),
        "load": dg.MetadataValue.text(report.id),
        "started_by": dg.MetadataValue.text(str(report.started_by)),
        **_row_counts(report),
        **_history_metadata(snapshot, report),
        **_report_metadata(dataset, report),
    }
    if dataset.inputs:
        metadata["dagster/column_lineage"] = _lineage(dataset, snapshot.columns)
    if shows_values(dataset):
        metadata |= _preview_metadata(snapshot, visible)
    return metadata


def push_metadata(dataset: DatasetSpec, report: Report) -> dict[str, Any]:
    metadata = _report_metadata(dataset, report)
    if report.ok:
        metadata |= {"dagster/row_count": report.sink_rows, **_row_counts(report)}
    return metadata


def asset_event(dataset: DatasetSpec, report: Report) -> AssetEvent:
    """The entry in an asset's timeline for work that no run of the asset itself has recorded."""
    action = report.action.replace("_", " ").capitalize()
    description = markdown_text(f"{action} by {report.started_by}: {report.status}")
    if report.action != "load" and report.notes:
        description += f". {markdown_text(redacted_text(dataset, report.notes[0]))}"
    if report.sink:
        event_type = dg.AssetMaterialization if report.ok else dg.AssetObservation
        return event_type(sink_key(dataset.id, report.sink), description, push_metadata(dataset, report))
    if report.changed:
        return dg.AssetMaterialization(dataset.id, description, load_metadata(dataset, report))
    metadata = _report_metadata(dataset, report)
    with suppress(*_DAMAGE):
        metadata |= _history_metadata(Snapshot(dataset.table_folder), report)
    return dg.AssetObservation(dataset.id, description, metadata)


def masking_event(report: MaskingReport) -> AssetEvent:
    """The entry in the timeline of a connection that is masked in place. Such a report holds no values."""
    metadata: dict[str, Any] = {
        "action": dg.MetadataValue.text(report.action),
        "status": dg.MetadataValue.text(report.status),
        "started_by": dg.MetadataValue.text(str(report.started_by)),
        "report": dg.MetadataValue.json(report.model_dump(mode="json")),
        **_row_counts(report),
    }
    if report.backup:
        metadata["backup"] = dg.MetadataValue.text(report.backup)
    has_written = report.action in ("mask", "restore") and report.status in ("success", "warning")
    event_type = dg.AssetMaterialization if has_written else dg.AssetObservation
    return event_type([MASKING_GROUP, report.connection], markdown_text(report.summary), metadata)


def step_failure(dataset: DatasetSpec, report: Report, *, allow_retries: bool = True) -> dg.Failure:
    """What a step raises for a report that ended as `failure`."""
    reasons = [redacted_text(dataset, error) for error in report.errors]
    for file in report.rejected_files[:MAX_REJECTIONS_IN_FAILURE]:
        reasons += file_errors(dataset, report, file)[:1]
    metadata = {"report": dg.MetadataValue.json(redacted_report(dataset, report))}
    return dg.Failure(" ".join(reasons), metadata, allow_retries=allow_retries)


def table_schema(columns: Columns, config: DatasetConfig, visible: Collection[str] = ()) -> dg.TableSchema:
    """`visible` names the columns whose values may be shown."""
    return dg.TableSchema(
        [_table_column(column, config, is_visible=name in visible) for name, column in columns.items()]
    )


def markdown_text(text: str) -> str:
    """`text` on one line, escaped so that Dagster's Markdown shows it as it is."""
    return re.sub(r"[\\`*\[\]<>&|~#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _report_metadata(dataset: DatasetSpec, report: Report) -> dict[str, Any]:
    return {
        "status": dg.MetadataValue.text(report.status),
        "report": dg.MetadataValue.json(redacted_report(dataset, report)),
    }


def _history_metadata(snapshot: Snapshot, report: Report) -> dict[str, Any]:
    """The latest files, batches and backups as tables, newest first. A damaged one must not hide the report."""
    metadata = {}
    with suppress(*_DAMAGE):
        files: list[Sequence[Any]] = [
            (file.name, "rejected", None, file.rows.read, file.size, report.started_at)
            for file in report.rejected_files
        ]
        for entry in snapshot.ledger.live_entries().sort("batch").tail(LATEST_COUNT).reverse().iter_rows(named=True):
            files.append((entry["name"], "loaded", entry["batch"], entry["rows"], entry["size"], entry["loaded_at"]))
        metadata["latest_files"] = _table(["file", "status", "batch", "rows", "bytes", "time"], files[:LATEST_COUNT])
        batches = [
            (batch.number, batch.loaded_at, batch.mode, batch.rows, short_list(batch.files), batch.origin)
            for batch in reversed(list_batches(snapshot)[-LATEST_COUNT:])
        ]
        metadata["latest_batches"] = _table(["batch", "time", "mode", "rows", "files", "origin"], batches)
    with suppress(*_DAMAGE):
        latest = {backup.name: backup.metadata for backup in reversed(backups_in_snapshot(snapshot)[-LATEST_COUNT:])}
        backups = [(name, facts.created_at, facts.author, facts.version) for name, facts in latest.items()]
        metadata["latest_backups"] = _table(["backup", "time", "by", "table version"], backups)
    return metadata


def _table(names: list[str], rows: Sequence[Sequence[Any]]) -> dg.MetadataValue[Any]:
    if not rows:
        return dg.MetadataValue.text("None")
    records = [dg.TableRecord(dict(zip(names, map(_cell_text, row), strict=True))) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in names]))


def _cell_text(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S} UTC"
    return "" if value is None else str(value)


def _row_counts(report: Report | MaskingReport) -> dict[str, int]:
    return {f"rows_{name}": count for name, count in report.rows}


def _lineage(dataset: DatasetSpec, columns: Columns) -> dg.TableColumnLineage:
    dependencies = {
        name: [dg.TableColumnDep(dg.AssetKey(table), column) for table, column in sorted(origin.columns)]
        for name, origin in column_lineage(dataset, columns).items()
        if origin.columns
    }
    return dg.TableColumnLineage(dependencies)


def _table_column(column: Column, config: DatasetConfig, *, is_visible: bool) -> dg.TableColumn:
    declared = config.columns.get(column.name)
    type_name = str(column.type or "no value yet")
    if column.type and column.type.has_fields and not is_visible and not (declared and declared.type):
        type_name = column.type.kind  # the keys inside a cell may be data, such as email addresses
    label = markdown_text(column.label) if column.label != column.name else None
    return dg.TableColumn(
        column.name,
        type_name,
        ": ".join(filter(None, [label, column.description])) or None,
        dg.TableColumnConstraints(
            nullable=not declared or declared.nullable, unique=bool(declared and declared.unique)
        ),
        tags=dict.fromkeys(declared.tags if declared else (), ""),
    )


def _preview_metadata(snapshot: Snapshot, visible: list[str]) -> dict[str, Any]:
    """The first rows of the visible columns, and the names of the hidden ones."""
    metadata: dict[str, Any] = {}
    if hidden := [name for name in snapshot.columns if name not in visible]:
        metadata["hidden_columns"] = dg.MetadataValue.text(", ".join(hidden))
    if names := visible[:PREVIEW_COLUMNS]:
        with suppress(OSError, PolarsError):  # a damaged data file of an earlier load must not hide this load
            rows = snapshot.scan().select(names).head(PREVIEW_ROWS).collect().to_dicts()
            schema = dg.TableSchema([dg.TableColumn(name) for name in names])
            metadata["preview"] = dg.MetadataValue.table([_preview_record(row) for row in rows], schema)
    return metadata


def _preview_record(row: dict[str, Any]) -> dg.TableRecord:
    return dg.TableRecord({name: "" if value is None else shortened(str(value)) for name, value in row.items()})
