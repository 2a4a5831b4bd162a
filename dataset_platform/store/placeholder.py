"""The empty version that stands for "no table" in an object store, after a drop or a rename.

The next table in the folder goes on from its version number. If the numbers started again, a paused process could
create or delete an entry of the new table.
"""

import json
import tempfile
from pathlib import Path

from deltalake import DeltaTable

from dataset_platform.store import delta_log
from dataset_platform.store.delta_actions import Action, schema_actions
from dataset_platform.store.durable import replace_file


def placeholder_actions() -> list[Action]:
    actions = schema_actions(None, {})
    actions[-1]["metaData"]["configuration"] |= {delta_log.PLACEHOLDER_PROPERTY: "true"}
    return actions


def write_placeholder_checkpoint(folder: Path, version: int) -> None:
    """It hides all earlier files from readers. It is built apart from the log, which may be damaged."""
    actions = [action for action in delta_log.actions(folder, version) if "commitInfo" not in action]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        delta_log.start_log(scratch, actions, None, "", scratch)
        DeltaTable(scratch).create_checkpoint()
        checkpoint = (scratch / delta_log.FOLDER / f"{0:020}.checkpoint.parquet").read_bytes()
    log = folder / delta_log.FOLDER
    replace_file(log / f"{version:020}.checkpoint.parquet", checkpoint, log)
    replace_file(log / "_last_checkpoint", json.dumps({"version": version, "size": len(actions)}).encode(), log)
