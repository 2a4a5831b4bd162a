"""The command that shows what a load would do."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dataset_platform.cli.options import AsJson, Id, Maps, ModeOption, header_mapping, project_of
from dataset_platform.cli.output import progress, say, say_json, say_table
from dataset_platform.cli.reports import say_checks
from dataset_platform.text import counted, quoted, shortened

if TYPE_CHECKING:
    from dataset_platform.loading.preview import FilePreview, Table

MOST_FILES = 5
MOST_COLUMNS = 12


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
    from dataset_platform.catalog.audited_reads import audit_read
    from dataset_platform.loading import preview as previews
    from dataset_platform.loading.request import LoadRequest, user_trigger

    dataset, trigger = project_of(context).dataset(dataset_id), user_trigger("cli")
    if not files:
        audit_read("show", [dataset], trigger, "preview")
    with progress() as update:
        request = LoadRequest(trigger, files or None, mode=mode, mapped=header_mapping(maps), progress=update)
        result = previews.preview(dataset, request, rows)
    if as_json:
        say_json(result.model_dump(mode="json"))
    else:
        for number, file in enumerate(result.files):
            _say_file(file, in_full=number < MOST_FILES)
        for note in result.notes:
            say(note.message)
        say_checks(result.checks, [error for file in result.files for error in file.errors if error.line])
        if result.is_sample:
            say("Only the start of the source was fetched; later rows may differ. Nothing was written.")
            raise typer.Exit(0 if result.ok else 1)
        verbs = {"insert": result.rows.inserted, "update": result.rows.updated, "skip": result.rows.skipped}
        verbs |= {"reject": result.rows.rejected, "delete": result.rows.deleted}
        if result.rows.blocked:
            verbs["block"] = result.rows.blocked
        effects = ", ".join(f"{verb} {count:,}" for verb, count in verbs.items())
        say(f"A load in mode {result.mode} would end as {result.status}: {effects}. Nothing was written.")
    raise typer.Exit(0 if result.ok else 1)


def _say_file(file: FilePreview, in_full: bool) -> None:
    fate = "would wait for the others" if file.status == "not_loaded" else f"would be {file.status}"
    say(f"{file.name}: {counted(file.size or 0, 'byte')}, {counted(file.rows.read, 'row')} read; {fate}.")
    for table in file.tables[:MOST_FILES] if in_full else ():
        _say_table(table)
    for heading, names in (("Extra", file.extra_columns), ("Missing", file.missing_columns)):
        if names and in_full:
            say(f"{heading} columns: {', '.join(names)}")
    for message in (*file.errors, *file.notes):
        say(message.message)
    say()


def _say_table(table: Table) -> None:
    dialect = "; ".join(f"{key} {_setting(value)}" for key, value in table.dialect.items() if value)
    say(f"{table.member}: {dialect}" if table.member else dialect[:1].upper() + dialect[1:])
    say()
    say_table(
        ["header", "sample", "column", "type"],
        (
            (c.header, shortened(c.sample or ""), c.column or "skipped", c.column and (c.type or "no value yet"))
            for c in table.columns
        ),
    )
    if table.first_rows:
        names = list(table.first_rows[0])[:MOST_COLUMNS]
        say()
        say_table(names, ([shortened(row[name] or "") for name in names] for row in table.first_rows))
    say()


def _setting(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(value)
    return "yes" if value is True else quoted(value) if isinstance(value, str) and len(value) == 1 else str(value)
