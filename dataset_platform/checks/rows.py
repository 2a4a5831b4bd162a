"""Row checks, which each row passes or fails: not null, unique, range, values, pattern, references and SQL."""

import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from functools import partial
from itertools import chain

import polars as pl

from dataset_platform.checks import sql
from dataset_platform.checks.context import CannotEvaluate, CheckContext
from dataset_platform.config.models.checks import COLUMN_KINDS, CheckRule, full_match_pattern
from dataset_platform.conform.row_errors import values_as_text
from dataset_platform.schema.columns import BATCH, LINE
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import ColumnType, parse_literal
from dataset_platform.store.partitions import (
    COUNT,
    count_keys,
    detached,
    filter_by_key,
    in_line_order,
    later_occurrences,
    line_partitions,
    partition_by_key,
    partitioned,
)
from dataset_platform.store.pending_rows import value_ranges
from dataset_platform.store.snapshot import Snapshot, folder_to_read, scan_files
from dataset_platform.text import did_you_mean, shortened

MAX_DECIMAL_DIGITS = 38
_EXACT_NUMBER_KINDS = ("integer", "long", "decimal")
_WAS_IN_TABLE = "_was_in_table"
_REFERENCE = "_reference"


def is_row_check(rule: CheckRule) -> bool:
    return rule.kind in COLUMN_KINDS or (rule.kind == "sql" and not sql.needs_whole_table(str(rule.entry.sql)))


def refers_to_itself(rule: CheckRule, context: CheckContext) -> bool:
    return rule.kind == "references" and rule.entry.referenced_dataset.lower() == context.dataset.id.lower()


def are_comparable_types(first: ColumnType, second: ColumnType) -> bool:
    """Whether a `references` check can compare columns of these types."""
    return first == second or (first.kind in _EXACT_NUMBER_KINDS and second.kind in _EXACT_NUMBER_KINDS)


def failing_rows(rule: CheckRule, context: CheckContext, written: pl.LazyFrame | None = None) -> Iterator[pl.DataFrame]:
    """The failing rows in chunks: among the rows just `written`, with line numbers, or else in the whole table."""
    column_types = [context.column_type(rule, name) for name in rule.columns]
    names = [*sql.columns_read(rule, context.columns), BATCH]
    rows = context.scan().select(names) if written is None else written.select(*names, LINE)
    if rule.kind == "sql":
        yield from sql.rows_failing_condition(rule, rows, context)
    elif rule.kind == "not_null":
        yield from rows.filter(pl.col(rule.columns[0]).is_null()).collect_batches()
    elif column_types[0] is None or None in column_types:
        return  # an untyped column has only nulls, which pass
    elif rule.kind == "unique" and written is None:
        yield from _in_order(_duplicates_in_table(rule, rows.with_row_index(LINE), context), context)
    elif rule.kind == "unique":
        yield from _in_order(_duplicates_among_written(rule, rows, context), context)
    elif rule.kind == "references":
        numbered = rows.with_row_index(LINE) if written is None else rows
        yield from _in_order(_missing_references(rule, numbered, column_types[0], context), context)
    else:
        yield from rows.filter(_failure_expression(rule, column_types[0])).collect_batches()


def describe_failure(rule: CheckRule, context: CheckContext) -> tuple[str | None, str]:
    """For a `Finding`: the column, if the check reads only one, and the reason that follows the failing value."""
    names = sql.columns_read(rule, context.columns)
    reason = f"{_failure_phrase(rule)}, which fails check {rule.name}"
    if len(names) > 1:
        return None, f"in columns {', '.join(names)} {reason}"
    return (names[0] if names else None), reason


def failing_values(rule: CheckRule, rows: pl.DataFrame, context: CheckContext) -> pl.Series:
    """For each row, the values that the check reads, as one text."""
    texts = pl.DataFrame({name: values_as_text(rows[name]) for name in sql.columns_read(rule, context.columns)})
    if texts.width > 1:
        return texts.select(pl.concat_str(pl.all().fill_null("null"), separator=", ")).to_series()
    return texts.to_series() if texts.width else pl.Series(dtype=pl.String).clear(rows.height)


