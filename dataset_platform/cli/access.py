"""The commands under "Access and alerts": API keys, share links, grants, and who is alerted."""

from __future__ import annotations

from dataclasses import asdict
from datetime import timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from dataset_platform import api
from dataset_platform.cli.options import AsJson, Id, Ids, command_group, named_or_all, project_of
from dataset_platform.cli.output import cell_text, echo, exit_with, print_json, print_table, terminal_user
from dataset_platform.config.models.modes import LOAD_MODES, ModeName
from dataset_platform.errors import ConfigError
from dataset_platform.text import counted, did_you_mean

if TYPE_CHECKING:
    from dataset_platform.api.alerts import AlertOverview
    from dataset_platform.api.keys import KeyKind
    from dataset_platform.api.publishing import KeyScope

Name = Annotated[str, typer.Argument(metavar="NAME")]
SpaceOption = Annotated[str | None, typer.Option(metavar="NAME", help="A folder under datasets/, or . for no space.")]
DatasetOption = Annotated[str | None, typer.Option(metavar="ID")]
ConnectionOption = Annotated[str | None, typer.Option(metavar="NAME")]
# Typer needs an Enum, not a Literal, for the choices of an option that may be repeated.
_ScopeChoice = StrEnum("_ScopeChoice", "read upload metrics")
_ModeChoice = StrEnum("_ModeChoice", list(LOAD_MODES))  # type: ignore[misc]
_MODE_HELP = (
    "A mode that uploads may use beside the dataset's own. Its own needs this too, if that removes rows "
    "which a connection brought."
)

keys_group = command_group("Keys for the HTTP API.")
links_group = command_group("Links that download one dataset without a key.")
grants_group = command_group("The grants in grants.yaml.")
alerts_group = command_group("Who is told of failures and quality results.")


def login(
    context: typer.Context,
    url: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="The site's address. By default the public one, or port 8000.")
    ] = None,
) -> None:
    """Print a link that logs you in to the site once, as an admin."""
    from dataset_platform.api.sessions import create_link

    project = project_of(context)
    url = url or api.publishing.configured_public_url(project) or api.publishing.LOCAL_URL
    echo(create_link(project, api.Caller.user("cli"), url.rstrip("/")))


@keys_group.command("create")
def create_key(
    context: typer.Context,
    name: Name,
    datasets: Annotated[
        list[str] | None,
        typer.Option("--dataset", metavar="ID", help="May be repeated. A key for metrics alone may leave it out."),
    ] = None,
    scopes: Annotated[
        list[_ScopeChoice] | None, typer.Option("--scope", help="By default read. May be repeated.")
    ] = None,
    modes: Annotated[list[_ModeChoice] | None, typer.Option("--mode", help=_MODE_HELP)] = None,
    expires: Annotated[str, typer.Option(metavar="WHEN", help="A time from now such as 90d, or never.")] = "never",
    as_json: AsJson = False,
) -> None:
    """Create a key, and show it once."""
    scope_names = cast("list[KeyScope]", [scope.value for scope in scopes or ()] or ["read"])
    mode_names = cast("list[ModeName]", [mode.value for mode in modes or ()])
    if mode_names and "upload" not in scope_names:
        raise ConfigError("--mode is for keys with --scope upload.")
    lifetime = None if expires == "never" else _parse_lifetime(expires)
    secret, key = api.keys.create_key(
        project_of(context),
        api.Caller.user("cli"),
        name,
        datasets or [],
        scope_names,
        lifetime=lifetime,
        modes=mode_names,
    )
    if as_json:
        print_json({"key": secret} | key)
        return
    rights = " and ".join("get metrics" if scope == "metrics" else scope for scope in key["scopes"])
    opened = ", ".join(key["datasets"]) if datasets else "all datasets"
    echo(f"Key {name} may {rights}: {opened}.{_expiry_note(key)}", err=True)
    echo("Keep it safe now. It cannot be shown again.", err=True)
    echo(secret)


@keys_group.command("list")
def list_keys(context: typer.Context, as_json: AsJson = False) -> None:
    """List the keys, oldest first."""
    _list(context, "key", as_json=as_json)


@keys_group.command("revoke")
def revoke_key(context: typer.Context, name: Name, as_json: AsJson = False) -> None:
    """Revoke a key, at once and permanently."""
    _revoke(context, "key", name, as_json=as_json)


