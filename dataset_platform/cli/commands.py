"""The table of commands. A command's module is imported when the command is asked for."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from itertools import islice
from typing import Any

import typer
from typer.core import TyperGroup

PURPOSES = {
    "Setting up": {
        "init": "setup.init",
        "add": "adding.add",
        "discover": "connections.discover",
        "tag": "tagging.tag",
        "validate": "setup.validate",
        "plan": "planning.plan",
        "schema": "setup.schema",
        "dev": "setup.dev",
    },
    "Loading": {
        "preview": "previewing.preview",
        "load": "loading.load",
        "refresh": "loading.refresh",
    },
    "Looking": {
        "status": "status.status",
        "list": "looking.list_datasets",
        "show": "looking.show",
        "query": "querying.query",
        "history": "looking.history",
        "batches": "batches.app",
        "rejects": "looking.rejects",
        "check": "checking.check",
        "audit": "auditing.audit",
    },
    "Going back and keeping house": {
        "dismiss": "status.dismiss",
        "undo": "changing.undo",
        "reload": "changing.reload",
        "backup": "backups.app",
        "rollback": "changing.rollback",
        "accept": "accepting.accept",
        "erase": "erasing.erase",
        "blocklist": "blocklist.app",
        "maintain": "changing.maintain",
        "rename": "changing.rename",
        "drop": "changing.drop",
    },
    "Sending data out": {
        "export": "exporting.export",
        "push": "pushing.push",
        "mask": "overwriting.mask",
        "serve": "serving.serve",
    },
    "Access and alerts": {
        "keys": "serving.keys",
        "links": "serving.links",
        "access": "access.app",
        "alerts": "alerts.app",
    },
}
COMMANDS = {name: place for commands in PURPOSES.values() for name, place in commands.items()}


class Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        settings["commands"] = _OnDemand()
        super().__init__(**settings)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """`--project` may stand after the command too."""
        project, others, words = list[str](), list[str](), iter(args)
        for word in words:
            if word == "--":
                others += [word, *words]
            elif word == "--project":
                project = [word, *islice(words, 1)]
            elif word.startswith("--project="):
                project = [word]
            else:
                others.append(word)
        return super().parse_args(ctx, project if project == ["--project"] else [*project, *others])

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for purpose, names in PURPOSES.items():
            with formatter.section(purpose):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])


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
