"""The commands under "Sending data out": export, push, mask, serve and dbt."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import typer

from dataset_platform import api
from dataset_platform.cli.options import (
    AsJson,
    Id,
    Ids,
    MaskingMode,
    Moved,
    Yes,
    command_group,
    dataset_of,
    parse_batch_numbers,
    project_of,
)
from dataset_platform.cli.output import echo, exit_with_masking_report, exit_with_report, print_json, terminal_user
from dataset_platform.errors import ConfigError
from dataset_platform.text import counted


def export(
    context: typer.Context,
    dataset_id: Id,
    file_format: Annotated[
        Literal["csv", "json", "jsonl", "parquet", "xlsx", "sql"] | None,
        typer.Option("--format", "-f", help="By default that of the output's extension, or csv."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", readable=False, help="By default standard output.")
    ] = None,
    columns: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these, in this order.")] = None,
    batches: Annotated[list[str] | None, typer.Option(metavar="1,3-7", help="Only the rows of these.")] = None,
    rule: Annotated[str | None, typer.Option(metavar="NAME", help="Apply this masking rule.")] = None,
    zipped: Annotated[
        bool, typer.Option("--zip", help="In a ZIP archive, as for an output that ends in .zip.")
    ] = False,
    delimiter: Annotated[str | None, typer.Option(metavar="C", help="csv: a character, or tab.")] = None,
    quote: Annotated[
        Literal["text", "needed"] | None, typer.Option(help="csv: all text (the default), or only where needed.")
    ] = None,
    no_defuse: Annotated[bool, typer.Option("--no-defuse", help="csv: put no apostrophe before formulas.")] = False,
    bom: Annotated[bool, typer.Option("--bom", help="csv: start with a UTF-8 byte order mark, for Excel.")] = False,
    labels: Annotated[bool, typer.Option("--labels", help="csv, xlsx: the columns' labels as headers.")] = False,
    dialect: Annotated[
        Literal["postgres", "mysql", "sqlite", "sqlserver"] | None, typer.Option(help="sql: by default postgres.")
    ] = None,
    table: Annotated[str | None, typer.Option(metavar="NAME", help="sql: by default the dataset's id.")] = None,
    no_create_table: Annotated[bool, typer.Option("--no-create-table", help="sql: only the inserts.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a dataset as CSV, JSON, JSON Lines, Parquet, a workbook or SQL."""
    from dataset_platform.exports.settings import ExportSettings

    if str(output) in ("-", "/dev/stdout"):
        output = None
    settings = ExportSettings.for_file(
        output.name if output else None,
        format=file_format,
        zip=zipped or None,
        delimiter=delimiter,
        quote=quote,
        defuse=not no_defuse,
        bom=bom,
        labels=labels,
        dialect=dialect,
        table=table,
        create_table=not no_create_table,
    )
    if output is None and as_json:
        raise ConfigError("--json reports on an export to a file, so it needs --output. For rows, use --format json.")
    if output is None and settings.is_binary and sys.stdout.isatty():
        raise ConfigError(f"{settings.file_name(dataset_id)} is not text for a terminal. Name a file with --output.")

    # The rows themselves, or the reader of a pipe, may be using the terminal.
    shows_progress = output is not None or (sys.stdout.seekable() and not sys.stdout.isatty())
    with terminal_user() as caller:
        extract = api.sending.export(
            dataset_of(context, dataset_id),
            caller if shows_progress else api.Caller.user("cli"),
            output or _write_to_stdout,
            settings,
            columns=_split_commas(columns),
            batches=parse_batch_numbers(_split_commas(batches)),
            rule=rule,
        )
    if as_json:
        file = {"output": str(output), "format": settings.format, "zip": settings.zip}
        print_json({"status": "success", **file, "rows": extract.row_count, "columns": list(extract.columns)})
    elif output:
        echo(f"Exported {counted(extract.row_count, 'row')} to {output}.", err=True)


def _split_commas(values: list[str] | None) -> list[str]:
    return [item.strip() for value in values or [] for item in value.split(",")]


def _write_to_stdout(chunks: Iterable[bytes]) -> None:
    """A terminal gets escaped text, and a pipe or file the exact bytes. A closed pipe ends quietly, with status 1."""
    if sys.stdout.isatty():
        for chunk in chunks:
            echo(chunk.decode().replace("\r\n", "\n").strip("\n"))
        return
    try:
        for chunk in chunks:
            unwritten = memoryview(chunk)
            while unwritten:  # an unbuffered stream may take only a part
                unwritten = unwritten[sys.stdout.buffer.write(unwritten) :]
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's own flush at exit fails again
        raise typer.Exit(1) from None


def push(
    context: typer.Context,
    dataset_id: Id,
    sink: Annotated[str, typer.Argument(metavar="SINK", help="A name under `sinks` in the dataset's YAML.")],
    full: Annotated[bool, typer.Option("--full", help="Send everything again, into an emptied table.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Continue with a table that is stale.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Send what is new in a dataset to a table of another database."""
    dataset = dataset_of(context, dataset_id)
    try:
        with terminal_user(yes=yes) as caller:
            report = api.sending.push(dataset, caller, sink, full=full, force=force)
    except KeyboardInterrupt:
        echo("Interrupted. A push arrives whole or not at all, so it is safe to push again.", err=True)
        raise typer.Exit(1) from None
    exit_with_report(report, as_json=as_json)


def mask(
    context: typer.Context,
    connection: Annotated[str, typer.Argument(help="A database with allow_overwrite.")],
    rule: Annotated[str, typer.Argument(help="A masking rule of platform.yaml.")],
    tables: Annotated[list[str] | None, typer.Argument(help="By default those that the rule lists.")] = None,
    mode: MaskingMode = None,
    no_backup: Annotated[bool, typer.Option("--no-backup", help="Lose the original values permanently.")] = False,
    new: Annotated[bool, typer.Option("--new", help="Give up an unfinished job instead of resuming it.")] = False,
    moved: Moved = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Overwrite a database's tables with their masked values, or resume an interrupted job."""
    project = project_of(context)
    with terminal_user(yes=yes, show_plan=not as_json) as caller:
        report = api.masking.mask(
            project, caller, connection, rule, tables or (), mode=mode, backup=not no_backup, new=new, moved=moved
        )
    exit_with_masking_report(report, as_json=as_json)


def serve(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N")] = 8000,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="By default this machine only.")] = "127.0.0.1",
    workers: Annotated[int, typer.Option(min=1, metavar="N", help="The number of processes.")] = 1,
) -> None:
    """Run the site and the HTTP API."""
    from dataset_platform.server import app

    project = project_of(context)
    for error in project.datasets()[1].values():
        echo(str(error), err=True)
    app.serve(project, host, port, workers, echo)


dbt_group = command_group("Use the datasets in a dbt project.")


@dbt_group.command("sources")
def dbt_sources(
    context: typer.Context,
    dataset_ids: Ids = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="By default standard output.")
    ] = None,
    as_space: Annotated[
        str | None, typer.Option(envvar="DSP_SPACE", metavar="SPACE", help="Only what this space may use.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write the datasets as sources for dbt-duckdb, with their descriptions and Dagster's asset keys."""
    sources = api.dbt.dbt_sources(project_of(context), dataset_ids or (), as_space)
    if output:
        api.dbt.write_sources(sources, output)
    if as_json:
        print_json(sources)
    elif output:
        echo(f"Wrote {counted(len(sources['sources'][0]['tables']), 'source')} to {output}.")
    else:
        sys.stdout.buffer.write(api.dbt.sources_yaml(sources).encode())
