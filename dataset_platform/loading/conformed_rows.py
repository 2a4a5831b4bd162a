"""Collects the rows of one table as `conform` yields them, until the load mode writes them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.conform.file import ConformedFile, ConformTarget, FileConformer
from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.conform.row_errors import quarantine_records
from dataset_platform.errors import Finding
from dataset_platform.loading.streaming_writer import StreamingWriter
from dataset_platform.readers.parsed_file import TOMBSTONE_PREFIX, ParsedFile, RawChunk
from dataset_platform.store.quarantine import ALL_CONFORMED, TYPED
from dataset_platform.store.spool import Spool


class ConformedRows:
    """The valid and the invalid rows of one table. Close it to free its memory and its scratch files."""

    def __init__(self, scratch: Path, writer: StreamingWriter | None = None) -> None:
        self.file = ConformedFile()
        """The table's columns, counts and messages. Even after a rejection it has what was learnt until then."""
        self.valid = Spool(scratch)
        """The typed rows with their LINE. It stays empty if there is a writer."""
        self.writer = writer
        """On the fast path, what takes the valid rows instead."""
        self.quarantined = Spool(scratch)
        """One record for each error of an invalid row."""
        self.invalid_keys: list[pl.DataFrame] = []
        """In a mode that updates rows, the keys of the quarantined rows, as far as they could be read."""
        self.blocked_lines: list[pl.Series] = []
        """The lines that the last `read` found on the blocklist."""
        self.blocked_count = 0
        """How many rows the blocklist kept out. `file.rows_read` does not count them."""

    @property
    def count(self) -> int:
        """The number of valid rows."""
        return (self.writer or self.valid).count

    def read(
        self,
        parsed: ParsedFile,
        target: ConformTarget,
        progress: Callable[[int], None] | None = None,
        *,
        select: Callable[[pl.DataFrame], pl.DataFrame] | None = None,
    ) -> None:
        """Conform the table, in place of any rows that were read before. Raises Rejected.

        `select` gives what to keep of each chunk of valid rows.
        """
        conformer = FileConformer(parsed, target)
        self.file = conformer.result
        self._discard_rows()
        with closing(conformer.chunks()) as chunks:
            for chunk in chunks:
                if chunk.starts_over:
                    self._discard_rows()
                if chunk.rows is not None:
                    (self.writer or self.valid).add(select(chunk.rows) if select else chunk.rows)
                if chunk.quarantined is not None:
                    self.quarantined.add(chunk.quarantined)
                if chunk.invalid_keys is not None:
                    self.invalid_keys.append(chunk.invalid_keys)
                if chunk.blocked_lines is not None:
                    self.blocked_lines.append(chunk.blocked_lines)
                if progress:
                    progress(self.file.rows_read)

    def quarantine(self, row_errors: pl.DataFrame, findings: Sequence[Finding]) -> None:
        """Move rows that proved invalid against the stored table from the valid rows to the quarantined ones."""
        self.file.errors += findings
        rows = self.valid.remove(row_errors["line"])
        self.quarantined.add(conformed_quarantine_records(row_errors, rows))

    def formats_by_header(self, parsed: ParsedFile) -> dict[str, str]:
        """The number and date formats that the table has shown, for a copy of it that lacks some of its rows."""
        headers = dict(zip(self.file.column_names, parsed.headers, strict=False))
        formats = self.file.inferred_formats
        if self.file.shown_formats:  # the rows that the copy lacks may be those that settled another column
            formats = self.file.assumed_formats | formats
        inferred = {headers[name]: format_ for name, format_ in formats.items() if name in headers}
        return {**parsed.inferred_formats, **inferred}

    def close(self) -> None:
        self.valid.clear()
        self.quarantined.clear()
        if self.writer:
            self.writer.clear()

    def _discard_rows(self) -> None:
        self.close()
        self.invalid_keys = []
        self.blocked_lines = []


def conformed_quarantine_records(row_errors: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """The quarantine's records for rows that have been conformed. LINE is their last column."""
    names = rows.columns[:-1]
    records = quarantine_records(row_errors, RawChunk.from_frame(rows), names, names)
    return records.with_columns(pl.lit(ALL_CONFORMED).alias(TYPED))


def has_tombstones(pull: ParsedFile) -> bool:
    """Whether a pull's last column holds tombstones: in rows that are otherwise null, the keys of deleted rows."""
    return pull.value_kind == "typed" and bool(pull.headers) and pull.headers[-1].startswith(TOMBSTONE_PREFIX)


def split_tombstones(pull: ParsedFile) -> tuple[ParsedFile, pl.Series | None]:
    """The pull without its tombstones, and the deleted keys in a series that has the key's header as its name."""
    if not has_tombstones(pull):
        return pull, None

    def rows_and_tombstones() -> Iterator[tuple[pl.DataFrame, pl.Series]]:
        for chunk in pull.chunks():
            rows = pl.DataFrame([*chunk.columns, chunk.lines])
            tombstones = rows.drop_in_place(rows.columns[-2])
            yield rows, tombstones

    def chunks() -> Iterator[RawChunk]:
        for rows, tombstones in rows_and_tombstones():
            yield RawChunk.from_frame(rows.filter(tombstones.is_null()))

    keys = [tombstones.drop_nulls() for _, tombstones in rows_and_tombstones()]
    key_header = pull.headers[-1].removeprefix(TOMBSTONE_PREFIX)
    deleted_keys = pl.concat([pl.Series(dtype=pl.String), *keys]).alias(key_header)
    return replace(pull, headers=pull.headers[:-1], chunks=chunks), deleted_keys


def tombstone_condition(
    deleted_keys: pl.Series | None, pull: ParsedFile, rows: ConformedRows, config: DatasetConfig
) -> pl.Expr | None:
    """Selects the stored rows that have the deleted keys. None if there are no such keys."""
    if deleted_keys is None or deleted_keys.is_empty():
        return None
    column = rows.file.column_names[pull.headers.index(deleted_keys.name)]
    return pl.col(column).is_in(apply_steps(deleted_keys, config.preparation.get(column, ())).values.implode())
