"""Applies a schema sync: a pull that brings the stored rows in line with a source whose columns have changed.

It adds no key. `loading/deliveries/source_schema.py` decides when there is one.
"""

import polars as pl

from dataset_platform.conform.constraints import default_values, fill_defaults
from dataset_platform.errors import Advice, Finding
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.delivery import LoadItem, SourceSchemaChange
from dataset_platform.loading.modes.scd2_versions import IS_CURRENT
from dataset_platform.loading.modes.strategy import IncomingBatch, ModeStrategy
from dataset_platform.loading.row_matching import collect, occurrence, row_hash
from dataset_platform.loading.schema_evolution import follow_source_type
from dataset_platform.schema.columns import LINE, Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import parse_type
from dataset_platform.store.reports.report import RowCounts, SchemaChange
from dataset_platform.store.spool import Spool
from dataset_platform.text import counted, short_list


class SchemaSync(ModeStrategy):
    """Retypes the table when it is created, and then gives the stored rows the values of the changed columns.

    An upsert does that as usual. In the other modes, the values go into the stored row that is otherwise equal. A
    dropped column becomes null in an upsert, and in a new version of a history. Rows that were appended keep it.
    """

    def __init__(self, context: LoadContext, item: LoadItem, mode_strategy: ModeStrategy) -> None:
        super().__init__(context, item, 1)
        assert item.schema_change
        self._change = item.schema_change
        self._mode_strategy = mode_strategy
        for name, column in list(context.pending.columns.items()):
            new_type = self._change.types.get(column.header or "")
            is_declared = name in context.config.columns and context.config.columns[name].type
            if new_type and column.type and not is_declared and str(column.type) != new_type:
                follow_source_type(context.pending, name, parse_type(new_type), context.config)
                if not item.replayed_entry:
                    widened = SchemaChange(kind="widened", column=name, old_type=str(column.type), new_type=new_type)
                    item.report.schema_changes.append(widened)
        if self._change.dropped and context.mode.only_inserts and not item.replayed_entry:
            reason = f"no longer has {short_list(self._change.dropped)}. The stored rows keep their values"
            item.add_note(Finding(reason, advice=[Advice("full", "To start over without them")]))

    def apply(self, batch: IncomingBatch) -> RowCounts:
        mode = self.context.mode
        if not mode.overwrites_rows and (filled := self._fill_equal_rows(batch)):
            self.item.add_note(Finding(f"filled {counted(filled, 'stored row')}"))
        if not mode.updates_rows:
            return RowCounts()
        self._add_dropped_columns(batch)
        counts = self._mode_strategy.apply(batch)
        return RowCounts(inserted=counts.inserted, updated=counts.updated)

    def _fill_equal_rows(self, batch: IncomingBatch) -> int:
        """Returns how many stored rows changed. They keep their batch and their added columns."""
        pending = batch.pending
        columns = batch.rows.file.columns
        names = [name for name, column in columns.items() if column.type and column.header in self._change.filled]
        if not names:
            return 0
        hashed = row_hash(self.context, unchanged_columns(columns, self._change))
        incoming = collect(batch.scan(), hashed).to_frame("hash")
        order = incoming["hash"].arg_sort()
        incoming = incoming.with_columns(collect(batch.scan(), pl.col(LINE).cast(pl.UInt32)))[order]
        used = pl.zeros(incoming.height + 1, pl.UInt32, eager=True)  # at the first of equal rows, how many are taken
        is_open = IS_CURRENT if self.context.mode.keeps_history else pl.repeat(True, pl.len())
        defaults = {
            name: value for name, value in default_values(batch.config, pending.columns).items() if name in names
        }
        filled = 0
        for part in pending.parts():
            stored = pending.scan(part).collect()
            positions = stored.select(is_open).to_series().arg_true()
            hashes = collect(stored.lazy(), hashed).gather(positions)
            first = incoming["hash"].search_sorted(hashes, "left")
            partners = first + used.gather(first) + occurrence(hashes)
            has_partner = partners < incoming["hash"].search_sorted(hashes, "right")
            if not has_partner.any():
                continue
            taken = first.filter(has_partner).alias("first").value_counts()
            used.scatter(taken["first"], used.gather(taken["first"]) + taken["count"])
            lines = incoming[LINE].gather(partners.filter(has_partner)).cast(pl.Int64)
            values = batch.scan().filter(pl.col(LINE).is_in(lines.implode())).select(LINE, *names).collect()
            values = values.with_columns(fill_defaults(defaults, names))
            sources = pl.Series(dtype=pl.UInt32).clear(stored.height)
            sources.scatter(positions.filter(has_partner), values[LINE].search_sorted(lines))
            new = stored.with_columns(
                values[name].gather(sources).zip_with(sources.is_not_null(), stored[name]) for name in names
            )
            changed = pl.select(pl.any_horizontal(new[name].ne_missing(stored[name]) for name in names).sum()).item()
            if changed:
                pending.remove_part(part)
                pending.add_rows([new])
                filled += changed
        if filled:
            pending.start_epoch()
        return filled

    def _add_dropped_columns(self, batch: IncomingBatch) -> None:
        nulls = [
            pl.lit(None, dtype_of(column.type)).alias(name)
            for name, column in batch.pending.columns.items()
            if column.type and column.header in self._change.dropped and name not in batch.rows.file.columns
        ]
        if not nulls:
            return
        rows = Spool(self.context.workspace.scratch)
        for chunk in batch.rows.valid.chunks():
            rows.add(chunk.with_columns(nulls))
        batch.rows.valid.clear()
        batch.rows.valid = rows


def unchanged_columns(columns: Columns, change: SourceSchemaChange) -> Columns:
    """The columns by which a stored row is recognized."""
    return {name: column for name, column in columns.items() if column.header not in change.filled}
