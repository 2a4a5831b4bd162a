"""The command that sends a dataset to a sink."""

from typing import Annotated

import typer

from dataset_platform.cli.options import AsJson, Id, Yes, project_of
from dataset_platform.cli.output import confirm, progress, say, say_json
from dataset_platform.cli.reports import say_report


def push(
    context: typer.Context,
    dataset_id: Id,
    sink: Annotated[str, typer.Argument(metavar="SINK", help="A name under `sinks` in the dataset's YAML.")],
    full: Annotated[bool, typer.Option("--full", help="Send everything again, into an emptied table.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Go on with a table that is stale.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Send what is new in a dataset to a table of another database."""
    from dataset_platform.loading.request import LoadRequest, user_trigger
    from dataset_platform.sinks import push as pushing
    from dataset_platform.sinks.target import SinkTarget

    target = SinkTarget(project_of(context).dataset(dataset_id), sink)
    if full and target.sink.mode in ("append", "merge"):
        lost = f"all rows of {target.display_name}, also those that {target.dataset.id} no longer has"
        confirm(f"This will delete {lost}{', if this sink created it' * (target.sink.mode == 'merge')}.", yes=yes)
    try:
        with progress() as update:
            report = pushing.push(target, LoadRequest(user_trigger("cli"), full=full, force=force, progress=update))
    except KeyboardInterrupt:
        say("Interrupted. A push arrives whole or not at all, so it is safe to push again.", err=True)
        raise typer.Exit(1) from None
    say_json(report.model_dump(mode="json")) if as_json else say_report(report)
    raise typer.Exit(0 if report.ok else 1)
