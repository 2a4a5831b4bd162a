"""`dsp mask`, and what `dsp rollback` and `dsp backup` do for a connection."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from dataset_platform.cli.options import AsJson, Yes, project_of
from dataset_platform.cli.output import confirm, progress, say, say_json, say_table

if TYPE_CHECKING:
    from dataset_platform.config.project import ProjectConfig
    from dataset_platform.masking_in_place.reports import MaskingReport

IdOrConnection = Annotated[str, typer.Argument(metavar="ID", help="A dataset, or a connection masked in place.")]
Mode = Annotated[
    Literal["update", "merge"] | None,
    typer.Option("--mode", help="For a connection. With merge, saved rows that were deleted meanwhile come back."),
]
Moved = Annotated[bool, typer.Option("--moved", help="The connection's new address leads to the same database.")]
KeepChanges = Annotated[
    bool, typer.Option("--keep-changes", help="For a connection: leave values that were changed after masking.")
]


def mask(
    context: typer.Context,
    connection: Annotated[str, typer.Argument(help="A database with allow_overwrite.")],
    rule: Annotated[str, typer.Argument(help="A masking rule of platform.yaml.")],
    tables: Annotated[list[str] | None, typer.Argument(help="By default those that the rule lists.")] = None,
    mode: Mode = None,
    no_backup: Annotated[bool, typer.Option("--no-backup", help="Lose the originals for good.")] = False,
    new: Annotated[bool, typer.Option("--new", help="Give up an unfinished job instead of going on.")] = False,
    moved: Moved = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Overwrite a database's tables with their masked values, or go on with a job that was cut short."""
    from dataset_platform.loading.request import user_trigger
    from dataset_platform.masking_in_place import planning, run

    request = planning.MaskRequest(connection, rule, user_trigger("cli"), tables or (), mode, not no_backup, new, moved)
    with _dialogue(yes, as_json) as (ask, update):
        outcome = run.mask(project_of(context), request, ask, update)
    _report(outcome, as_json)


def is_connection(project: ProjectConfig, name: str, backup: str | None = None) -> bool:
    """A dataset may have a connection's name. Then the backup tells which is meant."""
    if name not in project.platform.connections:
        return False
    from dataset_platform.masking_in_place.jobs import MaskingJobStore

    is_dataset = name.lower() in map(str.lower, project.ids)
    return not is_dataset or any(backup in (job.name, None) for job in MaskingJobStore(project, name).backups())


def roll_back(project: ProjectConfig, connection: str, name: str, yes: bool, as_json: bool, **options: Any) -> None:
    from dataset_platform.loading.request import user_trigger
    from dataset_platform.masking_in_place import rollback, run

    request = rollback.RollbackRequest(connection, name, user_trigger("cli"), **options)
    with _dialogue(yes, as_json) as (ask, update):
        outcome = run.roll_back(project, request, ask, update)
    _report(outcome, as_json)


def delete_backup(project: ProjectConfig, connection: str, name: str, yes: bool, as_json: bool) -> None:
    from dataset_platform.loading.request import user_trigger
    from dataset_platform.masking_in_place import run

    _report(
        run.delete_backup(project, connection, name, user_trigger("cli"), lambda text: confirm(text, yes=yes)), as_json
    )


def backups_of(project: ProjectConfig, connection: str) -> list[dict[str, Any]]:
    from dataset_platform.masking_in_place.jobs import MaskingJobStore

    jobs = MaskingJobStore(project, connection)
    return [
        {"name": job.name, "created_at": job.created_at, "author": str(job.started_by), "state": job.state}
        | {
            "tables": [target.shown for target in job.targets],
            "rows": job.rows or None,
            "bytes": jobs.backup_bytes(job),
        }
        | {"sensitivity": "restricted"}
        for job in jobs.backups()
    ]


def say_backups(backups: list[dict[str, Any]]) -> None:
    headings = ["name", "made", "by", "state", "tables", "rows", "bytes", "sensitivity"]
    say_table(headings, (list(backup.values()) for backup in backups))


@contextmanager
def _dialogue(yes: bool, as_json: bool) -> Iterator[tuple[Callable[[str], None], Callable[[str], None]]]:
    """The line of progress appears only after the question."""
    updates: list[Callable[[str], None]] = []
    with ExitStack() as stack:

        def ask(text: str) -> None:
            if yes and not as_json:
                say(text)
            confirm(text, yes=yes)
            updates.append(stack.enter_context(progress()))

        yield ask, lambda text: updates[0](text)


def _report(run: MaskingReport, as_json: bool) -> None:
    if as_json:
        say_json(run.model_dump(mode="json"))
    else:
        say(run.summary)
        for error in run.errors:
            say(f"{error} Mend that, and run the command again to go on.", err=True)
    raise typer.Exit(0 if run.status == "success" else 1)
