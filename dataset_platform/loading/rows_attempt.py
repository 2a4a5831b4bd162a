"""An attempt whose source gives rows, not files: all of them are one delivery."""

from dataset_platform.config.models.derived import DerivedSource
from dataset_platform.config.models.pulls import PulledSource
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.write import Attempt


class RowsAttempt(Attempt):
    def apply(self, sample: int | None = None) -> None:
        """`sample` is the number of rows that a preview needs."""
        raise NotImplementedError

    def starts_over(self) -> bool:
        """Whether its delivery would take the place of all rows. Asks no source, and raises what would stop it."""
        raise NotImplementedError


def rows_attempt(intake: FileLoader) -> RowsAttempt:
    source = intake.dataset.config.source
    if isinstance(source, DerivedSource):
        from dataset_platform.loading.deliveries.derived import DerivedAttempt

        return DerivedAttempt(intake)
    from dataset_platform.loading.deliveries.pulls import PullAttempt

    assert isinstance(source, PulledSource)
    return PullAttempt(intake, source)
