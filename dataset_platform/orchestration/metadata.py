"""What Dagster shows of a load. Everything that it learns of a dataset's values passes through here."""

import re
from typing import Any

import dagster as dg

from dataset_platform.config.checks import Rule
from dataset_platform.config.dataset import DatasetConfig
from dataset_platform.config.project import Declaration
from dataset_platform.errors import shortened
from dataset_platform.loading.privacy import personal_columns, personal_in, words
from dataset_platform.orchestration.runs import sink_key
from dataset_platform.schema.columns import Column, Columns
from dataset_platform.store.report import CheckResult, Report
from dataset_platform.store.snapshot import Snapshot

PREVIEW_ROWS = 10
PREVIEW_COLUMNS = 50
MOST_FILES = 100


def of_load(dataset: Declaration, report: Report) -> dict[str, Any]:
    """The table is shown as it is now, so that a load which is shown late does not hide a later one."""
    snapshot = Snapshot(dataset.table_folder)
    facts = {
        "dagster/row_count": snapshot.row_count,
        "dagster/column_schema": table_schema(snapshot.columns, dataset.config),
        "status": dg.MetadataValue.text(report.status),
        "load": dg.MetadataValue.text(report.id),
        "started_by": dg.MetadataValue.text(str(report.started_by)),
        **{f"rows_{name}": count for name, count in report.rows},
        "report": report_json(dataset, report),
    }
    if dataset.inputs:
        facts["dagster/column_lineage"] = _lineage(dataset, snapshot.columns)
    return facts | _preview(dataset, snapshot) if _shows_values(dataset) else facts


def of_push(dataset: Declaration, report: Report) -> dict[str, Any]:
    facts = {"status": dg.MetadataValue.text(report.status), "report": report_json(dataset, report)}
    counts = {"dagster/row_count": report.sink_rows, **{f"rows_{name}": count for name, count in report.rows}}
    return facts | counts if report.ok else facts


def event_of(dataset: Declaration, report: Report) -> dg.AssetMaterialization | dg.AssetObservation:
    """For the asset's timeline, where no run of the asset itself tells of it."""
    description = markdown_text(
        f"{report.action.replace('_', ' ').capitalize()} by {report.started_by}: {report.status}"
    )
    if report.action != "load" and report.notes:
        description += f". {markdown_text(words(dataset, report.notes[0]))}"
    if report.sink:
        event = dg.AssetMaterialization if report.ok else dg.AssetObservation
        return event(sink_key(dataset.id, report.sink), description, of_push(dataset, report))
    if report.changed:
        return dg.AssetMaterialization(dataset.id, description, of_load(dataset, report))
    facts = {"status": dg.MetadataValue.text(report.status), "report": report_json(dataset, report)}
    return dg.AssetObservation(dataset.id, description, facts)


def check_outcome(dataset: Declaration, report: Report | None) -> dict[str, Any]:
    if report is None:
        return {"asset_key": dg.AssetKey(dataset.id), "passed": True, "description": "No file has come yet."}
    errors = [words(dataset, error) for file in report.files for error in file.errors][:MOST_FILES]
    return {
        "asset_key": dg.AssetKey(dataset.id),
        "passed": not errors,
        "severity": dg.AssetCheckSeverity.ERROR if report.rejected_files else dg.AssetCheckSeverity.WARN,
        "description": markdown_text(errors[0]) if errors else "No file was rejected.",
        "metadata": {
            "rejected_files": dg.MetadataValue.int(len(report.rejected_files)),
            "rejected_rows": dg.MetadataValue.int(report.rows.rejected),
            **({"errors": dg.MetadataValue.text("\n".join(errors))} if errors else {}),
            "report": report_json(dataset, report),
        },
    }


