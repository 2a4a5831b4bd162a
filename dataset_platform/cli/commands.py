"""The table of commands. A command's module is imported when the command is asked for."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

COMMANDS = {
    "init": "setup.init",
    "add": "adding.add",
    "validate": "setup.validate",
    "plan": "planning.plan",
    "schema": "setup.schema",
    "dev": "setup.dev",
    "discover": "connections.discover",
    "preview": "previewing.preview",
    "tag": "tagging.tag",
    "load": "loading.load",
    "refresh": "loading.refresh",
    "list": "looking.list_datasets",
    "show": "looking.show",
    "history": "looking.history",
    "rejects": "looking.rejects",
    "query": "querying.query",
    "check": "checking.check",
    "push": "pushing.push",
    "export": "exporting.export",
    "mask": "overwriting.mask",
    "undo": "changing.undo",
    "reload": "changing.reload",
    "rollback": "changing.rollback",
    "erase": "changing.erase",
    "maintain": "changing.maintain",
    "rename": "changing.rename",
    "drop": "changing.drop",
    "serve": "serving.serve",
    "audit": "auditing.audit",
    "keys": "serving.keys",
    "links": "serving.links",
    "batches": "batches.app",
    "backup": "backups.app",
    "access": "access.app",
    "alerts": "alerts.app",
}


class Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _OnDemand()
        super().__init__(**settings)


class _OnDemand(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        module, member = COMMANDS[name].split(".")
        found, holder = getattr(import_module(f"{__package__}.{module}"), member), typer.Typer(rich_markup_mode=None)
        if isinstance(found, typer.Typer):
            holder.add_typer(found, name=name)
        else:
            first_sentence = found.__doc__.partition(". ")[0].partition("\n")[0].rstrip(".") + "."
            holder.command(name, short_help=first_sentence)(found)  # Typer's own would be cut off
        return typer.main.get_group(holder).commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(COMMANDS)

    def __len__(self) -> int:
        return len(COMMANDS)
