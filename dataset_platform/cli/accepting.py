"""The command that keeps another tool's change of a table."""

import typer

from dataset_platform.cli.changing import run_change
from dataset_platform.cli.options import AsJson, Id, Yes


def accept(context: typer.Context, dataset_id: Id, yes: Yes = False, as_json: AsJson = False) -> None:
    """Keep what another tool has done to the table's rows, so that loads go on."""
    from dataset_platform.lifecycle import external_changes

    run_change(context, dataset_id, external_changes.accept_external_change(), yes=yes, as_json=as_json)
