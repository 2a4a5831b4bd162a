"""Parquet files of the lake for Polars and Arrow, wherever they lie."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from dataset_platform.storage.object_path import ObjectPath

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.dataset as ds

DATA_FILE_GLOB = "[!._]*.parquet"
"""The glob of a table's data files, whether or not its log still lists them."""


def scan_parquet(paths: Sequence[Path], **options: Any) -> pl.LazyFrame:
    """In their order. A preview has its own files on this machine, beside the table's."""
    scans = []
    for _, group in groupby(paths, key=lambda path: isinstance(path, ObjectPath)):
        first, *_ = alike = list(group)
        sources: Any = [path.as_uri() for path in alike] if isinstance(first, ObjectPath) else alike
        scans.append(
            pl.scan_parquet(sources, glob=False, hive_partitioning=False, **polars_storage_arguments(first), **options)
        )
    return scans[0] if len(scans) == 1 else pl.concat(scans)


def polars_storage_arguments(path: Path) -> dict[str, Any]:
    """The arguments with which Polars reaches it."""
    options = path.bucket.polars_options if isinstance(path, ObjectPath) else None
    return {"storage_options": options, "credential_provider": None}


def arrow_dataset(folder: Path, names: Sequence[str], schema: "pa.Schema") -> "ds.Dataset":
    import pyarrow.dataset as ds

    if not isinstance(folder, ObjectPath):
        return ds.dataset([str(folder / name) for name in names], schema, format="parquet")
    from deltalake.fs import DeltaStorageHandler
    from pyarrow.fs import PyFileSystem

    files = PyFileSystem(DeltaStorageHandler(folder.as_uri(), folder.bucket.options))
    return ds.FileSystemDataset.from_paths(list(names), schema, ds.ParquetFileFormat(), files)
