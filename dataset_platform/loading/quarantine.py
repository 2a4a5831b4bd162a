"""Tells which quarantined rows are still open.

A quarantined row closes when a later batch corrects it or brings its key, or when it is dismissed.
`store/quarantine.py` stores them.
"""

from collections.abc import Mapping

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.inference.text_column import TextConverter
from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.conform.widening import cast_keys
from dataset_platform.loading.context import LoadContext
from dataset_platform.schema.columns import BATCH
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import STRING, ColumnType
from dataset_platform.store.ledger.ledger import Correction
from dataset_platform.store.quarantine import (
    QUARANTINE_ROW_KEY,
    close_quarantined_rows,
    scan_quarantine,
    without_closed_rows,
)
from dataset_platform.store.snapshot import Snapshot


def open_quarantined_rows(config: DatasetConfig, snapshot: Snapshot, *, with_typed: bool = False) -> pl.LazyFrame:
    """One record for each error of an open row, oldest first."""
    records = _records_not_closed(snapshot, with_typed=with_typed)
    keys = _typed_keys(records, config, snapshot)
    if keys.is_empty():
        return records
    aliases = _key_aliases(config)
    later_rows = snapshot.scan().filter(pl.col(BATCH) > keys["batch"].min()).select(BATCH, **aliases)
    matches = later_rows.join(keys.lazy(), on=list(aliases)).filter(pl.col(BATCH) > pl.col("batch"))
    corrected = matches.select(QUARANTINE_ROW_KEY).unique().collect(engine="streaming")
    return records.join(corrected.lazy(), on=QUARANTINE_ROW_KEY, how="anti", maintain_order="left")


def quarantined_keys(config: DatasetConfig, snapshot: Snapshot) -> pl.DataFrame:
    """The id and the key of each quarantined row that has not been closed, for `close_corrected_rows`."""
    return _typed_keys(_records_not_closed(snapshot), config, snapshot)


def keys_ever_quarantined(config: DatasetConfig, snapshot: Snapshot, batch_name: str) -> pl.DataFrame | None:
    """The keys of open and closed rows, each with its latest batch in the column `batch_name`. None without any."""
    keys = _typed_keys(scan_quarantine(snapshot.ledger, only_live=True), config, snapshot)
    if keys.is_empty():
        return None
    aliases = list(_key_aliases(config))
    latest = keys.group_by(aliases).agg(pl.max("batch").alias(batch_name))
    return latest.rename(dict(zip(aliases, config.key, strict=True)))


def close_corrected_rows(
    context: LoadContext, open_keys: pl.DataFrame, valid_rows: pl.LazyFrame, batch: int, file_name: str
) -> None:
    """Close the quarantined rows whose keys are among the valid rows of a file that was applied.

    The table alone cannot tell: a corrected row that equals the stored one is skipped, and a key may be deleted later.
    """
    if open_keys.is_empty() or not set(context.config.key) <= set(valid_rows.collect_schema()):
        return
    aliases = _key_aliases(context.config)
    keys = cast_keys(valid_rows.select(**aliases), open_keys.select(list(aliases)).schema)
    matches = keys.join(open_keys.lazy(), on=list(aliases))
    closed = matches.select(QUARANTINE_ROW_KEY).unique().collect(engine="streaming")
    if closed.height:
        workspace = context.workspace
        closed_by = (workspace.load_id, batch, file_name)
        close_quarantined_rows(workspace.table_folder, closed, workspace.scratch, closed_by)


def rows_with_open_keys(config: DatasetConfig, open_keys: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """The rows that `close_corrected_rows` would close quarantined rows for."""
    if open_keys.is_empty():
        return rows.clear()
    aliases = _key_aliases(config)
    wanted = open_keys.select(list(aliases))
    keys = cast_keys(rows.lazy().select(**aliases), wanted.schema).collect()
    if keys.height < rows.height:
        return rows
    return rows.filter(keys.to_struct().is_in(wanted.to_struct().implode()))


def are_open(config: DatasetConfig, snapshot: Snapshot, correction: Correction) -> bool:
    """Whether all rows of the correction are still open."""
    records = open_quarantined_rows(config, snapshot).filter(batch=correction.batch, file=correction.file)
    return set(correction.lines) <= set(records.select("line").collect()["line"])


def _records_not_closed(snapshot: Snapshot, *, with_typed: bool = False) -> pl.LazyFrame:
    records = scan_quarantine(snapshot.ledger, only_live=True, with_typed=with_typed)
    return without_closed_rows(records, snapshot.ledger)


def _key_aliases(config: DatasetConfig) -> dict[str, pl.Expr]:
    """The key columns under other names, since one may be called like a column of the quarantine, such as `line`."""
    return {f"key_{position}": pl.col(name) for position, name in enumerate(config.key)}


def _typed_keys(records: pl.LazyFrame, config: DatasetConfig, snapshot: Snapshot) -> pl.DataFrame:
    """Each quarantined row's id with its key, as the table would hold it. Rows without a readable key are left out."""
    key_types = [snapshot.columns[name].type if name in snapshot.columns else None for name in config.key]
    scalar_types = [key_type for key_type in key_types if key_type and not key_type.is_nested]
    if not key_types or len(scalar_types) < len(key_types):
        return pl.DataFrame()
    names = dict(zip(_key_aliases(config), config.key, strict=True))
    cells = {alias: pl.col("row").str.json_path_match(f"$['{name}']") for alias, name in names.items()}
    keys = records.select(*QUARANTINE_ROW_KEY, **cells).unique().collect(engine="streaming")
    if keys.is_empty():
        return keys
    # A row that failed against the table was quarantined with prepared values, any other as its file had it.
    preparation = config.preparation
    prepared = {
        alias: apply_steps(keys[alias], preparation[name]).values
        for alias, name in names.items()
        if name in preparation
    }
    if prepared:
        keys = pl.concat([keys, keys.with_columns(**prepared)]).unique()
    for (alias, name), key_type in zip(names.items(), scalar_types, strict=True):
        values = _parse(keys[alias], name, key_type, config, snapshot.ledger.state.inferred_formats)
        keys = keys.with_columns(values.alias(alias))
    return keys.drop_nulls(list(names))


def _parse(
    text: pl.Series,
    name: str,
    column_type: ColumnType,
    config: DatasetConfig,
    inferred_formats: Mapping[str, tuple[str, ...]],
) -> pl.Series:
    """The text in the column's type. Null where it is no value of that type, or is ambiguous."""
    if column_type == STRING:
        return text
    declared = config.columns.get(name)
    settings = config.source.format
    if declared and declared.locale:
        settings = settings.model_copy(update={"locale": declared.locale})
    pattern = declared.format if declared else None
    if not pattern and column_type.is_number:
        pattern = "padded"
    spec = ColumnSpec(name, settings, column_type, declared=True, format=pattern, inferred_formats=inferred_formats)
    text = text.str.strip_chars()
    lines = pl.int_range(len(text), eager=True)
    parsed = pl.Series(dtype=dtype_of(column_type)).clear(len(text))
    for is_native in (None, text.is_not_null()):  # as the file wrote it, or else as a typed cell was turned into text
        converter = TextConverter(spec)
        values = converter.convert(text, lines, RowErrors(), is_native)
        if values is not None and not converter.ambiguities():
            parsed = parsed.fill_null(values)
    return parsed
