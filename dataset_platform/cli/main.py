"""The entry point of `dsp`: its table of commands, its global options and its exit status."""

import io
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from dataset_platform import log
from dataset_platform.cli import access, inspecting, loading, maintenance, sending, setup
from dataset_platform.cli.output import print_error
from dataset_platform.errors import ConfigError, PlatformError

HEADINGS: dict[str, dict[str, Callable[..., None] | typer.Typer]] = {
    "Setting up": {
        "init": setup.init,
        "add": setup.add,
        "discover": setup.discover,
        "tag": setup.tag,
        "validate": setup.validate,
        "plan": setup.plan,
        "schema": setup.schema,
        "dev": setup.dev,
    },
    "Loading": {
        "preview": loading.preview,
        "load": loading.load,
        "refresh": loading.refresh,
        "verify": loading.verify,
    },
    "Inspecting": {
        "status": inspecting.status,
        "list": inspecting.list_datasets,
        "show": inspecting.show,
        "profile": inspecting.profile,
        "query": inspecting.query,
        "diff": inspecting.diff,
        "history": inspecting.history,
        "batches": inspecting.batches_group,
        "rejects": inspecting.rejects,
        "check": inspecting.check,
        "audit": inspecting.audit,
    },
    "Undo and maintenance": {
        "dismiss": maintenance.dismiss,
        "undo": maintenance.undo,
        "reload": maintenance.reload,
        "backup": maintenance.backup_group,
        "rollback": maintenance.rollback,
        "accept": maintenance.accept,
        "erase": maintenance.erase,
        "blocklist": maintenance.blocklist_group,
        "maintain": maintenance.maintain,
        "rename": maintenance.rename,
        "drop": maintenance.drop,
    },
    "Sending data out": {
        "export": sending.export,
        "push": sending.push,
        "mask": sending.mask,
        "serve": sending.serve,
        "dbt": sending.dbt_group,
    },
    "Access and alerts": {
        "login": access.login,
        "keys": access.keys_group,
        "links": access.links_group,
        "access": access.grants_group,
        "alerts": access.alerts_group,
    },
}
"""The commands and groups of commands, as `dsp --help` lists them."""
_COMMANDS = {name: command for commands in HEADINGS.values() for name, command in commands.items()}


class _RootGroup(TyperGroup):
    """Lists the commands under headings, and takes the global options after a command's name too."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        global_options, others = _split_global_options(args)
        return super().parse_args(ctx, [*global_options, *others])

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, _COMMANDS))
        for heading, names in HEADINGS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])


def _split_global_options(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The global options with their values, and the other arguments."""
    global_options: list[str] = []
    others: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            others += [argument, *remaining]
        elif argument in ("--project", "--env"):
            value = list(islice(remaining, 1))
            if not value:
                return [argument], []  # so that Typer reports the missing value
            global_options += [argument, *value]
        elif argument == "--debug" or argument.startswith(("--project=", "--env=")):
            global_options.append(argument)
        else:
            others.append(argument)
    return global_options, others


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("dataset-platform"))
        raise typer.Exit


@contextmanager
def _in_environment(name: str) -> Iterator[None]:
    """Sets DSP_ENV while the command runs, so that Dagster, the server's workers and users' code inherit it."""
    if not name:  # as from an unset shell variable, which must not mean production
        raise ConfigError("--env needs the name of an environment.")
    previous = os.environ.get("DSP_ENV")
    os.environ["DSP_ENV"] = name
    try:
        yield
    finally:
        if previous is None:
            del os.environ["DSP_ENV"]
        else:
            os.environ["DSP_ENV"] = previous


def dsp(
    context: typer.Context,
    project: Annotated[
        Path,
        typer.Option(envvar="DSP_PROJECT", metavar="DIR", help="By default the nearest folder with a platform.yaml."),
    ] = Path(),
    env: Annotated[
        str | None, typer.Option(metavar="NAME", help="An environment of platform.yaml. By default $DSP_ENV, or none.")
    ] = None,
    debug: Annotated[
        bool, typer.Option("--debug", help="Log steps, times and stacks to standard error, without any data.")
    ] = False,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Datasets declared in YAML, kept as Delta tables and run by Dagster.

    Exit status: 0 done, 1 failed or something was rejected, 2 wrong usage or config.
    """
    context.obj = project
    if env is not None:
        context.with_resource(_in_environment(env))
    log.configure(debug=debug)
    log.debug("command", name=context.invoked_subcommand)  # never its arguments, which may hold values


def create_app(names: Iterable[str] = _COMMANDS) -> typer.Typer:
    """`dsp` with these commands, by default all."""
    app = typer.Typer(
        cls=_RootGroup,
        callback=dsp,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    for name in names:
        command = _COMMANDS[name]
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            first_line = str(command.__doc__).partition("\n")[0]
            first_sentence = first_line.partition(". ")[0].rstrip(".") + "."
            app.command(name, short_help=first_sentence)(command)  # Typer's own short help would be cut off
    return app


app = create_app()


def main() -> None:
    """Run `dsp`. A user's mistake or a failure of the storage ends with a message, never with a traceback."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a terminated load cleans up, as after Ctrl-C
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    _, others = _split_global_options(sys.argv[1:])
    names_command = bool(others) and others[0] in _COMMANDS
    chosen_app = create_app(others[:1]) if names_command else app  # Typer would build the options of every command
    try:
        chosen_app()
    except (PlatformError, OSError) as error:
        log.stack(error)
        print_error(error, as_json="--json" in sys.argv)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    except SystemExit as exit_request:
        log.debug("exit", status=exit_request.code)
        raise