@links_group.command("create")
def create_link(
    context: typer.Context,
    dataset_id: Id,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="To list and revoke it by.")] = None,
    expires: Annotated[str, typer.Option(metavar="WHEN", help="A time from now such as 12h or 30d.")] = "7d",
    as_json: AsJson = False,
) -> None:
    """Create a link, and show it once."""
    project = project_of(context)
    url, link = api.keys.create_link(project, api.Caller.user("cli"), dataset_id, name, _parse_lifetime(expires))
    if as_json:
        print_json({"url": url} | link)
        return
    rights = f"Whoever has link {link['name']} can download {link['datasets'][0]}."
    echo(f"{rights}{_expiry_note(link)} It cannot be shown again.", err=True)
    if not api.publishing.configured_public_url(project):
        echo("It names this machine. For others to use it, set api.public_url in platform.yaml.", err=True)
    echo(url)


@links_group.command("list")
def list_links(context: typer.Context, as_json: AsJson = False) -> None:
    """List the links, oldest first."""
    _list(context, "link", as_json=as_json)


@links_group.command("revoke")
def revoke_link(context: typer.Context, name: Name, as_json: AsJson = False) -> None:
    """Revoke a link, at once and permanently."""
    _revoke(context, "link", name, as_json=as_json)


def _list(context: typer.Context, kind: KeyKind, *, as_json: bool) -> None:
    keys = api.keys.list_keys(project_of(context), kind)
    if as_json:
        print_json(keys)
    elif keys:
        rights = ["scopes", "modes"] if kind == "key" else []
        fields = ["name", "status", "datasets", *rights, "expires_at", "calls", "last_call"]
        headings = [field.removesuffix("_at").replace("_", " ") for field in fields]
        print_table(headings, ([key[field] for field in fields] for key in keys))
    else:
        echo(f"There are no {kind}s.")


def _revoke(context: typer.Context, kind: KeyKind, name: str, *, as_json: bool) -> None:
    api.keys.revoke(project_of(context), api.Caller.user("cli"), kind, name)
    if as_json:
        print_json({"status": "success", "revoked": name})
    else:
        echo(f"Revoked {kind} {name}.")


def _parse_lifetime(when: str) -> timedelta:
    from dataset_platform.config.models.fields import parse_duration

    try:
        return parse_duration(when)
    except ValueError as error:
        raise ConfigError(f"--expires {error}.") from None


def _expiry_note(key: dict[str, Any]) -> str:
    return f" It expires at {cell_text(key['expires_at'])}." if key["expires_at"] else ""


