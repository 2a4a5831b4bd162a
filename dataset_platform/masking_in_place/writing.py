"""Changes cells of locked rows, also where they trade the values of a unique column."""

import secrets
from collections.abc import Collection, Iterable

import polars as pl

from dataset_platform.errors import PlatformError
from dataset_platform.masking_in_place import values
from dataset_platform.masking_in_place.chunks import row_keys
from dataset_platform.masking_in_place.session import Session, Shape


def aligned(rows: pl.DataFrame, like: pl.DataFrame, shape: Shape) -> pl.DataFrame:
    """The row for each key of `like`, or nulls."""
    places = pl.DataFrame({"key": row_keys(rows, shape.key)}).with_row_index()
    wanted = pl.DataFrame({"key": row_keys(like, shape.key)}).join(places, "key", "left", maintain_order="left")
    return pl.DataFrame([each.gather(wanted["index"]) for each in rows])


def current(session: Session, shape: Shape, like: pl.DataFrame) -> pl.DataFrame:
    return aligned(session.rows_like(shape, like[shape.key]), like, shape) if like.height else like


def differing(rows: pl.DataFrame, others: pl.DataFrame, columns: Iterable[str]) -> pl.Series:
    differs = pl.repeat(False, rows.height, eager=True)
    for name in columns:
        differs |= rows[name].ne_missing(others[name])
    return differs


def write(
    session: Session, shape: Shape, old: pl.DataFrame, new: pl.DataFrame, columns: Collection[str]
) -> pl.DataFrame:
    """Returns the rows as the database then has them, since it may round or a trigger may change them."""
    changes = differing(old, new, columns)
    if not changes.any():
        return old
    leaving, coming = old.filter(changes), new.filter(changes)
    for group in shape.uniques:
        if name := next((name for name in group if name in columns), None):
            is_wanted = row_keys(leaving, group).is_in(row_keys(coming, group).drop_nulls().implode())
            _step_aside(session, shape, leaving.filter(is_wanted & differing(leaving, coming, group)), coming[name])
    session.update(shape, coming[[*shape.key, *columns]])
    stored = current(session, shape, old)
    if stored[shape.key[0]].has_nulls():
        raise PlatformError(f"Writing to {shape.table.display_name} would change a primary key or delete a row.")
    return stored


def bring_back(session: Session, shape: Shape, originals: pl.DataFrame) -> int:
    """Insert the rows that the table no longer has."""
    gone = originals.filter(current(session, shape, originals)[shape.key[0]].is_null())
    if gone.height:
        session.insert(shape, gone[[name for name in shape.stored if name in gone.columns]])
    return gone.height


def _step_aside(session: Session, shape: Shape, rows: pl.DataFrame, coming: pl.Series) -> None:
    """Databases judge uniqueness row by row, so values that other rows want give way to spare ones first."""
    if not rows.height:
        return
    column, steps = shape.columns[coming.name], pl.int_range(1, rows.height + 1, eager=True)
    if column.dtype.is_numeric() or column.dtype.is_temporal():
        top = values.typed(pl.concat([session.greatest(shape, coming.name), coming]), column, session.dialect).max()
        step = pl.duration(days=pl.lit(steps)) if column.dtype.is_temporal() else steps
        spare = pl.select((pl.lit(top, column.dtype) + step).cast(column.dtype)).to_series()
    else:
        spare = pl.Series([secrets.token_hex(16)[: column.length] for _ in steps]).cast(column.dtype)
    session.update(shape, rows[shape.key].with_columns(values.exact(spare, column, session.dialect)))
