"""Schema evolution: brings a table's columns in line with the YAML and with each new file.

`migrate_types` converts the stored values of a column whose declared type has changed. `evolve_schema` adds columns and
widens types as a file's values need, and `follow_source_type` as a database declares. All change only the pending
commit, and none loses a value.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from dataset_platform import log
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.conform.constraints import type_of_default
from dataset_platform.conform.converter import ColumnConverter, ColumnSpec
from dataset_platform.conform.document_column import DocumentConverter
from dataset_platform.conform.inference.text_column import TextConverter
from dataset_platform.conform.inference.units import is_unit_key
from dataset_platform.conform.nested import reshape_nested
from dataset_platform.conform.row_errors import RowErrors, values_as_text
from dataset_platform.conform.typed_column import TypedConverter, cast_scalars
from dataset_platform.conform.widening import INTEGER_DIGITS, leaves_at, widens_values
from dataset_platform.errors import Advice, Finding, PlatformError, Rejected
from dataset_platform.readers.shapes import MIXED_SHAPE
from dataset_platform.schema import types
from dataset_platform.schema.columns import VALIDITY_COLUMNS, Column, Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import ColumnType
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import Message

ADDED_COLUMN_TYPES = {"file_name": types.STRING, "file_date": types.DATE, "loaded_at": types.TIMESTAMP_TZ}
"""The type of each column that `source.add_columns` can name."""
_EXACT_WIDENINGS = {(types.INTEGER, types.LONG), (types.INTEGER, types.DOUBLE), (types.DATE, types.TIMESTAMP)}


class LossyTypeChange(Exception):
    """The YAML declares a type that the stored values do not survive. No file is to blame."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__("a declared type does not fit the stored values")
        self.messages = [Message.from_finding(finding, "The stored table") for finding in findings]


def migrate_types(pending: PendingCommit, config: DatasetConfig) -> None:
    """Convert each stored column whose declared type is now another one, or raise LossyTypeChange."""
    for name, declared in config.columns.items():
        stored = pending.columns.get(name)
        if not (stored and stored.type and declared.type) or stored.type == declared.type:
            continue
        old_columns = dict(pending.columns)
        pending.columns[name] = replace(stored, type=declared.type)
        pending.start_epoch()
        try:
            with log.step("migrate type", column=name, old=stored.type.kind, new=declared.type.kind):
                _convert_stored_values(pending, old_columns, name, declared.type, config)
        except Rejected as rejection:
            fix = f"Set columns.{name}.type back to {stored.type}, or load in replace mode."
            raise LossyTypeChange([replace(rejection.findings[0], line=None, fix=fix)]) from None


def evolve_schema(pending: PendingCommit, file_columns: Columns, config: DatasetConfig) -> None:
    """Add a file's new columns and the declared ones. Raises Rejected if a stored value does not survive a widening.

    A file may also widen a type, add fields to a struct, or bring the first values of a column or of its arrays.
    """
    for name, column in evolved_columns(pending.columns, file_columns, config).items():
        stored = pending.columns.get(name)
        if not stored or not column.type or column.type == stored.type:
            pending.columns[name] = column
            continue
        old_columns = dict(pending.columns)
        pending.columns[name] = column
        if not stored.type:
            pending.clear_column(name)
            continue
        if widens_values(stored.type, column.type):
            pending.record_widening()
        widen = partial(_widen_values, old=stored.type, new=column.type, name=name, config=config)
        with log.step("widen type", column=name):
            _rewrite_column(pending, old_columns, name, widen)


def widens_exactly(old: ColumnType, new: ColumnType) -> bool:
    """Whether the new type holds every value of the old one, so that a database converts them just as we do."""
    if new.kind == "decimal" and (old.is_integer or old.kind == "decimal"):
        old_whole = INTEGER_DIGITS.get(old.kind, old.precision - old.scale)
        return old != new and new.scale >= old.scale and new.precision - new.scale >= old_whole
    return (old, new) in _EXACT_WIDENINGS


def follow_source_type(pending: PendingCommit, name: str, new: ColumnType, config: DatasetConfig) -> None:
    """Give a stored column the wider type that it now has at the source. Raises Rejected if a value would be lost."""
    old_columns = dict(pending.columns)
    old = old_columns[name].stored_type
    pending.columns[name] = replace(old_columns[name], type=new)
    pending.record_widening()

    def convert(values: pl.Series) -> pl.Series:
        if new == types.STRING:
            return values_as_text(values)
        if old == types.BOOLEAN:
            return values.cast(pl.Int32).cast(dtype_of(new))
        return _widen_values(values, old, new, name, config)

    with log.step("follow type", column=name, old=old.kind, new=new.kind):
        _rewrite_column(pending, old_columns, name, convert)


def stored_values(pending: PendingCommit, path: str) -> Iterator[pl.Series]:
    """The values of a column, or of a field such as `who.age`, part by part."""
    name = path.partition(".")[0]
    if name not in pending.columns or pending.columns[name].type is None:
        return
    for part in pending.parts():
        values = pending.scan(part).select(name).collect().to_series()
        yield from leaves_at(values, pending.columns[name].stored_type, name, path)


