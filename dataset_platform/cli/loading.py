"""The commands under "Loading": preview, load, refresh and verify."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from dataset_platform import api
from dataset_platform.cli.options import AsJson, Id, Yes, dataset_of, project_of
from dataset_platform.cli.output import (
    echo,
    exit_with,
    exit_with_report,
    print_checks,
    print_json,
    print_table,
    terminal_user,
)
from dataset_platform.config.models.modes import ModeName
from dataset_platform.errors import ConfigError
from dataset_platform.text import counted, quoted, short_list, shortened

if TYPE_CHECKING:
    from dataset_platform.api.refreshing import RefreshOutcome
    from dataset_platform.loading.preview import FilePreview, Preview, Table

MAX_FILES_IN_DETAIL = 5
MAX_COLUMNS_SHOWN = 12
MAX_MESSAGES_SHOWN = 5
_INTERRUPTED = "Interrupted. A load commits whole or not at all; to see which: dsp history ID"

ModeOption = Annotated[ModeName | None, typer.Option("--mode", help="For this load, instead of the dataset's own.")]
Maps = Annotated[
    list[str] | None,
    typer.Option("--map", metavar="HEADER=COLUMN", help="Fill a column from a header. HEADER= leaves it out."),
]
Force = Annotated[bool, typer.Option("--force", help="Load what was loaded before, or what shrinks the table.")]
Backup = Annotated[bool, typer.Option("--backup", help="Copy the table before it changes.")]
NoTrigger = Annotated[bool, typer.Option("--no-trigger", help="Start no dataset that is built from this one.")]


def load(
    context: typer.Context,
    dataset_id: Id,
    files: Annotated[list[str], typer.Argument(metavar="FILE...")],  # Typer is slow to make thousands of paths
    mode: ModeOption = None,
    maps: Maps = None,
    force: Force = False,
    backup: Backup = False,
    no_trigger: NoTrigger = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Load files into a dataset. They stay where they are."""
    dataset = dataset_of(context, dataset_id)
    with _explaining_interruption(dataset.id), terminal_user(yes=yes) as caller:
        report = api.loading.load_files(
            dataset,
            caller,
            list(map(Path, files)),
            mode=mode,
            mapping=_parse_mapping(maps),
            force=force,
            backup=backup,
            trigger=not no_trigger,
        )
    exit_with_report(report, as_json=as_json)


