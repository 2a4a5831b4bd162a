"""An extract under a masking rule."""

from collections.abc import Callable, Iterator

import polars as pl

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError
from dataset_platform.loading.masking import dataset_masker
from dataset_platform.schema.columns import BATCH
from dataset_platform.store.snapshot import Snapshot

Frames = Iterator[pl.DataFrame]


class MaskedRows:
    """The rule's conditions are judged once, so that each reading has the same rows even with random() or now()."""

    def __init__(
        self, dataset: DatasetSpec, rule: str, table: Snapshot, wanted: list[str], read: Callable[[list[str]], Frames]
    ) -> None:
        """`read` gives some columns of the rows, cut into the same frames each time."""
        self._masker = masker = dataset_masker(dataset, rule, table, wanted=wanted)
        if barred := [name for name in wanted if name not in (*masker.output_columns, BATCH)]:
            raise ConfigError(f"The masking rule {rule} leaves out the column {barred[0]}.")
        self.names, self._read = wanted or masker.output_columns, read
        self._chosen: list[pl.Series] = []
        self.count = 0
        for rows in read(masker.condition_columns or [BATCH]):
            chosen = masker.row_filter(rows)
            if masker.limit:
                chosen &= chosen.cum_sum() <= min(masker.limit - self.count, rows.height)
            self._chosen.append(chosen)
            self.count += int(chosen.sum())
            if self.count == masker.limit:
                break

    def frames(self) -> Frames:
        names = list(dict.fromkeys([*self.names, *self._masker.input_columns]))
        for chosen, rows in zip(self._chosen, self._read(names), strict=False):
            yield self._masker.mask(rows.filter(chosen)).select(self.names)
