"""Incremental pulls of a child endpoint: which parents to call it for, and which stored rows those calls answer for.

With `parent.rows: new`, the ledger has a hash of each parent in place of a cursor's overlap. With a cursor, a parent
that has no stored rows yet is called from the start.
"""

from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain

import polars as pl

from dataset_platform.config.models.rest import RestSource
from dataset_platform.conform.widening import cast_keys
from dataset_platform.errors import Rejected
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries.fetching import Fetch
from dataset_platform.loading.deliveries.reconciliation import compare, conform_pull
from dataset_platform.loading.deliveries.verification import Verifier, is_due
from dataset_platform.loading.modes.scd2_versions import IS_CURRENT
from dataset_platform.schema.columns import LINE
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.names import loose_name
from dataset_platform.sources.pulls.options import ExtractOptions
from dataset_platform.sources.pulls.parents import HASH, IS_NEW, Parents
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.store.ledger.state import OVERLAP_ROWS_SCHEMA, CursorState


class ChildVerifier(Verifier):
    """The `Verifier` of a dataset with `source.parent`."""

    def __init__(self, context: LoadContext, previous: CursorState | None, fetch: Fetch) -> None:
        super().__init__(context, previous, fetch, None)
        source = context.config.source
        assert isinstance(source, RestSource)
        self._child = source
        self._known_hashes = context.pending.base.ledger.overlap_rows(previous)["hash"]

    @property
    def needs_commit(self) -> bool:
        if self.parent_hashes is not None and not self.parent_hashes["hash"].equals(self._known_hashes):
            return True
        return super().needs_commit

    def first_pull(self, options: ExtractOptions) -> RowWriter:
        return self._record_parents(super().first_pull(options), options)

    def pull(self, options: ExtractOptions) -> RowWriter:
        assert options.parents is not None
        if self._child.follows_parent:
            return self._record_parents(self._pull_changed_parents(options, options.parents), options)
        parents = self.with_new_marked(options.parents) if options.since else options.parents
        pull = super().pull(replace(options, parents=parents))
        self.positions = pl.concat([self.positions, pull.required_positions]).unique().sort()
        return pull

    def _record_parents(self, pull: RowWriter, options: ExtractOptions) -> RowWriter:
        """A parent that the server did not know is left out, so that the next pull asks again."""
        assert options.parents is not None
        if self._child.follows_parent:
            missing = pl.Series(pull.missing_parents, dtype=pl.UInt64).implode()
            hashes = options.parents.rows.filter(~pl.col(HASH).is_in(missing)).sort(HASH)
            rows = hashes.select(hash=HASH).with_columns(point=None, count=1)
            self.parent_hashes = rows.select(list(OVERLAP_ROWS_SCHEMA)).cast(pl.Schema(OVERLAP_ROWS_SCHEMA))
        return pull

    def _pull_changed_parents(self, options: ExtractOptions, parents: Parents) -> RowWriter:
        """Their stored rows that do not come again are gone, and so are the rows whose parent has gone."""
        source = self._child
        compares_all = self._previous is None or self._context.request.force
        compares_all |= is_due(source.verify.values, self._compared_at, self._now)
        compares_all |= is_due(source.key_interval, self._keys_compared_at, self._now)
        stored = None if compares_all else self._stored_rows(parents)
        if stored is None:
            return super().pull(options)

        fields = source.requested_parent_fields
        changed = parents.rows.filter(~pl.col(HASH).is_in(self._known_hashes.implode()))
        unchanged = parents.rows.join(changed, on=fields, how="anti")
        options = replace(
            options, parents=parents.only(parents.rows.join(changed, on=fields, how="semi", maintain_order="left"))
        )
        answered_for = stored.join(self._comparable(unchanged), on="_parent", how="anti").drop("_parent")
        pull = self._fetch(options)
        if not pull.count and answered_for.is_empty():
            return pull
        with suppress(Rejected):  # the load is rejected next, and tells why
            differences = compare(self._context, pull)
            gone = _among(differences.gone, answered_for)
            if gone.height:  # a read can skip rows while others are deleted or moved
                gone = _among(gone, compare(self._context, self._fetch(options), is_listing=True).gone)
            self.gone = gone
            self._replaced = differences.reverted
            self._load_only(pull, differences.positions)
        return pull

    def _rows_without_key(self, pull: RowWriter) -> pl.Series:
        """A JSON record shows its key only once it is conformed."""
        key = self._context.config.key
        with closing(conform_pull(self._context, pull)) as rows:
            chunks = chain(rows.valid.chunks(), rows.invalid_keys)
            lines = [chunk.drop_nulls(key)[LINE] for chunk in chunks if set(key) <= set(chunk.columns)]
            lines += rows.blocked_lines
        accounted_for = pl.concat([pl.Series(dtype=pl.Int64), *(part.cast(pl.Int64) for part in lines)])
        return (~pl.int_range(1, pull.count + 1, eager=True).is_in(accounted_for.implode())).arg_true()

    def with_new_marked(self, parents: Parents) -> Parents:
        """Sets IS_NEW for the parents that have no stored rows."""
        stored = self._stored_rows(parents)
        is_new: pl.Series | pl.Expr = pl.lit(True)
        if stored is not None:
            is_new = ~self._comparable(parents.rows)["_parent"].is_in(stored["_parent"].unique().implode())
        return replace(parents, rows=parents.rows.with_columns(is_new.alias(IS_NEW)))

    def _stored_rows(self, parents: Parents) -> pl.DataFrame | None:
        """The key and `_parent` of each stored row. None if the table does not hold the parents' values unchanged."""
        context = self._context
        config = context.config
        by_header = {loose_name(column.header or ""): column for column in context.pending.columns.values()}
        values = []
        for field in self._child.requested_parent_fields:
            column = by_header.get(loose_name(self._child.parent_headers[field]))
            if column is None or column.type is None or column.name in config.preparation:
                return None
            dtype = parents.rows.schema[field]
            is_same_text = dtype.is_integer() and (column.type.is_integer or column.type.kind == "string")
            if dtype != dtype_of(column.type) and not is_same_text and parents.rows.height:
                return None
            values.append(pl.col(column.name).alias(field))
        chunks = []
        for part in context.pending.parts():
            rows = context.pending.scan(part)
            if context.mode.keeps_history:
                rows = rows.filter(IS_CURRENT)
            rows = rows.filter(pl.all_horizontal(value.is_not_null() for value in values))
            chunks.append(rows.select(*config.key, _parent=_identity(values)).collect())
        return pl.concat(chunks) if chunks else None

    def _comparable(self, parent_rows: pl.DataFrame) -> pl.DataFrame:
        return parent_rows.select(_parent=_identity([pl.col(name) for name in self._child.requested_parent_fields]))


def _identity(values: list[pl.Expr]) -> pl.Expr:
    return pl.struct(value.cast(pl.String) for value in values).hash()


def _among(keys: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    return keys.join(cast_keys(others.lazy(), keys.schema).collect(), on=keys.columns, how="semi")