def refresh(
    context: typer.Context,
    dataset_ids: Annotated[list[str] | None, typer.Argument(metavar="ID...", help="The datasets.")] = None,
    space: Annotated[str | None, typer.Option(metavar="NAME", help="The datasets of this space.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="All datasets.")] = False,
    parallel: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Pulls at once from each connection. By default 4.")
    ] = None,
    mode: ModeOption = None,
    full: Annotated[bool, typer.Option("--full", help="Rebuild the table from all that the source has.")] = False,
    cursor_from: Annotated[
        str | None, typer.Option("--from", metavar="VALUE", help="Backfill: pull again from this cursor value on.")
    ] = None,
    cursor_to: Annotated[
        str | None, typer.Option("--to", metavar="VALUE", help="Backfill: up to and including this cursor value.")
    ] = None,
    force: Force = False,
    backup: Backup = False,
    no_trigger: NoTrigger = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Load what is new at the sources of datasets. Inputs come before the datasets that are built from them."""
    if [bool(dataset_ids), space is not None, everything].count(True) != 1:
        raise ConfigError("Name the datasets in one way: by their ids, with --space NAME, or with --all.")
    if dataset_ids and len(dataset_ids) == 1:
        dataset = dataset_of(context, dataset_ids[0])
        with _explaining_interruption(dataset.id), terminal_user(yes=yes) as caller:
            report = api.loading.refresh(
                dataset,
                caller,
                mode=mode,
                full=full,
                force=force,
                backup=backup,
                trigger=not no_trigger,
                cursor_from=cursor_from,
                cursor_to=cursor_to,
            )
        exit_with_report(report, as_json=as_json)
    if mode:
        raise ConfigError("--mode goes with one dataset.")
    if cursor_from is not None or cursor_to is not None:
        raise ConfigError("--from and --to go with one dataset.")

    project = project_of(context)
    ids = api.refreshing.select_ids(project, dataset_ids or (), space)
    outcomes = {name: api.refreshing.RefreshOutcome(name, "cancelled", message=_INTERRUPTED) for name in ids}
    with suppress(KeyboardInterrupt), terminal_user(yes=yes) as caller:
        api.refreshing.refresh_many(
            project,
            caller,
            ids,
            parallel=parallel,
            full=full,
            force=force,
            backup=backup,
            trigger=not no_trigger,
            on_outcome=lambda outcome: outcomes.update({outcome.dataset: outcome}),
        )
    _exit_with_outcomes(list(outcomes.values()), as_json=as_json)


def _exit_with_outcomes(outcomes: list[RefreshOutcome], *, as_json: bool) -> NoReturn:
    is_ok = all(outcome.ok for outcome in outcomes)
    if as_json:
        datasets = [
            {
                "dataset": outcome.dataset,
                "status": outcome.status,
                "ok": outcome.ok,
                "message": outcome.message,
                "report": outcome.report.model_dump(mode="json") if outcome.report else None,
            }
            for outcome in outcomes
        ]
        print_json({"status": "success" if is_ok else "failure", "datasets": datasets})
    else:
        _print_outcomes(outcomes)
    if any(outcome.status == "invalid" for outcome in outcomes):
        raise typer.Exit(2)
    exit_with(ok=is_ok)


def _print_outcomes(outcomes: list[RefreshOutcome]) -> None:
    """A line for each dataset, then each message once with the datasets that have it, then the totals."""
    rows = []
    datasets_by_message = defaultdict(list)
    for outcome in outcomes:
        report = outcome.report
        counts: tuple[int | None, ...] = (None,) * 4
        if report and report.table_rows is not None:
            counts = (report.rows.inserted, report.rows.updated, report.rows.deleted, report.table_rows)
        rows.append((outcome.dataset, outcome.status, *counts))
        for message in dict.fromkeys(_messages_of(outcome)):
            datasets_by_message[message].append(outcome.dataset)
    if rows:
        print_table(["dataset", "status", "inserted", "updated", "deleted", "rows"], rows)
    for message, ids in datasets_by_message.items():
        echo(f"{short_list(ids)}: {message}")
    statuses = Counter(outcome.status for outcome in outcomes)
    totals = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    echo(f"{counted(len(outcomes), 'dataset')}: {totals}." if outcomes else "There is no dataset.")


def _messages_of(outcome: RefreshOutcome) -> list[str]:
    report = outcome.report
    if report is None:
        return [outcome.message or outcome.status]
    failed_checks = [result.message for result in report.checks if not result.passed]
    messages = [message.message for message in (*report.all_errors(), *failed_checks, *report.all_notes())]
    if len(messages) > MAX_MESSAGES_SHOWN:
        messages[MAX_MESSAGES_SHOWN:] = [f"For more, see: dsp history {report.dataset} {report.id}"]
    if report.rows.rejected and report.status != "failure":
        messages.append(f"{counted(report.rows.rejected, 'row')} quarantined: see dsp rejects {report.dataset}.")
    return messages


def preview(
    context: typer.Context,
    dataset_id: Id,
    files: Annotated[list[Path] | None, typer.Argument(metavar="FILE...", help="By default the source.")] = None,
    mode: ModeOption = None,
    maps: Maps = None,
    rows: Annotated[int, typer.Option(min=0, metavar="N", help="How many rows to show.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Show how files or the source's first rows would be read, and what loading them would do. Changes nothing."""
    dataset = dataset_of(context, dataset_id)
    with terminal_user() as caller:
        result = api.previews.preview(
            dataset, caller, files or (), mode=mode, mapping=_parse_mapping(maps), first_rows=rows, audit_as="preview"
        )
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        _print_preview(result)
    exit_with(ok=result.ok)


def verify(context: typer.Context, dataset_id: Id, as_json: AsJson = False) -> None:
    """Compare all values of a pulled table with its source. Changes nothing, and exits with 1 if they differ."""
    dataset = dataset_of(context, dataset_id)
    with terminal_user() as caller:
        result = api.previews.verify(dataset, caller, audit_as="verify")
    if as_json:
        print_json(result.model_dump(mode="json"))
    elif result.ok:
        echo(f"{dataset.id} equals its source: {counted(result.source_rows, 'row')} compared.")
    else:
        kinds = {"missing": result.missing, "changed": result.changed, "deleted at the source": result.deleted}
        lines = [
            (kind, rows.count, ", ".join("/".join(key.values()) for key in rows.keys))
            for kind, rows in kinds.items()
            if rows.count
        ]
        if any(keys for _, _, keys in lines):
            print_table(["difference", "rows", f"first keys ({'/'.join(dataset.config.key)})"], lines)
        else:
            print_table(["difference", "rows"], [line[:2] for line in lines])
        advice = f"To repair it: dsp refresh {dataset.id} --force"
        if dataset.config.load_mode.only_inserts:
            advice = f"To fetch missed rows: dsp refresh {dataset.id} --force. To start over, use --full."
        echo(f"{dataset.id} differs from its source. {advice}")
    exit_with(ok=result.ok)


def _parse_mapping(pairs: list[str] | None) -> dict[str, str]:
    mapping = api.loading.parse_mapping(pairs or [])
    if mapping is None:
        raise ConfigError('--map takes HEADER=COLUMN, as in --map "Client No=customer_id".')
    return mapping


@contextmanager
def _explaining_interruption(dataset_id: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        echo(f"Interrupted. A load commits whole or not at all; to see which: dsp history {dataset_id}", err=True)
        raise typer.Exit(1) from None


def _print_preview(result: Preview) -> None:
    for index, file in enumerate(result.files):
        _print_file(file, in_detail=index < MAX_FILES_IN_DETAIL)
    for note in result.notes:
        echo(note.message)
    print_checks(result.checks, already_printed=[error for file in result.files for error in file.errors])
    if result.is_sample:
        echo("Only the start of the source was fetched; later rows may differ. Nothing was written.")
        return
    rows = result.rows
    counts = {
        "insert": rows.inserted,
        "update": rows.updated,
        "skip": rows.skipped,
        "reject": rows.rejected,
        "delete": rows.deleted,
    }
    if rows.blocked:
        counts["block"] = rows.blocked
    effects = ", ".join(f"{verb} {count:,}" for verb, count in counts.items())
    echo(f"A load in mode {result.mode} would end as {result.status}: {effects}. Nothing was written.")


def _print_file(file: FilePreview, *, in_detail: bool) -> None:
    outcome = "would wait for the others" if file.status == "not_loaded" else f"would be {file.status}"
    echo(f"{file.name}: {counted(file.size or 0, 'byte')}, {counted(file.rows.read, 'row')} read; {outcome}.")
    if in_detail:
        for table in file.tables[:MAX_FILES_IN_DETAIL]:
            _print_table_preview(table)
        widened = [str(change) for change in file.schema_changes if change.kind == "widened"]
        for heading, names in (("Extra", file.extra_columns), ("Missing", file.missing_columns), ("Widened", widened)):
            if names:
                echo(f"{heading} columns: {', '.join(names)}")
    for message in (*file.errors, *file.notes):
        echo(message.message)
    echo()


def _print_table_preview(table: Table) -> None:
    """The detected dialect, how the headers map to columns, and the first rows."""
    dialect = "; ".join(f"{key} {_dialect_value(value)}" for key, value in table.dialect.items() if value)
    echo(f"{table.member}: {dialect}" if table.member else dialect[:1].upper() + dialect[1:])
    echo()
    mapping = []
    for column in table.columns:
        type_name = (column.type or "no value yet") if column.column else None
        mapping.append((column.header, shortened(column.sample or ""), column.column or "skipped", type_name))
    print_table(["header", "sample", "column", "type"], mapping)
    if table.first_rows:
        names = list(table.first_rows[0])[:MAX_COLUMNS_SHOWN]
        echo()
        print_table(names, ([shortened(row[name] or "") for name in names] for row in table.first_rows))
    echo()


def _dialect_value(value: Any) -> str:
    if value is True:
        return "yes"
    if isinstance(value, list):
        return ", ".join(value)
    is_one_character = isinstance(value, str) and len(value) == 1
    return quoted(value) if is_one_character else str(value)
