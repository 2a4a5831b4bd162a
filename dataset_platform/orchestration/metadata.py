"""What Dagster shows of a load. Everything that it learns of a dataset's values passes through here."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import dagster as dg
from polars.exceptions import PolarsError

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.project import DatasetSpec
from dataset_platform.orchestration.redacted_report import file_errors, redacted_report
from dataset_platform.orchestration.runs import sink_key
from dataset_platform.privacy.redaction import redacted_text, shows_values, visible_columns
from dataset_platform.schema.columns import Column, Columns
from dataset_platform.store.reports.report import Report
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import shortened

PREVIEW_ROWS = 10
PREVIEW_COLUMNS = 50
MAX_REASONS = 10


def load_metadata(dataset: DatasetSpec, report: Report) -> dict[str, Any]:
    """The table is shown as it is now, so that a load which is shown late does not hide a later one."""
    snapshot = Snapshot(dataset.table_folder)
    shown = visible_columns(dataset, snapshot.columns)
    facts = {
        "dagster/row_count": snapshot.row_count,
        "dagster/column_schema": table_schema(snapshot.columns, dataset.config, shown),
        "status": dg.MetadataValue.text(report.status),
        "load": dg.MetadataValue.text(report.id),
        "started_by": dg.MetadataValue.text(str(report.started_by)),
        **{f"rows_{name}": count for name, count in report.rows},
        "report": report_json(dataset, report),
    }
    if dataset.inputs:
        facts["dagster/column_lineage"] = _lineage(dataset, snapshot.columns)
    return facts | _preview(snapshot, shown) if shows_values(dataset) else facts


def push_metadata(dataset: DatasetSpec, report: Report) -> dict[str, Any]:
    facts = {"status": dg.MetadataValue.text(report.status), "report": report_json(dataset, report)}
    counts = {"dagster/row_count": report.sink_rows, **{f"rows_{name}": count for name, count in report.rows}}
    return facts | counts if report.ok else facts


def asset_event(dataset: DatasetSpec, report: Report) -> dg.AssetMaterialization | dg.AssetObservation:
    """For the asset's timeline, where no run of the asset itself tells of it."""
    description = markdown_text(
        f"{report.action.replace('_', ' ').capitalize()} by {report.started_by}: {report.status}"
    )
    if report.action != "load" and report.notes:
        description += f". {markdown_text(redacted_text(dataset, report.notes[0]))}"
    if report.sink:
        event = dg.AssetMaterialization if report.ok else dg.AssetObservation
        return event(sink_key(dataset.id, report.sink), description, push_metadata(dataset, report))
    if report.changed:
        return dg.AssetMaterialization(dataset.id, description, load_metadata(dataset, report))
    facts = {"status": dg.MetadataValue.text(report.status), "report": report_json(dataset, report)}
    return dg.AssetObservation(dataset.id, description, facts)


def step_failure(dataset: DatasetSpec, report: Report, *, allow_retries: bool = True) -> dg.Failure:
    """What a step raises for a report that ended as `failure`."""
    reasons = [redacted_text(dataset, error) for error in report.errors]
    for file in report.rejected_files[:MAX_REASONS]:
        reasons += file_errors(dataset, report, file)[:1]
    return dg.Failure(" ".join(reasons), {"report": report_json(dataset, report)}, allow_retries)


def report_json(dataset: DatasetSpec, report: Report) -> dg.JsonMetadataValue:
    return dg.MetadataValue.json(redacted_report(dataset, report))


def table_schema(columns: Columns, config: DatasetConfig, shown: Collection[str] = ()) -> dg.TableSchema:
    """`shown` has the columns whose values may be shown."""
    return dg.TableSchema([_table_column(column, config, name in shown) for name, column in columns.items()])


def _lineage(dataset: DatasetSpec, columns: Columns) -> dg.TableColumnLineage:
    from dataset_platform.lineage import column_lineage

    origins = {
        name: sorted(origin.columns) for name, origin in column_lineage(dataset, columns).items() if origin.columns
    }
    return dg.TableColumnLineage(
        {
            name: [dg.TableColumnDep(dg.AssetKey(table), theirs) for table, theirs in each]
            for name, each in origins.items()
        }
    )


def _table_column(column: Column, config: DatasetConfig, is_shown: bool) -> dg.TableColumn:
    declared = config.columns.get(column.name)
    type_name = str(column.type or "no value yet")
    if column.type and column.type.has_fields and not is_shown and not (declared and declared.type):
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


def _preview(snapshot: Snapshot, shown: list[str]) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    if hidden := [name for name in snapshot.columns if name not in shown]:
        facts["hidden_columns"] = dg.MetadataValue.text(", ".join(hidden))
    if names := shown[:PREVIEW_COLUMNS]:
        with suppress(OSError, PolarsError):  # a damaged data file of an earlier load must not hide this one
            facts["preview"] = _table(snapshot.scan().select(names).head(PREVIEW_ROWS).collect().to_dicts(), names)
    return facts


def _table(rows: list[dict[str, Any]], names: list[str]) -> dg.TableMetadataValue:
    records = [dg.TableRecord({n: "" if v is None else shortened(str(v)) for n, v in row.items()}) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in names]))


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>&|~#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
