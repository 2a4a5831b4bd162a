"""Commands that take a table back, or take data out of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from dataset_platform.cli import overwriting
from dataset_platform.cli.options import AsJson, Id, Yes, batch_numbers, project_of
from dataset_platform.cli.output import confirm, progress, say, say_json
from dataset_platform.cli.reports import say_report
from dataset_platform.errors import ConfigError

if TYPE_CHECKING:
    from dataset_platform.config.project import DatasetSpec
    from dataset_platform.lifecycle.change import TableChange
    from dataset_platform.store.reports.report import Report


def run_change(context: typer.Context, dataset_id: str, change: TableChange, *, yes: bool, as_json: bool) -> None:
    report = _carried_out(project_of(context).dataset(dataset_id), change, yes=yes)
    say_json(report.model_dump(mode="json")) if as_json else say_report(report)
    raise typer.Exit(0 if report.ok else 1)


def _carried_out(dataset: DatasetSpec, change: TableChange, *, yes: bool) -> Report:
    from dataset_platform.alerts.after_load import alert_after
    from dataset_platform.lifecycle.change import apply_change, plan_change
    from dataset_platform.loading.request import LoadRequest, user_trigger

    trigger, planned = user_trigger("cli"), None
    if not yes or change.action != "reload":  # its plan is as much work as it is
        with progress() as update:
            planned = plan_change(dataset, LoadRequest(trigger, progress=update), change)
        confirm(planned.text, yes=yes)
    with progress() as update:
        report = apply_change(dataset, LoadRequest(trigger, progress=update), change, None if yes else planned)
    alert_after(dataset)
    return report


def undo(context: typer.Context, dataset_id: Id, yes: Yes = False, as_json: AsJson = False) -> None:
    """Take back the latest change. Repeat it to go further back."""
    from dataset_platform.lifecycle import undo as going_back

    run_change(context, dataset_id, going_back.undo(), yes=yes, as_json=as_json)


def rollback(
    context: typer.Context,
    dataset_id: overwriting.IdOrConnection,
    name: str,
    mode: overwriting.Mode = None,
    keep_changes: overwriting.KeepChanges = False,
    moved: overwriting.Moved = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Make a dataset's table what a backup holds, which can be undone; or write a database's originals back."""
    from dataset_platform.lifecycle import undo as going_back

    if overwriting.is_connection(project := project_of(context), dataset_id, name):
        options = {"mode": mode, "keeps_changes": keep_changes, "has_moved": moved}
        overwriting.roll_back(project, dataset_id, name, yes, as_json, **options)
    if mode or keep_changes or moved:
        raise ConfigError("--mode, --keep-changes and --moved are for the backups of a connection.")
    run_change(context, dataset_id, going_back.rollback(name), yes=yes, as_json=as_json)


def delete_batches(
    context: typer.Context,
    dataset_id: Id,
    batches: Annotated[list[str], typer.Argument(metavar="N...", help="Numbers, or ranges such as 3-7.")],
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete batches. Their files do not load again by themselves."""
    from dataset_platform.lifecycle import undo as going_back

    run_change(context, dataset_id, going_back.delete_batches(batch_numbers(batches)), yes=yes, as_json=as_json)


def reload(
    context: typer.Context,
    dataset_id: Id,
    more: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,
    without: Annotated[list[str] | None, typer.Option(metavar="N...", help="Batches to leave out.")] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Build the table anew from the kept originals, under today's settings."""
    from dataset_platform.lifecycle import replay

    if more and not without:
        raise ConfigError("Batches to leave out go after --without.")
    change = replay.reload(batch_numbers([*(without or ()), *(more or ())]))
    run_change(context, dataset_id, change, yes=yes, as_json=as_json)


def maintain(
    context: typer.Context,
    ids: Annotated[list[str] | None, typer.Argument(metavar="ID...", help="By default all.")] = None,
    as_json: AsJson = False,
) -> None:
    """Finish open erasures, apply retention, compact tables, and delete what undo no longer needs."""
    from dataset_platform.alerts.after_load import alert_after
    from dataset_platform.lifecycle.erasure import commands
    from dataset_platform.loading.request import LoadRequest, user_trigger
    from dataset_platform.masking_in_place.jobs import make_backups_private
    from dataset_platform.store.delta.delta_log import has_table

    project = project_of(context)
    datasets, invalid = ([project.dataset(each) for each in ids], {}) if ids else project.datasets()
    make_backups_private(project)
    reports = []
    for dataset in datasets:
        if has_table(dataset.table_folder):
            with progress() as update:
                reports.append(commands.maintain(dataset, LoadRequest(user_trigger("cli"), progress=update)))
            alert_after(dataset)
    if as_json:
        say_json([report.model_dump(mode="json") for report in reports])
    for report in () if as_json else reports:
        say_report(report)
    for error in invalid.values():
        say(str(error), err=True)
    raise typer.Exit(2 if invalid else int(not all(report.ok for report in reports)))


def drop(context: typer.Context, dataset_id: Id, yes: Yes = False, as_json: AsJson = False) -> None:
    """Delete a dataset's table, history and backups. Its YAML and its dropzone stay."""
    from dataset_platform.lifecycle import drop_rename
    from dataset_platform.lifecycle.erasure.commands import refuse_drop_while_sinks_wait
    from dataset_platform.loading.request import user_trigger

    folder = drop_rename.find_table_folder(project_of(context), dataset_id)
    refuse_drop_while_sinks_wait(folder)
    confirm(drop_rename.describe_drop(folder), yes=yes)
    drop_rename.drop_dataset(folder, user_trigger("cli"))
    say_json({"status": "success", "dropped": folder.name}) if as_json else say(f"Dropped {folder.name}.")


def rename(context: typer.Context, dataset_id: Id, new_id: str, as_json: AsJson = False) -> None:
    """Give a dataset another id. Its YAML file, table, history and dropzone move with it."""
    from dataset_platform.lifecycle import drop_rename
    from dataset_platform.loading.request import user_trigger

    project = project_of(context)
    readers = project.consumers_of(dataset_id)
    places = readers + ["grants.yaml"] * project.grants.mentions(dataset_id)
    drop_rename.rename_dataset(project, dataset_id, new_id, user_trigger("cli"))
    if as_json:
        return say_json({"status": "success", "id": new_id, "readers": readers})
    return say(f"Renamed {dataset_id} to {new_id}." + f" Change the id in {', '.join(places)} too." * bool(places))
