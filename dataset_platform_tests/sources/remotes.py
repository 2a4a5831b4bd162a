"""Each kind of connection that has files, behind the same few methods."""

import os
from pathlib import Path


class OnDisk:
    def __init__(self, folder: Path, settings):
        self.folder, self.settings, self._clock = folder, settings, 1_700_000_000

    def put(self, name, text):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        self._clock += 1  # SFTP shows whole seconds only
        os.utime(path, (self._clock, self._clock))

    def remove(self, name):
        (self.folder / name).unlink()

    def files(self):
        return {
            str(path.relative_to(self.folder)): path.read_text() for path in self.folder.rglob("*") if path.is_file()
        }


class InStore:
    def __init__(self, store, settings):
        self.store, self.settings = store, settings | {"path": "root/"}

    def put(self, name, text):
        self.store.put(f"root/{name}", text.encode())

    def remove(self, name):
        self.store.delete(f"root/{name}")

    def files(self):
        paths = [meta["path"] for page in self.store.list() for meta in page]
        return {path.removeprefix("root/"): bytes(self.store.get(path).bytes()).decode() for path in paths}


def sftp_settings(server):
    names = ("host", "port", "user", "password", "host_key")
    return {"type": "sftp", "path": str(server.folder), **{name: getattr(server, name) for name in names}}


def remote_of(kind, request):
    if kind == "folder":
        return OnDisk(request.getfixturevalue("project").inbox, {"type": kind, "path": "inbox"})
    server = request.getfixturevalue(kind)
    if kind == "sftp":
        return OnDisk(server.folder, sftp_settings(server))
    return InStore(server.store, {"type": kind, **{name: v for name, v in vars(server).items() if name != "store"}})
