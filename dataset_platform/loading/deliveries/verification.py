"""Makes an incremental pull bring what its cursor missed, and tells which rows have gone from the source.

It compares keys and cursor values, or all values, as often as `source.verify` says. A database's `range_checksums`
narrow the comparison. Without them it covers every row.
"""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

import polars as pl

from dataset_platform import log
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.fields import parse_duration
from dataset_platform.conform.mapping import map_headers
from dataset_platform.conform.widening import cast_keys
from dataset_platform.errors import Rejected
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries import left_out_keys, range_checksums
from dataset_platform.loading.deliveries.cursor_floor import erased_up_to
from dataset_platform.loading.deliveries.fetching import Fetch, pulled_source, replaces_table
from dataset_platform.loading.deliveries.missed_rows import with_missed_rows
from dataset_platform.loading.deliveries.reconciliation import Differences, KeyFilter, compare, conform_pull
from dataset_platform.loading.deliveries.replacement import Replacement, plan_replacement
from dataset_platform.loading.modes.merge import has_key_in, key_bounds
from dataset_platform.schema.columns import BATCH
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.sources.pulls.options import ExtractOptions
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.store.ledger.state import Checksums, CursorState
from dataset_platform.store.pending_rows import ValueRanges
from dataset_platform.store.reports.report import Message
from dataset_platform.text import counted

if TYPE_CHECKING:
    from dataset_platform.sources.sql.connector import SqlTable

_EARLIEST_SHARE = 0.99
"""Of an interval. A daily pull that starts a second earlier than yesterday's must not skip the comparison."""


def can_compare(config: DatasetConfig) -> bool:
    """Whether the source's own values tell which stored row one of its rows is."""
    return bool(config.key) and not set(config.key) & set(config.generated_columns)


def has_stored_keys(context: LoadContext) -> bool:
    columns = context.pending.columns
    return all(name in columns and columns[name].type for name in context.config.key)


def is_due(interval: str, last: datetime, now: datetime) -> bool:
    """`interval` is one of `source.verify`."""
    if interval in ("always", "never"):
        return interval == "always"
    return now - last >= parse_duration(interval) * _EARLIEST_SHARE


