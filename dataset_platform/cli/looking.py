"""Commands that look at datasets, and change nothing."""

from collections import Counter
from datetime import datetime
from typing import Annotated, Any, Literal

import typer

from dataset_platform.cli.options import AsJson, Id, project_of
from dataset_platform.cli.output import cell_text, say, say_json, say_table
from dataset_platform.cli.reports import say_details
from dataset_platform.errors import ConfigError
from dataset_platform.text import counted, shortened

Status = Annotated[
    Literal["running", "success", "warning", "failure", "cancelled"] | None,
    typer.Option(help="Only loads that ended so."),
]
Time = Annotated[datetime | None, typer.Option(metavar="DATE", help="In local time; may include a time of day.")]
_LISTED = ("id", "name", "space", "owner", "classification", "mode", "rows", "last_load", "status")


def list_datasets(
    context: typer.Context,
    words: Annotated[str, typer.Argument(help="Words in the id, name, description, labels or columns.")] = "",
    column: Annotated[str | None, typer.Option(help="A column's whole name or label.")] = None,
    space: str | None = None,
    owner: str | None = None,
    label: str | None = None,
    classification: Literal["bronze", "silver", "gold"] | None = None,
    sensitivity: Literal["internal", "sensitive", "restricted"] | None = None,
    connector: Annotated[str | None, typer.Option(help="Such as dropzone, sftp, sql or query.")] = None,
    connection: str | None = None,
    as_space: Annotated[
        str | None, typer.Option(envvar="DSP_SPACE", metavar="SPACE", help="Only what is visible to this space.")
    ] = None,
    status: Annotated[
        Literal["running", "success", "warning", "stale", "failure", "cancelled"] | None,
        typer.Option(help="Only datasets with this status."),
    ] = None,
    sort: Literal["id", "name", "space", "owner", "rows", "last_load"] = "id",
    descending: Annotated[bool, typer.Option("--desc", help="Greatest first.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the datasets."""
    from dataset_platform.catalog.describe import describe_with_problems
    from dataset_platform.catalog.search import CatalogFilter, search_catalog
    from dataset_platform.catalog.status.finder import ProblemFinder

    project = project_of(context)
    datasets, invalid = project.datasets()
    if not datasets:
        project.validate()
    asked = CatalogFilter(
        words, column, space, owner, label, classification, sensitivity, connector, connection, as_space
    )
    finder = ProblemFinder(project)
    described = (describe_with_problems(dataset, finder) for dataset in search_catalog(datasets, asked))
    found = [facts for facts in described if status in (None, facts["status"])]

    def order(facts: dict[str, Any]) -> Any:
        return facts[sort].casefold() if isinstance(facts[sort], str) else facts[sort]

    found = sorted((f for f in found if f[sort] is not None), key=order, reverse=descending) + [
        facts for facts in found if facts[sort] is None
    ]
    if as_json:
        say_json(found)
    elif found:
        headings = [*(key.replace("_", " ") for key in _LISTED), "problems"]
        say_table(headings, ([*(facts[key] for key in _LISTED), len(facts["problems"]) or None] for facts in found))
    else:
        say("No dataset matches.")
    for facts in found:
        if facts["error"]:
            say(f"{facts['id']}: {facts['error']}", err=True)
    for error in invalid.values():
        say(str(error), err=True)
    raise typer.Exit(2 if invalid else int(any(facts["error"] for facts in found)))


def show(
    context: typer.Context,
    dataset_id: Id,
    rows: Annotated[int, typer.Option(min=0, metavar="N", help="Also show the first N rows.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Show a dataset: its settings, size, columns and latest load."""
    from dataset_platform.catalog.audited_reads import audit_read
    from dataset_platform.catalog.describe import describe_with_problems, first_rows
    from dataset_platform.catalog.status.finder import ProblemFinder
    from dataset_platform.errors import PlatformError
    from dataset_platform.loading.request import user_trigger

    dataset = project_of(context).dataset(dataset_id)
    facts = describe_with_problems(dataset, ProblemFinder(dataset.project))
    if error := facts.pop("error"):
        raise PlatformError(error)
    if rows:
        audit_read("show", [dataset], user_trigger("cli"), "show")
    sample = first_rows(dataset, rows) if rows else []
    if as_json:
        return say_json(facts | {"first_rows": sample, "config": dataset.config.model_dump(mode="json", by_alias=True)})
    columns = facts.pop("columns")
    if facts["problems"]:
        facts["problems"] = f"{len(facts['problems']):,}. See: dsp status {dataset.id}"
    for key, value in facts.items():
        if cell_text(value):
            say(f"{key.replace('_', ' '):15} {cell_text(value)}")
    if columns:
        say()
        say_table(["column", "type", "label", "description"], (list(column.values()) for column in columns))
    if sample:
        say()
        say_table(list(sample[0]), (list(row.values()) for row in sample))
    return None


def history(
    context: typer.Context,
    dataset_id: Id,
    load_id: Annotated[str | None, typer.Argument(metavar="LOAD", help="Show this one load's report.")] = None,
    status: Status = None,
    since: Time = None,
    until: Time = None,
    file: Annotated[str, typer.Option(metavar="TEXT", help="Only loads of a file with this in its name.")] = "",
    by: Annotated[str, typer.Option(metavar="TEXT", help="Only loads started by this user, sensor or kind.")] = "",
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="The totals count all that match.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List a dataset's loads, newest first, with totals by status."""
    from dataset_platform.store.reports.report import Report
    from dataset_platform.store.reports.report_store import ReportStore

    reports = ReportStore(project_of(context).dataset(dataset_id).table_folder).reports()
    if load_id:
        if (report := next((report for report in reports if report.id == load_id), None)) is None:
            raise ConfigError(f'{dataset_id} has no load "{load_id}".')
        return say_json(report.model_dump(mode="json")) if as_json else say_details(report)
    shown: list[Report] = []
    totals = Counter[str]()
    for report in reports:
        if since and report.started_at < since.astimezone():
            break
        if (
            status in (None, report.status)
            and (until is None or report.started_at < until.astimezone())
            and by.casefold() in str(report.started_by).casefold()
            and (not file or any(file.casefold() in each.name.casefold() for each in report.files))
        ):
            totals[report.status] += 1
            shown += [report] * (len(shown) < limit)
    if as_json:
        return say_json({"totals": totals, "loads": [report.model_dump(mode="json") for report in shown]})
    if shown:
        say_table(
            ["load", "started", "by", "what", "status", "read", "inserted", "updated", "deleted", "files"],
            (
                (
                    r.id,
                    r.started_at,
                    r.started_by,
                    r.mode if r.action == "load" else f"push {r.sink}" if r.sink else r.action,
                    r.status,
                    r.rows.read,
                    r.rows.inserted,
                    r.rows.updated,
                    r.rows.deleted,
                    [f.name for f in r.files],
                )
                for r in shown
            ),
        )
    by_status = ", ".join(f"{count:,} {name}" for name, count in totals.most_common())
    return say(f"{counted(totals.total(), 'run')}{': ' if totals else ''}{by_status}.")


def rejects(
    context: typer.Context,
    dataset_id: Id,
    batch: Annotated[int | None, typer.Option(metavar="N", help="Only this batch.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also the rows that are closed.")] = False,
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="0 for no limit.")] = 100,
    as_json: AsJson = False,
) -> None:
    """List the open quarantined rows: each fault with its file, line and reason."""
    from dataset_platform.api import Dataset
    from dataset_platform.catalog.audited_reads import audit_read
    from dataset_platform.loading.request import user_trigger

    dataset = project_of(context).dataset(dataset_id)
    audit_read("show", [dataset], user_trigger("cli"), "rejects")
    faults = Dataset(dataset).rejects(only_live=not everything)
    faults = faults if batch is None else faults.filter(batch=batch)
    total = faults.select("batch").count().collect().item()
    shown = (faults.head(limit) if limit else faults).collect()
    if as_json:
        return say_json({"total": total, "rejects": shown.to_dicts()})
    if total:
        say_table(
            shown.columns[:-1], ([shortened(c) if isinstance(c, str) else c for c in row[:-1]] for row in shown.rows())
        )
    return say(
        f"{counted(total, 'fault')} in quarantine" + (f"; {shown.height:,} shown." if shown.height < total else ".")
    )
