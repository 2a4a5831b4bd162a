"""Makes an incremental pull bring what its cursor missed, and tells which rows have gone from the source.

A database sums up each range of its keys, and the checksums commit with the cursor. They say that the table equalled
the source when they were taken, so a later pull looks only into the ranges whose checksum has moved. Without checksums
it compares everything.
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
from dataset_platform.errors import Advice, Rejected
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries.cursor_floor import erased_up_to
from dataset_platform.loading.deliveries.fetching import Fetch, pulled_source, replaces_table
from dataset_platform.loading.deliveries.reconciliation import Differences, KeyFilter, compare, conform_pull
from dataset_platform.loading.deliveries.replacement import Replacement, plan_replacement
from dataset_platform.loading.modes.merge import has_key_in, key_bounds
from dataset_platform.schema.columns import BATCH
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import STRING
from dataset_platform.sources.pulls import cursors
from dataset_platform.sources.pulls.key_ranges import KeyRanges
from dataset_platform.sources.pulls.options import ExtractOptions
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.store.ledger.fingerprints import digest
from dataset_platform.store.ledger.state import Checksums, CursorState
from dataset_platform.store.pending_rows import ValueRanges
from dataset_platform.store.reports.report import Message
from dataset_platform.text import counted

if TYPE_CHECKING:
    from dataset_platform.sources.sql.connector import SqlTable

MAX_KEYS_IN_QUERY = 10_000
"""If more rows were missed, their ranges are fetched whole."""
_EARLIEST_SHARE = 0.99
"""Of an interval. A daily pull that starts a second earlier than yesterday's must not skip the comparison."""
_UNBLOCKED_ERASURES = Message.plain(
    "Earlier erasures blocked no keys, so verification fetches no row that was behind the cursor until now.",
    advice=[Advice("full", "To include those rows, repeat the erasures. Then, to start over")],
)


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
    def has_news(self) -> bool:
        """Whether the `CursorState` is worth a commit of its own."""
        previous = self._previous
        if previous is None or self._erased_up_to != previous.erased_up_to:
            return True
        if self._compared_at == self._now or self._keys_compared_at == self._now:
            return True
        pairs = ((previous.key_checksums, self._key_checksums), (previous.value_checksums, self._value_checksums))
        return any(self._dated(now, adds_batch=False) != earlier for earlier, now in pairs)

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
        if self._previous and self._erased_up_to != self._previous.erased_up_to:
            self._context.report.notes.append(_UNBLOCKED_ERASURES)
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
        return {
            "compared_at": self._compared_at,
            "erased_up_to": self._erased_up_to,
            "keys_compared_at": self._keys_compared_at,
            "key_checksums": self._dated(self._key_checksums, adds_batch=adds_batch),
            "value_checksums": self._dated(self._value_checksums, adds_batch=adds_batch),
        }

    # The three comparisons

    def _compare_keys(self, pull: RowWriter, options: ExtractOptions) -> RowWriter:
        """List the keys and cursor values of the ranges that moved, and fetch again if the cursor missed a row."""
        checksums = self._take_key_checksums(pull)
        ranges = self._moved_ranges(self._key_checksums, checksums)
        if ranges is None or ranges.ids:
            self._context.request.progress("Comparing keys with the table")
            columns = self._listed_headers(pull) if self._stores_cursor(pull) else tuple(pull.column_names)
            listing_options = replace(options, since=None, columns=columns, ranges=ranges)
            listing = self._fetch(listing_options)
            differences = self._compare(listing, listing_options, self._within(ranges), self._bounds(ranges))
            if len(differences.positions):
                wanted = listing.read(differences.positions)
                pull = self._with_rows(pull, options, wanted, ranges)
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
                value_checksums = self._take_checksums(pull, list(self._headers.values()), self._value_checksums)
        ranges = None if is_complete else self._moved_ranges(self._value_checksums, value_checksums)
        if not is_complete:
            options = replace(options, since=options.since if ranges else None, keys=None, ranges=ranges)
            pull = self._fetch(options)
        self._context.request.progress("Comparing all values with the table")
        try:
            differences = self._compare(pull, options, self._within(ranges))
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
        self._forget_ranges_of(pl.concat([gone, self._replaced]))
        return differences

    def _pulled_keys(self, schema: pl.Schema) -> pl.DataFrame:
        """Of the stored rows that a pull wrote last."""
        pending = self._context.pending
        pulls = pending.base.ledger.batches_of_pulls()
        rows = pending.scan(*pending.parts()).filter(pl.col(BATCH).is_in(pulls.implode()))
        return cast_keys(rows.select(schema.names()), schema).collect(engine="streaming")

    def _with_rows(
        self, pull: RowWriter, options: ExtractOptions, wanted: pl.DataFrame, ranges: KeyRanges | None
    ) -> RowWriter:
        """A pull that also has the listed rows. Sets `positions`."""
        key = [self._headers[name] for name in self._context.config.key]
        self.positions, missed = _find_rows(pull, wanted, key)
        if missed.is_empty():
            return pull
        attempts = [replace(options, since=options.since if ranges else None, ranges=ranges)]
        if self._table and missed.height <= MAX_KEYS_IN_QUERY:
            attempts.insert(0, replace(options, keys=missed.select(key)))
        elif self._table is None and options.since and pull.cursor:
            points, kind = cursors.to_points(missed[pull.cursor], is_lenient=True)
            if kind and not points.null_count():
                since = replace(options.since, value=cursors.value_at(int(points.floor().sort()[0]), kind))
                attempts.insert(0, replace(options, since=min(since, options.since, key=lambda mark: mark.value)))
        for attempt in attempts:
            pull = self._fetch(attempt)
            self.positions, absent = _find_rows(pull, wanted, key)
            if absent.is_empty():
                break
        else:  # without a snapshot, a row may have changed since it was listed
            self.positions = _find_rows(pull, wanted.select(key), key)[0]
        pull.note(f"The comparison of keys found {counted(missed.height, 'row')} that the cursor had missed.")
        return pull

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

    # Checksums

    def _take_key_checksums(self, pull: RowWriter) -> Checksums | None:
        if self._source.key_interval == "never":
            return None
        return self._take_checksums(pull, self._listed_headers(pull), self._key_checksums)

    def _take_checksums(self, pull: RowWriter, hashed: Sequence[str], earlier: Checksums | None) -> Checksums | None:
        """None if the source computes none. Their `batch` is 0 until `_dated`."""
        context = self._context
        if self._table is None or not set(context.config.key) <= set(self._headers):
            return None
        blocklist = " ".join(str(each) for each, _ in context.blocklists) or None
        basis = digest(f"{context.fingerprint} {context.config.keep.age} {self._table.signature} {hashed} {blocklist}")
        known = KeyRanges(earlier.columns, earlier.width) if earlier and earlier.basis == basis else None
        with log.step("take checksums", columns=len(hashed)):
            result = self._table.checksums(self._reproducible_key(), hashed, known)
        if result is None:
            return None
        ranges, digests = result
        return Checksums(basis=basis, columns=ranges.columns, width=ranges.width, batch=0, digests=digests)

    def _dated(self, checksums: Checksums | None, *, adds_batch: bool) -> Checksums | None:
        """New checksums cover this pull's own batch only if both come from one snapshot."""
        if checksums is None or checksums.batch:
            return checksums
        batch = self._context.pending.ledger_state.next_batch
        return checksums.model_copy(update={"batch": batch + 1 if adds_batch and self._has_snapshot else batch})

    def _reproducible_key(self) -> list[str]:
        """The source's integer and text columns of the key that the table stores as they are."""
        assert self._table is not None
        config = self._context.config
        headers = []
        for name in config.key:
            header = self._headers[name]
            column = config.columns.get(name) or self._context.pending.columns.get(name)
            stored = self._context.pending.columns.get(name)
            column_type = (column and column.type) or (stored and stored.type)
            if name in config.preparation or (config.source.format.all_text and not column_type):
                continue
            if self._table.columns[header].is_integer:
                is_unchanged = (
                    not column_type
                    or column_type.is_integer
                    or (column_type.kind == "decimal" and not column_type.scale)
                )
            else:
                is_unchanged = self._table.columns[header].is_text and (not column_type or column_type == STRING)
            if is_unchanged:
                headers.append(header)
        return headers

    def _moved_ranges(self, earlier: Checksums | None, now: Checksums | None) -> KeyRanges | None:
        """The ranges in which the table may differ from the source. None stands for all."""
        if earlier is None or now is None or not now.digests:
            return None
        if (earlier.basis, earlier.columns, earlier.width) != (now.basis, now.columns, now.width):
            return None
        ranges = KeyRanges(now.columns, now.width)
        ids = {range_id for range_id, _ in earlier.digests.items() ^ now.digests.items()}
        # A row that was loaded since may have changed back at the source, which restores the checksum.
        pending = self._context.pending
        for part in pending.parts({BATCH: (earlier.batch, max(earlier.batch, pending.ledger_state.next_batch))}):
            written = pending.scan(part).filter(pl.col(BATCH) >= earlier.batch).select(self._context.config.key)
            ids.update(self._range_ids(ranges, written.collect()).unique())
        if ids and (not ranges.columns or len(ids) > max(len(now.digests) / 2, 1)):
            return None
        return replace(ranges, ids=tuple(sorted(ids)))

    def _forget_ranges_of(self, keys: pl.DataFrame) -> None:
        """A removed row may return to the source as it was, which restores the checksum of its values."""
        checksums = self._value_checksums
        if checksums is None or keys.is_empty():
            return
        if not set(checksums.columns) <= set(self._headers.values()):
            self._value_checksums = None
            return
        ids = self._range_ids(KeyRanges(checksums.columns, checksums.width), keys).unique()
        self._value_checksums = checksums.model_copy(update={"digests": checksums.digests | dict.fromkeys(ids, "")})

    def _range_ids(self, ranges: KeyRanges, rows: pl.DataFrame) -> pl.Series:
        if not ranges.columns:
            return pl.zeros(rows.height, pl.Int64, eager=True)
        names = {header: name for name, header in self._headers.items()}
        return ranges.ids_of(rows.select(names[header] for header in ranges.columns))

    def _bounds(self, ranges: KeyRanges | None) -> ValueRanges | None:
        """By which data files without any of the ranges are skipped."""
        if ranges is None or not ranges.width or not ranges.ids:
            return None
        name = next(name for name, header in self._headers.items() if header == ranges.columns[0])
        runs = ranges.bounds()
        return {name: (runs[0][0], runs[-1][1])} if self._context.pending.columns[name].stored_type.is_integer else None

    def _within(self, ranges: KeyRanges | None) -> KeyFilter | None:
        if ranges is None:
            return None

        def is_within(rows: pl.DataFrame) -> pl.Series:
            ids = self._range_ids(ranges, rows)
            return ids.is_in(pl.Series(ranges.ids, dtype=ids.dtype, strict=False).implode())

        return is_within


def _find_rows(pull: RowWriter, wanted: pl.DataFrame, key: list[str]) -> tuple[pl.Series, pl.DataFrame]:
    """Where the pull's file has the listed rows, and which of them it lacks.

    They are matched by key and cursor, since a key may have several rows. SQLite's types may differ between fetches.
    """
    names = [name for name in wanted.columns if name in key or name == pull.cursor]
    identity = pl.struct(pl.col(name).cast(pl.String) if wanted[name].dtype != pl.Binary else name for name in names)
    identities = wanted.select(identity.hash()).to_series()
    pulled = pl.scan_parquet(pull.path, glob=False).select(identity.hash()).collect(engine="streaming").to_series()
    is_wanted = pulled.is_in(identities.implode())
    return is_wanted.arg_true(), wanted.filter(~identities.is_in(pulled.filter(is_wanted).implode()))
