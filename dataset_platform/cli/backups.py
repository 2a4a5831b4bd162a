"""`dsp backup`."""

from dataclasses import asdict, astuple
from datetime import UTC, datetime
from typing import Annotated, Literal

import typer

from dataset_platform.cli import overwriting
from dataset_platform.cli.changing import run_change
from dataset_platform.cli.options import AsJson, Id, Yes, project_of
from dataset_platform.cli.output import say, say_json, say_table
from dataset_platform.errors import ConfigError

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="The backups of a dataset, or of a connection.")
_WHEN = "A time from now such as 30d, or never, or default: after the dataset's keep.age."


@app.command()
def create(
    context: typer.Context,
    dataset_id: Id,
    name: str,
    expires: Annotated[str, typer.Option(metavar="WHEN", help=_WHEN)] = "default",
    as_json: AsJson = False,
) -> None:
    """Copy the table as it is now."""
    from dataset_platform.lifecycle.backups import create_backup

    run_change(context, dataset_id, create_backup(name, _expiry(expires)), yes=True, as_json=as_json)


@app.command("list")
def list_all(context: typer.Context, dataset_id: overwriting.IdOrConnection, as_json: AsJson = False) -> None:
    """List the backups, oldest first."""
    from dataset_platform.lifecycle.backups import list_backups

    is_connection = overwriting.is_connection(project := project_of(context), dataset_id)
    originals = overwriting.backups_of(project, dataset_id) if is_connection else []
    backups = [] if is_connection and dataset_id not in project.ids else list_backups(project.dataset(dataset_id))
    if as_json:
        say_json([*map(asdict, backups), *originals])
        return
    if backups:
        say_table(["name", "made", "by", "rows", "bytes", "schema is current", "expires"], map(astuple, backups))
    if originals:
        overwriting.say_backups(originals)
    elif not backups:
        say(f"{dataset_id} has no backups.")


@app.command()
def rename(context: typer.Context, dataset_id: Id, name: str, new_name: str, as_json: AsJson = False) -> None:
    """Give a backup another name."""
    from dataset_platform.lifecycle.backups import rename_backup

    run_change(context, dataset_id, rename_backup(name, new_name), yes=True, as_json=as_json)


@app.command()
def copy(context: typer.Context, dataset_id: Id, name: str, new_name: str, as_json: AsJson = False) -> None:
    """Copy a backup under another name."""
    from dataset_platform.lifecycle.backups import copy_backup

    run_change(context, dataset_id, copy_backup(name, new_name), yes=True, as_json=as_json)


@app.command()
def delete(
    context: typer.Context, dataset_id: overwriting.IdOrConnection, name: str, yes: Yes = False, as_json: AsJson = False
) -> None:
    """Delete a backup for good."""
    from dataset_platform.lifecycle.backups import delete_backup

    if overwriting.is_connection(project := project_of(context), dataset_id, name):
        overwriting.delete_backup(project, dataset_id, name, yes, as_json)
    run_change(context, dataset_id, delete_backup(name), yes=yes, as_json=as_json)


@app.command()
def expire(
    context: typer.Context,
    dataset_id: Id,
    name: str,
    when: Annotated[str, typer.Argument(help=_WHEN)],
    as_json: AsJson = False,
) -> None:
    """Set when `dsp maintain` deletes a backup."""
    from dataset_platform.lifecycle.backups import set_backup_expiry

    run_change(context, dataset_id, set_backup_expiry(name, _expiry(when)), yes=True, as_json=as_json)


def _expiry(when: str) -> datetime | Literal["never"] | None:
    from dataset_platform.config.models.fields import parse_duration

    if when in ("default", "never"):
        return "never" if when == "never" else None
    try:
        return datetime.now(UTC) + parse_duration(when)
    except ValueError:
        raise ConfigError(f'"{when}" is none of these: {_WHEN}') from None
