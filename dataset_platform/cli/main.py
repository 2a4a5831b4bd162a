"""The `dsp` command's entry point."""

import gc
import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from dataset_platform.cli.commands import Commands
from dataset_platform.cli.leaving import leaving_quickly
from dataset_platform.cli.output import fail
from dataset_platform.errors import ConfigError, PlatformError

_DEFAULT_GC_THRESHOLDS = gc.get_threshold()

app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"]},
)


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
    if context.invoked_subcommand not in ("load", "refresh"):  # a process that lives long must collect its garbage
        gc.set_threshold(*_DEFAULT_GC_THRESHOLDS)


def main() -> None:
    gc.set_threshold(200_000, 20)  # imports make many lasting objects, and searching them for garbage takes a tenth
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them reads every installed package
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with leaving_quickly():
            app()
    except (PlatformError, OSError) as error:
        fail(error, as_json="--json" in sys.argv)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    finally:
        gc.freeze()
