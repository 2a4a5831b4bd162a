"""A mark is a 64-bit digest of a cell's row, value and mask. It tells a masked cell without holding its value."""

from collections.abc import Iterable

import polars as pl

from dataset_platform.conform.masking.keyed import MaskingKey
from dataset_platform.delivery.overwriting.jobs import MaskedTable


def row_keys(rows: pl.DataFrame, columns: Iterable[str]) -> pl.Series:
    """One text for each row, equal only where these columns are. Null if one of them is."""
    joined = pl.repeat("", rows.height, eager=True)
    for name in columns:
        joined += rows[name].str.len_bytes().cast(pl.String) + ":" + rows[name]
    return joined


def cell_digests(rows: pl.DataFrame, target: MaskedTable) -> pl.DataFrame:
    keys, marks = row_keys(rows, target.key), {}
    for name, signature in target.signatures.items():
        digests = MaskingKey(signature.encode()).digests(keys + ("=" + rows[name]).fill_null(""), "marks")
        marks[name] = digests.bin.slice(0, 8).bin.reinterpret(dtype=pl.UInt64)
    return pl.DataFrame(marks)


class DigestSet:
    """A set, at 8 bytes each. Its sorted runs merge as they reach each other's size."""

    def __init__(self, marks: Iterable[pl.Series] = ()) -> None:
        self._runs: list[pl.Series] = []
        self.add(marks)

    def add(self, marks: Iterable[pl.Series]) -> None:
        for run in marks:
            while self._runs and len(self._runs[-1]) <= 2 * len(run):
                run = pl.concat([self._runs.pop(), run])
            if len(run):
                self._runs.append(run.sort().unique(maintain_order=True).rechunk())

    def __bool__(self) -> bool:
        return bool(self._runs)

    def has(self, marks: pl.Series) -> pl.Series:
        found = pl.repeat(False, len(marks), eager=True)
        for run in self._runs if len(marks) else ():
            found |= run.gather(run.search_sorted(marks).clip(upper_bound=len(run) - 1)) == marks
        return found
