"""The strategy of each load mode: how a batch of incoming rows is combined with the stored rows.

To add a mode, describe it in `config/models/modes.py`, write a `ModeStrategy`, and list it in `STRATEGIES`. `basic` has
three short examples.

`apply` runs a strategy, together with what all modes share: unique columns, row checks and quarantine. `merge` has the
steps that match, update and insert rows by key. `grouped` has the modes for many small files at once.
"""

from dataset_platform.loading.modes.basic import Append, InsertNew, Upsert
from dataset_platform.loading.modes.scd2 import Scd2
from dataset_platform.loading.modes.strategy import ModeStrategy

STRATEGIES: dict[str, type[ModeStrategy]] = {
    "append": Append,
    "replace": Append,
    "upsert": Upsert,
    "insert_new": InsertNew,
    "history": Scd2,
}
