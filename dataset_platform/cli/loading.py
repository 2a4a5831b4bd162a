"""Commands that bring data in."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dataset_platform.cli.leaving import Done
from dataset_platform.cli.options import AsJson, Id, Maps, ModeOption, NoTrigger, Yes, header_mapping, project_of
from dataset_platform.cli.output import confirm, progress, say, say_json
from dataset_platform.cli.reports import say_report
from dataset_platform.errors import ConfigError

if TYPE_CHECKING:
    from dataset_platform.config.project import DatasetSpec

Force = Annotated[bool, typer.Option("--force", help="Load what was loaded before, or what shrinks the table.")]
Backup = Annotated[bool, typer.Option("--backup", help="Copy the table before it changes.")]


def load(
    context: typer.Context,
    dataset_id: Id,
    names: Annotated[list[str], typer.Argument(metavar="FILE...")],  # Typer is slow to make many paths
    mode: ModeOption = None,
    maps: Maps = None,
    force: Force = False,
    backup: Backup = False,
    no_trigger: NoTrigger = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Load files into a dataset. They stay where they are."""
    from dataset_platform.sources.files.source_file import start_hashing

    files = list(map(Path, names))
    start_hashing(files[0])
    dataset = project_of(context).dataset(dataset_id)
    if files[0].suffix.lower() in (".xlsx", ".xlsm") and dataset.config.source.format.sheet is None:
        from dataset_platform.readers.first_sheet import start_parsing

        start_parsing(files[0])
    options = {"mode": mode, "force": force, "backup": backup, "triggers": not no_trigger}
    raise Done(_run(dataset, yes, as_json, files=files, mapped=header_mapping(maps), **options))


def refresh(
    context: typer.Context,
    dataset_id: Id,
    mode: ModeOption = None,
    full: Annotated[bool, typer.Option("--full", help="Build the table anew from all that the source has.")] = False,
    force: Force = False,
    backup: Backup = False,
    no_trigger: NoTrigger = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Load what is new at a dataset's source."""
    dataset = project_of(context).dataset(dataset_id)
    options = {"mode": mode, "full": full, "force": force, "backup": backup, "triggers": not no_trigger}
    raise typer.Exit(_run(dataset, yes, as_json, **options))


class _NotConfirmed(BaseException):
    """Like an interruption, it cancels the load: its files stay where they are, and nothing has failed."""

    def __init__(self, answer: Exception) -> None:
        self.answer = answer


def _run(dataset: "DatasetSpec", yes: bool, as_json: bool, **options: Any) -> int:
    from dataset_platform.api.loading import load_and_follow_up
    from dataset_platform.loading.data_loss import data_loss_warning
    from dataset_platform.loading.request import LoadRequest, user_trigger

    request = LoadRequest(user_trigger("cli"), **options)
    if stakes := data_loss_warning(dataset, request):
        confirm(stakes, yes=yes)
    progress_line = ExitStack()

    def confirm_shrink(what_will_happen: str) -> None:
        """Only the load itself knows what it removes, so it waits for the answer."""
        progress_line.close()
        try:
            confirm(what_will_happen, yes=yes)
        except (ConfigError, typer.Abort) as answer:
            raise _NotConfirmed(answer) from None

    try:
        with progress_line:
            update = progress_line.enter_context(progress())
            report = load_and_follow_up(dataset, replace(request, progress=update, confirm_shrink=confirm_shrink))
    except _NotConfirmed as refusal:
        raise refusal.answer from None
    except KeyboardInterrupt:
        say(f"Interrupted. A load commits whole or not at all; to see which: dsp history {dataset.id}", err=True)
        raise typer.Exit(1) from None
    if as_json:
        say_json(report.model_dump(mode="json"))
    else:
        say_report(report)
    return 0 if report.ok else 1
