"""`dsp batches`."""

from dataclasses import asdict
from typing import Annotated

import typer

from dataset_platform.cli.changing import delete_batches
from dataset_platform.cli.options import AsJson, Id, batch_numbers, project_of
from dataset_platform.cli.output import say, say_json, say_table
from dataset_platform.text import counted, shortened

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="A dataset's batches.")


@app.command("list")
def list_all(context: typer.Context, dataset_id: Id, as_json: AsJson = False) -> None:
    """List the batches in a dataset's table."""
    from dataset_platform.api import Dataset

    batches = Dataset(project_of(context).dataset(dataset_id)).batches()
    if as_json:
        say_json(list(map(asdict, batches)))
    elif batches:
        rows = ((b.number, b.loaded_at, b.mode, b.rows, b.origin, b.files) for b in batches)
        say_table(["batch", "loaded", "mode", "rows written", "origin", "files"], rows)
    else:
        say(f"{dataset_id} has no batches.")


@app.command()
def show(
    context: typer.Context,
    dataset_id: Id,
    batches: Annotated[list[str] | None, typer.Argument(metavar="N...", help="Numbers, or ranges such as 3-7.")] = None,
    latest: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the latest N batches.")] = None,
    as_of: Annotated[int | None, typer.Option(min=1, metavar="N", help="The table as this batch left it.")] = None,
    sample: Annotated[int | None, typer.Option(min=1, metavar="N", help="N rows chosen at random.")] = None,
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="0 for no limit.")] = 100,
    as_json: AsJson = False,
) -> None:
    """Show the rows of some batches."""
    from dataset_platform.api import Dataset
    from dataset_platform.catalog.audited_reads import audit_read
    from dataset_platform.catalog.describe import as_text_rows
    from dataset_platform.loading.request import user_trigger

    declaration = project_of(context).dataset(dataset_id)
    audit_read("show", [declaration], user_trigger("cli"), "batches show")
    dataset = Dataset(declaration)
    frame = dataset.scan(batches=batch_numbers(batches) if batches else None, latest=latest, as_of=as_of, sample=sample)
    total = frame.select("_batch").count().collect().item()
    rows = as_text_rows(frame.head(limit) if limit and not sample else frame)
    if as_json:
        return say_json({"total": total, "rows": rows})
    if rows:
        say_table(list(rows[0]), ([shortened(value or "") for value in row.values()] for row in rows))
    return say(counted(total, "row") + (f"; {len(rows):,} shown." if len(rows) < total else "."))


app.command("delete")(delete_batches)
