"""Finds the values that another dataset lacks.

The checks that single rows pass or fail.
"""

import math
import re
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction

import polars as pl

from dataset_platform.checks import sql
from dataset_platform.checks.context import CannotEvaluate, CheckContext
from dataset_platform.config.models.checks import COLUMN_KINDS, CheckRule, full_match_pattern
from dataset_platform.conform.row_errors import values_as_text
from dataset_platform.schema.columns import BATCH, LINE
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import ColumnType, parse_literal
from dataset_platform.store.snapshot import Snapshot, scan_files
from dataset_platform.text import did_you_mean, shortened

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


KEYS_PER_PASS = 5_000_000
_COUNT = "_count"


def is_row_check(rule: CheckRule) -> bool:
    return rule.kind in COLUMN_KINDS or (rule.kind == "sql" and not sql.needs_whole_table(str(rule.entry.sql)))


def failing_rows(rule: CheckRule, subject: CheckContext, written: pl.LazyFrame | None = None) -> Iterator[pl.DataFrame]:
    """Of the rows that have just been `written` to the draft, with their lines, or else of the whole table."""
    types = [subject.column_type(rule, name) for name in rule.columns]
    rows = subject.scan() if written is None else written
    rows = rows.select(*sql.columns_read(rule, subject.columns), BATCH, *([] if written is None else [LINE]))
    if rule.kind == "sql":
        yield from sql.rows_failing_condition(rule, rows, subject)
    elif rule.kind == "not_null":
        yield from rows.filter(pl.col(rule.columns[0]).is_null()).collect_batches()
    elif types[0] is None or None in types:
        return
    elif rule.kind == "unique":
        yield from _repeated(rule, rows, subject) if written is None else _clashing(rule, rows, subject)
    else:
        yield from rows.filter(_breaks(rule, rows, types[0], subject)).collect_batches()


def describe_failure(rule: CheckRule, subject: CheckContext) -> tuple[str | None, str]:
    """The column, if it is one, and the words that follow the value."""
    entry, names = rule.entry, sql.columns_read(rule, subject.columns)
    bounds = [f"{word} {bound}" for word, bound in (("at least", entry.min), ("at most", entry.max)) if bound]
    reason = {
        "not_null": "has no value",
        "unique": "occurs more than once",
        "range": f"is not {' and '.join(bounds)}",
        "values": f"is not one of {shortened(', '.join(entry.values or ()))}",
        "pattern": f"does not match {shortened(entry.pattern or '')}",
        "references": f"is not in {entry.references}",
        "sql": f"does not satisfy {shortened(' '.join(str(entry.sql).split()))}",
    }[rule.kind]
    where = f"in columns {', '.join(names)} " if len(names) > 1 else ""
    return names[0] if len(names) == 1 else None, f"{where}{reason}, which fails check {rule.name}"


def failing_values(rule: CheckRule, rows: pl.DataFrame, subject: CheckContext) -> pl.Series:
    texts = pl.DataFrame({n: values_as_text(rows[n]) for n in sql.columns_read(rule, subject.columns)})
    if texts.width > 1:
        return texts.select(pl.concat_str(pl.all().fill_null("null"), separator=", ")).to_series()
    return texts.to_series() if texts.width else pl.Series(dtype=pl.String).clear(rows.height)


def _breaks(rule: CheckRule, rows: pl.LazyFrame, column_type: ColumnType, subject: CheckContext) -> pl.Expr:
    entry, value = rule.entry, pl.col(rule.columns[0])
    if rule.kind == "values":
        allowed = [parse_literal(text, column_type) for text in entry.values or ()]
        return ~value.is_in(pl.Series(allowed, dtype=dtype_of(column_type)).implode())
    if rule.kind == "pattern":
        return ~value.cast(pl.String).str.contains(full_match_pattern(str(entry.pattern)))
    if rule.kind == "references":
        return value.is_in(unknown_values(rule, rows, column_type, subject).implode())
    is_float = column_type.kind in ("float", "double")
    is_exact = column_type.is_number and not is_float

    def bound(text: str, is_least: bool) -> pl.Expr:
        if not is_least and column_type.kind.startswith("timestamp") and re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            text += "T23:59:59.999999"
        if not is_exact:
            return pl.lit(parse_literal(text, column_type), dtype_of(column_type))
        units = (math.ceil if is_least else math.floor)(Fraction(Decimal(text)) * 10**column_type.scale)
        return pl.lit(max(-(10**38), min(units, 10**38)), pl.Int128)

    value = value.to_physical().cast(pl.Int128) if is_exact else value
    below = [value < bound(entry.min, True)] if entry.min else []
    above = [value > bound(entry.max, False)] if entry.max else []
    return pl.any_horizontal(*below, *above, *([value.is_nan()] if is_float else []))


def _clashing(rule: CheckRule, written: pl.LazyFrame, subject: CheckContext) -> Iterator[pl.DataFrame]:
    """Of rows that repeat each other, the first is not to blame."""
    names = list(rule.columns)
    rows = written.drop_nulls(names).sort(LINE).collect()
    if rows.is_empty():
        return
    table = subject.scan({name: (rows[name].min(), rows[name].max()) for name in names}).select(names)
    counts = table.join(rows.lazy(), on=names, how="semi").group_by(names).len(_COUNT).filter(pl.col(_COUNT) > 1)
    repeated = rows.join(counts.collect(engine="streaming"), on=names, maintain_order="left")
    yield repeated.filter((pl.col(_COUNT) > pl.len().over(names)) | ~pl.struct(names).is_first_distinct())


def _repeated(rule: CheckRule, table: pl.LazyFrame, subject: CheckContext) -> Iterator[pl.DataFrame]:
    """A large table is taken in several passes, each with a share of its keys."""
    key, passes = pl.struct(rule.columns), subject.pending.row_count // KEYS_PER_PASS + 1
    for number in range(passes):
        share = table.drop_nulls(rule.columns).filter(key.hash() % passes == number).collect(engine="streaming")
        yield share.filter(~key.is_first_distinct())
