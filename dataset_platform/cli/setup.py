"""The commands under "Setting up": they create a project and its datasets, and check the YAML."""

import os
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from dataset_platform import api, log
from dataset_platform.cli.options import AsJson, Id, project_of
from dataset_platform.cli.output import echo, exit_with, print_json, print_table, terminal_user
from dataset_platform.errors import ConfigError
from dataset_platform.text import counted, did_you_mean

_ADD_HELP = (
    "An id, then a data file or a .sql file with CREATE TABLE. With --from, what dsp discover lists or, for a "
    'database, patterns such as "*" and "sales.*".'
)
_TAG_HELP = "Only these columns, or all, or unclassified. With =TAG, that tag, whether it is suggested or not."


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    package: Annotated[
        str | None, typer.Option(metavar="URL", help="Where the GitHub workflow installs Dataset Platform from.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Create a project. Files that DIR already has are kept."""
    kept, github_steps = api.authoring.init_project(folder, package)
    if as_json:
        print_json({"project": str(folder.resolve()), "kept": kept})
        return
    kept_note = f" Kept as they were: {', '.join(kept)}." if kept else ""
    echo(f"Made a project in {folder.resolve()}.{kept_note}")
    for step in github_steps:
        echo(step)
    echo(f"Start it with: dsp --project {folder} dev")
    echo(f"Then put a CSV file in {folder / 'dropzones' / 'orders'}")


def add(
    context: typer.Context,
    names: Annotated[list[str], typer.Argument(metavar="ID SAMPLE | NAME...", help=_ADD_HELP)],
    connection: Annotated[
        str | None, typer.Option("--from", metavar="CONNECTION", help="One hourly dataset for each NAME.")
    ] = None,
    space: Annotated[str | None, typer.Option(metavar="NAME", help="The folder under datasets/.")] = None,
    excluded: Annotated[
        list[str] | None, typer.Option("--exclude", metavar="PATTERN", help="Tables that the patterns leave out.")
    ] = None,
    views: Annotated[bool, typer.Option("--views", help="Patterns add views too.")] = False,
    cdc: Annotated[bool, typer.Option("--cdc", help="Follow PostgreSQL's change log instead of a cursor.")] = False,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A setting of source.format.")
    ] = None,
    all_sheets: Annotated[bool, typer.Option("--all-sheets", help="One dataset per sheet, as ID_<sheet>.")] = False,
    table: Annotated[str | None, typer.Option(metavar="NAME", help="Which of a .sql file's tables.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a new dataset's YAML from a sample, or from a connection's tables, objects or files. Loads nothing."""
    project = project_of(context)
    notes: list[str] = []
    if connection is not None:
        if settings or all_sheets or table:
            raise ConfigError("--set, --all-sheets and --table go with a sample, not with --from.")
        with terminal_user() as caller:
            datasets, notes = api.authoring.add_from_connection(
                project, caller, connection, names, space=space, excluded=excluded or (), with_views=views, with_cdc=cdc
            )
    elif excluded or views or cdc:
        raise ConfigError("--exclude, --views and --cdc go with --from.")
    elif len(names) == 2:
        with terminal_user() as caller:
            datasets = api.authoring.add_from_sample(
                project,
                caller,
                names[0],
                Path(names[1]),
                space=space,
                format_settings=_parse_format_settings(settings or []),
                all_sheets=all_sheets,
                table=table,
            )
    else:
        raise ConfigError("Use dsp add ID SAMPLE, or dsp add --from CONNECTION NAME…")

    files = {dataset.id: project.relative_path(dataset.path(project)) for dataset in datasets}
    if as_json:
        written = [{"id": new.id, "file": files[new.id], "notes": new.notes} for new in datasets]
        print_json({"datasets": written, "notes": notes})
        return
    are_tables = connection is not None and project.connection(connection).type == "sql"
    if are_tables and (notes or len(datasets) != 1):
        _print_added_tables(datasets, notes, space)
        return
    for dataset in datasets:
        columns = counted(len(dataset.settings.get("columns", ())), "column")
        echo(f"Wrote {files[dataset.id]}, {'refreshed hourly' if connection else f'with {columns}'}.")
        for note in dataset.notes:
            echo(note)


def _print_added_tables(datasets: "list[api.authoring.NewDataset]", notes: list[str], space: str | None) -> None:
    rows = []
    for dataset in datasets:
        source = dataset.settings["source"]
        pulls = f"by {source['cursor']}" if "cursor" in source else "in full"
        key = dataset.settings.get("load", {}).get("key")
        rows.append((dataset.id, source["table"], key, "by log" if "cdc" in source else pulls, " ".join(dataset.notes)))
    if rows:
        print_table(["dataset", "table", "key", "pulled", ""], rows)
    for note in notes:
        echo(note)
    if not rows:
        echo("There is no new table.")
        return
    folder = f"datasets/{space}/" if space else "datasets/"
    selection = f"--space {shlex.quote(space)}" if space else "--all"
    echo(f"Wrote {counted(len(rows), 'dataset')} to {folder}, refreshed hourly. To load now: dsp refresh {selection}")


def _parse_format_settings(pairs: list[str]) -> dict[str, Any]:
    """The KEY=VALUE pairs of --set, with each value converted to its key's type."""
    from dataset_platform.config.models.source import Format

    types = Format.yaml_keys()
    settings: dict[str, Any] = {}
    for pair in pairs:
        key, equals_sign, value = pair.partition("=")
        key = key.removeprefix("source.format.")  # as messages spell it
        if equals_sign and key.startswith("pgp."):
            settings.setdefault("pgp", {})[key.removeprefix("pgp.")] = value
            continue
        if not equals_sign or key not in types or key == "pgp":
            hint = did_you_mean(key, types)
            raise ConfigError(f"--set takes a key of source.format and its value, as in --set locale=en_GB.{hint}")
        if key == "null_values":
            settings.setdefault(key, []).append(value)
        elif types[key] in (bool, bool | None):
            settings[key] = {"true": True, "false": False}.get(value.lower(), value)
        elif value.isdecimal() and key != "sheet":
            settings[key] = int(value)
        else:
            settings[key] = value
    return settings


def discover(
    context: typer.Context,
    connection: Annotated[str, typer.Argument(help="A connection of platform.yaml.")],
    inside: Annotated[str | None, typer.Argument(help="A folder, schema, company or endpoint to look into.")] = None,
    as_json: AsJson = False,
) -> None:
    """Test a connection, and list its folders and files, tables and views, objects, or companies and entities."""
    with terminal_user() as caller:
        objects = api.authoring.discover(project_of(context), caller, connection, inside)
    if as_json:
        found = [asdict(item) | ({} if ids is None else {"datasets": ids}) for item, ids in objects]
        print_json({"status": "success", "connection": connection, "found": found})
    elif objects:
        echo(f"Connection {connection} works.")
        if any(ids is None for _, ids in objects):
            print_table(["name", "kind", ""], ((item.name, item.kind, item.detail) for item, _ in objects))
        else:
            print_table(["name", "kind", "dataset"], ((item.name, item.kind, ids or "(none)") for item, ids in objects))
    else:
        echo(f"Connection {connection} works. It has nothing to list.")


def tag(
    context: typer.Context,
    dataset_id: Id,
    selection: Annotated[list[str] | None, typer.Argument(metavar="[COLUMN[=TAG]]...", help=_TAG_HELP)] = None,
    write: Annotated[bool, typer.Option("--write", help="Add the tags to the YAML.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the tags from the YAML.")] = False,
    as_json: AsJson = False,
) -> None:
    """Suggest tags for columns from their names and values. Changes nothing without --write or --remove."""
    selection = selection or []
    if remove and (write or not selection):
        raise ConfigError("Use --remove without --write, and with COLUMN, COLUMN=TAG or all.")
    project = project_of(context)
    dataset = project.dataset(dataset_id)
    file = project.relative_path(dataset.file)
    if remove:
        result = api.authoring.tag(dataset, selection, "remove")
    else:
        result = api.authoring.tag(dataset, selection, "write" if write else "suggest")

    if as_json:
        changes = [{"column": column, "tag": tag_name} for column, tag_name in result.changes]
        print_json(
            {
                "file": file,
                "suggestions": list(map(asdict, result.suggestions)),
                "written": changes if write else [],
                "removed": changes if remove else [],
                "personal_columns": result.personal_columns,
                "unclassified_columns": result.unclassified_columns,
            }
        )
        return
    if result.suggestions:
        print_table(["Column", "Tag", "Why"], [(item.column, item.tag, item.reason) for item in result.suggestions])
    if result.changes:
        tags = counted(len(result.changes), "tag")
        echo(f"Removed {tags} from {file}." if remove else f"Wrote {tags} to {file}.")
    elif result.suggestions:
        echo(f"To write them: dsp tag {' '.join([dataset.id, '--write', *selection])}")
    else:
        echo("There is no such tag to remove." if remove else "There is no new tag.")
    if result.used_names_only:
        echo("Nothing is loaded yet, so only the names of declared columns were examined.")
    if result.personal_columns:
        echo(f"Personal: {', '.join(result.personal_columns)}.")
    if result.unclassified_columns:
        echo(f"Unclassified text, which a masking rule by tags refuses: {', '.join(result.unclassified_columns)}.")
        echo(f"For each that is personal: dsp tag {dataset.id} --write COLUMN=personal")
        echo(f"Then, for the rest: dsp tag {dataset.id} --write unclassified=not_personal")


def validate(context: typer.Context, as_json: AsJson = False) -> None:
    """Check all the YAML. Needs no storage and no secrets."""
    project = project_of(context, uses_lake=False)
    project.validate()
    if as_json:
        print_json({"status": "success", "datasets": project.ids, "errors": []})
    else:
        echo(f"{counted(len(project.ids), 'dataset')}, no mistakes.")


def plan(
    context: typer.Context,
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="Compare with this git ref. Needs no storage and no secrets.")
    ] = None,
    count_rows: Annotated[
        bool, typer.Option("--count-rows", help="With --base, also read the tables and count the rows that change.")
    ] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what the YAML would do to the stored tables, and change nothing. Exits with 1 if it cannot be applied."""
    from dataset_platform.config.project import InvalidConfig
    from dataset_platform.planning.render import mistakes_as_markdown, plan_as_markdown, plan_as_text

    if markdown and as_json:
        raise ConfigError("Choose one of --markdown and --json.")
    try:
        with terminal_user() as caller:
            project = project_of(context, uses_lake=base is None or count_rows)
            result = api.authoring.plan(project, caller, base, count_rows=count_rows)
    except InvalidConfig as invalid:
        if markdown:
            echo(mistakes_as_markdown(invalid.mistakes))
        raise
    if as_json:
        print_json(result.model_dump())
    else:
        echo(plan_as_markdown(result) if markdown else plan_as_text(result))
    if any(dataset.status == "invalid" for dataset in result.datasets):
        raise typer.Exit(2)
    exit_with(ok=result.status != "failure")


def schema(context: typer.Context) -> None:
    """Write the JSON Schemas that editors use, in schemas/."""
    for path in api.authoring.write_schemas(project_of(context, uses_lake=False).root):
        echo(f"Wrote {path}")


def dev(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="Dagster's port.")] = 3000,
    site_port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="By default 8000, or else any free port.")
    ] = None,
) -> None:
    """Run Dagster and the site for the project, on this machine only."""
    project = project_of(context)
    _ = project.platform  # no dataset works without it, so a mistake in it stops the command
    try:
        project.validate()
    except ConfigError as mistakes:
        echo(f"The YAML has mistakes. The datasets that they concern do not load:\n{mistakes}")
    api.authoring.create_dropzones(project)
    if log.is_enabled():
        os.environ[log.VARIABLE] = "debug"  # for the processes that Dagster starts
    echo("Starting Dagster…")
    from dataset_platform.orchestration.dev import serve

    serve(project, port, site_port, echo)
