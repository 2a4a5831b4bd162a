"""One version of a table, with the ledger state that was committed with it."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import BATCH, Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.storage.bucket import without_signatures
from dataset_platform.storage.object_path import ObjectPath
from dataset_platform.store.data_files import DataFile
from dataset_platform.store.delta_log import APP_ID
from dataset_platform.store.delta_schema import columns_of
from dataset_platform.store.ledger import Ledger
from dataset_platform.store.parquet_files import access_to, scan_parquet


class Snapshot:
    """Before the first load there is no table: the version is -1, and there are no columns."""

    def __init__(self, folder: Path, version: int | None = None) -> None:
        self.folder = folder
        self.delta = None if version == -1 else _open(folder, version)
        self.version = -1 if self.delta is None else self.delta.version()
        self.columns: Columns = {}
        pointer = None
        if self.delta is not None:
            pointer = self.delta.transaction_version(APP_ID)
            if pointer is None:
                raise PlatformError(f"The storage holds a Delta table {folder.name} that was made by another tool.")
            self.columns = columns_of(self.delta.schema().to_json())
        self.ledger = Ledger(folder, pointer)

    @property
    def table_id(self) -> str:
        return "" if self.delta is None else str(self.delta.metadata().id)

    @property
    def row_count(self) -> int:
        return 0 if self.delta is None else self.delta.count()

    @cached_property
    def files(self) -> list[DataFile]:
        if self.delta is None:
            return []
        actions = pl.DataFrame(self.delta.get_add_actions())
        return [_data_file(action) for action in actions.iter_rows(named=True)]

    def scan(self) -> pl.LazyFrame:
        if self.delta is None:
            return scan_files([], self.columns)
        return pl.scan_delta(self.delta, credential_provider=None)

    def checkpoint(self) -> None:
        if self.delta is not None:
            self.delta.create_checkpoint()


def scan_files(paths: Sequence[Path], columns: Columns) -> pl.LazyFrame:
    """Columns without a type have no values, and are left out."""
    schema = {name: dtype_of(column.type) for name, column in columns.items() if column.type} | {BATCH: pl.Int64()}
    if not paths:
        return pl.LazyFrame(schema=schema)
    return scan_parquet(paths, schema=schema, missing_columns="insert", extra_columns="ignore")


def _open(folder: Path, version: int | None) -> DeltaTable | None:
    if re.search(r"%[0-9A-Fa-f]{2}|\\", str(folder)):
        raise PlatformError("deltalake cannot read from a path that has a backslash, or % before two hex digits.")
    log = folder / "_delta_log"
    if not log.is_dir() or not (isinstance(log, ObjectPath) or any(log.glob("*.json"))):
        return None
    try:
        return DeltaTable(folder.as_uri(), version, access_to(folder).get("storage_options"))
    except (DeltaError, OSError) as error:
        reason = without_signatures(str(error)).replace(str(folder), folder.name)
        raise PlatformError(f"The Delta log of {folder.name} cannot be read: {reason}") from None


def _data_file(action: dict[str, Any]) -> DataFile:
    least, greatest, nulls = (action.get(key) or {} for key in ("min", "max", "null_count"))
    return DataFile(
        name=unquote(action["path"]),
        size=action["size_bytes"],
        rows=action["num_records"],
        bounds={
            name: (low, greatest[name])
            for name, low in least.items()
            if low is not None and greatest.get(name) is not None and not isinstance(low, dict)
        },
        nulls={name: count for name, count in nulls.items() if isinstance(count, int)},
    )
