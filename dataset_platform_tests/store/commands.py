"""The changing commands, by name, on two machines that share a lake.

As a script it is the machine that gets paused: it runs one command for each line of its input.
"""

import json
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml

from dataset_platform import PlatformError
from dataset_platform.api import Dataset
from dataset_platform.config.project import ProjectConfig
from dataset_platform.lifecycle import backups, drop_rename
from dataset_platform.lifecycle.change import apply_change
from dataset_platform.loading.request import LoadRequest, user_trigger
from dataset_platform_tests.projects import Sandbox

ERASED = {"erase": "Zoe Secret", "erase another": "Abe Hidden"}
FILES = {
    "gone.csv": "id,name,n\n0,Gone,0\n",
    "first.csv": "id,name,n\n1,Zoe Secret,1\n2,Bo,2\n3,Abe Hidden,3\n1,Zoe Secret,x\n3,Abe Hidden,x\n4,Cy,x\n",
    "second.csv": "id,name,n\n5,Di,5\n",
    "named.csv": "id,name,n\n2,Ed,6\n7,Flo,x\n",
    "dropped.csv": "id,name,n\n8,Gil,8\n9,Hal,x\n",
    "later.csv": "id,name,n\n10,Ida,10\n11,Jo,x\n",
}
SETTINGS = {
    "load": {"mode": "append", "key": "id", "on_invalid": "quarantine"},
    "columns": {"id": {"type": "long"}, "name": {"index": True}, "n": {"type": "long"}},
}


def machine(root: Path, storage: dict) -> Path:
    project = Sandbox(root)
    project.write("platform.yaml", yaml.safe_dump({"defaults": {"source": {"settle_seconds": 0}}, **storage}))
    project.declare(**SETTINGS)
    for name, content in FILES.items():
        project.write(f"in/{name}", content)
    project.drop("dropped.csv", FILES["dropped.csv"])
    return root


def fill(root: Path) -> None:
    """A table with old versions, quarantine, a backup, an expired backup and an original that no batch needs."""
    dataset = _dataset(root)
    dataset.load(root / "in/gone.csv")
    dataset.delete_batches(1)
    dataset.load(root / "in/first.csv")
    dataset.backup("kept")
    _change(root, backups.create_backup("expired", datetime(2020, 1, 1, tzinfo=UTC)))
    dataset.load(root / "in/second.csv")


def _dataset(root: Path) -> Dataset:
    project = ProjectConfig(root)
    return Dataset(project.dataset(project.ids[0]))


def _change(root: Path, change):
    project = ProjectConfig(root)
    return apply_change(project.dataset(project.ids[0]), LoadRequest(user_trigger("python")), change)


def _maintain(root: Path):
    """Without an undo window, it deletes all that it ever would."""
    project = ProjectConfig(root)
    declaration = project.dataset(project.ids[0])
    keep = declaration.config.keep.model_copy(update={"undo": timedelta(0), "batches": 100})
    return Dataset(replace(declaration, config=declaration.config.model_copy(update={"keep": keep}))).maintain()


COMMANDS = {
    "load": lambda root: _dataset(root).load(root / "in/named.csv", mode="upsert", backup=True),
    "refresh": lambda root: _dataset(root).refresh(),
    "undo": lambda root: _dataset(root).undo(),
    "reload": lambda root: _dataset(root).reload(),
    "rollback": lambda root: _dataset(root).rollback("kept"),
    "batches delete": lambda root: _dataset(root).delete_batches(3),
    "backup create": lambda root: _dataset(root).backup("new"),
    "backup delete": lambda root: _change(root, backups.delete_backup("kept")),
    "backup rename": lambda root: _change(root, backups.rename_backup("kept", "new")),
    "backup copy": lambda root: _change(root, backups.copy_backup("kept", "new")),
    "backup expire": lambda root: _change(root, backups.set_backup_expiry("expired", "never")),
    "erase": lambda root: _dataset(root).erase(f"name = '{ERASED['erase']}'"),
    "maintain": _maintain,
    "rename": lambda root: drop_rename.rename_dataset(ProjectConfig(root), "d", "e", user_trigger("python")),
    "drop": lambda root: drop_rename.drop_dataset(
        drop_rename.find_table_folder(ProjectConfig(root), "d"), user_trigger("python")
    ),
}
RIVAL_COMMANDS = {
    "load later": lambda root: _dataset(root).load(root / "in/later.csv"),
    "load old bytes": lambda root: _dataset(root).load(root / "in/gone.csv", force=True),
    "erase another": lambda root: _dataset(root).erase(f"name = '{ERASED['erase another']}'"),
    "backup again": lambda root: _dataset(root).backup("kept"),
    "backup keep": lambda root: _change(root, backups.set_backup_expiry("expired", "never")),
}


def run(root: Path, command: str) -> str | None:
    """None if it reports success, or else why not."""
    try:
        report = (COMMANDS | RIVAL_COMMANDS)[command](root)
    except (PlatformError, OSError) as error:
        return str(error)
    if report is None or report.status in ("success", "warning"):
        return None
    return " ".join(error.message for error in report.all_errors())


if __name__ == "__main__":
    for line in sys.stdin:
        root, command = json.loads(line)
        print(json.dumps(run(Path(root), command)), flush=True)
