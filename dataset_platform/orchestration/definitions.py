"""The code location that a project's workspace.yaml names: the project in $DSP_PROJECT, or the one it runs in."""

import os

import dagster as dg

from dataset_platform import build_definitions

defs = dg.Definitions.merge(
    build_definitions(os.environ.get("DSP_PROJECT", ".")),
    dg.Definitions(executor=dg.in_process_executor),  # a process per step would add seconds to every run
)
