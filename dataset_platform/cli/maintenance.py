"""The commands under "Undo and maintenance": they take a table back, or take data out of it."""

from __future__ import annotations

from dataclasses import asdict, astuple
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dataset_platform import api
from dataset_platform.cli.options import (
    AsJson,
    Id,
    Ids,
    MaskingMode,
    Moved,
    Yes,
    command_group,
    dataset_of,
    named_or_all,
    parse_batch_numbers,
    project_of,
)
from dataset_platform.cli.output import (
    echo,
    exit_with,
    exit_with_masking_report,
    exit_with_report,
    print_json,
    print_report,
    print_table,
    terminal_user,
)
from dataset_platform.errors import ConfigError

if TYPE_CHECKING:
    from dataset_platform.config.project import ProjectConfig

IdOrConnection = Annotated[str, typer.Argument(metavar="ID", help="A dataset, or a connection masked in place.")]
_EXPIRY_HELP = "A time from now such as 30d, or never, or default: after the dataset's keep.age."
_ERASE_USAGE = (
    "Use one of: dsp erase ID --where SQL; dsp erase --all --tag TAG --value VALUE [--export FILE]; "
    "dsp erase ID --dismiss [ERASURE]"
)

backup_group = command_group("The backups of a dataset, or of a connection.")
blocklist_group = command_group("The erased people whose rows loads skip.")


