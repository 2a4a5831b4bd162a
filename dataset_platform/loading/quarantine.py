"""Which quarantined rows are still open. A row closes when a later batch brings its key, or when it is dismissed."""

from collections.abc import Mapping
from functools import cached_property

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.inference.text_column import TextConverter
from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.schema.columns import BATCH
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import STRING, ColumnType
from dataset_platform.store.quarantine import (
    QUARANTINE_ROW_KEY,
    close_quarantined_rows,
    scan_quarantine,
    without_closed_rows,
)
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.spool import Spool
from dataset_platform.store.workspace import Workspace


def open_quarantined_rows(config: DatasetConfig, snapshot: Snapshot) -> pl.LazyFrame:
    """One row per fault, oldest first."""
    faults = _faults_not_closed(snapshot)
    keys = _typed_keys(faults, config, snapshot)
    if keys.is_empty():
        return faults
    later_rows = snapshot.scan().filter(pl.col(BATCH) > keys["batch"].min())
    stored = later_rows.select(BATCH, **_key_aliases(config))
    matches = stored.join(keys.lazy(), on=list(_key_aliases(config))).filter(pl.col(BATCH) > pl.col("batch"))
    loaded = matches.select(QUARANTINE_ROW_KEY).unique().collect(engine="streaming")
    return faults.join(loaded.lazy(), on=QUARANTINE_ROW_KEY, how="anti", maintain_order="left")


class QuarantineCloser:
    """Records which quarantined rows one load in a keyed mode closes.

    The table alone cannot tell: a corrected row that equals the stored one is skipped, and a key may be deleted later.
    """

    def __init__(self, config: DatasetConfig, base: Snapshot, workspace: Workspace) -> None:
        self._config, self._base, self._workspace = config, base, workspace

    def close_keys_of(self, rows: Spool, batch: int, file_name: str) -> None:
        """`rows` are the valid rows of a file that was applied."""
        if not rows.count or self._open_keys.is_empty():
            return
        aliases, loaded = _key_aliases(self._config), rows.scan()
        if not set(self._config.key) <= set(loaded.collect_schema()):
            return
        dtypes = self._open_keys.select(list(aliases)).schema
        keys = loaded.select(**aliases).cast(dtypes, strict=False)
        closed = (
            keys.join(self._open_keys.lazy(), on=list(aliases))
            .select(QUARANTINE_ROW_KEY)
            .unique()
            .collect(engine="streaming")
        )
        if closed.height:
            workspace = self._workspace
            close_quarantined_rows(
                workspace.table_folder, closed, workspace.scratch, (workspace.load_id, batch, file_name)
            )

    @cached_property
    def _open_keys(self) -> pl.DataFrame:
        return _typed_keys(_faults_not_closed(self._base), self._config, self._base)


def _faults_not_closed(snapshot: Snapshot) -> pl.LazyFrame:
    return without_closed_rows(scan_quarantine(snapshot.ledger, only_live=True), snapshot.ledger)


def _key_aliases(config: DatasetConfig) -> dict[str, pl.Expr]:
    """A key column may have the name of one of the quarantine's own, such as `line`."""
    return {f"key_{position}": pl.col(name) for position, name in enumerate(config.key)}


def _typed_keys(faults: pl.LazyFrame, config: DatasetConfig, snapshot: Snapshot) -> pl.DataFrame:
    """Each row's id with its key, as the table would hold it. Rows without a whole, readable key are left out."""
    types = [column.type for name in config.key if (column := snapshot.columns.get(name)) and column.type]
    if not types or len(types) < len(config.key) or any(each.is_nested for each in types):
        return pl.DataFrame()
    names = dict(zip(_key_aliases(config), config.key, strict=True))
    cells = {alias: pl.col("row").str.json_path_match(f"$['{name}']") for alias, name in names.items()}
    written = faults.select(*QUARANTINE_ROW_KEY, **cells).unique().collect(engine="streaming")
    if written.is_empty():
        return written
    versions = [written]
    # A row that failed against the table was quarantined with prepared values, any other as its file had it.
    if steps := {alias: config.preparation[name] for alias, name in names.items() if name in config.preparation}:
        versions.append(written.with_columns(**{a: apply_steps(written[a], steps[a]).values for a in steps}))
    keys = pl.concat(versions).unique()
    for (alias, name), column_type in zip(names.items(), types, strict=True):
        typed = _parsed(keys[alias], name, column_type, config, snapshot.ledger.state.proven)
        keys = keys.with_columns(typed.alias(alias))
    return keys.drop_nulls(list(names))


def _parsed(
    text: pl.Series, name: str, column_type: ColumnType, config: DatasetConfig, proven: Mapping[str, tuple[str, ...]]
) -> pl.Series:
    """Null where the text is no value of the type, or could be either of two."""
    if column_type == STRING:
        return text
    declared, settings = config.columns.get(name), config.source.format
    if declared and declared.locale:
        settings = settings.model_copy(update={"locale": declared.locale})
    pattern = (declared.format if declared else None) or ("padded" if column_type.is_number else None)
    expected = ColumnSpec(name, settings, column_type, declared=True, format=pattern, inferred_formats=proven)
    text, lines = text.str.strip_chars(), pl.int_range(len(text), eager=True)
    result = pl.Series(dtype=dtype_of(column_type)).clear(len(text))
    for is_native in (None, text.is_not_null()):  # as the file wrote it, or else as a typed cell was turned into text
        parser = TextConverter(expected)
        values = parser.convert(text, lines, RowErrors(), is_native)
        if values is not None and not parser.ambiguities(has_decimal_commas=False):
            result = result.fill_null(values)
    return result
