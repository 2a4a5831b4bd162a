"""Updates and reinserts locked rows, for masking and for rollback. All frames are exact text."""

import secrets
from collections.abc import Collection, Iterable

import polars as pl

from dataset_platform.db.catalog import TableDescription
from dataset_platform.errors import PlatformError
from dataset_platform.masking_in_place.chunks import row_keys
from dataset_platform.masking_in_place.session import MaskingSession


def current_rows(session: MaskingSession, table: TableDescription, rows: pl.DataFrame) -> pl.DataFrame:
    """For each of the rows, in their order, the table's row with the same key. A deleted row is all nulls."""
    if rows.is_empty():
        return rows
    key = table.primary_key
    stored = session.matching_rows(table, rows[key])
    positions = pl.DataFrame({"key": row_keys(stored, key)}).with_row_index("position")
    wanted = pl.DataFrame({"key": row_keys(rows, key)}).join(positions, on="key", how="left", maintain_order="left")
    return pl.DataFrame([column.gather(wanted["position"]) for column in stored])


def is_deleted(table: TableDescription, current: pl.DataFrame) -> pl.Series:
    """For a result of `current_rows`, which rows the table no longer has."""
    return current[table.primary_key[0]].is_null()


def rows_differ(rows: pl.DataFrame, others: pl.DataFrame, columns: Iterable[str]) -> pl.Series:
    """Row by row, whether the two frames differ in any of the columns."""
    differs = pl.repeat(False, rows.height, eager=True)
    for name in columns:
        differs |= rows[name].ne_missing(others[name])
    return differs


def update_rows(
    session: MaskingSession, table: TableDescription, old: pl.DataFrame, new: pl.DataFrame, columns: Collection[str]
) -> pl.DataFrame:
    """Change the columns from `old` to `new`, even if rows swap the values of a unique column.

    Returns the rows as the database then has them, since it may round them or a trigger may change them.
    """
    is_changed = rows_differ(old, new, columns)
    if not is_changed.any():
        return old
    changed_old = old.filter(is_changed)
    changed_new = new.filter(is_changed)
    for unique_key in table.unique_keys:
        written = [name for name in unique_key if name in columns]
        if written:
            new_values = row_keys(changed_new, unique_key).drop_nulls()
            holds_a_new_value = row_keys(changed_old, unique_key).is_in(new_values.implode())
            in_the_way = changed_old.filter(holds_a_new_value & rows_differ(changed_old, changed_new, unique_key))
            _assign_temporary_values(session, table, in_the_way, changed_new[written[0]])
    session.update(table, changed_new[[*table.primary_key, *columns]])
    stored = current_rows(session, table, old)
    if is_deleted(table, stored).any():
        raise PlatformError(f"Writing to {table.ref.display_name} would change a primary key or delete a row.")
    return stored


def reinsert_deleted_rows(session: MaskingSession, table: TableDescription, originals: pl.DataFrame) -> int:
    """Insert those of the rows that the table no longer has. Returns how many."""
    deleted = originals.filter(is_deleted(table, current_rows(session, table, originals)))
    if deleted.height:
        session.insert(table, deleted[[name for name in table.writable_columns if name in deleted.columns]])
    return deleted.height


def _assign_temporary_values(
    session: MaskingSession, table: TableDescription, rows: pl.DataFrame, new_values: pl.Series
) -> None:
    """Free the rows' values in the unique column of `new_values`, since databases check uniqueness row by row.

    The rows get values that no row has or is about to get: above the maximum, or else random text.
    """
    if rows.is_empty():
        return
    column = table.columns[new_values.name]
    if column.dtype.is_numeric() or column.dtype.is_temporal():
        maximum = session.parse(pl.concat([session.max_value(table, column.name), new_values]), column).max()
        steps = pl.lit(pl.int_range(1, rows.height + 1, eager=True))
        offsets = pl.duration(days=steps) if column.dtype.is_temporal() else steps
        temporary = pl.select((pl.lit(maximum, column.dtype) + offsets).cast(column.dtype)).to_series()
    else:
        random_texts = [secrets.token_hex(16)[: column.max_length] for _ in range(rows.height)]
        temporary = pl.Series(random_texts).cast(column.dtype)
    session.update(table, rows[table.primary_key].with_columns(session.to_exact_text(temporary).alias(column.name)))
