"""Salted hashes of erased values. They are stored, so neither a value's canonical text nor its hash may change."""

import hashlib
from collections.abc import Sequence
from functools import cached_property

import duckdb
import polars as pl

from dataset_platform.conform.row_errors import values_as_text

MIN_WORD_LENGTH = 6
"""In text that cannot be split into its columns, a shorter value does not identify a person by itself."""
_TIMESTAMP = "%Y-%m-%d %H:%M:%S%.6f"


def canonical_text(values: pl.Series) -> pl.Series:
    """Text that is the same for equal values of related types, such as 7 and 7.00, or a date and its midnight."""
    dtype = values.dtype
    if dtype.is_float():
        text = values.cast(pl.String)
        plain = text.cast(pl.Decimal(38, 18), strict=False).cast(pl.String)  # without an exponent
        return _without_trailing_zeros(plain.fill_null(text))
    if dtype.is_decimal():
        return _without_trailing_zeros(values.cast(pl.String))
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        values = values.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if dtype == pl.Date or isinstance(dtype, pl.Datetime):
        return values.cast(pl.Datetime("us")).dt.to_string(_TIMESTAMP).str.strip_suffix(" 00:00:00.000000")
    if dtype == pl.Binary:
        return values.bin.encode("hex")
    return values_as_text(values)


def _without_trailing_zeros(numbers: pl.Series) -> pl.Series:
    return numbers.str.replace(r"(\.[0-9]*?)0*$", "${1}").str.strip_suffix(".")


def salted_text_hash(salt: str, text: str) -> str:
    """The hash of one text, such as an erasure's condition. A later run of the same command is recognised by it."""
    return hashlib.sha256(f"{salt}:{text.strip()}".encode(errors="replace")).hexdigest()


class SaltedHasher:
    """Computes SHA-256 over the salt and a row's values, in DuckDB. Polars' own hashes change with its version."""

    def __init__(self, salt: str) -> None:
        self._salt = salt

    def hashes(self, texts: Sequence[pl.Series], *, ignores_case: bool = False) -> pl.Series:
        """One hash per row of the columns of canonical text, or null where one of them is null."""
        columns = pl.DataFrame({str(position): text for position, text in enumerate(texts)})
        if ignores_case:
            columns = columns.select(pl.all().str.to_lowercase())
        parts = [part for name in columns.columns for part in (pl.col(name).str.len_bytes(), pl.col(name))]
        messages = columns.select(pl.concat_str(pl.lit(self._salt), *parts, separator=":").alias("message"))
        hashed = self._database.from_arrow(messages.to_arrow()).select("sha256(message) AS hash")
        return pl.DataFrame(hashed.to_arrow_table()).to_series()

    def row_hashes(self, rows: pl.DataFrame) -> pl.Series:
        """One hash per row of typed values. A null is a value like any other, since a condition can ask for it."""
        return self.hashes([("=" + canonical_text(values)).fill_null("") for values in rows])

    @cached_property
    def _database(self) -> duckdb.DuckDBPyConnection:
        return duckdb.connect()
