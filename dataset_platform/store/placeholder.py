"""The empty version that stands for "no table" in an object store, after a drop or a rename.

The next table in the folder goes on from its version number. If the numbers started again, a paused process could
create or delete an entry of the new table.
"""

from dataset_platform.store import delta_log
from dataset_platform.store.delta_actions import DeltaAction, schema_actions


def placeholder_actions() -> list[DeltaAction]:
    actions = schema_actions(None, {})
    actions[-1]["metaData"]["configuration"] |= {delta_log.PLACEHOLDER_PROPERTY: "true"}
    return actions
