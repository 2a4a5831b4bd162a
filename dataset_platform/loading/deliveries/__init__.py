"""Decides what a load writes. Each kind of source has a `DeliverySource` here, which yields its deliveries.

- `files`: named or watched files. `loaded_files` tells which were loaded before. For watched folders, `watched_files`
  finds the new and the removed ones, and `polling` archives them after the commit.
- `pulls`: a database or an API, with its cursor. `fetching` reads the source, and `source_schema` follows its columns.
  `verification` finds what the cursor missed, by `range_checksums` and `reconciliation` with the table, and
  `missed_rows` fetches it. `children` verifies a child endpoint, and `keyless` a table without a key. `cursor_floor`
  and `left_out_keys` tell which rows left the table on purpose.
- `cursor_range`: a range of such a source's cursor, pulled again.
- `derived`: a query or code over other datasets. `delete_propagation` finds the rows that it no longer gives.

Nothing here changes the table's rows. That is the job of `loading/write.py`.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dataset_platform.loading.context import LoadContext
    from dataset_platform.loading.deliveries.derived import DerivedDeliveries
    from dataset_platform.loading.deliveries.pulls import PullDeliveries


def row_deliveries(context: "LoadContext", sample_rows: int | None = None) -> "PullDeliveries | DerivedDeliveries":
    """The source of a dataset that takes no files. `sample_rows` is the number of rows that a preview needs."""
    # These import DuckDB and PyArrow, which a load of files does not need.
    if context.config.is_derived:
        from dataset_platform.loading.deliveries.derived import DerivedDeliveries

        return DerivedDeliveries(context, is_preview=sample_rows is not None)
    if context.request.has_cursor_range:
        from dataset_platform.loading.deliveries.cursor_range import RangeDeliveries

        return RangeDeliveries(context)
    from dataset_platform.loading.deliveries.pulls import PullDeliveries

    return PullDeliveries(context, sample_rows)
