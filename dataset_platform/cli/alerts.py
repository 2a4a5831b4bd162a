"""`dsp alerts`."""

from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from dataset_platform.cli.options import AsJson, project_of
from dataset_platform.cli.output import cell_text, progress, say, say_json, say_table
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.text import counted

if TYPE_CHECKING:
    from dataset_platform.alerts.overview import AlertOverview

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Who is told of failures and quality results.")
Ids = Annotated[list[str] | None, typer.Argument(metavar="ID...", help="By default all.")]


@app.command("list")
def list_all(context: typer.Context, ids: Ids = None, as_json: AsJson = False) -> None:
    """Show who gets what, what cannot be delivered, and the open incidents."""
    from dataset_platform.alerts.overview import alert_overview

    project = project_of(context)
    datasets, invalid = ([project.dataset(name) for name in ids], {}) if ids else project.datasets()
    if not datasets:
        project.validate()
    overviews = list(map(alert_overview, datasets))
    if as_json:
        say_json(list(map(asdict, overviews)))
    else:
        _say_overviews(overviews)
    for error in invalid.values():
        say(str(error), err=True)
    raise typer.Exit(2 if invalid else 0)


def _say_overviews(overviews: "list[AlertOverview]") -> None:
    rows: list[tuple[str | None, ...]] = []
    for each in overviews:
        for line in each.subscriptions:
            problem = line.problem and line.problem + f" Next try: {cell_text(line.retry_at)}." * bool(line.retry_at)
            gets = ", ".join(line.gets) or "nothing (opted out)"
            rows.append((each.dataset, line.recipient, line.by, gets, ", ".join(line.subscribed_as), problem))
        if not each.subscriptions:
            rows.append((each.dataset, "nobody", None, None, None, "It has no owner and no subscriber."))
    say_table(["dataset", "to", "by", "gets", "as", "problem"], rows)
    if incidents := [(o.dataset, i.what, i.since, i.told or "nobody") for o in overviews for i in o.incidents]:
        say()
        say_table(["dataset", "open incident", "since", "told"], incidents)


@app.command()
def test(
    context: typer.Context,
    dataset_id: Annotated[str | None, typer.Argument(metavar="ID", help="Send to all who get its alerts.")] = None,
    to: Annotated[list[str] | None, typer.Option(metavar="WHO", help="An address, a channel or team:NAME.")] = None,
    as_json: AsJson = False,
) -> None:
    """Send a test message now, and tell how it went."""
    from dataset_platform.alerts.content import sample_alert
    from dataset_platform.alerts.subscriptions import audience_of, named_recipients
    from dataset_platform.alerts.transport import AlertNotSent, send_alert

    project = project_of(context)
    settings = project.platform.alerts
    audience = audience_of(project.dataset(dataset_id).config, settings) if dataset_id else {}
    recipients = [*(name for name, topics in audience.items() if topics), *named_recipients(to or [], settings)]
    if not recipients:
        raise ConfigError(f"Nobody gets alerts of {dataset_id}." if dataset_id else "Name a dataset, or use --to WHO.")
    problems: dict[str, str | None] = dict.fromkeys(recipients)
    with progress() as update:
        for recipient in problems:
            update(f"Sending to {recipient}")
            try:
                send_alert(sample_alert(project), recipient, project)
            except AlertNotSent as failure:
                problems[recipient] = str(failure)
    if as_json:
        say_json([{"recipient": name, "sent": not problem, "problem": problem} for name, problem in problems.items()])
    else:
        for name, problem in problems.items():
            say(f"Not sent to {name}. {problem}" if problem else f"Sent to {name}.")
    raise typer.Exit(1 if any(problems.values()) else 0)


@app.command()
def send(context: typer.Context, ids: Ids = None, as_json: AsJson = False) -> None:
    """Send the alerts that wait, without the pause after a failed attempt."""
    from dataset_platform.alerts.reconcile import table_folder
    from dataset_platform.alerts.sending import AlertSender
    from dataset_platform.catalog.status.finder import canonical_id
    from dataset_platform.store.reports.report_store import ReportStore

    project = project_of(context)
    if not project.platform.alerts.can_send:
        raise ConfigError("platform.yaml has neither alerts.mail nor alerts.channels.")
    mailing = AlertSender(project, ignores_back_off=True)
    with progress() as update:
        for dataset_id in [canonical_id(project, name) for name in ids] if ids else [*project.ids, None]:
            update(f"Sending the alerts of {dataset_id or 'the project'}")
            with suppress(OSError, PlatformError, ValueError):  # what cannot be read raises an alert of its own
                ReportStore(table_folder(project, dataset_id)).recover()
            try:
                mailing.send(dataset_id)
            except OSError as error:
                mailing.problems.append(f"{dataset_id or 'The project'}: its alerts failed: {error.strerror}.")
    if as_json:
        say_json({"sent": mailing.sent, "problems": mailing.problems})
    else:
        say("\n".join([f"Sent {counted(mailing.sent, 'alert')}.", *mailing.problems]))
    raise typer.Exit(1 if mailing.problems else 0)
