"""The commands under "Inspecting": they show datasets, their rows, their problems and their history."""

from __future__ import annotations

import base64
import json
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from dataset_platform import api
from dataset_platform.cli import maintenance
from dataset_platform.cli.options import (
    AsJson,
    Id,
    Limit,
    LocalTime,
    command_group,
    dataset_of,
    parse_batch_numbers,
    project_of,
)
from dataset_platform.cli.output import (
    cell_text,
    echo,
    exit_with,
    print_json,
    print_report,
    print_table,
    print_total,
    terminal_user,
)
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.text import counted, shortened

if TYPE_CHECKING:
    import polars as pl

    from dataset_platform.catalog.profile import ColumnProfile
    from dataset_platform.catalog.status.problem import Problem
    from dataset_platform.config.project import DatasetSpec
    from dataset_platform.store.reports.report import Report

MAX_PROBLEMS_SHOWN = 20
"""Of each kind in one dataset. JSON has them all."""
DEFAULT_QUERY_LIMIT = 100
_BARS = "·▁▂▃▄▅▆▇█"
_LIST_COLUMNS = ("id", "name", "space", "owner", "classification", "mode", "rows", "last_load", "status")

batches_group = command_group("A dataset's batches.")


def status(
    context: typer.Context,
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID...", help="By default the whole project.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show every open problem, with its next step. Exits with 1 if there is one."""
    with terminal_user() as caller:
        caller.progress("Looking for problems")
        project = project_of(context)
        problems = api.status.project_problems(project, ids)
        slots = api.status.replication_slots(project, ids)
    if as_json:
        result = {"ok": not problems, "problems": [problem.to_dict() for problem in problems]}
        print_json(result | {"slots": [asdict(slot) for slot in slots]} if slots else result)
    else:
        for slot in slots:
            echo(slot.message)
        _print_problems(problems)
    exit_with(ok=not problems)


def _print_problems(problems: list[Problem]) -> None:
    counts = Counter[tuple[str | None, str]]()
    hidden = 0
    for problem in problems:
        counts[problem.dataset, problem.kind] += 1
        if counts[problem.dataset, problem.kind] > MAX_PROBLEMS_SHOWN:
            hidden += 1
            continue
        since = f", since {cell_text(problem.since)}" if problem.since else ""
        echo(f"{problem.dataset or 'The project'}: {api.status.title(problem)}{since}")
        for line in problem.message.splitlines():
            echo(f"  {line}")
        echo(f"  Next: {problem.next_step}")
        echo()
    if hidden:
        echo(f"{counted(len(problems), 'open problem')}. {hidden:,} of them are shown only with --json.")
    else:
        echo(f"{counted(len(problems), 'open problem')}." if problems else "No open problems.")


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
    from dataset_platform.catalog.search import CatalogFilter, sorted_entries

    project = project_of(context)
    datasets, invalid = project.datasets()
    if not datasets:
        project.validate()
    filters = CatalogFilter(
        words, column, space, owner, label, classification, sensitivity, connector, connection, as_space
    )
    entries = [entry for entry in api.reading.search(project, datasets, filters) if status in (None, entry["status"])]
    entries = sorted_entries(entries, sort, descending=descending)
    if as_json:
        print_json(entries)
    elif entries:
        headings = [*(key.replace("_", " ") for key in _LIST_COLUMNS), "problems"]
        rows = ([*(entry[key] for key in _LIST_COLUMNS), len(entry["problems"]) or None] for entry in entries)
        print_table(headings, rows)
    else:
        echo("No dataset matches.")
    unreadable = [entry for entry in entries if entry["error"]]
    for entry in unreadable:
        echo(f"{entry['id']}: {entry['error']}", err=True)
    exit_with(ok=not unreadable, invalid=invalid)


def show(
    context: typer.Context,
    dataset_id: Id,
    rows: Annotated[int, typer.Option(min=0, metavar="N", help="Also show the first N rows.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Show a dataset: its settings, size, columns and latest load."""
    dataset = dataset_of(context, dataset_id)
    entry = api.reading.describe(dataset)
    if error := entry.pop("error"):
        raise PlatformError(error)
    first_rows = []
    if rows:
        first_rows = _as_text(api.reading.first_rows(dataset, api.Caller.user("cli"), rows, audit_as="show"))
    if as_json:
        print_json(entry | {"first_rows": first_rows, "config": dataset.config.model_dump(mode="json", by_alias=True)})
        return
    columns = entry.pop("columns")
    if entry["problems"]:
        entry["problems"] = f"{len(entry['problems']):,}. See: dsp status {dataset.id}"
    for key, value in entry.items():
        if cell_text(value):
            echo(f"{key.replace('_', ' '):15} {cell_text(value)}")
    if columns:
        echo()
        print_table(["column", "type", "label", "description"], (list(column.values()) for column in columns))
    if first_rows:
        echo()
        print_table(list(first_rows[0]), (list(row.values()) for row in first_rows))


def profile(context: typer.Context, dataset_id: Id, as_json: AsJson = False) -> None:
    """Show each column's nulls, distinct values, range and distribution."""
    dataset = dataset_of(context, dataset_id)
    with terminal_user() as caller:
        result = api.reading.profile(dataset, caller, audit_as="profile")
    if as_json:
        print_json(result.model_dump())
        return
    if result.columns:
        headings = ["column", "type", "nulls", "distinct", "minimum", "maximum", "distribution"]
        print_table(headings, map(_profile_row, result.columns))
    echo(f"{counted(result.rows, 'row')}." if result.version >= 0 else f"{dataset.id} has no table yet.")


def _profile_row(column: ColumnProfile) -> tuple[Any, ...]:
    if len(column.top_values) < column.distinct and column.histogram:
        tallest = max(bar.count for bar in column.histogram)
        distribution = "".join(_BARS[math.ceil(bar.count / tallest * (len(_BARS) - 1))] for bar in column.histogram)
    else:
        distribution = ", ".join(f"{shortened(top.value)} ({top.count:,})" for top in column.top_values[:3])
    bounds = (value and shortened(value) for value in (column.minimum, column.maximum))
    distinct = f"{column.distinct:,}" if column.is_distinct_exact else f"about {column.distinct:,}"
    return column.name, column.type, column.nulls, distinct, *bounds, distribution


def diff(
    context: typer.Context,
    dataset_id: Id,
    against: Annotated[
        str | None, typer.Option(metavar="ENV", help="Compare with this environment. By default with production.")
    ] = None,
    backup: Annotated[str | None, typer.Option(metavar="NAME", help="Compare with this backup.")] = None,
    as_of: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Compare with the table as this batch left it.")
    ] = None,
    key: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Match rows by this instead of load.key. Repeatable.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Do not compare this column. Repeatable.")
    ] = None,
    rows: Annotated[int, typer.Option(min=0, metavar="N", help="Also show N rows of each kind of change.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Compare a table with another environment, a backup or an earlier batch."""
    dataset = dataset_of(context, dataset_id)
    with terminal_user() as caller:
        result = api.reading.diff(
            dataset, caller, against=against, backup=backup, as_of=as_of, key=key, ignore=ignore or (), rows=rows
        )
    if as_json:
        print_json(result.model_dump())
        return
    echo(f"{dataset.id}, compared with {result.compared_with}:")
    for line in [*result.lines(), *result.notes]:
        echo(f"  {line}")
    if result.examples:
        echo()
        print_table(["row", "values"], ([example.change, str(example)] for example in result.examples))
    if result.hidden_columns:
        echo(f"Personal columns are not shown: {', '.join(result.hidden_columns)}.")


def _as_text(frame: pl.LazyFrame) -> list[dict[str, str | None]]:
    from dataset_platform.catalog.describe import as_text_rows

    return as_text_rows(frame)


def query(
    context: typer.Context,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT in DuckDB's SQL. Its tables are datasets.")],
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most rows to show. By default 100; with --json, all.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run SQL over datasets. It can read nothing else, and changes nothing."""
    from dataset_platform.conform.row_errors import values_as_text

    if limit is None and not as_json:
        limit = DEFAULT_QUERY_LIMIT
    with terminal_user() as caller, api.reading.query(project_of(context), caller, sql) as blocks:
        caller.progress("Querying")
        rows = _read_beyond(blocks, limit)
    shown = rows if limit is None else rows.head(limit)
    if as_json:
        shown = shown.with_columns(values_as_text(values) for values in shown if values.dtype.is_temporal())
        print("[" + ",\n ".join(json.dumps(_json_value(row)) for row in shown.iter_rows(named=True)) + "]")
    else:
        print_table(shown.columns, zip(*map(values_as_text, shown), strict=True))
    if shown.height < rows.height:
        echo(f"There are more rows than these {limit:,}. Use --limit.", err=True)


def _read_beyond(blocks: Iterator[pl.DataFrame], limit: int | None) -> pl.DataFrame:
    """Reads blocks until there are more rows than the limit, which shows that the result goes on."""
    rows = next(blocks)
    while limit is None or rows.height <= limit:
        block = next(blocks, None)
        if block is None:
            break
        rows = rows.vstack(block)
    return rows


def _json_value(value: Any) -> Any:
    """Decimals become text, so that no reader rounds them. So do NaN and infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {str(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_json_value, value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    is_json = value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_json else str(value)


def history(
    context: typer.Context,
    dataset_id: Id,
    load_id: Annotated[str | None, typer.Argument(metavar="LOAD", help="Show this one load's report.")] = None,
    status: Annotated[
        Literal["running", "success", "warning", "failure", "cancelled"] | None,
        typer.Option(help="Only loads with this status."),
    ] = None,
    since: LocalTime = None,
    until: LocalTime = None,
    file: Annotated[str, typer.Option(metavar="TEXT", help="Only loads of a file with this in its name.")] = "",
    by: Annotated[str, typer.Option(metavar="TEXT", help="Only loads started by this user, sensor or kind.")] = "",
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="The totals count all that match.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List a dataset's loads, newest first, with totals by status."""
    dataset = dataset_of(context, dataset_id)
    if load_id:
        _show_report(dataset, load_id, as_json=as_json)
        return
    shown: list[Report] = []
    totals = Counter[str]()
    for report in api.reading.history(dataset, status=status, since=since, until=until, file=file, by=by):
        totals[report.status] += 1
        if len(shown) < limit:
            shown.append(report)
    if as_json:
        print_json({"totals": totals, "loads": [report.model_dump(mode="json") for report in shown]})
        return
    if shown:
        headings = ["load", "started", "by", "what", "status", "read", "inserted", "updated", "deleted", "files"]
        print_table(headings, map(_history_row, shown))
    by_status = ", ".join(f"{count:,} {name}" for name, count in totals.most_common())
    echo(f"{counted(totals.total(), 'run')}: {by_status}." if totals else "0 runs.")


def _history_row(report: Report) -> tuple[Any, ...]:
    what: str = report.action
    if report.action == "load":
        what = report.mode
    elif report.sink:
        what = f"push {report.sink}"
    counts = (report.rows.read, report.rows.inserted, report.rows.updated, report.rows.deleted)
    file_names = [file.name for file in report.files]
    return report.id, report.started_at, report.started_by, what, report.status, *counts, file_names


def _show_report(dataset: DatasetSpec, load_id: str, *, as_json: bool) -> None:
    report = api.reading.report(dataset, load_id)
    if report is None:
        raise ConfigError(f'{dataset.id} has no load "{load_id}".')
    if as_json:
        print_json(report.model_dump(mode="json"))
        return
    times = f"{cell_text(report.started_at)} to {cell_text(report.finished_at) or '…'}"
    echo(f"Load {report.id}, mode {report.mode}, by {report.started_by}, {times}")
    if report.steps:
        print_table(["step", "rows", "columns"], [(step.name, step.rows, step.columns) for step in report.steps])
    print_report(report)


@batches_group.command("list")
def list_batches(context: typer.Context, dataset_id: Id, as_json: AsJson = False) -> None:
    """List the batches in a dataset's table."""
    batches = api.reading.batches(dataset_of(context, dataset_id))
    if as_json:
        print_json(list(map(asdict, batches)))
    elif batches:
        rows = ((batch.number, batch.loaded_at, batch.mode, batch.rows, batch.origin, batch.files) for batch in batches)
        print_table(["batch", "loaded", "mode", "rows written", "origin", "files"], rows)
    else:
        echo(f"{dataset_id} has no batches.")


@batches_group.command("show")
def show_batches(
    context: typer.Context,
    dataset_id: Id,
    batches: Annotated[list[str] | None, typer.Argument(metavar="N...", help="Numbers, or ranges such as 3-7.")] = None,
    latest: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the latest N batches.")] = None,
    as_of: Annotated[int | None, typer.Option(min=1, metavar="N", help="The table as this batch left it.")] = None,
    sample: Annotated[int | None, typer.Option(min=1, metavar="N", help="N rows chosen at random.")] = None,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """Show the rows of some batches."""
    frame = api.reading.scan(
        dataset_of(context, dataset_id),
        api.Caller.user("cli"),
        batches=parse_batch_numbers(batches) if batches else None,
        latest=latest,
        as_of=as_of,
        sample=sample,
        audit_as="batches show",
    )
    total = frame.select("_batch").count().collect().item()
    rows = _as_text(frame.head(limit) if limit and not sample else frame)
    if as_json:
        print_json({"total": total, "rows": rows})
        return
    if rows:
        print_table(list(rows[0]), ([shortened(value or "") for value in row.values()] for row in rows))
    print_total(counted(total, "row"), len(rows), is_cut=len(rows) < total)


batches_group.command("delete")(maintenance.delete_batches)


def rejects(
    context: typer.Context,
    dataset_id: Id,
    batch: Annotated[int | None, typer.Option(metavar="N", help="Only this batch.")] = None,
    include_closed: Annotated[bool, typer.Option("--all", help="Also the rows that are closed.")] = False,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List the open quarantined rows: each fault with its file, line and reason."""
    faults = api.reading.quarantined_rows(
        dataset_of(context, dataset_id), api.Caller.user("cli"), include_closed=include_closed, audit_as="rejects"
    )
    if batch is not None:
        faults = faults.filter(batch=batch)
    total = faults.select("batch").count().collect().item()
    shown = (faults.head(limit) if limit else faults).collect()
    if as_json:
        print_json({"total": total, "rejects": shown.to_dicts()})
        return
    if total:
        narrow = shown.select(shown.columns[:-1])  # the last column holds the whole row, which only JSON shows
        rows = ([shortened(cell) if isinstance(cell, str) else cell for cell in row] for row in narrow.rows())
        print_table(narrow.columns, rows)
    print_total(f"{counted(total, 'fault')} in quarantine", shown.height, is_cut=shown.height < total)


def check(
    context: typer.Context,
    dataset_id: Id,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Only this check.")] = None,
    history: Annotated[bool, typer.Option("--history", help="Run nothing: list the results so far.")] = False,
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="Of each check, the latest; 0 for all.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Run the checks on the stored table. Exits with 1 if one of severity error fails."""
    dataset = dataset_of(context, dataset_id)
    if history:
        _print_check_history(api.status.check_results(dataset, name), limit, as_json=as_json)
        return
    with terminal_user() as caller:
        report = api.status.check(dataset, caller, None if name is None else [name])
    if as_json:
        print_json(report.model_dump(mode="json"))
        exit_with(ok=report.ok)
    if report.checks:
        rows = (
            (check.name, _verdict(check.passed, check.severity), _measurement(check.measured), check.message.message)
            for check in report.checks
        )
        print_table(["check", "result", "measured", "message"], rows)
    for message in (*report.errors, *report.notes):
        echo(message.message)
    echo(f"{dataset.id}: {report.status}.")
    exit_with(ok=report.ok)


def _print_check_history(results: pl.DataFrame, limit: int, *, as_json: bool) -> None:
    latest = results.group_by("name").tail(limit).select(results.columns) if limit else results
    shown = latest.sort("name", "checked_at").to_dicts()
    if as_json:
        print_json({"total": results.height, "results": shown})
        return
    rows = []
    for result in shown:
        verdict = _verdict(result["passed"], result["severity"])
        measured = _measurement(result["measured"])
        rows.append((result["name"], result["checked_at"], verdict, measured, result["action"], result["load_id"]))
    if rows:
        print_table(["check", "checked", "result", "measured", "by", "load"], rows)
    print_total(counted(results.height, "result"), len(rows), is_cut=len(rows) < results.height)


def _verdict(passed: bool, severity: str) -> str:
    if passed:
        return "passed"
    return "failed" if severity == "error" else "warned"


def _measurement(measured: float | None) -> int | str | None:
    if measured is None:
        return None
    return int(measured) if measured.is_integer() else f"{measured:,.1f}"


def audit(
    context: typer.Context,
    dataset_id: Annotated[str | None, typer.Argument(metavar="ID", help="It need not exist any more.")] = None,
    actions: Annotated[
        list[str] | None, typer.Option("--action", metavar="NAME", help="Such as undo or export. May be repeated.")
    ] = None,
    by: Annotated[str, typer.Option(metavar="TEXT", help="Part of the name of a user, key, link or route.")] = "",
    outcome: Literal["done", "failed", "unconfirmed"] | None = None,
    since: LocalTime = None,
    until: LocalTime = None,
    limit: Limit = 100,
    as_json: AsJson = False,
) -> None:
    """List who undid, deleted, overwrote, exported, shared or read what, newest first."""
    events = api.reading.audit_trail(
        project_of(context),
        dataset_id=dataset_id,
        actions=actions or (),
        by=by,
        outcome=outcome,
        since=since,
        until=until,
    )
    shown = list(islice(events, limit or None))
    if as_json:
        print_json([event.model_dump(mode="json") for event in shown])
    elif shown:
        rows = []
        for event in shown:
            details = "; ".join(f"{key}: {cell_text(value)}" for key, value in event.details.items())
            rows.append((event.at, f"{event.via} {event.by}", event.action, event.datasets, event.outcome, details))
        print_table(["time", "by", "action", "dataset", "outcome", "details"], rows)
    else:
        echo("No event matches.")
    if next(events, None):
        echo(f"There are more events than these {limit:,}. Use --limit.", err=True)
