"""The strategy of each load mode: how a batch of incoming rows is combined with the stored rows.

To add a mode, describe it in `config/models/modes.py`, write a `ModeStrategy` in a module of its own here, and list it
in `STRATEGIES`. `insert_new.py` is a short example of a mode with a key.

`apply` runs a strategy, together with what all modes share: unique columns, row checks and quarantine. `merge` has the
functions that match rows by key.
"""

from dataset_platform.loading.modes.append import Append, Replace
from dataset_platform.loading.modes.insert_new import InsertNew
from dataset_platform.loading.modes.scd2 import Scd2
from dataset_platform.loading.modes.strategy import ModeStrategy
from dataset_platform.loading.modes.upsert import Upsert

STRATEGIES: dict[str, type[ModeStrategy]] = {
    "append": Append,
    "replace": Replace,
    "upsert": Upsert,
    "insert_new": InsertNew,
    "history": Scd2,
}
