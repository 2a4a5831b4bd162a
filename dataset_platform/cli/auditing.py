"""The command that reads the audit trail."""

from itertools import islice
from typing import Annotated, Literal, get_args

import typer

from dataset_platform.cli.looking import Time
from dataset_platform.cli.options import AsJson, project_of
from dataset_platform.cli.output import cell_text, say, say_json, say_table
from dataset_platform.errors import ConfigError


def audit(
    context: typer.Context,
    dataset_id: Annotated[str | None, typer.Argument(metavar="ID", help="It need not exist any more.")] = None,
    actions: Annotated[
        list[str] | None, typer.Option("--action", metavar="NAME", help="Such as undo or export. May be repeated.")
    ] = None,
    by: Annotated[str, typer.Option(metavar="TEXT", help="Part of the name of a user, key, link or route.")] = "",
    outcome: Literal["done", "failed", "unconfirmed"] | None = None,
    since: Time = None,
    until: Time = None,
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="0 for no limit.")] = 100,
    as_json: AsJson = False,
) -> None:
    """List who undid, deleted, overwrote, exported, shared or read what, newest first."""
    from dataset_platform.store.audit import AuditAction, read_audit_events

    for action in set(actions or ()) - set(get_args(AuditAction)):
        raise ConfigError(f'--action "{action}" is not one of {", ".join(get_args(AuditAction))}.')
    matching = (
        event
        for event in read_audit_events(project_of(context).lake, since, until)
        if (dataset_id is None or dataset_id.lower() in map(str.lower, event.datasets))
        and (not actions or event.action in actions)
        and by.casefold() in f"{event.via} {event.by}".casefold()
        and outcome in (None, event.outcome)
    )
    shown = list(islice(matching, limit or None))
    if as_json:
        say_json([event.model_dump(mode="json") for event in shown])
    elif shown:
        details = ("; ".join(f"{key}: {cell_text(value)}" for key, value in each.details.items()) for each in shown)
        say_table(
            ["time", "by", "action", "dataset", "outcome", "details"],
            (
                (e.at, f"{e.via} {e.by}", e.action, e.datasets, e.outcome, text)
                for e, text in zip(shown, details, strict=True)
            ),
        )
    else:
        say("No event matches.")
    if next(matching, None):
        say(f"There are more events than these {limit:,}. Use --limit.", err=True)
