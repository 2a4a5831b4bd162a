"""Constraints on single values (`nullable`, `max_length`, keys), and column defaults."""

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.inference.text_column import TextConverter
from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.errors import Advice, Finding, Rejected
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import STRING, ColumnType, parse_literal


def required_columns(config: DatasetConfig) -> dict[str, str]:
    """The columns that need a value and have no default, each with the reason to give in a message."""
    required = {
        name: f"columns.{name}.nullable is false"
        for name, column in config.columns.items()
        if not column.nullable and column.default is None and name not in config.source.add_columns
    }
    if config.load_mode.needs_key:
        required |= dict.fromkeys(config.key, "it is part of the key")
    return required


def check_required_columns(names: list[str], config: DatasetConfig) -> None:
    """Reject a file whose columns, `names`, lack a required one."""
    required = required_columns(config)
    if config.load_mode.updates_rows:  # the file may only update rows, and those keep their other values
        required = {name: reason for name, reason in required.items() if name in config.key}
        if config.load.updated_at:
            required[config.load.updated_at] = "load.updated_at names it"
    missing = [name for name in required if name not in names and name not in config.source.add_columns]
    if names and missing:
        fix = "If its header differs, set the column's `from`."
        advice = [Advice("map", "To map it for one load")]
        raise Rejected(
            Finding(f"has no column {name}, and {required[name]}", fix=fix, advice=advice) for name in missing
        )


def check_values(
    name: str,
    values: pl.Series | None,
    lines: pl.Series,
    config: DatasetConfig,
    required: dict[str, str],
    row_errors: RowErrors,
) -> None:
    """Add an error for each value that is null though required, or too long. `values` is None if all are null."""
    if name in required and (values is None or values.null_count()):
        nulls = lines.clear(len(lines))
        is_null = (nulls if values is None else values).is_null()
        failed_casts = row_errors.recent_lines(name)
        if failed_casts is not None:  # those values are null too, and have their error already
            is_null &= ~lines.is_in(failed_casts.implode())
        row_errors.add(is_null, nulls, lines, name, f"has no value, and {required[name]}")
    max_length = config.columns[name].max_length if name in config.columns else None
    if max_length and values is not None and not values.dtype.is_nested() and values.dtype != pl.Binary:
        reason = f"is longer than the {max_length} characters of columns.{name}.max_length"
        row_errors.add(values.cast(pl.String).str.len_chars() > max_length, values, lines, name, reason)


def type_of_default(name: str, config: DatasetConfig) -> ColumnType | None:
    """The type inferred from a column's default, for a column that has neither a declared type nor a value."""
    default = config.columns[name].default if name in config.columns else None
    if default is None:
        return None
    converter = TextConverter(ColumnSpec(name, config.source.format.model_copy(update={"locale": "en_US"})))
    converter.convert(pl.Series([default]), pl.Series([0]), RowErrors())
    try:
        parse_literal(default, converter.type or STRING)
    except ValueError:
        return STRING
    return converter.type


def default_values(config: DatasetConfig, columns: Columns) -> dict[str, pl.Expr]:
    """Each column's default as a literal of the column's type."""
    defaults = {}
    for name, declared in config.columns.items():
        if declared.default is None:
            continue
        column_type = columns[name].stored_type
        try:
            defaults[name] = pl.lit(parse_literal(declared.default, column_type), dtype_of(column_type))
        except ValueError as error:
            fix = f"Change columns.{name}.default, or declare the column's type."
            raise Rejected(Finding(f"the default {error}", column=name, fix=fix)) from None
    return defaults


def fill_defaults(defaults: dict[str, pl.Expr], present_columns: list[str]) -> list[pl.Expr]:
    """Expressions that fill the nulls of the present columns, and add the absent ones, from `default_values`."""
    return [
        (pl.col(name).fill_null(default) if name in present_columns else default).alias(name)
        for name, default in defaults.items()
    ]
