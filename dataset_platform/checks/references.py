"""Finds the values that another dataset lacks."""

import polars as pl

from dataset_platform.checks.subject import CannotEvaluate, CheckContext
from dataset_platform.config.checks import CheckRule
from dataset_platform.config.fields import did_you_mean
from dataset_platform.schema.types import ColumnType
from dataset_platform.store.snapshot import Snapshot, scan_files

_EXACT = ("integer", "long", "decimal")


def refers_to_itself(rule: CheckRule, subject: CheckContext) -> bool:
    return rule.kind == "references" and rule.entry.referenced_dataset.lower() == subject.dataset.id.lower()


def are_comparable_types(own: ColumnType, other: ColumnType) -> bool:
    return own == other or (own.kind in _EXACT and other.kind in _EXACT)


def unknown_values(rule: CheckRule, rows: pl.LazyFrame, own_type: ColumnType, subject: CheckContext) -> pl.Series:
    """Memory grows with the distinct values of `rows`, not with the other dataset."""
    name, (target, _, column) = rule.columns[0], str(rule.entry.references).partition(".")
    values = rows.select(name).drop_nulls().unique().collect(engine="streaming").to_series()
    if refers_to_itself(rule, subject):
        other, columns = None, subject.columns
    else:
        folder = next(each for each in subject.dataset.project.ids if each.lower() == target.lower())
        other = Snapshot(subject.dataset.table_folder.with_name(folder))
        columns = other.columns
    if not columns and values.is_empty():
        return values
    if not columns:
        raise CannotEvaluate(f"{target} has no table yet", "Load that first.")
    if column not in columns:
        raise CannotEvaluate(f"{target} has no column {column}", did_you_mean(column, columns).strip() or None)
    if (other_type := columns[column].type) is None or values.is_empty():
        return values
    if not are_comparable_types(own_type, other_type):
        reason = f"{name} is {own_type.with_article}, and {target}.{column} is {other_type.with_article}"
        raise CannotEvaluate(reason, "Declare the same type for both.")
    bounds = values.min(), values.max()
    if other is None:
        known = subject.scan({column: bounds})
    else:
        known = scan_files([other.folder / f.name for f in other.files if f.may_contain(column, *bounds)], columns)
    common = values.dtype if own_type == other_type else pl.Decimal(38, max(own_type.scale, other_type.scale))
    wanted, known = values.cast(common, strict=False), known.select(pl.col(column).cast(common, strict=False))
    found = known.join(wanted.to_frame(column).lazy(), on=column, how="semi").unique().collect(engine="streaming")
    return values.filter(~wanted.is_in(found.to_series().implode()).fill_null(False))
