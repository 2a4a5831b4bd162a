"""Commands that bring data in."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from dataset_platform.cli.options import AsJson, Id, Maps, ModeOption, Yes, header_mapping, project_of
from dataset_platform.cli.output import confirm, progress, say, say_json
from dataset_platform.cli.reports import say_report
from dataset_platform.errors import counted

Force = Annotated[bool, typer.Option("--force", help="Load files again although they were loaded before.")]
Backup = Annotated[bool, typer.Option("--backup", help="Copy the table before it changes.")]


def load(
    context: typer.Context,
    dataset_id: Id,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...")],
    mode: ModeOption = None,
    maps: Maps = None,
    force: Force = False,
    backup: Backup = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Load files into a dataset. They stay where they are."""
    _run(context, dataset_id, files, mode, header_mapping(maps), force, backup, yes, as_json)


def refresh(
    context: typer.Context,
    dataset_id: Id,
    mode: ModeOption = None,
    full: Annotated[bool, typer.Option("--full", help="Build the table anew from all that the source has.")] = False,
    force: Force = False,
    backup: Backup = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Load what is new at a dataset's source."""
    _run(context, dataset_id, None, mode, {}, force, backup, yes, as_json, full)


def _run(
    context: typer.Context,
    dataset_id: str,
    files: list[Path] | None,
    mode: ModeOption,
    mapped: Mapping[str, str],
    force: bool,
    backup: bool,
    yes: bool,
    as_json: bool,
    full: bool = False,
) -> None:
    dataset = project_of(context).dataset(dataset_id)

    from dataset_platform.loading import run
    from dataset_platform.loading.request import Request, by_user, check_request
    from dataset_platform.sources.files import DROPZONE
    from dataset_platform.store.snapshot import Snapshot

    if mode == "replace" != dataset.config.mode and (rows := Snapshot(dataset.table_folder).row_count):
        confirm(f"--mode replace removes the {counted(rows, 'row')} that {dataset.id} has.", yes=yes)
    trigger = by_user("cli")
    if full:
        check_request(dataset, Request(trigger, full=True))
        places = Snapshot(dataset.table_folder).ledger.live_entries()["place"].fill_null(DROPZONE)
        if given := places.eq(DROPZONE).sum():
            confirm(
                f"--full removes the rows of {counted(int(given), 'file')} that did not come from the source.", yes=yes
            )
    try:
        with progress() as update:
            request = Request(
                trigger, files, mode=mode, mapped=mapped, force=force, full=full, backup=backup, progress=update
            )
            report = run.load(dataset, request)
    except KeyboardInterrupt:
        say(f"Interrupted. A load commits whole or not at all; to see which: dsp history {dataset.id}", err=True)
        raise typer.Exit(1) from None
    if as_json:
        say_json(report.model_dump(mode="json"))
    else:
        say_report(report)
    raise typer.Exit(0 if report.ok else 1)
