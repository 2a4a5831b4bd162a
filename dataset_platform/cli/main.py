"""The `dsp` command's entry point, and its table of commands."""

import gc
import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from dataset_platform.cli import (
    access,
    adding,
    alerts,
    auditing,
    backups,
    batches,
    changing,
    checking,
    connections,
    exporting,
    loading,
    looking,
    overwriting,
    planning,
    previewing,
    pushing,
    querying,
    serving,
    setup,
)
from dataset_platform.cli.output import fail
from dataset_platform.cli.tagging import tag
from dataset_platform.errors import ConfigError, PlatformError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, add_completion=False, rich_markup_mode=None)

for command in (setup.init, adding.add, setup.validate, planning.plan, setup.schema, setup.dev):
    app.command()(command)
app.command()(connections.discover)
app.command()(previewing.preview)
app.command()(tag)
app.command()(loading.load)
app.command()(loading.refresh)
app.command("list")(looking.list_datasets)
app.command()(looking.show)
app.command()(looking.history)
app.command()(looking.rejects)
app.command()(querying.query)
app.command()(checking.check)
app.command()(pushing.push)
app.command()(exporting.export)
app.command()(overwriting.mask)
for change in (changing.undo, changing.reload, changing.rollback, changing.erase):
    app.command()(change)
for upkeep in (changing.maintain, changing.rename, changing.drop):
    app.command()(upkeep)
app.command()(serving.serve)
app.add_typer(serving.keys, name="keys")
app.add_typer(serving.links, name="links")
app.add_typer(batches.app, name="batches")
app.add_typer(backups.app, name="backup")
app.command()(auditing.audit)
app.add_typer(access.app, name="access")
app.add_typer(alerts.app, name="alerts")

for listed in app.registered_commands:  # otherwise the list of commands cuts sentences off
    listed.short_help = (listed.callback.__doc__ or "").partition(". ")[0].partition("\n")[0].rstrip(".") + "."


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("dataset-platform"))
        raise typer.Exit


@app.callback()
def dsp(
    context: typer.Context,
    project: Annotated[
        Path,
        typer.Option(envvar="DSP_PROJECT", metavar="DIR", help="By default the nearest folder with a platform.yaml."),
    ] = Path(),
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Datasets declared in YAML, kept as Delta tables and run by Dagster.

    Exit status: 0 done, 1 failed or something was rejected, 2 wrong usage or config.
    """
    context.obj = project


def main() -> None:
    gc.set_threshold(200_000, 20)  # imports make many lasting objects, and searching them for garbage takes a tenth
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them reads every installed package
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (PlatformError, OSError) as error:
        fail(error, as_json="--json" in sys.argv)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    finally:
        gc.freeze()
