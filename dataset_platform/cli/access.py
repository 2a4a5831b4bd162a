"""Commands that ask for grants, and list them."""

from datetime import date
from typing import Annotated, Any

import typer

from dataset_platform.cli.options import AsJson, project_of
from dataset_platform.cli.output import say, say_json, say_table
from dataset_platform.errors import ConfigError

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="The grants in grants.yaml.")
Space = Annotated[str | None, typer.Option(metavar="NAME", help="A folder under datasets/, or . for no space.")]
Dataset = Annotated[str | None, typer.Option(metavar="ID")]
Connection = Annotated[str | None, typer.Option(metavar="NAME")]


@app.command()
def request(
    context: typer.Context,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for those who review it.")],
    space: Space = None,
    dataset: Dataset = None,
    connection: Connection = None,
    into: Annotated[
        str | None, typer.Option(metavar="CONNECTION", help="Let the sinks of --dataset write to this one.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who asks. By default your login.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add a grant to grants.yaml, for review as a pull request."""
    from dataset_platform.authoring.grants import add_entry, grant_entry, sink_entry
    from dataset_platform.loading.request import user_trigger
    from dataset_platform.text import did_you_mean

    project = project_of(context)
    if not any(sign.isalnum() for sign in reason):
        raise ConfigError("--reason must say why, for those who review it.")
    if into and dataset and not space and not connection:
        section, entry = "sinks", sink_entry(project, dataset, into)
    elif space and not into and bool(dataset) != bool(connection):
        kind: Any = "dataset" if dataset else "connection"
        section, entry = "grants", grant_entry(project, space, kind, dataset or connection or "")
    else:
        raise ConfigError("Name --space with either --dataset or --connection; or, for a sink, --dataset with --into.")
    if entry:
        asker = (by or "").strip() or user_trigger("cli").name
        entry |= {"reason": reason.strip(), "requested_by": asker, "requested_on": date.today().isoformat()}
        add_entry(project, section, entry)
    if space and space not in project.spaces:
        say(f"Space {space} has no dataset yet.{did_you_mean(space, project.spaces)}", err=True)
    if as_json:
        return say_json({"status": "success", "section": section, "added": entry})
    return say(
        "Added to grants.yaml. Commit it, and open a pull request." if entry else "grants.yaml has that already."
    )


@app.command("list")
def list_entries(
    context: typer.Context,
    space: Space = None,
    dataset: Dataset = None,
    connection: Connection = None,
    as_json: AsJson = False,
) -> None:
    """List the grants, the lowered sensitivities, and the spaces that may not publish."""
    filters = {"space": space, "dataset": dataset, "connection": connection}
    wanted = {key: value.lower() for key, value in filters.items() if value}
    sections = {
        section: [each for each in entries if all((each.get(key) or "").lower() == wanted[key] for key in wanted)]
        for section, entries in project_of(context).grants.model_dump(mode="json", by_alias=True).items()
    }
    if as_json:
        return say_json(sections)
    rows = [
        (_meaning(section, each), each["reason"], each["requested_by"], each["requested_on"])
        for section, entries in sections.items()
        for each in entries
    ]
    return say_table(["entry", "reason", "requested by", "on"], rows) if rows else say("No entry matches.")


def _meaning(section: str, entry: dict[str, Any]) -> str:
    if section == "grants":
        kind = "dataset" if entry["dataset"] else "connection"
        return f"space {entry['space']} may use {kind} {entry[kind]}"
    if section == "lowered":
        return f"{entry['dataset']} takes {', '.join(entry['from'])} as {entry['to']}"
    if section == "sinks":
        return f"{entry['dataset']} may be pushed into {entry['connection']}"
    return f"space {entry['space']} may not publish through {' or '.join(entry['through'])}"
