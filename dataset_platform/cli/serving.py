"""`dsp serve`, and the keys and share links that open it."""

from datetime import timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from dataset_platform.cli.options import AsJson, Id, project_of
from dataset_platform.cli.output import cell_text, say, say_json, say_table
from dataset_platform.errors import ConfigError

if TYPE_CHECKING:
    from dataset_platform.api.key_usage import KeyUsage
    from dataset_platform.api.keys import ApiKey, KeyKind, KeyStore
    from dataset_platform.config.models.modes import Mode

keys = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Keys for the HTTP API.")
links = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Links that download one dataset without a key.")
Name = Annotated[str, typer.Argument(metavar="NAME")]
_Scope = StrEnum("_Scope", "read upload metrics")
_Mode = StrEnum("_Mode", "append replace upsert insert_new history")


def serve(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N")] = 8000,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="By default this machine only.")] = "127.0.0.1",
    workers: Annotated[int, typer.Option(min=1, metavar="N", help="The number of processes.")] = 1,
) -> None:
    """Run the HTTP API, with its upload page."""
    from dataset_platform.api.publishing import configured_public_url
    from dataset_platform.server import app

    project = project_of(context)
    _ = configured_public_url(project), project.lake  # a variable that is not set stops the start, and not each call
    for error in project.datasets()[1].values():
        say(str(error), err=True)
    app.serve(project.root, host, port, workers, say)


@keys.command("create")
def create_key(
    context: typer.Context,
    name: Name,
    datasets: Annotated[
        list[str] | None,
        typer.Option(
            "--dataset", metavar="ID", help="Repeat it for several. A key for metrics alone may leave it out."
        ),
    ] = None,
    scopes: Annotated[list[_Scope] | None, typer.Option("--scope", help="By default read. Repeat it for more.")] = None,
    modes: Annotated[
        list[_Mode] | None,
        typer.Option(
            "--mode",
            help="A mode that uploads may use beside the dataset's own. Its own needs this too, if that removes rows "
            "which a connection brought.",
        ),
    ] = None,
    expires: Annotated[str, typer.Option(metavar="WHEN", help="A time from now such as 90d, or never.")] = "never",
    as_json: AsJson = False,
) -> None:
    """Make a key, and show it once."""
    if modes and "upload" not in (scopes or ()):
        raise ConfigError("--mode is for keys with --scope upload.")
    store, lifetime = _keys(context), None if expires == "never" else _lifetime(expires)
    allowed = cast("list[Mode]", [mode.value for mode in modes or ()])
    asked = cast("Any", [scope.value for scope in scopes or ()] or ["read"])
    key, secret = store.create(name, datasets or [], asked, by=_user(), lifetime=lifetime, modes=allowed)
    if as_json:
        return say_json({"key": secret} | _facts(store, key, None))
    rights = " and ".join("get metrics" if scope == "metrics" else scope for scope in key.scopes)
    say(f"Key {name} may {rights}: {', '.join(key.datasets) or 'all datasets'}.{_until(key)}", err=True)
    say("Keep it safe now. It cannot be shown again.", err=True)
    return say(secret)


@links.command("create")
def create_link(
    context: typer.Context,
    dataset_id: Id,
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="To list and revoke it by.")] = None,
    expires: Annotated[str, typer.Option(metavar="WHEN", help="A time from now such as 12h or 30d.")] = "7d",
    as_json: AsJson = False,
) -> None:
    """Make a link, and show it once."""
    import secrets

    from dataset_platform.api.publishing import LOCAL_URL, SHARE_PATH, configured_public_url

    store, base = _keys(context), configured_public_url(project_of(context))
    name = name or f"{project_of(context).dataset(dataset_id).id}-{secrets.token_hex(3)}"
    link, secret = store.create(name, [dataset_id], ["link"], by=_user(), lifetime=_lifetime(expires))
    url = f"{base or LOCAL_URL}{SHARE_PATH}/{secret}"
    if as_json:
        return say_json({"url": url} | _facts(store, link, None))
    say(f"Whoever has link {name} can download {link.datasets[0]}.{_until(link)} It cannot be shown again.", err=True)
    if not base:
        say("It names this machine. For others to use it, set api.public_url in platform.yaml.", err=True)
    return say(url)


@keys.command("list")
def list_keys(context: typer.Context, as_json: AsJson = False) -> None:
    """List the keys, oldest first."""
    _list(_keys(context), "key", as_json)


@links.command("list")
def list_links(context: typer.Context, as_json: AsJson = False) -> None:
    """List the links, oldest first."""
    _list(_keys(context), "link", as_json)


@keys.command("revoke")
def revoke_key(context: typer.Context, name: Name, as_json: AsJson = False) -> None:
    """End a key, at once and for good."""
    _revoke(_keys(context), "key", name, as_json)


@links.command("revoke")
def revoke_link(context: typer.Context, name: Name, as_json: AsJson = False) -> None:
    """End a link, at once and for good."""
    _revoke(_keys(context), "link", name, as_json)


def _list(store: "KeyStore", kind: "KeyKind", as_json: bool) -> None:
    from dataset_platform.api.key_usage import read_key_usage

    used = read_key_usage(store.folder)
    listed = [_facts(store, key, used.get(key.id)) for key in store.all(kind)]
    if as_json:
        return say_json(listed)
    if not listed:
        return say(f"There are no {kind}s.")
    shown = ["name", "status", "datasets", *(["scopes", "modes"] * (kind == "key")), "expires_at", "calls", "last_call"]
    headings = [name.removesuffix("_at").replace("_", " ") for name in shown]
    return say_table(headings, ([facts[name] for name in shown] for facts in listed))


def _revoke(store: "KeyStore", kind: "KeyKind", name: str, as_json: bool) -> None:
    store.revoke(kind, name, by=_user())
    say_json({"status": "success", "revoked": name}) if as_json else say(f"Revoked {kind} {name}.")


def _facts(store: "KeyStore", key: "ApiKey", usage: "KeyUsage | None") -> dict[str, Any]:
    datasets = ["*"] if key.monitors_project else store.datasets_of(key)
    status = "dataset gone" if key.status == "active" and not datasets else key.status
    used = usage.model_dump() if usage else {"calls": 0, "last_call": None}
    return key.model_dump(exclude={"sha256", "seal"}) | {"datasets": datasets, "status": status} | used


def _keys(context: typer.Context) -> "KeyStore":
    from dataset_platform.api.keys import KeyStore

    return KeyStore(project_of(context))


def _lifetime(when: str) -> timedelta:
    from dataset_platform.config.models.fields import parse_duration

    try:
        return parse_duration(when)
    except ValueError as error:
        raise ConfigError(f"--expires {error}.") from None


def _until(key: "ApiKey") -> str:
    return f" It expires at {cell_text(key.expires_at)}." if key.expires_at else ""


def _user() -> str:
    from dataset_platform.loading.request import user_trigger

    return user_trigger("cli").name
