"""Discovers the files of a connection, and declares datasets for them."""

import glob
import posixpath
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import ConfigError
from dataset_platform.sources.connectors import DiscoveredObject
from dataset_platform.sources.files.folder import FolderEntry, open_folder
from dataset_platform.text import counted, did_you_mean


def discover(access: ConnectionContext[Any], inside: str | None) -> list[DiscoveredObject]:
    path = _inside(inside or "")
    with closing(open_folder(access)) as folder:
        entries = sorted(folder.entries(path), key=lambda entry: (not entry.is_folder, entry.name))
    return [
        DiscoveredObject(posixpath.join(path, e.name), "folder" if e.is_folder else "file", _facts(e)) for e in entries
    ]


def declare(access: ConnectionContext[Any], name: str) -> tuple[str, dict[str, Any]]:
    """A folder's files add up. One file is the whole dataset, so each new version of it replaces the last."""
    path, own = posixpath.split(_inside(name))
    with closing(open_folder(access)) as folder:
        entries = {entry.name: entry for entry in folder.entries(path)}
        inner = folder.entries(posixpath.join(path, own)) if own in entries and entries[own].is_folder else []
    if own not in entries:
        raise ConfigError(f'Connection {access.name} has no file or folder "{name}".{did_you_mean(own, entries)}')
    if entries[own].is_folder:
        is_deep = inner and all(entry.is_folder for entry in inner)
        return own, {"source": {"path": posixpath.join(path, own)} | ({"subfolders": True} if is_deep else {})}
    source = {"path": path, "pattern": glob.escape(own)} if path else {"pattern": glob.escape(own)}
    return own.partition(".")[0] or own, {"source": source, "load": {"mode": "replace"}}


def _inside(path: str) -> str:
    if ".." in path.split("/"):
        raise ConfigError(f'"{path}" is not inside the connection.')
    return path.strip("/")


def _facts(entry: FolderEntry) -> str:
    modified = datetime.fromtimestamp(entry.modified_ns / 1e9, UTC)
    return "" if entry.is_folder else f"{counted(entry.size, 'byte')}, {modified:%Y-%m-%d %H:%M} UTC"
