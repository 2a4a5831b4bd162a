"""A load with what follows it, as Dagster, `dsp` and Python run it."""

from dataset_platform.config.project import Declaration
from dataset_platform.lifecycle.processed import release_inputs
from dataset_platform.loading.request import Request
from dataset_platform.loading.run import load
from dataset_platform.store.report import Report


def load_and_follow_up(dataset: Declaration, request: Request) -> Report:
    report = load(dataset, request)
    release_inputs(dataset, request)
    return report