def dismiss(
    context: typer.Context,
    dataset_id: Annotated[str | None, typer.Argument(metavar="ID", help="The dataset.")] = None,
    files: Annotated[list[str] | None, typer.Argument(metavar="FILE...", help="Names of rejected files.")] = None,
    rows: Annotated[bool, typer.Option("--rows", help="Its quarantined rows.")] = False,
    failed_load: Annotated[bool, typer.Option("--failed-load", help="Its failed load.")] = False,
    misread: Annotated[bool, typer.Option("--misread", help="Batches that a later file put in doubt.")] = False,
    checks: Annotated[
        list[str] | None, typer.Option("--check", metavar="NAME", help="A check that kept data out, or max_change.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="All of these.")] = False,
    stopped: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Without ID: a stopped schedule or sensor, or `all`.")
    ] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Close problems that will not be fixed. No data changes, and the audit trail records it."""
    project = project_of(context)
    with terminal_user(yes=yes) as caller:
        if stopped and dataset_id is None:
            problems = api.status.dismiss_stopped(project, caller, stopped)
        elif dataset_id is not None and not stopped:
            problems = api.status.dismiss(
                project.dataset(dataset_id),
                caller,
                files or (),
                rows=rows,
                failed_load=failed_load,
                misread=misread,
                checks=checks or (),
                everything=everything,
            )
        else:
            raise ConfigError("Name a dataset, or else use --stopped NAME.")
    if as_json:
        print_json({"dismissed": [problem.to_dict() for problem in problems]})
    else:
        echo(f"Dismissed:\n{api.status.list_titles(problems)}" if problems else "No such problem is open.")


def undo(context: typer.Context, dataset_id: Id, yes: Yes = False, as_json: AsJson = False) -> None:
    """Undo the latest change. Repeat it to go further back."""
    with terminal_user(yes=yes) as caller:
        report = api.changes.undo(dataset_of(context, dataset_id), caller)
    exit_with_report(report, as_json=as_json)


def reload(
    context: typer.Context,
    dataset_id: Id,
    more_batches: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,  # those after --without's first
    without: Annotated[list[str] | None, typer.Option(metavar="N...", help="Batches to leave out.")] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Rebuild the table from the kept originals, under the current settings."""
    if more_batches and not without:
        raise ConfigError("Batches to leave out go after --without.")
    batches = parse_batch_numbers([*(without or ()), *(more_batches or ())])
    with terminal_user(yes=yes) as caller:
        report = api.changes.reload(dataset_of(context, dataset_id), caller, batches)
    exit_with_report(report, as_json=as_json)


def delete_batches(
    context: typer.Context,
    dataset_id: Id,
    batches: Annotated[list[str], typer.Argument(metavar="N...", help="Numbers, or ranges such as 3-7.")],
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Delete batches. Their files do not load again by themselves."""
    numbers = parse_batch_numbers(batches)
    with terminal_user(yes=yes) as caller:
        report = api.changes.delete_batches(dataset_of(context, dataset_id), caller, numbers)
    exit_with_report(report, as_json=as_json)


def accept(context: typer.Context, dataset_id: Id, yes: Yes = False, as_json: AsJson = False) -> None:
    """Accept another tool's change of the table's rows, so that loads continue."""
    with terminal_user(yes=yes) as caller:
        report = api.changes.accept(dataset_of(context, dataset_id), caller)
    exit_with_report(report, as_json=as_json)


@backup_group.command("create")
def create_backup(
    context: typer.Context,
    dataset_id: Id,
    name: str,
    expires: Annotated[str, typer.Option(metavar="WHEN", help=_EXPIRY_HELP)] = "default",
    as_json: AsJson = False,
) -> None:
    """Copy the table as it is now."""
    with terminal_user() as caller:
        report = api.changes.create_backup(dataset_of(context, dataset_id), caller, name, _parse_expiry(expires))
    exit_with_report(report, as_json=as_json)


@backup_group.command("list")
def list_backups(context: typer.Context, dataset_id: IdOrConnection, as_json: AsJson = False) -> None:
    """List the backups, oldest first."""
    project = project_of(context)
    is_connection = _names_connection(project, dataset_id)
    database_backups = api.masking.list_backups(project, dataset_id) if is_connection else []
    table_backups = []
    if not is_connection or dataset_id in project.ids:
        table_backups = api.changes.list_backups(project.dataset(dataset_id))
    if as_json:
        print_json([*map(asdict, table_backups), *database_backups])
        return
    if table_backups:
        headings = ["name", "made", "by", "rows", "bytes", "schema", "schema is current", "expires"]
        print_table(headings, map(astuple, table_backups))
    if database_backups:
        headings = ["name", "made", "by", "state", "tables", "rows", "bytes", "schema", "sensitivity"]
        print_table(headings, (list(backup.values()) for backup in database_backups))
    if not table_backups and not database_backups:
        echo(f"{dataset_id} has no backups.")


@backup_group.command("rename")
def rename_backup(
    context: typer.Context, dataset_id: IdOrConnection, name: str, new_name: str, as_json: AsJson = False
) -> None:
    """Give a backup another name."""
    project = project_of(context)
    if _names_connection(project, dataset_id, name):
        with terminal_user() as caller:
            masking_report = api.masking.rename_backup(project, caller, dataset_id, name, new_name)
        exit_with_masking_report(masking_report, as_json=as_json)
    with terminal_user() as caller:
        report = api.changes.rename_backup(project.dataset(dataset_id), caller, name, new_name)
    exit_with_report(report, as_json=as_json)


@backup_group.command("copy")
def copy_backup(
    context: typer.Context, dataset_id: IdOrConnection, name: str, new_name: str, as_json: AsJson = False
) -> None:
    """Copy a backup under another name."""
    project = project_of(context)
    if _names_connection(project, dataset_id, name):
        with terminal_user() as caller:
            masking_report = api.masking.copy_backup(project, caller, dataset_id, name, new_name)
        exit_with_masking_report(masking_report, as_json=as_json)
    with terminal_user() as caller:
        report = api.changes.copy_backup(project.dataset(dataset_id), caller, name, new_name)
    exit_with_report(report, as_json=as_json)


@backup_group.command("delete")
def delete_backup(
    context: typer.Context, dataset_id: IdOrConnection, name: str, yes: Yes = False, as_json: AsJson = False
) -> None:
    """Delete a backup permanently."""
    project = project_of(context)
    if _names_connection(project, dataset_id, name):
        with terminal_user(yes=yes) as caller:
            masking_report = api.masking.delete_backup(project, caller, dataset_id, name)
        exit_with_masking_report(masking_report, as_json=as_json)
    with terminal_user(yes=yes) as caller:
        report = api.changes.delete_backup(project.dataset(dataset_id), caller, name)
    exit_with_report(report, as_json=as_json)


@backup_group.command("expire")
def expire_backup(
    context: typer.Context,
    dataset_id: Id,
    name: str,
    when: Annotated[str, typer.Argument(help=_EXPIRY_HELP)],
    as_json: AsJson = False,
) -> None:
    """Set when `dsp maintain` deletes a backup."""
    with terminal_user() as caller:
        report = api.changes.set_backup_expiry(dataset_of(context, dataset_id), caller, name, _parse_expiry(when))
    exit_with_report(report, as_json=as_json)


def rollback(
    context: typer.Context,
    dataset_id: IdOrConnection,
    name: str,
    mode: MaskingMode = None,
    keep_changes: Annotated[
        bool, typer.Option("--keep-changes", help="For a connection: leave values that were changed after masking.")
    ] = False,
    moved: Moved = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Restore a dataset's table from a backup, which can be undone; or restore a masked database."""
    project = project_of(context)
    if _names_connection(project, dataset_id, name):
        with terminal_user(yes=yes, show_plan=not as_json) as caller:
            masking_report = api.masking.rollback(
                project, caller, dataset_id, name, mode=mode, keep_changes=keep_changes, moved=moved
            )
        exit_with_masking_report(masking_report, as_json=as_json)
    if mode or keep_changes or moved:
        raise ConfigError("--mode, --keep-changes and --moved are for the backups of a connection.")
    with terminal_user(yes=yes) as caller:
        report = api.changes.rollback(project.dataset(dataset_id), caller, name)
    exit_with_report(report, as_json=as_json)


def _names_connection(project: ProjectConfig, name: str, backup_name: str | None = None) -> bool:
    """Whether ID names a connection. If a dataset has the same name, the connection's backups decide."""
    if name not in project.platform.connections:
        return False
    if name.lower() not in map(str.lower, project.ids):
        return True
    return any(backup_name in (backup["name"], None) for backup in api.masking.list_backups(project, name))


def _parse_expiry(when: str) -> datetime | Literal["never"] | None:
    from dataset_platform.config.models.fields import parse_duration

    if when == "default":
        return None
    if when == "never":
        return "never"
    try:
        return datetime.now(UTC) + parse_duration(when)
    except ValueError:
        raise ConfigError(f'"{when}" is none of these: {_EXPIRY_HELP}') from None


def erase(
    context: typer.Context,
    dataset_id: Annotated[str | None, typer.Argument(metavar="ID", help="The dataset, unless --all.")] = None,
    erasure_id: Annotated[str | None, typer.Argument(metavar="ERASURE", help="The one to --dismiss.")] = None,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="A condition such as: email = 'jo@example.com'")
    ] = None,
    in_all: Annotated[
        bool, typer.Option("--all", help="Find a person in every dataset, by --tag and --value.")
    ] = False,
    tag: Annotated[str | None, typer.Option(help="The tag of the columns to search, such as email.")] = None,
    value: Annotated[str | None, typer.Option(help="The person's value in those columns.")] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With --all: write the rows to a JSON file, and erase nothing.")
    ] = None,
    dismiss: Annotated[bool, typer.Option("--dismiss", help="Close open erasures that you have dealt with.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Erase a person's rows permanently: from the table, its versions and copies, derived datasets and sinks."""
    is_by_tag = in_all or tag is not None or value is not None or export is not None
    if in_all and tag is not None and value is not None and not (dataset_id or where or dismiss):
        _erase_person(project_of(context), tag, value, export, yes=yes, as_json=as_json)
    elif dataset_id and where is not None and not (is_by_tag or dismiss or erasure_id):
        with terminal_user(yes=yes) as caller:
            report = api.erasure.erase(dataset_of(context, dataset_id), caller, where)
        exit_with_report(report, as_json=as_json)
    elif dataset_id and dismiss and not (is_by_tag or where):
        with terminal_user(yes=yes) as caller:
            dismissed = api.erasure.dismiss_erasures(dataset_of(context, dataset_id), caller, erasure_id)
        if as_json:
            print_json({"status": "success", "dismissed": dismissed})
        else:
            echo("Dismissed.")
    else:
        raise ConfigError(_ERASE_USAGE)


def _erase_person(
    project: ProjectConfig, tag: str, value: str, export: Path | None, *, yes: bool, as_json: bool
) -> None:
    with terminal_user(yes=yes) as caller:
        if export is None:
            result = api.erasure.erase_person(project, caller, tag, value)
        else:
            result = api.erasure.export_person(project, caller, tag, value, export)
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        for report in result.reports:
            print_report(report)
        for line in (*result.notes, *result.problems, result.summary):
            echo(line)
    exit_with(ok=result.ok)


@blocklist_group.command("list")
def list_blocklist(context: typer.Context, dataset_id: Id, as_json: AsJson = False) -> None:
    """List what each erasure blocks. The values are not stored."""
    entries = api.erasure.blocklist(dataset_of(context, dataset_id))
    if as_json:
        print_json([entry.model_dump(mode="json") | {"columns": entry.paths} for entry in entries])
    elif entries:
        rows = (
            (entry.id, entry.kind, ", ".join(entry.paths), entry.count, entry.created_at, entry.author)
            for entry in entries
        )
        print_table(["entry", "kind", "columns", "values", "erased", "by"], rows)
    else:
        echo(f"{dataset_id} blocks nobody.")


@blocklist_group.command("lift")
def lift_blocklist(
    context: typer.Context,
    dataset_id: Id,
    where: Annotated[str | None, typer.Option(metavar="SQL", help="A person's condition or key.")] = None,
    entries: Annotated[list[str] | None, typer.Option("--entry", metavar="ENTRY", help="An entry of the list.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="The whole list.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Let loads take the rows of erased people again."""
    dataset = dataset_of(context, dataset_id)
    with terminal_user(yes=yes) as caller:
        report = api.erasure.unblock(dataset, caller, where=where, entries=entries or (), everything=everything)
    exit_with_report(report, as_json=as_json)


def maintain(context: typer.Context, ids: Ids = None, as_json: AsJson = False) -> None:
    """Finish open erasures, apply retention, compact tables, and delete what undo no longer needs."""
    project = project_of(context)
    datasets, invalid = named_or_all(project, ids)
    with terminal_user() as caller:
        api.maintenance.maintain_project(project)
        reports = api.maintenance.maintain_tables(datasets, caller)
        left_at_source = api.maintenance.release_replication_slots(project)
    for line in left_at_source:
        echo(line, err=True)
    if as_json:
        print_json([report.model_dump(mode="json") for report in reports])
    else:
        for report in reports:
            print_report(report)
    exit_with(ok=all(report.ok for report in reports) and not left_at_source, invalid=invalid)


def rename(context: typer.Context, dataset_id: Id, new_id: str, as_json: AsJson = False) -> None:
    """Give a dataset another id. Its YAML file, table, history and dropzone move with it."""
    project = project_of(context)
    consumers = project.consumers_of(dataset_id)
    to_edit = [*consumers, "grants.yaml"] if project.grants.mentions(dataset_id) else consumers
    api.maintenance.rename(project, api.Caller.user("cli"), dataset_id, new_id)
    if as_json:
        print_json({"status": "success", "id": new_id, "readers": consumers})
    elif to_edit:
        echo(f"Renamed {dataset_id} to {new_id}. Change the id in {', '.join(to_edit)} too.")
    else:
        echo(f"Renamed {dataset_id} to {new_id}.")


def drop(context: typer.Context, dataset_id: Id, yes: Yes = False, as_json: AsJson = False) -> None:
    """Delete a dataset's table, history and backups. Its YAML and its dropzone stay."""
    with terminal_user(yes=yes) as caller:
        dropped, left_at_source = api.maintenance.drop(project_of(context), caller, dataset_id)
    for line in left_at_source:
        echo(line, err=True)
    if as_json:
        print_json({"status": "success", "dropped": dropped})
    else:
        echo(f"Dropped {dropped}.")
