"""The command that writes a dataset to a file."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from dataset_platform.cli.options import AsJson, Id, batch_numbers, project_of
from dataset_platform.cli.output import progress, say, say_json
from dataset_platform.errors import ConfigError
from dataset_platform.text import counted

if TYPE_CHECKING:
    import polars as pl

    from dataset_platform.exports.extract import Extract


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
    bom: Annotated[bool, typer.Option("--bom", help="csv: start with the mark by which Excel knows UTF-8.")] = False,
    labels: Annotated[bool, typer.Option("--labels", help="csv, xlsx: the columns' labels as headers.")] = False,
    dialect: Annotated[
        Literal["postgres", "mysql", "sqlite", "sqlserver"] | None, typer.Option(help="sql: by default postgres.")
    ] = None,
    table: Annotated[str | None, typer.Option(metavar="NAME", help="sql: by default the dataset's id.")] = None,
    no_create_table: Annotated[bool, typer.Option("--no-create-table", help="sql: only the inserts.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a dataset as CSV, JSON, JSON Lines, Parquet, a workbook or SQL."""
    from dataset_platform.exports import ExportSettings, export_bytes
    from dataset_platform.exports.export import audited_export, check_destination, save_export
    from dataset_platform.exports.extract import extract_dataset
    from dataset_platform.loading.request import user_trigger

    output = None if str(output) in ("-", "/dev/stdout") else output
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
    if output:
        check_destination(output)
    elif as_json:
        raise ConfigError("--json reports on an export to a file, so it needs --output. For rows, use --format json.")
    elif settings.is_binary and sys.stdout.isatty():
        raise ConfigError(f"{settings.file_name(dataset_id)} is not text for a terminal. Name a file with --output.")
    dataset = project_of(context).dataset(dataset_id)
    rows = extract_dataset(dataset, columns=_items(columns), batches=batch_numbers(_items(batches)), rule=rule)
    with audited_export(dataset, rows, user_trigger("cli"), settings.format, rule):
        if not output and sys.stdout.isatty():
            for chunk in export_bytes(rows, settings):
                say(chunk.decode().replace("\r\n", "\n").strip("\n"))
            return
        if output:
            with progress() as update:
                save_export(export_bytes(_watched(rows, update), settings), output)
        elif sys.stdout.seekable():
            with progress() as update:
                _pipe(export_bytes(_watched(rows, update), settings))
        else:  # the pipe's reader may be using the terminal
            _pipe(export_bytes(rows, settings))
    if as_json:
        described = {"output": str(output), "format": settings.format, "zip": settings.zip}
        say_json({"status": "success", **described, "rows": rows.row_count, "columns": list(rows.columns)})
    elif output:
        say(f"Exported {counted(rows.row_count, 'row')} to {output}.", err=True)


def _items(lists: list[str] | None) -> list[str]:
    return [item.strip() for each in lists or [] for item in each.split(",")]


def _watched(rows: Extract, update: Callable[[str], None]) -> Extract:
    def blocks() -> Iterator[pl.DataFrame]:
        done = 0
        for block in rows.blocks():
            done += block.height
            update(f"Read {done:,} of {counted(rows.row_count, 'row')}")
            yield block

    return replace(rows, blocks=blocks)


def _pipe(chunks: Iterable[bytes]) -> None:
    """The buffer is flushed here, so that a closed pipe ends the command quietly, with status 1."""
    try:
        for chunk in chunks:
            rest = memoryview(chunk)
            while rest:  # an unbuffered stream may take only a part
                rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(1) from None
