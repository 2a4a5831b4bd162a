"""What the YAML demands of single values, and the defaults of new rows."""

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.modes import KEYED_MODES, UPDATING_MODES
from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.inference.text_column import TextConverter
from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.errors import Finding, Rejected
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import STRING, ColumnType, parse_literal


def required_columns(config: DatasetConfig) -> dict[str, str]:
    """The columns that no default can fill and that must have a value, each with the setting that says so."""
    required = {
        name: f"columns.{name}.nullable is false"
        for name, column in config.columns.items()
        if not column.nullable and column.default is None and name not in config.source.add_columns
    }
    return required | dict.fromkeys(config.key if config.mode in KEYED_MODES else (), "it is part of the key")


def check_required_columns(names: list[str], config: DatasetConfig) -> None:
    required = required_columns(config)
    if config.mode in UPDATING_MODES:  # it may only update rows, and those keep the values that they have
        required = {name: why for name, why in required.items() if name in config.key}
        if config.load.updated_at:
            required[config.load.updated_at] = "load.updated_at names it"
    lacking = [name for name in required if name not in names and name not in config.source.add_columns]
    if names and lacking:
        fix = "If its header differs, give that in the column's `from`, or with --map HEADER=COLUMN."
        raise Rejected(Finding(f"has no column {name}, and {required[name]}", fix=fix) for name in lacking)


def check_values(
    name: str,
    values: pl.Series | None,
    lines: pl.Series,
    config: DatasetConfig,
    required: dict[str, str],
    faults: RowErrors,
) -> None:
    if name in required and (values is None or values.null_count()):
        nothing = lines.clear(len(lines))
        is_null = (nothing if values is None else values).is_null()
        if (misread := faults.recent_lines(name)) is not None:
            is_null &= ~lines.is_in(misread.implode())
        faults.add(is_null, nothing, lines, name, f"has no value, and {required[name]}")
    most = config.columns[name].max_length if name in config.columns else None
    if most and values is not None and not values.dtype.is_nested() and values.dtype != pl.Binary:
        reason = f"is longer than the {most} characters of columns.{name}.max_length"
        faults.add(values.cast(pl.String).str.len_chars() > most, values, lines, name, reason)


def type_of_default(name: str, config: DatasetConfig) -> ColumnType | None:
    """For a column that has neither a declared type nor a value."""
    default = config.columns[name].default if name in config.columns else None
    if default is None:
        return None
    column = TextConverter(ColumnSpec(name, config.source.format.model_copy(update={"locale": "en_US"})))
    column.convert(pl.Series([default]), pl.Series([0]), RowErrors())
    try:
        parse_literal(default, column.type or STRING)
    except ValueError:
        return STRING
    return column.type


def default_values(config: DatasetConfig, columns: Columns) -> dict[str, pl.Expr]:
    values = {}
    for name, declared in config.columns.items():
        if declared.default is not None:
            column_type = columns[name].stored_type
            try:
                values[name] = pl.lit(parse_literal(declared.default, column_type), dtype_of(column_type))
            except ValueError as error:
                fix = f"Change columns.{name}.default, or declare the column's type."
                raise Rejected(Finding(f"the default {error}", column=name, fix=fix)) from None
    return values


def fill_defaults(filling: dict[str, pl.Expr], present: list[str]) -> list[pl.Expr]:
    """`filling` is what `defaults` gave, and `present` are the columns that the rows have."""
    return [
        (pl.col(name).fill_null(value) if name in present else value).alias(name) for name, value in filling.items()
    ]