def result_outcome(
    dataset: Declaration, result: CheckResult, load_id: str, is_repeated: bool = False
) -> dict[str, Any]:
    """A verdict that is only repeated has no figure, so that a plot has each one once."""
    facts: dict[str, Any] = {"load": dg.MetadataValue.text(load_id)}
    if result.measured is not None and not is_repeated:
        facts["measured"] = dg.MetadataValue.float(float(result.measured))
    return {
        "asset_key": dg.AssetKey(dataset.id),
        "check_name": result.name,
        "passed": result.passed,
        "severity": dg.AssetCheckSeverity.ERROR if result.severity == "error" else dg.AssetCheckSeverity.WARN,
        "description": markdown_text(words(dataset, result.message)),
        "metadata": facts,
    }


def check_spec(dataset: Declaration, rule: Rule) -> dg.AssetCheckSpec:
    """It is not blocking: rows that fail with severity error are not in the table, so those downstream are safe."""
    return dg.AssetCheckSpec(rule.name, asset=dataset.id, description=markdown_text(rule.description))


def report_json(dataset: Declaration, report: Report) -> dg.JsonMetadataValue:
    files = sorted(report.files, key=lambda file: file.status != "rejected")[:MOST_FILES]
    shown = report.model_copy(update={"files": files})
    data: dict[str, Any] = shown.model_dump(mode="json") | {"files_not_shown": len(report.files) - len(files)}
    for part, model in zip([data, *data["files"]], [shown, *files], strict=True):
        part["errors"] = [words(dataset, message) for message in model.errors]  # type: ignore[attr-defined]
        part["notes"] = [words(dataset, message) for message in model.notes]  # type: ignore[attr-defined]
    for part, result in zip(data["checks"], report.checks, strict=True):
        part["message"] = words(dataset, result.message)
    return dg.MetadataValue.json(data)


def table_schema(columns: Columns, config: DatasetConfig) -> dg.TableSchema:
    return dg.TableSchema([_table_column(column, config) for column in columns.values()])


def _lineage(dataset: Declaration, columns: Columns) -> dg.TableColumnLineage:
    from dataset_platform.sources.derived.lineage import lineage_of

    origins = {name: sorted(origin.columns) for name, origin in lineage_of(dataset, columns).items() if origin.columns}
    return dg.TableColumnLineage(
        {
            name: [dg.TableColumnDep(dg.AssetKey(table), theirs) for table, theirs in each]
            for name, each in origins.items()
        }
    )


def _table_column(column: Column, config: DatasetConfig) -> dg.TableColumn:
    declared = config.columns.get(column.name)
    label = markdown_text(column.label) if column.label != column.name else None
    return dg.TableColumn(
        column.name,
        str(column.type or "no value yet"),
        ": ".join(filter(None, [label, column.description])) or None,
        dg.TableColumnConstraints(
            nullable=not declared or declared.nullable, unique=bool(declared and declared.unique)
        ),
        tags=dict.fromkeys(declared.tags if declared else (), ""),
    )


def _preview(dataset: Declaration, snapshot: Snapshot) -> dict[str, Any]:
    personal = personal_columns(dataset)
    names = [name for name in snapshot.columns if name not in personal][:PREVIEW_COLUMNS]
    rows = snapshot.scan().select(names).head(PREVIEW_ROWS).collect()
    personal |= personal_in(dataset, rows)
    facts: dict[str, Any] = {}
    if shown := [name for name in names if name not in personal]:
        facts["preview"] = _table(rows.select(shown).to_dicts(), shown)
    if hidden := [name for name in snapshot.columns if name in personal]:
        facts["hidden_columns"] = dg.MetadataValue.text(", ".join(hidden))
    return facts


def _table(rows: list[dict[str, Any]], names: list[str]) -> dg.TableMetadataValue:
    records = [dg.TableRecord({n: "" if v is None else shortened(str(v)) for n, v in row.items()}) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in names]))


def _shows_values(dataset: Declaration) -> bool:
    return dataset.config.sensitivity == "internal"


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>&|~#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