def _failure_phrase(rule: CheckRule) -> str:
    entry = rule.entry
    match rule.kind:
        case "not_null":
            return "has no value"
        case "unique":
            return "occurs more than once"
        case "range":
            bounds = {"at least": entry.min, "at most": entry.max}
            return "is not " + " and ".join(f"{words} {bound}" for words, bound in bounds.items() if bound)
        case "values":
            return f"is not one of {shortened(', '.join(entry.values or ()))}"
        case "pattern":
            return f"does not match {shortened(entry.pattern or '')}"
        case "references":
            return f"is not in {entry.references}"
        case _:
            return f"does not satisfy {sql.condition_summary(rule)}"


def _failure_expression(rule: CheckRule, column_type: ColumnType) -> pl.Expr:
    value = pl.col(rule.columns[0])
    if rule.kind == "values":
        allowed = [parse_literal(text, column_type) for text in rule.entry.values or ()]
        return ~value.is_in(pl.Series(allowed, dtype=dtype_of(column_type)).implode())
    if rule.kind == "pattern":
        return ~value.cast(pl.String).str.contains(full_match_pattern(str(rule.entry.pattern)))
    return _is_out_of_range(rule, value, column_type)


def _is_out_of_range(rule: CheckRule, value: pl.Expr, column_type: ColumnType) -> pl.Expr:
    if column_type.kind in _EXACT_NUMBER_KINDS:
        value = value.to_physical().cast(pl.Int128)
    failures = []
    if rule.entry.min:
        failures.append(value < _range_bound(rule.entry.min, column_type, is_minimum=True))
    if rule.entry.max:
        failures.append(value > _range_bound(rule.entry.max, column_type, is_minimum=False))
    if column_type.kind in ("float", "double"):
        failures.append(value.is_nan())
    return pl.any_horizontal(failures)


def _range_bound(text: str, column_type: ColumnType, *, is_minimum: bool) -> pl.Expr:
    """An exact number is compared as its unscaled integer, so that a bound need not fit the column's type."""
    if column_type.kind in _EXACT_NUMBER_KINDS:
        unscaled = Fraction(Decimal(text)) * 10**column_type.scale
        rounded = math.ceil(unscaled) if is_minimum else math.floor(unscaled)
        limit = 10**MAX_DECIMAL_DIGITS
        return pl.lit(max(-limit, min(rounded, limit)), pl.Int128)
    if not is_minimum and column_type.kind.startswith("timestamp") and re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        text += "T23:59:59.999999"  # a date as the maximum allows that whole day
    return pl.lit(parse_literal(text, column_type), dtype_of(column_type))


