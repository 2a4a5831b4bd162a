"""The command that tells what a change of the YAML would do."""

from typing import Annotated

import typer

from dataset_platform.cli.options import AsJson, project_of
from dataset_platform.cli.output import progress, say, say_json
from dataset_platform.errors import ConfigError


def plan(
    context: typer.Context,
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="Compare with this git ref. Needs no storage and no secrets.")
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Answer in Markdown, for a pull request.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what the YAML would do to the stored tables, and change nothing. Exits with 1 if it cannot be applied."""
    from dataset_platform.config.project import InvalidConfig
    from dataset_platform.planning.plan import split_invalid
    from dataset_platform.planning.render import mistakes_as_markdown, plan_as_markdown, plan_as_text

    if markdown and as_json:
        raise ConfigError("Choose one of --markdown and --json.")
    project = project_of(context)
    try:
        split_invalid(project)
    except InvalidConfig as invalid:
        if markdown:
            say(mistakes_as_markdown(invalid.mistakes))
        raise
    if base is None:
        from dataset_platform.planning.against_tables import plan_against_tables

        with progress() as tell:
            planned = plan_against_tables(project, tell)
    else:
        from dataset_platform.planning.against_ref import plan_against_ref

        planned = plan_against_ref(project, base)
    if as_json:
        say_json(planned.model_dump())
    else:
        say(plan_as_markdown(planned) if markdown else plan_as_text(planned))
    if any(each.status == "invalid" for each in planned.datasets):
        raise typer.Exit(2)
    raise typer.Exit(1 if planned.status == "failure" else 0)
