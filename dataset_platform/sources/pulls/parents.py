"""Reads the rows of a parent dataset for which a child endpoint is called."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from dataset_platform.config.models.rest import RestSource
from dataset_platform.config.placeholders import PARENT_PREFIX, placeholders_in
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import Advice, PlatformError
from dataset_platform.schema.columns import BATCH, VALID_TO, Columns
from dataset_platform.schema.names import loose_name
from dataset_platform.store.snapshot import Snapshot, scan_files, table_to_read
from dataset_platform.text import did_you_mean

HASH = "_hash"
"""Of all values of the parent's rows. It may change with the version of Polars, which only costs calls."""
IS_NEW = "_is_new"
"""Whether the child has no rows of that parent yet, so that its cursor does not apply."""
_NOT_A_PATH_SEGMENT = ("", ".", "..")


@dataclass(frozen=True)
class Parents:
    """The distinct values for which to call a child endpoint."""

    dataset: DatasetSpec
    rows: pl.DataFrame
    """A column for each field of `RestSource.parent_headers`, then HASH and IS_NEW."""
    columns: dict[str, str]
    """For each field, the parent's column that has it."""
    unusable_count: int
    """How many rows lack a value that the request needs."""
    is_partial: bool = False
    """Whether the unchanged rows were left out."""

    def only(self, rows: pl.DataFrame) -> "Parents":
        return replace(self, rows=rows, is_partial=True)

    @cached_property
    def personal_fields(self) -> set[str]:
        """No message may quote these. In a sensitive parent, all are."""
        from dataset_platform.privacy.tags.classification import personal_columns

        if self.dataset.config.sensitivity != "internal":
            return set(self.columns)
        personal = personal_columns(self.dataset)
        return {field for field, column in self.columns.items() if column in personal}


def read_parents(child: DatasetSpec, source: RestSource) -> Parents:
    """The current rows of the parent's latest version, sorted."""
    (parent,) = child.inputs
    snapshot = table_to_read(parent)
    if snapshot.version < 0:
        advice = [Advice("command", "To load it", f"run dsp refresh {parent.id}")]
        raise PlatformError(f"Its parent {parent.id} has no table yet.", advice=advice)
    fields = list(source.parent_headers)
    if not snapshot.row_count:
        schema = dict.fromkeys(fields, pl.String()) | {HASH: pl.UInt64(), IS_NEW: pl.Boolean()}
        return Parents(parent, pl.DataFrame(schema=schema), {}, 0)
    paths = {field: parent_path(field, parent.id, snapshot.columns) for field in fields}
    rows = pl.concat(_chunks(parent, snapshot, paths))

    in_endpoint = [name.removeprefix(PARENT_PREFIX) for name in placeholders_in(source.endpoint)]
    is_usable = pl.all_horizontal(
        ~pl.col(field).cast(pl.String).is_in(_NOT_A_PATH_SEGMENT if field in in_endpoint else ("",))
        for field in source.requested_parent_fields
    )
    usable = rows.filter(is_usable)
    distinct = usable.group_by(fields).agg(pl.col(HASH).unique().bitwise_xor()).sort(fields)
    columns = {field: path[0] for field, path in paths.items()}
    return Parents(parent, distinct.with_columns(pl.lit(False).alias(IS_NEW)), columns, rows.height - usable.height)


def parent_path(field: str, parent_id: str, columns: Columns) -> list[str]:
    """The column that a field of `source.parent` names, then the fields inside it. Fails unless it is a plain value."""
    path = []
    types = {name: column.stored_type for name, column in columns.items()}
    for step in field.split("."):
        names = [step] if step in types else [name for name in types if loose_name(name) == loose_name(step)]
        if not names:
            raise PlatformError(f'Its parent {parent_id} has no column "{field}".{did_you_mean(step, types)}')
        path.append(names[0])
        found = types[names[0]]
        types = found.fields if found.kind == "struct" else {}
    if found.is_nested or found.kind == "binary":
        example = f" Name a field inside it, as in {field}.{next(iter(types))}." if types else ""
        raise PlatformError(f"{parent_id}.{field} is {found.with_article}, which a request cannot hold.{example}")
    return path


def _chunks(parent: DatasetSpec, snapshot: Snapshot, paths: dict[str, list[str]]) -> Iterator[pl.DataFrame]:
    """The fields and the hash of each row, one data file at a time."""
    config = parent.config
    typed = [name for name, column in snapshot.columns.items() if column.type]
    hashed = [name for name in typed if name not in config.generated_columns] or [BATCH]
    fields = []
    for field, (name, *steps) in paths.items():
        value = pl.col(name) if name in typed else pl.lit(None, pl.String)
        for step in steps:
            value = value.struct.field(step)
        fields.append(value.alias(field))
    for file in snapshot.files:
        scan = scan_files([snapshot.folder / file.name], snapshot.columns)
        if config.load_mode.keeps_history and VALID_TO in typed:
            scan = scan.filter(pl.col(VALID_TO).is_null())
        rows = scan.collect()
        yield rows.select(*fields, rows.select(pl.col(hashed).to_physical()).hash_rows().alias(HASH))
