"""Divides a source's rows into ranges of their key, in a way that both a database and the table can compute.

`sources/sql/checksums.py` has the same rules in SQL. Neither depends on a collation.
"""

from dataclasses import dataclass

import polars as pl

HASH_DIGITS = 3
"""How many hexadecimal digits of a key's SHA-256 number its range."""
SEPARATOR = "|"


@dataclass(frozen=True)
class KeyRanges:
    """Some ranges of a key. A range is of one integer column if there is a `width`, and otherwise of a hash."""

    columns: tuple[str, ...]
    """Integer or text columns of the key, as the source names them. Without any, all rows are in range 0."""
    width: int
    ids: tuple[int, ...] = ()
    """A range of integers has the id of its end that is nearer to 0."""

    def ids_of(self, keys: pl.DataFrame) -> pl.Series:
        """The range of each row. `keys` has the values of `columns`, in their order."""
        if self.width:
            dtype = pl.Int128 if keys.dtypes[0].is_decimal() else pl.Int64
            value = pl.first().cast(dtype)
            floor = value - value % self.width
            return keys.select(pl.when(value < 0, value != floor).then(floor + self.width).otherwise(floor)).to_series()
        texts = keys.select(text=pl.concat_str(pl.all(), separator=SEPARATOR))
        import duckdb

        with duckdb.connect() as database:
            hashes = database.from_arrow(texts.to_arrow()).select(f"left(sha256(text), {HASH_DIGITS})")
            return pl.DataFrame(hashes.to_arrow_table()).to_series().str.to_integer(base=16)

    def bounds(self) -> list[tuple[int, int]]:
        """The first and the last integer of each run of adjacent ranges."""
        runs: list[tuple[int, int]] = []
        for range_id in sorted(self.ids):
            first = range_id if range_id > 0 else range_id - self.width + 1
            last = range_id if range_id < 0 else range_id + self.width - 1
            if runs and runs[-1][1] == first - 1:
                first = runs.pop()[0]
            runs.append((first, last))
        return runs