def _missing_references(
    rule: CheckRule, rows: pl.LazyFrame, column_type: ColumnType, context: CheckContext
) -> Iterator[pl.DataFrame]:
    """The rows with a value that the referenced column lacks."""
    name = rule.columns[0]
    target_id, _, target_column = str(rule.entry.references).partition(".")
    rows = rows.drop_nulls(name)
    is_empty = rows.head(1).collect(engine="streaming").is_empty()
    target = None if refers_to_itself(rule, context) else _open_table(target_id, context)
    target_columns = context.columns if target is None else target.columns
    if not target_columns and is_empty:
        return
    if not target_columns:
        raise CannotEvaluate(f"{target_id} has no table yet", "Load that first.")
    if target_column not in target_columns:
        suggestion = did_you_mean(target_column, target_columns).strip()
        raise CannotEvaluate(f"{target_id} has no column {target_column}", suggestion or None)
    target_type = target_columns[target_column].type
    if target_type is None or is_empty:
        yield from rows.collect_batches()
        return
    if not are_comparable_types(column_type, target_type):
        reason = f"{name} is {column_type.with_article}, and {target_id}.{target_column} is {target_type.with_article}"
        raise CannotEvaluate(reason, "Declare the same type for both.")

    ranges = value_ranges(rows.select(pl.col(name).alias(target_column)))
    if target is None:
        target_rows = context.scan(ranges)
    else:
        files = [file for file in target.files if all(file.may_contain(target_column, *r) for r in ranges.values())]
        target_rows = scan_files([target.folder / file.name for file in files], target_columns)
    common_dtype = dtype_of(column_type)
    if column_type != target_type:
        common_dtype = pl.Decimal(MAX_DECIMAL_DIGITS, max(column_type.scale, target_type.scale))
    wanted = rows.with_columns(pl.col(name).cast(common_dtype, strict=False).alias(_REFERENCE))
    present = target_rows.select(pl.col(target_column).cast(common_dtype, strict=False).alias(_REFERENCE))
    values = partial(_distinct_in_each_chunk, wanted.select(_REFERENCE))
    key = [_REFERENCE]
    found = filter_by_key(values, present.collect_batches, key, "anti", context.scratch)
    missing = partitioned(found, pl.lit(0), context.scratch)
    if missing.count:
        yield from wanted.filter(pl.col(_REFERENCE).is_null()).collect_batches()  # too large for the common type
        yield from filter_by_key(wanted.collect_batches, partial(missing.chunks, 0), key, "semi", context.scratch)


def _distinct_in_each_chunk(rows: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    return (detached(chunk.unique(), chunk.height) for chunk in rows.collect_batches())


def _open_table(dataset_id: str, context: CheckContext) -> Snapshot:
    """A reference may spell the id in another case than the table's folder."""
    folder_name = next(known for known in context.dataset.project.ids if known.lower() == dataset_id.lower())
    return Snapshot(folder_to_read(context.dataset.project, folder_name))


def _duplicates_among_written(rule: CheckRule, written: pl.LazyFrame, context: CheckContext) -> Iterator[pl.DataFrame]:
    """A written row fails if the table had its values before, or if an earlier written row has them."""
    names = list(rule.columns)
    written = written.drop_nulls(names)
    table = context.scan(value_ranges(written.select(names))).select(names)
    for own, stored in partition_by_key(written.collect_batches, table.collect_batches, names, context.scratch):
        counts = count_keys(own(), names)
        in_table = count_keys(chain([counts.clear()], _narrowed(stored(), counts, names)), names)
        repeated = in_table.filter(pl.col(COUNT) > 1)
        if repeated.height:
            repeated = repeated.join(counts, on=names, suffix="_written")
            repeated = repeated.select(*names, (pl.col(COUNT) > pl.col(f"{COUNT}_written")).alias(_WAS_IN_TABLE))
            candidates = _in_order((detached(rows.join(repeated, on=names), rows.height) for rows in own()), context)
            yield from later_occurrences(candidates, names, pl.col(_WAS_IN_TABLE))


def _narrowed(chunks: Iterable[pl.DataFrame], wanted: pl.DataFrame, names: list[str]) -> Iterator[pl.DataFrame]:
    """The chunks without most of the rows that are not `wanted`. A join is needless until there are more than those."""
    count = 0
    for chunk in chunks:
        count += chunk.height
        yield chunk if count <= wanted.height else detached(chunk.join(wanted, on=names, how="semi"), chunk.height)


def _duplicates_in_table(rule: CheckRule, table: pl.LazyFrame, context: CheckContext) -> Iterator[pl.DataFrame]:
    names = list(rule.columns)
    for own, _ in partition_by_key(table.drop_nulls(names).collect_batches, list, names, context.scratch):
        if (count_keys(own(), names)[COUNT] > 1).any():
            yield from later_occurrences(own(), names, pl.lit(False))


def _in_order(chunks: Iterable[pl.DataFrame], context: CheckContext) -> Iterator[pl.DataFrame]:
    lines = line_partitions(context.scratch)
    for chunk in chunks:
        lines.add(chunk)
    return in_line_order(lines)
