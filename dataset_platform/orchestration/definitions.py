"""The code location that a project's workspace.yaml names: the project in $DSP_PROJECT, or the one it runs in."""

import gc
import os
from pathlib import Path

# Definitions last as long as the process. At Python's own pace, a fifth of a large load is a search for garbage.
_thresholds = gc.get_threshold()
gc.set_threshold(200_000)

import dagster as dg  # noqa: E402

from dataset_platform.orchestration.build import build  # noqa: E402

# A process per step would add seconds to each click on Materialize.
defs = dg.Definitions.merge(
    build(Path(os.environ.get("DSP_PROJECT", "."))), dg.Definitions(executor=dg.in_process_executor)
)
# A code server lives for weeks, and its sensors leave cycles that hold tables.
gc.freeze()
gc.set_threshold(*_thresholds)
