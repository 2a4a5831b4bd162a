"""How a load is forced from the launchpad: the advice for its user, and confirming a load that shrinks the table."""

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import AdviceWording, ConfigError
from dataset_platform.store.reports.report import Message, Report

_LAUNCHPAD_WORDING: AdviceWording = {
    "force": "run it from the asset's launchpad with force: true",
    "full": "run it from the asset's launchpad with full: true",
}


def use_launchpad_advice(report: Report) -> None:
    """Word the advice of a run's errors for the launchpad.

    A rejected file keeps the command line's advice: it has left the dropzone, so only `dsp load` can force it.
    """
    for message in (*report.errors, *report.notes):
        message.reword(_LAUNCHPAD_WORDING)


def is_confirmed(dataset: DatasetSpec, *, force: bool, confirm: str) -> bool:
    """Whether the run may shrink the table. A wrong or incomplete confirmation raises ConfigError."""
    if confirm and confirm != dataset.id:
        raise ConfigError(f"To confirm, set confirm: {dataset.id}. Nothing was loaded.")
    if confirm and not force:
        raise ConfigError("confirm needs force: true. Nothing was loaded.")
    return bool(confirm)


def shrink_refusal(dataset: DatasetSpec, file_name: str, message: Message) -> str:
    """The guard's message, with advice for someone who has the launchpad and no terminal."""
    return (
        f"{file_name}: {message.reason}. If that is right, open the asset's launchpad and run it with "
        f"force: true and confirm: {dataset.id}. To allow it always, set load.allow_shrink: true."
    )
