"""`dsp blocklist`."""

from typing import Annotated

import typer

from dataset_platform.cli.changing import run_change
from dataset_platform.cli.options import AsJson, Id, Yes, project_of
from dataset_platform.cli.output import say, say_json, say_table

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="The erased people whose rows loads skip.")


@app.command("list")
def list_all(context: typer.Context, dataset_id: Id, as_json: AsJson = False) -> None:
    """List what each erasure blocks. The values are not stored."""
    from dataset_platform.lifecycle.erasure.unblock import blocklist_entries

    entries = blocklist_entries(project_of(context).dataset(dataset_id))
    if as_json:
        say_json([entry.model_dump(mode="json") | {"columns": entry.paths} for entry in entries])
    elif entries:
        say_table(
            ["entry", "kind", "columns", "values", "erased", "by"],
            ((e.id, e.kind, ", ".join(e.paths), e.count, e.created_at, e.author) for e in entries),
        )
    else:
        say(f"{dataset_id} blocks nobody.")


@app.command()
def lift(
    context: typer.Context,
    dataset_id: Id,
    where: Annotated[str | None, typer.Option(metavar="SQL", help="A person's condition or key.")] = None,
    entries: Annotated[list[str] | None, typer.Option("--entry", metavar="ENTRY", help="An entry of the list.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="The whole list.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Let loads take the rows of erased people again."""
    from dataset_platform.lifecycle.erasure.unblock import unblock

    change = unblock(where=where, entries=entries or (), everything=everything)
    run_change(context, dataset_id, change, yes=yes, as_json=as_json)