@grants_group.command("request")
def request_grant(
    context: typer.Context,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for those who review it.")],
    space: SpaceOption = None,
    dataset: DatasetOption = None,
    connection: ConnectionOption = None,
    into: Annotated[
        str | None, typer.Option(metavar="CONNECTION", help="Let the sinks of --dataset write to this one.")
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who asks. By default your login.")] = None,
    as_json: AsJson = False,
) -> None:
    """Add a grant to grants.yaml, for review as a pull request."""
    project = project_of(context)
    if not any(character.isalnum() for character in reason):
        raise ConfigError("--reason must say why, for those who review it.")
    reason = reason.strip()
    by = (by or "").strip() or api.Caller.user("cli").started_by.name
    if dataset and into and not (space or connection):
        entry = api.authoring.request_sink_grant(project, dataset, into, reason=reason, by=by)
    elif space and dataset and not (connection or into):
        entry = api.authoring.request_grant(project, space, "dataset", dataset, reason=reason, by=by)
    elif space and connection and not (dataset or into):
        entry = api.authoring.request_grant(project, space, "connection", connection, reason=reason, by=by)
    else:
        raise ConfigError("Name --space with either --dataset or --connection; or, for a sink, --dataset with --into.")
    if space and space not in project.spaces:
        echo(f"Space {space} has no dataset yet.{did_you_mean(space, project.spaces)}", err=True)
    if as_json:
        print_json({"status": "success", "section": "sinks" if into else "grants", "added": entry})
    elif entry:
        echo("Added to grants.yaml. Commit it, and open a pull request.")
    else:
        echo("grants.yaml has that already.")


@grants_group.command("list")
def list_grants(
    context: typer.Context,
    space: SpaceOption = None,
    dataset: DatasetOption = None,
    connection: ConnectionOption = None,
    as_json: AsJson = False,
) -> None:
    """List the grants, the lowered sensitivities, the spaces that may not publish, and people's roles."""
    filters = {"space": space, "dataset": dataset, "connection": connection}

    def matches(entry: dict[str, Any]) -> bool:
        return all((entry.get(key) or "").lower() == value.lower() for key, value in filters.items() if value)

    grants_file = project_of(context).grants.model_dump(mode="json", by_alias=True)
    sections = {section: list(filter(matches, entries)) for section, entries in grants_file.items()}
    rows = [
        (_describe_entry(section, entry), entry["reason"], entry["requested_by"], entry["requested_on"])
        for section, entries in sections.items()
        for entry in entries
    ]
    if as_json:
        print_json(sections)
    elif rows:
        print_table(["entry", "reason", "requested by", "on"], rows)
    else:
        echo("No entry matches.")


def _describe_entry(section: str, entry: dict[str, Any]) -> str:
    if section == "grants":
        kind = "dataset" if entry["dataset"] else "connection"
        return f"space {entry['space']} may use {kind} {entry[kind]}"
    if section == "lowered":
        return f"{entry['dataset']} takes {', '.join(entry['from'])} as {entry['to']}"
    if section == "sinks":
        return f"{entry['dataset']} may be pushed into {entry['connection']}"
    if section == "roles":
        from dataset_platform.config.models.grants import RoleGrant

        return "; ".join(RoleGrant(**{key: value for key, value in entry.items() if value}).meanings())
    return f"space {entry['space']} may not publish through {' or '.join(entry['through'])}"


@alerts_group.command("list")
def list_alerts(context: typer.Context, ids: Ids = None, as_json: AsJson = False) -> None:
    """Show who gets what, what cannot be delivered, and the open incidents."""
    project = project_of(context)
    datasets, invalid = named_or_all(project, ids)
    if not datasets:
        project.validate()
    overviews = [api.alerts.overview(dataset) for dataset in datasets]
    if as_json:
        print_json(list(map(asdict, overviews)))
    else:
        _print_alert_overviews(overviews)
    exit_with(ok=True, invalid=invalid)


def _print_alert_overviews(overviews: list[AlertOverview]) -> None:
    rows: list[tuple[str | None, ...]] = []
    incidents = []
    for overview in overviews:
        for subscription in overview.subscriptions:
            problem = subscription.problem
            if problem and subscription.retry_at:
                problem += f" Next try: {cell_text(subscription.retry_at)}."
            topics = ", ".join(subscription.gets) or "nothing (opted out)"
            roles = ", ".join(subscription.subscribed_as)
            rows.append((overview.dataset, subscription.recipient, subscription.by, topics, roles, problem))
        if not overview.subscriptions:
            rows.append((overview.dataset, "nobody", None, None, None, "It has no owner and no subscriber."))
        for incident in overview.incidents:
            incidents.append((overview.dataset, incident.what, incident.since, incident.told or "nobody"))
    print_table(["dataset", "to", "by", "gets", "as", "problem"], rows)
    if incidents:
        echo()
        print_table(["dataset", "open incident", "since", "told"], incidents)


@alerts_group.command("test")
def send_test_alert(
    context: typer.Context,
    dataset_id: Annotated[str | None, typer.Argument(metavar="ID", help="Send to all who get its alerts.")] = None,
    to: Annotated[list[str] | None, typer.Option(metavar="WHO", help="An address, a channel or team:NAME.")] = None,
    as_json: AsJson = False,
) -> None:
    """Send a test message now, and show whether it was sent."""
    with terminal_user() as caller:
        errors = api.alerts.send_test(project_of(context), caller, dataset_id, to or ())
    if as_json:
        print_json([{"recipient": name, "sent": not error, "problem": error} for name, error in errors.items()])
    else:
        for name, error in errors.items():
            echo(f"Not sent to {name}. {error}" if error else f"Sent to {name}.")
    exit_with(ok=not any(errors.values()))


@alerts_group.command("send")
def send_alerts(context: typer.Context, ids: Ids = None, as_json: AsJson = False) -> None:
    """Send the pending alerts, without the pause after a failed attempt."""
    with terminal_user() as caller:
        sent, problems = api.alerts.send_pending(project_of(context), caller, ids or ())
    if as_json:
        print_json({"sent": sent, "problems": problems})
    else:
        echo("\n".join([f"Sent {counted(sent, 'alert')}.", *problems]))
    exit_with(ok=not problems)
