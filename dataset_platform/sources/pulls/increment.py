"""Narrows a pull to the rows that no earlier pull brought, and works out where the next one starts.

Each pull starts a little before the end of the previous one, so that late rows are not missed. The rows that both bring
are the overlap. The ledger has the cursor point and the hash of each, with how often it came. So rows with equal
cursors, and even equal rows, load once each.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import polars as pl
import pyarrow.parquet as pq

from dataset_platform.config.models.pulls import PulledSource
from dataset_platform.errors import Advice, ConfigError, SourceError
from dataset_platform.readers.internal_formats import PULL_METADATA_KEY, RECORD_COLUMN
from dataset_platform.readers.json.codec import JSON_DECODER, encode_json, json_as_text, text_series
from dataset_platform.sources.pulls import cursors
from dataset_platform.sources.pulls.row_writer import CHUNK_ROWS, RowWriter, open_pull_file
from dataset_platform.store.ledger.state import OVERLAP_ROWS_SCHEMA, CursorKind, CursorState
from dataset_platform.text import counted

if TYPE_CHECKING:
    import duckdb

_ROW_IDENTITY = ["point", "hash"]
_Points = TypeVar("_Points", pl.Series, pl.Expr)


@dataclass
class Increment:
    """Compares one pull with the previous one."""

    pull: RowWriter
    source: PulledSource
    scope: str
    """The fingerprint of the source's settings, to store with the cursor."""
    previous: CursorState | None
    previous_overlap: pl.DataFrame
    """The rows of the previous pull that this one brings again."""
    started_at: datetime
    _: KW_ONLY
    has_key: bool
    """With a key, a row that comes twice does no harm."""
    is_forced: bool
    integer_columns: Collection[str] = ()
    """The columns that the table holds as integers. The source may have made floats of them since the last pull."""
    required_positions: pl.Series | None = None
    """Rows of the pull's file that stay whatever their cursor value, since the table lacks them."""
    known_positions: pl.Series | None = None
    """The rows that came before, if the source's columns have changed so that their hashes cannot tell."""

    def narrow(self) -> tuple[CursorState, pl.DataFrame]:
        """Rewrite the pull's file without the known rows. Returns the next cursor and its overlap."""
        previous = self.previous
        kind, greatest, newest_value = self._scan_cursor()
        start = self._next_start(kind, greatest)
        hashed_columns = self._columns_to_hash(start)
        candidates, overlap = self._hash_rows(start, hashed_columns)
        has_valid_hashes = self.known_positions is None
        changed = self._changed_in_place(candidates if has_valid_hashes else candidates.clear())
        if changed.height and not self.has_key:
            self._report_changed_rows(int(changed["count"].sum()))
        if previous and has_valid_hashes and not self.has_key and hashed_columns == set(previous.columns):
            # A known row may be missing from this pull only, so it stays known.
            still_known = self.previous_overlap.filter(self._is_from(start, pl.col("point")))
            still_known = still_known.join(changed, on="point", how="anti", nulls_equal=True)
            overlap = pl.concat([still_known, overlap]).group_by(_ROW_IDENTITY).agg(pl.max("count"))
        known = self._known_positions(candidates) if self.known_positions is None else self.known_positions
        self._rewrite(known, newest_value)
        self._note_reset_of_source(has_cursor_values=newest_value is not None)
        cursor = CursorState(
            scope=self.scope,
            cursor=self.source.cursor,
            kind=kind,
            start=start,
            greatest=greatest,
            columns=tuple(sorted(hashed_columns)),
            pulled_at=self.started_at,
        )
        return cursor, overlap

    @property
    def _cursor_column(self) -> str:
        return self.pull.cursor or ""

    def _chunks(self, *columns: str) -> Iterator[tuple[pl.DataFrame, pl.Series, CursorKind | None]]:
        """The pull's rows, in these columns or all, with their cursor points and the kind of those."""
        with pq.ParquetFile(self.pull.path, pre_buffer=False) as file:
            for chunk in file.iter_batches(CHUNK_ROWS, columns=columns or None):
                rows = pl.DataFrame(chunk)
                yield rows, *_to_points(self.pull, rows)

    def _rows_to_hash(self, start: int | None) -> Iterator[tuple[pl.DataFrame, pl.Series, pl.Series]]:
        """The rows that may have come before or will come again, with their points and positions.

        A first pull has few of them, so a row group's other columns are read only if it has some.
        """
        known_points = self.previous_overlap["point"].unique().implode()
        offset = 0
        found: list[tuple[pl.DataFrame, pl.Series, pl.Series]] = []
        with pq.ParquetFile(self.pull.path, pre_buffer=False) as file:
            for group in range(file.num_row_groups):
                points, _ = _to_points(self.pull, pl.DataFrame(file.read_row_group(group, [self._cursor_column])))
                is_wanted = points.is_in(known_points, nulls_equal=True) | self._is_from(start, points)
                if is_wanted.any():
                    rows = pl.DataFrame(file.read_row_group(group).filter(is_wanted.to_arrow()))
                    found.append((rows, points.filter(is_wanted), is_wanted.arg_true() + offset))
                offset += len(points)
                is_last = group == file.num_row_groups - 1
                if found and (is_last or sum(part[0].height for part in found) >= CHUNK_ROWS):
                    parts, part_points, positions = zip(*found, strict=True)
                    yield pl.concat(parts), pl.concat(part_points), pl.concat(positions)
                    found = []

    def _is_from(self, start: int | None, points: _Points) -> _Points:
        """Whether a pull from `start` on brings the rows with these points."""
        is_at_or_after = points >= (float("-inf") if start is None else float(start))
        return is_at_or_after.fill_null(self.source.null_cursor != "drop")

    def _scan_cursor(self) -> tuple[CursorKind | None, float | None, Any]:
        """The cursor's kind, its greatest point so far that is not in the future, and this pull's greatest value."""
        kind = self.previous.kind if self.previous else None
        greatest = self.previous.greatest if self.previous else None
        newest_point = None
        newest_value = None
        for rows, points, chunk_kind in self._chunks(self._cursor_column):
            kind = cursors.common_kind(kind, chunk_kind)
            position = points.arg_max()
            if position is not None and (newest_point is None or points[position] > newest_point):
                newest_point = points[position]
                newest_value = rows[self._cursor_column][position]
            past = points.filter(points <= cursors.current_point(kind, self.source.format.timezone))
            if len(past):
                chunk_greatest = past.top_k(1).item()
                greatest = chunk_greatest if greatest is None else max(chunk_greatest, greatest)
        return kind, greatest, newest_value

    def _next_start(self, kind: CursorKind | None, greatest: float | None) -> int | None:
        """Where the next pull starts. It is never before this pull's start, since the rows there are not known."""
        this_start = self.previous.start if self.previous else None
        if kind is None or greatest is None:
            return this_start
        pull_seconds = (datetime.now(UTC) - self.started_at).total_seconds()
        start = cursors.next_start(greatest, kind, self.source.look_back, pull_seconds)
        if kind == "number" and self.pull.resumed_from:
            limit = self._start_before_failure()
            if limit is None:
                return this_start
            start = min(start, limit)
        if self.pull.max_next_start is not None:
            start = min(start, self.pull.max_next_start)
        return start if this_start is None else max(this_start, start)

    def _start_before_failure(self) -> int | None:
        """The next start by the numbers that were seen before a resumed pull first failed, if any were.

        Time does not tell how far a counter has run since, and records on the kept pages may have any later number.
        """
        seen = (self.pull.first_attempt_greatest, self.previous.greatest if self.previous else None)
        if points := [point for point in seen if point is not None]:
            with suppress(ConfigError):  # the look-back is a time, and this number is none
                return cursors.next_start(max(points), "number", self.source.look_back, 0)
        return None

    def _columns_to_hash(self, start: int | None) -> set[str]:
        """The columns by which the next pull recognises a row."""
        if self.pull.metadata.are_records:
            names = set(self.previous.columns if self.previous else ())
            for rows, points, _ in self._chunks():
                for text in rows[RECORD_COLUMN].filter(self._is_from(start, points)):
                    names.update(JSON_DECODER.decode(text))
            return set(text_series([*names]))
        if self.pull.cursor_is_unique and not self.has_key:
            return {self._cursor_column}
        return set(pq.read_schema(self.pull.path).names)

    def _hash_rows(self, start: int | None, hashed_columns: set[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Returns the candidates for known rows, and the next overlap.

        A candidate has the cursor point of a known row. It is hashed over the columns of the previous pull.
        """
        decimals = self.pull.text_columns_of("decimal")
        are_records = self.pull.metadata.are_records
        previous_columns = set(self.previous.columns if self.previous else ())
        known_points = self.previous_overlap["point"].unique().implode()
        candidates = [pl.DataFrame(schema={"position": pl.UInt32, "point": pl.Float64, "hash": pl.UInt64})]
        overlap = [pl.DataFrame(schema=OVERLAP_ROWS_SCHEMA).drop("count")]
        for rows, points, all_positions in self._rows_to_hash(start):
            is_candidate = points.is_in(known_points, nulls_equal=True)
            if is_candidate.any():
                positions = all_positions.filter(is_candidate)
                hashes = self._hashes_as_before(rows.filter(is_candidate), previous_columns, decimals)
                chunk_candidates = {"position": positions, "point": points.filter(is_candidate), "hash": hashes}
                candidates.append(pl.DataFrame(chunk_candidates))
            comes_again = self._is_from(start, points)
            hashes = row_hashes(rows.filter(comes_again), hashed_columns, decimals, are_records=are_records)
            overlap.append(pl.DataFrame({"point": points.filter(comes_again), "hash": hashes}))
        return pl.concat(candidates), pl.concat(overlap).group_by(_ROW_IDENTITY).agg(count=pl.len())

    def _hashes_as_before(self, rows: pl.DataFrame, names: set[str], decimals: Collection[str]) -> pl.Series:
        """The hashes that the previous pull would have given these rows, even if its integers are now floats."""
        are_records = self.pull.metadata.are_records
        hashes = row_hashes(rows, names, decimals, are_records=are_records)
        floats = [values for values in rows if values.name in self.integer_columns and values.dtype.is_float()]
        if not floats:
            return hashes
        as_integers = rows.with_columns(values.cast(pl.String).str.strip_suffix(".0") for values in floats)
        former_hashes = row_hashes(as_integers, names, decimals, are_records=are_records)
        return hashes.zip_with(hashes.is_in(self.previous_overlap["hash"].implode()), former_hashes)

    def _known_positions(self, candidates: pl.DataFrame) -> pl.Series:
        """The positions of the rows that came before. Of equal rows, only as many are known as came then."""
        matched = candidates.join(self.previous_overlap, on=_ROW_IDENTITY, nulls_equal=True, maintain_order="left")
        return matched.filter(pl.int_range(pl.len()).over(_ROW_IDENTITY) < pl.col("count"))["position"]

    def _changed_in_place(self, candidates: pl.DataFrame) -> pl.DataFrame:
        """By cursor point, how many known rows have given way to unknown ones."""
        counts = candidates.group_by(_ROW_IDENTITY).agg(count_now=pl.len())
        counts = counts.join(self.previous_overlap, on=_ROW_IDENTITY, how="full", coalesce=True, nulls_equal=True)
        gain = pl.col("count_now").fill_null(0).cast(pl.Int64) - pl.col("count").fill_null(0)
        changed = counts.group_by("point").agg(count=pl.min_horizontal(gain.clip(0).sum(), (-gain).clip(0).sum()))
        return changed.filter(pl.col("count") > 0)

    def _report_changed_rows(self, count: int) -> None:
        """Without a key, a row that has changed cannot be told from a new row. Many of them stop the pull."""
        reason = f"{counted(count, 'row')} changed at the source without the cursor moving"
        if count > max(1, self.previous_overlap["count"].sum() / 2) and not self.is_forced:
            example = "as when a column is dropped, gets another type, or differs in every pull"
            raise SourceError(
                f"{reason}, {example}. To update rows, set load.key.",
                advice=[Advice("full", "To start over"), Advice("force", "To add them as new rows")],
            )
        self.pull.note(f"{reason}, and came as new rows. To update rows instead, set load.key.")

    def _note_reset_of_source(self, *, has_cursor_values: bool) -> None:
        """JSON records do not show it reliably. Where verification removes the rows, there is nothing to do."""
        pull = self.pull
        is_verified = self.has_key and self.required_positions is not None and self.source.key_interval != "never"
        if is_verified and self.source.removes_deleted_rows:
            return
        if not pull.metadata.are_records and not has_cursor_values and self.previous_overlap["point"].count():
            pull.note("The source no longer has the last rows that were pulled.", [Advice("full", "If it was reset")])

    def _rewrite(self, known_positions: pl.Series, newest_value: Any) -> None:
        """Drop the known rows and those before this pull's start, and apply `source.null_cursor`."""
        if self.previous is None and self.source.null_cursor == "load":
            return
        pull = self.pull
        start = self.previous.start if self.previous else None
        fills_nulls = self.source.null_cursor == "newest" and newest_value is not None
        narrowed = pull.path.with_suffix(".new")
        schema = pq.read_schema(pull.path)
        offset = 0
        pull.count = 0
        with open_pull_file(narrowed, schema) as writer:
            for rows, points, _ in self._chunks():
                positions = pl.int_range(offset, offset + rows.height, dtype=pl.UInt32, eager=True)
                offset += rows.height
                is_new = self._is_from(start, points) & ~positions.is_in(known_positions.implode())
                if self.required_positions is not None:
                    is_new |= positions.is_in(self.required_positions.implode())
                if fills_nulls and points.null_count():
                    rows = self._with_cursor_value(rows, points.is_null(), newest_value)
                if is_new.any():
                    writer.write_table(rows.filter(is_new).to_arrow().cast(schema))
                    pull.count += int(is_new.sum())
            metadata = pq.read_metadata(pull.path).metadata[PULL_METADATA_KEY.encode()]
            writer.add_key_value_metadata({PULL_METADATA_KEY: metadata})
        narrowed.replace(pull.path)

    def _with_cursor_value(self, rows: pl.DataFrame, is_null: pl.Series, value: Any) -> pl.DataFrame:
        """Give the rows without a cursor value this one."""
        column = self._cursor_column
        if not self.pull.metadata.are_records:
            filled = pl.when(is_null).then(pl.lit(value, rows[column].dtype)).otherwise(column)
            return rows.with_columns(filled.alias(column))
        *parent_keys, key = self.pull.metadata.cursor_keys
        is_number = value.lstrip("-").replace(".", "", 1).isdecimal()

        def fill(text: str) -> str:
            record = JSON_DECODER.decode(text)
            parent = record
            for parent_key in parent_keys:
                parent[parent_key] = parent.get(parent_key) or {}
                parent = parent[parent_key]
            parent[key] = JSON_DECODER.decode(value) if is_number else value
            return encode_json(record)

        records = rows[RECORD_COLUMN]
        return rows.with_columns(
            records.clone().scatter(is_null.arg_true(), text_series(list(map(fill, records.filter(is_null)))))
        )


def cursor_points(pull: RowWriter) -> pl.Series:
    """The cursor point of each row of a finished pull."""
    with pq.ParquetFile(pull.path, pre_buffer=False) as file:
        chunks = map(pl.DataFrame, file.iter_batches(CHUNK_ROWS, columns=[pull.cursor]))
        return pl.concat([pl.Series(dtype=pl.Float64), *(_to_points(pull, rows)[0] for rows in chunks)])


def _to_points(pull: RowWriter, rows: pl.DataFrame) -> tuple[pl.Series, CursorKind | None]:
    is_cast_by_load = pull.cursor in pull.text_columns_of("date") | pull.text_columns_of("time")
    return cursors.to_points(rows[pull.cursor or ""], is_lenient=is_cast_by_load)


# The hashes by which a later pull recognises a row. They are stored in the ledger, so they must never change.


def row_hashes(
    rows: pl.DataFrame, names: Collection[str], decimals: Collection[str] = (), *, are_records: bool
) -> pl.Series:
    """One hash per row, over the named columns. A null counts like a column that is not there.

    `decimals` are the text columns that hold decimal numbers.
    """
    if rows.is_empty():
        return pl.Series(dtype=pl.UInt64)
    texts = _record_texts(rows, names) if are_records else _row_texts(rows, names, decimals)
    with _hashing_database().cursor() as database:  # Polars' own hashes change with its version
        hashes = database.from_arrow(texts.to_frame("text").to_arrow()).select("md5_number_lower(text)")
        return pl.DataFrame(hashes.to_arrow_table()).to_series()


@cache
def _hashing_database() -> "duckdb.DuckDBPyConnection":
    """Opening one takes longer than hashing a usual overlap. It stays empty, and starts no thread."""
    import duckdb

    return duckdb.connect(config={"threads": 1})


def _record_texts(rows: pl.DataFrame, names: Collection[str]) -> pl.Series:
    texts: list[str | None] = []
    for text in rows[RECORD_COLUMN]:
        record = {key: value for key, value in JSON_DECODER.decode(text).items() if key in names}
        texts.append(encode_json(_sorted_without_nulls(record)))
    return text_series(texts)


def _sorted_without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sorted_without_nulls(value[key]) for key in sorted(value) if value[key] is not None}
    return list(map(_sorted_without_nulls, value)) if isinstance(value, list) else value


def _row_texts(rows: pl.DataFrame, names: Collection[str], decimals: Collection[str]) -> pl.Series:
    """`name:length:value` for each cell that is not null."""
    cells = {}
    for position, name in enumerate(sorted(set(names) & set(rows.columns))):
        text = _stable_text(rows[name], is_decimal=name in decimals)
        cells[str(position)] = f"{name}:" + text.str.len_bytes().cast(pl.String) + ":" + text
    return pl.DataFrame(cells).select(pl.concat_str(pl.all(), ignore_nulls=True)).to_series()


def _stable_text(values: pl.Series, *, is_decimal: bool) -> pl.Series:
    """Text that stays the same if the source widens the column's type."""
    if values.dtype.is_nested():
        return pl.Series(list(map(json_as_text, values.to_list())), dtype=pl.String)
    if values.dtype == pl.Binary:
        return values.bin.encode("hex")
    if values.dtype == pl.Date:
        values = values.cast(pl.Datetime("us"))
    if is_decimal or values.dtype.is_decimal():
        return values.cast(pl.String).str.replace(r"(\.[0-9]*?)0*$", "${1}").str.strip_suffix(".")
    if values.dtype.is_float():
        return values.cast(pl.Float64).reinterpret(dtype=pl.UInt64).cast(pl.String)
    return values.to_physical().cast(pl.String)
