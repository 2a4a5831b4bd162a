"""Which modes a key may upload in. It is decided at each call, from the dataset's YAML as it is then."""

from collections.abc import Sequence

from dataset_platform.config.dataset import DatasetConfig, Mode
from dataset_platform.config.project import DatasetSpec


def allowed_upload_modes(dataset: DatasetSpec, granted: Sequence[Mode]) -> list[Mode]:
    """The dataset's own mode, unless that needs a grant, then those that `dsp keys create --mode` granted.

    Any other mode can do harm: replace removes rows, and append repeats keys.
    """
    own = dataset.config.mode
    if own in granted or not own_mode_refusal(dataset):
        return list(dict.fromkeys([own, *granted]))
    return list(granted)


def own_mode_refusal(dataset: DatasetSpec) -> str | None:
    """The mode of a dataset with a connection was chosen for the connection's deliveries, not for a key's."""
    config = dataset.config
    if config.source.connection and (effect := how_upload_removes_rows(config)):
        return (
            f"A connection feeds {dataset.id}, and an upload in its mode {effect}. "
            f"That needs a key made with --mode {config.mode}."
        )
    return None


def how_upload_removes_rows(config: DatasetConfig) -> str | None:
    """How an upload takes stored rows away, if it can."""
    if config.mode == "replace":
        return "replaces all rows"
    if config.mode == "history" and config.load.close_missing:
        return "closes every key that it lacks"
    if config.mode == "append" and config.load.supersede:
        return "can supersede earlier batches"
    if config.mode in ("append", "insert_new") and config.keep.batches:
        return "makes the oldest batches expire"
    return None