def _widen_values(values: pl.Series, old: ColumnType, new: ColumnType, name: str, config: DatasetConfig) -> pl.Series:
    """Stored values in the wider type. Raises Rejected if one would change, as a date whose midnight clocks skip."""

    def widen_leaves(leaves: pl.Series, old_leaf: ColumnType, new_leaf: ColumnType) -> pl.Series:
        widened = cast_scalars(leaves, old_leaf, new_leaf, config.source.format.timezone)
        if widened.null_count() > leaves.null_count():
            reason = f"needs {new_leaf.with_article}, which would change stored values"
            raise Rejected(Finding(reason, column=name, fix=f"Fix the data, or declare columns.{name}.type."))
        return widened

    return reshape_nested(values, old, new, wraps=True, convert_leaf=widen_leaves)


def evolved_columns(stored: Columns, file_columns: Columns, config: DatasetConfig) -> Columns:
    """The schema after a file: the stored columns, the file's new ones, the declared ones, and the generated ones.

    Labels, descriptions and tags are those of the YAML.
    """
    columns = stored | file_columns
    for name, declared in config.columns.items():
        if name not in config.generated_columns:
            column = columns.get(name) or Column(name)
            columns[name] = replace(column, type=declared.type or column.type or type_of_default(name, config))
    for name in config.source.add_columns:
        column = columns.setdefault(name, Column(name, ADDED_COLUMN_TYPES[name]))
        if column.header or column.type != ADDED_COLUMN_TYPES[name]:
            raise PlatformError(f"source.add_columns would overwrite the column {name}, which came from files.")
    if config.load_mode.keeps_history:
        for name in VALIDITY_COLUMNS:
            column = columns.setdefault(name, Column(name, types.TIMESTAMP_TZ))
            if column.header or column.type != types.TIMESTAMP_TZ:
                reason = f"Mode {config.mode} would overwrite the column {name}."
                raise PlatformError(reason, advice=[Advice("reload", "To rename it")])
    return {name: _with_declared_metadata(column, config) for name, column in columns.items()}


def _with_declared_metadata(column: Column, config: DatasetConfig) -> Column:
    declared = config.columns.get(column.name)
    label, description, tags = (declared.label, declared.description, declared.tags) if declared else (None, None, ())
    if (label, description, tags) == (column.declared_label, column.description, column.tags):
        return column
    return replace(column, declared_label=label, description=description, tags=tags)


def _convert_stored_values(
    pending: PendingCommit, old_columns: Columns, name: str, new_type: ColumnType, config: DatasetConfig
) -> None:
    """Cast one column as strictly as a load would. Raises Rejected if a value would change."""
    declared = config.columns[name]
    old_type = old_columns[name].stored_type
    is_from_text = old_columns[name].type == types.STRING and not new_type.is_nested
    is_via_json = (old_type.is_nested or new_type.is_nested) and not _has_same_leaves(old_type, new_type)
    spec = ColumnSpec(
        name,
        config.source.format.model_copy(update={"locale": declared.locale or config.source.format.locale}),
        new_type,
        declared=not (is_from_text and new_type.is_number),  # a declared type would let "01000" become 1000.0
        format=declared.format,
        inferred_formats=pending.ledger_state.inferred_formats,
        value_kind="stored",
    )
    converter: ColumnConverter
    if is_via_json:
        converter = DocumentConverter(spec, MIXED_SHAPE)
    elif is_from_text:
        converter = TextConverter(spec)
    else:
        converter = TypedConverter(spec)

    def convert(values: pl.Series, errors: RowErrors) -> pl.Series | None:
        lines = pl.int_range(len(values), eager=True)
        return converter.convert(values_as_text(values) if is_via_json else values, lines, errors)

    # The first pass infers the number and date formats from all values. The second converts them.
    for part in pending.parts():
        convert(pending.scan(part, columns=old_columns).select(name).collect().to_series(), RowErrors())
    converter.freeze()
    is_constrained = declared.unique or not declared.nullable or name in config.key
    counts_before = _count_distinct_and_present(pending, old_columns, name) if is_constrained else None
    errors = RowErrors()
    _rewrite_column(pending, old_columns, name, partial(convert, errors=errors))
    if findings := errors.findings() + converter.ambiguities():
        raise Rejected(findings)
    formats = converter.inferred_formats()
    pending.record_inferred_formats({key: (unit,) for key, unit in formats.items() if is_unit_key(key)})
    if counts_before and counts_before != _count_distinct_and_present(pending, pending.columns, name):
        raise Rejected(Finding(f"as {new_type.with_article}, some values would be null or equal", column=name))


def _has_same_leaves(old: ColumnType, new: ColumnType) -> bool:
    """Whether the new type only wraps the old one's values, as when an XML element starts to repeat."""
    try:
        return reshape_nested(pl.Series(dtype=dtype_of(old)), old, new, wraps=True).dtype == dtype_of(new)
    except ValueError:
        return False


def _count_distinct_and_present(pending: PendingCommit, columns: Columns, name: str) -> tuple[int, ...]:
    values = pl.col(name)
    rows = pending.scan(*pending.parts(), columns=columns)
    return rows.select(distinct=values.n_unique(), present=values.count()).collect().row(0)


def _rewrite_column(
    pending: PendingCommit, old_columns: Columns, name: str, convert: Callable[[pl.Series], pl.Series | None]
) -> None:
    for part in pending.parts():
        rows = pending.scan(part, columns=old_columns).collect()
        pending.remove_part(part)
        pending.add_rows([rows.with_columns(pl.lit(convert(rows[name])).alias(name))])
