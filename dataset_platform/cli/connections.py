"""Commands that look into a connection."""

from dataclasses import asdict
from typing import Annotated

import typer

from dataset_platform.cli.options import AsJson, project_of
from dataset_platform.cli.output import progress, say, say_json, say_table


def discover(
    context: typer.Context,
    connection: Annotated[str, typer.Argument(help="A connection of platform.yaml.")],
    inside: Annotated[str | None, typer.Argument(help="A folder, schema, company or endpoint to look into.")] = None,
    as_json: AsJson = False,
) -> None:
    """Test a connection, and list its folders and files, tables and views, objects, or companies and entities."""
    from dataset_platform.connections.context import connection_context
    from dataset_platform.sources.connectors import discover_objects

    access = connection_context(project_of(context), connection)
    with progress() as update:
        update(f"Connecting to {connection}")
        offers = discover_objects(access, inside)
    if as_json:
        return say_json({"status": "success", "connection": connection, "found": list(map(asdict, offers))})
    say(f"Connection {connection} works." + " It has nothing to list." * (not offers))
    if offers:
        say_table(["name", "kind", ""], ((offer.name, offer.kind, offer.detail) for offer in offers))
    return None
