"""Narrows a pull to the rows that no earlier pull brought, and works out where the next one starts.

Pulls overlap. The ledger has a hash of each row in the overlap, with how often it came, so that rows with equal
cursors, and even equal rows, load once each.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from dataset_platform.config.models.pulls import PulledSource
from dataset_platform.errors import SourceError
from dataset_platform.readers.internal_formats import PULL_METADATA_KEY, RECORD_COLUMN
from dataset_platform.readers.json.codec import JSON_DECODER, encode_json
from dataset_platform.sources.pulls import cursors
from dataset_platform.sources.pulls.row_hashes import column_names_in, row_hashes
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.store.ledger.state import OVERLAP_ROWS_SCHEMA, CursorKind, CursorState
from dataset_platform.text import counted

_ROW, _SAME = "row", ["point", "hash"]
BLOCK_ROWS = 32_768


@dataclass
class Increment:
    pulled: RowWriter
    source: PulledSource
    scope: str
    before: CursorState | None
    seen: pl.DataFrame
    has_key: bool
    """Then a row that comes twice does no harm."""
    started_at: datetime
    is_forced: bool = False

    def take(self) -> tuple[CursorState, pl.DataFrame]:
        """Rewrites the pull's file. Returns the next position, with the rows of its overlap."""
        before, pulled = self.before, self.pulled
        kind, greatest = self._reach()
        start = before.start if before else None
        if kind and greatest is not None:
            taken = (datetime.now(UTC) - self.started_at).total_seconds()
            behind = cursors.start_behind(greatest, kind, self.source.look_back, taken)
            start = behind if start is None else max(start, behind)  # nothing is known of the rows before that
        names = self._names(start)
        repeated, overlap, changed = self._compare(start, names)
        if changed.height and not self.has_key:
            self._mind(int(changed["count"].sum()))
        if before and not self.has_key and names == set(before.columns):  # a row may be missing from one pull only
            older = self.seen.filter(self._reaches(pl.col("point"), start)).join(
                changed, on="point", how="anti", nulls_equal=True
            )
            overlap = pl.concat([older, overlap]).group_by(_SAME).agg(pl.max("count"))
        self._rewrite(repeated)
        position = CursorState(
            scope=self.scope,
            cursor=self.source.cursor,
            kind=kind,
            start=start,
            greatest=greatest,
            columns=tuple(sorted(names)),
            pulled_at=self.started_at,
        )
        if self._newest is None and self.seen["point"].count() and not pulled.facts.are_records:
            pulled.note("The source no longer has the last rows that were pulled. If it was reset, use refresh --full.")
        new = names - set(before.columns) if before and len(before.columns) > 1 else set()
        if new and pulled.count and not pulled.facts.are_records:
            pulled.note(f"The rows pulled before have no {', '.join(sorted(new))}. To fill them, use refresh --full.")
        return position, overlap

    def _blocks(self, *columns: str) -> Iterator[tuple[pl.DataFrame, pl.Series, CursorKind | None]]:
        with pq.ParquetFile(self.pulled.path, pre_buffer=False) as file:
            for batch in file.iter_batches(BLOCK_ROWS, columns=columns or None):
                rows = pl.DataFrame(batch)
                yield (
                    rows,
                    *cursors.points_of(
                        rows[self._cursor],
                        self._cursor in self.pulled.text_columns_of("date") | self.pulled.text_columns_of("time"),
                    ),
                )

    @property
    def _cursor(self) -> str:
        return self.pulled.cursor or ""

    def _reach(self) -> tuple[CursorKind | None, float | None]:
        """Also finds the value that null_cursor: newest gives out."""
        kind, greatest = (self.before.kind, self.before.greatest) if self.before else (None, None)
        self._newest: tuple[float, Any] | None = None
        for rows, points, own_kind in self._blocks(self._cursor):
            kind = cursors.one_kind(kind, own_kind)
            if (row := points.arg_max()) is not None and (self._newest is None or points[row] > self._newest[0]):
                self._newest = (points[row], rows[self._cursor][row])
            past = points.filter(points <= cursors.present(kind, self.source.format.timezone))
            if len(past):
                greatest = max(past.top_k(1).item(), float("-inf") if greatest is None else greatest)
        return kind, greatest

    def _reaches(self, points: Any, start: int | None) -> Any:
        return (points >= (float("-inf") if start is None else float(start))).fill_null(
            self.source.null_cursor != "drop"
        )

    def _names(self, start: int | None) -> set[str]:
        known = set(self.before.columns if self.before else ())
        if self.pulled.facts.are_records:
            overlap = (rows.filter(self._reaches(points, start)) for rows, points, _ in self._blocks())
            return known.union(*(column_names_in(rows, are_records=True) for rows in overlap))
        is_enough = self.pulled.cursor_is_unique and not self.has_key
        return {self._cursor} if is_enough else set(pq.read_schema(self.pulled.path).names)

    def _compare(self, start: int | None, names: set[str]) -> tuple[pl.Series, pl.DataFrame, pl.DataFrame]:
        """The positions of the rows that came before; the rows that the next pull will bring again; and by cursor
        value, how many known rows have given way to unknown ones."""
        decimals = self.pulled.text_columns_of("decimal")
        are_records, known = self.pulled.facts.are_records, set(self.before.columns if self.before else ())
        suspects = [pl.DataFrame(schema={_ROW: pl.UInt32, "point": pl.Float64, "hash": pl.UInt64})]
        overlap, offset = [pl.DataFrame(schema=OVERLAP_ROWS_SCHEMA).drop("count")], 0
        seen_points = self.seen["point"].unique().implode()
        for rows, points, _ in self._blocks():
            if (is_suspect := points.is_in(seen_points, nulls_equal=True)).any():
                hashes = row_hashes(rows.filter(is_suspect), known, are_records, decimals)
                found = {_ROW: is_suspect.arg_true() + offset, "point": points.filter(is_suspect), "hash": hashes}
                suspects.append(pl.DataFrame(found))
            stays = self._reaches(points, start)
            hashes = row_hashes(rows.filter(stays), names, are_records, decimals)
            overlap.append(pl.DataFrame({"point": points.filter(stays), "hash": hashes}))
            offset += rows.height
        matched = pl.concat(suspects).join(self.seen, on=_SAME, nulls_equal=True, maintain_order="left")
        repeated = matched.filter(pl.int_range(pl.len()).over(_SAME) < pl.col("count"))[_ROW]
        came = pl.concat(suspects).group_by(_SAME).agg(came=pl.len())
        both = came.join(self.seen, on=_SAME, how="full", coalesce=True, nulls_equal=True)
        gain = pl.col("came").fill_null(0).cast(pl.Int64) - pl.col("count").fill_null(0)
        changed = both.group_by("point").agg(count=pl.min_horizontal(gain.clip(0).sum(), (-gain).clip(0).sum()))
        return repeated, pl.concat(overlap).group_by(_SAME).agg(count=pl.len()), changed.filter(pl.col("count") > 0)

    def _mind(self, changed: int) -> None:
        """Without a key, a row that has changed cannot be told from a new one in the place of one that left."""
        reason = f"{counted(changed, 'row')} changed at the source without the cursor moving"
        if changed > max(1, self.seen["count"].sum() / 2) and not self.is_forced:
            why = "as when a column is dropped, gets another type, or differs in every pull"
            raise SourceError(f"{reason}, {why}. State load.key, or use refresh --full; --force adds them as new rows.")
        self.pulled.note(f"{reason}, and came as new rows. To update rows instead, state load.key.")

    def _rewrite(self, repeated: pl.Series) -> None:
        if self.before is None and self.source.null_cursor == "load":
            return
        pulled, start, offset = self.pulled, self.before.start if self.before else None, 0
        narrowed, schema = pulled.path.with_suffix(".new"), pq.read_schema(pulled.path)
        pulled.count = 0
        with pq.ParquetWriter(narrowed, schema, use_dictionary=False, write_statistics=False) as writer:
            for rows, points, _ in self._blocks():
                positions = pl.int_range(offset, offset := offset + rows.height, dtype=pl.UInt32, eager=True)
                is_new = self._reaches(points, start) & ~positions.is_in(repeated.implode())
                if self.source.null_cursor == "newest" and self._newest and points.null_count():
                    rows = self._filled(rows, points.is_null(), self._newest[1])
                if is_new.any():
                    writer.write_table(rows.filter(is_new).to_arrow().cast(schema))
                    pulled.count += int(is_new.sum())
            writer.add_key_value_metadata(
                {PULL_METADATA_KEY: pq.read_metadata(pulled.path).metadata[PULL_METADATA_KEY.encode()]}
            )
        narrowed.replace(pulled.path)

    def _filled(self, rows: pl.DataFrame, is_null: pl.Series, value: Any) -> pl.DataFrame:
        if not self.pulled.facts.are_records:
            newest = pl.lit(value, rows[self._cursor].dtype)
            return rows.with_columns(pl.when(is_null).then(newest).otherwise(self._cursor).alias(self._cursor))
        *path, key = self.pulled.facts.cursor_keys

        def filled(text: str) -> str:
            inner = record = JSON_DECODER.decode(text)
            for step in path:
                inner[step] = inner.get(step) or {}
                inner = inner[step]
            inner[key] = JSON_DECODER.decode(value) if value.lstrip("-").replace(".", "", 1).isdecimal() else value
            return encode_json(record)

        texts = (
            rows[RECORD_COLUMN]
            .clone()
            .scatter(is_null.arg_true(), list(map(filled, rows[RECORD_COLUMN].filter(is_null))))
        )
        return rows.with_columns(texts)