class Verifier:
    """Runs the fetches of one pull into a table with a key, and holds what they showed."""

    def __init__(
        self,
        context: LoadContext,
        previous: CursorState | None,
        fetch: Fetch,
        table: "SqlTable | None",
    ) -> None:
        """`table` is the session that `fetch` reads from, if the source is a database."""
        self._context = context
        self._source = pulled_source(context)
        self._previous = previous
        self._fetch = fetch
        self._table = table
        self._now = context.report.started_at
        self._compared_at = previous.last_value_comparison if previous else self._now
        self._keys_compared_at = previous.last_key_comparison if previous else self._now
        self._key_checksums = previous.key_checksums if previous else None
        self._value_checksums = previous.value_checksums if previous and not context.request.force else None
        self._erased_up_to = erased_up_to(context.pending.base.ledger) if previous else None
        self.left_out_record = left_out_keys.stored_record(context) if previous else None
        """To commit with the overlap."""
        self._has_new_record = False
        if self.left_out_record is None:  # only a comparison of all keys can make one
            self._key_checksums = None
            self._value_checksums = None
        self._headers: dict[str, str] = {}
        """The source's name for each column."""
        self.positions = pl.Series(dtype=pl.UInt32)
        """Of the rows that the table lacks or has with other values, in the pull's file."""
        self.gone = pl.DataFrame()
        """The stored keys that the source no longer has."""
        self._replaced = pl.DataFrame()
        """The stored keys whose rows must be removed for the pull's rows to take their place."""
        self.replacement: Replacement | None = None
        """Set by `keys_to_remove`, if there are such keys."""
        self.is_source_empty = False
        """Whether a read of the whole source gave no row."""
        self.parent_hashes: pl.DataFrame | None = None
        """With `source.parent.rows: new`, the parents whose children the table will have, as overlap rows."""

    @property
    def needs_commit(self) -> bool:
        """Whether the `CursorState` is worth a commit of its own."""
        previous = self._previous
        if previous is None or self._erased_up_to != previous.erased_up_to or self._has_new_record:
            return True
        if self._compared_at == self._now or self._keys_compared_at == self._now:
            return True
        fields = self.state_fields(adds_batch=False)
        return any(fields[name] != getattr(previous, name) for name in ("key_checksums", "value_checksums"))

    def first_pull(self, options: ExtractOptions) -> RowWriter:
        """Fetch the rows that will fill the table, and the checksums that the next pull starts from."""
        pull = self._fetch(options)
        self._name_columns(pull)
        if self._has_snapshot:
            self._key_checksums = self._take_key_checksums(pull)
        return pull

    def pull(self, options: ExtractOptions) -> RowWriter:
        """Fetch the rows that the options ask for, and those that the comparisons which are due find."""
        are_keys_due = is_due(self._source.key_interval, self._keys_compared_at, self._now)
        compares_values = is_due(self._source.verify.values, self._compared_at, self._now)
        compares_values |= self._context.request.force
        compares_values |= are_keys_due and not (self._source.lists_keys and options.since)
        if compares_values and self._table is None:
            options = replace(options, since=None)
        pull = self._fetch(options)
        self._name_columns(pull)
        if replaces_table(self._context, pull, self._previous):
            return pull
        is_complete = pull.is_full_snapshot or (options.since is None and options.keys is None)
        if compares_values or is_complete:
            return self._compare_values(pull, options, is_complete=is_complete)
        with suppress(Rejected):
            if options.keys is not None:
                return self._compare_given_keys(pull, options.keys)
            return self._compare_keys(pull, options) if are_keys_due else pull
        return self._compare_values(pull, options, is_complete=False)  # the keys alone could not be read

    def keys_to_remove(self, pull: RowWriter) -> pl.DataFrame:
        """Before the narrowed pull is loaded. A key whose new row would be quarantined keeps its stored row."""
        if self._replaced.is_empty():
            return self.gone
        self.replacement = plan_replacement(self._context, pull, self.gone, self._replaced)
        return pl.concat([self.gone, self.replacement.keys])

    def state_fields(self, *, adds_batch: bool) -> dict[str, Any]:
        """What to store in the `CursorState`. `adds_batch` says whether the pull is delivered."""
        batch = self._context.pending.ledger_state.next_batch
        if adds_batch and self._has_snapshot:  # new checksums then cover this pull's own batch
            batch += 1
        return {
            "compared_at": self._compared_at,
            "erased_up_to": self._erased_up_to,
            "keys_compared_at": self._keys_compared_at,
            "key_checksums": range_checksums.with_batch_number(self._key_checksums, batch),
            "value_checksums": range_checksums.with_batch_number(self._value_checksums, batch),
        }

    # The three comparisons

    def _compare_keys(self, pull: RowWriter, options: ExtractOptions) -> RowWriter:
        """List the keys and cursor values of the ranges that moved, and fetch again if the cursor missed a row."""
        checksums = self._take_key_checksums(pull)
        ranges = range_checksums.moved_ranges(self._context, self._headers, self._key_checksums, checksums)
        if ranges is None or ranges.ids:
            self._context.request.progress("Comparing keys with the table")
            columns = self._listed_headers(pull) if self._stores_cursor(pull) else tuple(pull.column_names)
            listing_options = replace(options, since=None, columns=columns, ranges=ranges)
            listing = self._fetch(listing_options)
            within = range_checksums.range_filter(ranges, self._headers)
            bounds = range_checksums.range_bounds(self._context, ranges, self._headers)
            differences = self._compare(listing, listing_options, within, bounds)
            if len(differences.positions):
                listed = listing.read(differences.positions)
                key = [self._headers[name] for name in self._context.config.key]
                pull, self.positions = with_missed_rows(
                    self._fetch, pull, options, listed, ranges, key=key, is_database=self._table is not None
                )
        self._key_checksums = checksums
        self._record_key_comparison()
        return pull

    def _compare_values(self, pull: RowWriter, options: ExtractOptions, *, is_complete: bool) -> RowWriter:
        """Fetch the ranges in which any value moved, or everything."""
        key_checksums = None
        value_checksums = None
        if self._has_snapshot or not is_complete:  # otherwise they would cover changes that came after the rows
            key_checksums = self._take_key_checksums(pull)
            if self._source.verify.values != "never":
                value_checksums = self._take_checksums(list(self._headers.values()), self._value_checksums)
        ranges = (
            None
            if is_complete
            else range_checksums.moved_ranges(self._context, self._headers, self._value_checksums, value_checksums)
        )
        if not is_complete:
            options = replace(options, since=options.since if ranges else None, keys=None, ranges=ranges)
            pull = self._fetch(options)
        self._context.request.progress("Comparing all values with the table")
        try:
            differences = self._compare(pull, options, range_checksums.range_filter(ranges, self._headers))
        except Rejected:  # the load is rejected next, and tells why
            self.positions = pl.int_range(pull.count, dtype=pl.UInt32, eager=True)
            return pull
        self._load_only(pull, differences.positions)
        pull.note(f"Compared all values with the table: {counted(differences.count, 'difference')}.")
        self._key_checksums = key_checksums
        self._value_checksums = value_checksums
        if self._source.verify.values != "always":
            self._compared_at = self._now
        self._record_key_comparison()
        return pull

    def _compare_given_keys(self, pull: RowWriter, keys: pl.DataFrame) -> RowWriter:
        """Compare the rows of some keys, which are given as PostgreSQL's text."""
        assert self._table is not None
        if keys.is_empty():
            return pull
        with closing(RowWriter(pull.path.with_suffix(".keys"))) as listing:
            self._table.write_typed(keys, listing)
        key = self._context.config.key
        with closing(conform_pull(self._context, listing)) as rows:
            chunks = [chunk.select(key) for chunk in rows.valid.chunks() if chunk.height]

        def within(rows: pl.DataFrame) -> pl.Series:
            if not chunks:
                return pl.repeat(False, rows.height, eager=True)
            typed_keys = cast_keys(pl.concat(chunks).lazy(), rows.select(key).schema).collect()
            return rows.select(has_key_in(typed_keys)).to_series()

        bounds = None
        if chunks:
            stored_types = {name: dtype_of(self._context.pending.columns[name].stored_type) for name in key}
            bounds = key_bounds(cast_keys(pl.concat(chunks).lazy(), stored_types).collect())
        self._load_only(pull, self._compare(pull, ExtractOptions(), within, bounds).positions)
        return pull

    def _rows_without_key(self, pull: RowWriter) -> pl.Series:
        """Their positions. A comparison ignores them, and without a cursor nothing else would reject them."""
        if pull.metadata.are_records:
            return pl.Series(dtype=pl.UInt32)
        headers = [header for name, header in self._headers.items() if name in self._context.config.key]
        lacks_key = pl.any_horizontal(pl.lit(False), *(pl.selectors.by_name(header).is_null() for header in headers))
        return (
            pl.scan_parquet(pull.path, glob=False).select(lacks_key).collect(engine="streaming").to_series().arg_true()
        )

    def _load_only(self, pull: RowWriter, positions: pl.Series) -> None:
        """A pull with a cursor is narrowed later, since its overlap is computed from all of its rows."""
        if pull.cursor is None:
            if len(keyless := self._rows_without_key(pull)):
                positions = pl.concat([positions, keyless]).unique().sort()
            pull.keep_rows(positions)
        else:
            self.positions = positions

    def _compare(
        self, pull: RowWriter, options: ExtractOptions, within: KeyFilter | None, bounds: ValueRanges | None = None
    ) -> Differences:
        """Compare what the options fetched with the table, and set `gone`."""
        is_listing = options.columns is not None
        with log.step("compare", rows=pull.count, keys_only=is_listing):
            differences = compare(self._context, pull, within, bounds, is_listing=is_listing)
        self.is_source_empty = within is None and not pull.count
        gone = differences.gone
        if gone.height and not self._has_snapshot:  # a read can skip rows while others are deleted or moved
            again = self._fetch(replace(options, columns=self._listed_headers(pull)))
            still_gone = compare(self._context, again, within, is_listing=True).gone
            gone = gone.join(cast_keys(still_gone.lazy(), gone.schema).collect(), on=gone.columns, how="semi")
        self.gone = gone
        self._replaced = differences.reverted
        if pull.is_full_snapshot and self._previous is None and not self._context.mode.keeps_history:
            # An upsert would keep the values of columns that the new settings leave out.
            self._replaced = self._pulled_keys(gone.schema).join(differences.gone, on=gone.columns, how="anti")
        # A removed row may return to the source as it was, which restores the checksum of its values.
        removed = pl.concat([gone, self._replaced])
        self._value_checksums = range_checksums.without_ranges_of(removed, self._value_checksums, self._headers)
        if self.left_out_record is None and self._previous and pull.cursor and within is None:
            self._record_left_out(differences.left_out, differences.blocked_count)
        return differences

    def _record_left_out(self, keys: pl.DataFrame, blocked_count: int) -> None:
        context = self._context
        if not context.request.force:
            left_out_keys.check_none_was_missed(context, keys, blocked_count)
        self.left_out_record = left_out_keys.new_record(context, keys)
        self._has_new_record = True
        if keys.height:
            text = (
                f"Left out {counted(keys.height, 'row')} of the source, as those of a deleted batch or of an erasure "
                "that blocked no keys."
            )
            context.report.notes.append(Message.plain(text, advice=[left_out_keys.START_OVER]))

    def _pulled_keys(self, schema: pl.Schema) -> pl.DataFrame:
        """Of the stored rows that a pull wrote last."""
        pending = self._context.pending
        pulls = pending.base.ledger.batches_of_pulls()
        rows = pending.scan(*pending.parts()).filter(pl.col(BATCH).is_in(pulls.implode()))
        return cast_keys(rows.select(schema.names()), schema).collect(engine="streaming")

    # When, and which columns

    @property
    def _has_snapshot(self) -> bool:
        return self._table is not None and self._table.has_snapshot

    def _record_key_comparison(self) -> None:
        """Only an interval needs the time. Without it, a pull that finds nothing commits nothing."""
        if self._source.key_interval not in ("always", "never"):
            self._keys_compared_at = self._now

    def _name_columns(self, pull: RowWriter) -> None:
        context = self._context
        with suppress(Rejected):  # the load tells why
            names = map_headers(pull.column_names, context.config, context.pending.columns, context.request.mapped)
            self._headers = dict(zip(names, pull.column_names, strict=True))

    def _stores_cursor(self, pull: RowWriter) -> bool:
        """If the table lacks the source's cursor values, only the other values show that a row was updated."""
        context = self._context
        return any(
            header == pull.cursor and name in context.pending.columns and name not in context.config.preparation
            for name, header in self._headers.items()
        )

    def _listed_headers(self, pull: RowWriter) -> tuple[str, ...]:
        """The key, the cursor, and what tells that a row has expired or is of an erased person."""
        config = self._context.config
        names = {*config.key, config.load.updated_at, *self._context.blocked_columns}
        return tuple(header for name, header in self._headers.items() if name in names or header == pull.cursor)

    def _take_key_checksums(self, pull: RowWriter) -> Checksums | None:
        if self._source.key_interval == "never":
            return None
        return self._take_checksums(self._listed_headers(pull), self._key_checksums)

    def _take_checksums(self, hashed: Sequence[str], earlier: Checksums | None) -> Checksums | None:
        return range_checksums.take_checksums(self._context, self._table, self._headers, hashed, earlier)
