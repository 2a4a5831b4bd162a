"""The command that asks SQL of the datasets."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dataset_platform.cli.options import AsJson, project_of
from dataset_platform.cli.output import progress, say, say_table

if TYPE_CHECKING:
    import polars as pl

ROWS_SHOWN = 100


def query(
    context: typer.Context,
    sql: Annotated[str, typer.Argument(metavar="SQL", help="One SELECT in DuckDB's SQL. Its tables are datasets.")],
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most rows to show. By default 100; with --json, all.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run SQL over datasets. It can read nothing else, and changes nothing."""
    from dataset_platform.catalog.sql import query_datasets
    from dataset_platform.conform.row_errors import values_as_text
    from dataset_platform.loading.request import user_trigger

    most = limit or (None if as_json else ROWS_SHOWN)
    with progress() as update, query_datasets(project_of(context), sql, user_trigger("cli")) as blocks:
        update("Querying")
        rows = _first(blocks, most and most + 1)
    shown = rows.head(most or rows.height)
    if as_json:
        shown = shown.with_columns(values_as_text(values) for values in shown if values.dtype.is_temporal())
        print("[" + ",\n ".join(json.dumps(_plain(row)) for row in shown.iter_rows(named=True)) + "]")
    else:
        say_table(shown.columns, zip(*map(values_as_text, shown), strict=True))
    if shown.height < rows.height:
        say(f"There are more rows than these {most:,}. Use --limit.", err=True)


def _first(blocks: Iterator[pl.DataFrame], most: int | None) -> pl.DataFrame:
    rows = next(blocks)
    while (most is None or rows.height < most) and (block := next(blocks, None)) is not None:
        rows = rows.vstack(block)
    return rows


def _plain(value: Any) -> Any:
    """Decimals are text, so that no reader rounds them. So is what JSON has no number for."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    is_json = value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))
    return value if is_json else str(value)
