"""Unique columns and row checks for the rows that a group of small files writes."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from dataset_platform.checks.context import CheckContext
from dataset_platform.checks.results import add_results
from dataset_platform.checks.rows import describe_failure, failing_rows, failing_values, is_row_check, refers_to_itself
from dataset_platform.checks.sql import columns_read
from dataset_platform.checks.written_rows import row_check_result
from dataset_platform.config.models.checks import CheckRule, expand_checks
from dataset_platform.conform.row_errors import ROW_ERROR_SCHEMA
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.group_conform import ConformedGroup, error_samples
from dataset_platform.loading.modes.grouped import FILE
from dataset_platform.loading.modes.merge import key_bounds
from dataset_platform.schema.columns import LINE, VALID_TO
from dataset_platform.schema.dtypes import dtype_of


@dataclass(frozen=True)
class RuleFailures:
    """The written rows that fail one check, in ROW_ERROR_SCHEMA and with their FILE."""

    rule: CheckRule
    errors: pl.DataFrame


class GroupChecker:
    """Evaluates for many files at once the checks that judge each row by itself, and finds repeated values."""

    def __init__(self, context: LoadContext) -> None:
        self._context = context
        pending = context.pending
        self._table = CheckContext(context.dataset, pending, pending.columns, context.workspace.scratch)
        rules = [rule for rule in expand_checks(context.config.checks) if is_row_check(rule)]
        self._rules = [rule for rule in rules if rule.kind != "unique"]
        self._unique = [list(rule.columns) for rule in rules if rule.kind == "unique"]
        self._unique += [[name] for name in context.config.unique_columns]

    @property
    def depends_on_later_files(self) -> bool:
        """Whether a check would pass or fail by what a later file of the group writes."""
        table = self._table
        return any(
            refers_to_itself(rule, table) or VALID_TO in columns_read(rule, table.columns) for rule in self._rules
        )

    def failures(self, written: pl.DataFrame) -> list[RuleFailures]:
        """Raises CannotEvaluate."""
        table = self._table
        rows = self._with_all_columns(written).lazy()
        failures = []
        for rule in self._rules:
            chunks = [chunk for chunk in failing_rows(rule, table, rows) if chunk.height]
            if not chunks:
                continue
            failing = pl.concat(chunks).sort(LINE)
            column, reason = describe_failure(rule, table)
            errors = pl.DataFrame({"line": failing[LINE], "value": failing_values(rule, failing, table)})
            errors = errors.with_columns(column=pl.lit(column), reason=pl.lit(reason)).select(list(ROW_ERROR_SCHEMA))
            files = written.select(FILE, line=LINE)
            errors = errors.cast(pl.Schema(ROW_ERROR_SCHEMA)).join(files, on="line", maintain_order="left")
            failures.append(RuleFailures(rule, errors))
        return failures

    def files_with_repeats(self, written: pl.DataFrame) -> set[int]:
        """The files that write a unique value which the table or an earlier row has, unless under the same key."""
        key = self._context.config.key if self._context.mode.needs_key else []
        files: set[int] = set()
        for names in self._unique:
            if (key and set(key) <= set(names)) or not set(names) <= set(written.columns):
                continue
            columns = list(dict.fromkeys([*names, *key]))
            rows = written.select(*columns, FILE).drop_nulls(names).sort(FILE)
            table = self._table.scan(key_bounds(rows.select(names))).select(columns)
            stored = table.join(rows.lazy(), on=names, how="semi").collect()
            rows = pl.concat([stored, rows], how="diagonal")
            if rows.n_unique(names) < (rows.n_unique(columns) if key else rows.height):
                is_shared = (pl.struct(key).n_unique() if key else pl.len()).over(names) > 1
                files.update(rows.filter(is_shared, ~pl.struct(names).is_first_distinct())[FILE].drop_nulls())
        return files

    def report(self, conformed: ConformedGroup, failures: Sequence[RuleFailures], names: Sequence[str]) -> None:
        """Add the failures to the load's report. The file that was loaded first has added the checks that pass."""
        group = conformed.group
        for failure in failures:
            first = int(failure.errors[FILE][0])
            member = conformed.members[first] or group.parsed
            samples = error_samples(group, failure.errors.filter(pl.col(FILE) == first))
            (((column, reason, _), sample),) = samples[first].items()
            result = row_check_result(failure.rule, sample, (column, reason), names[first], member.unit)
            add_results(self._context.report, [result.model_copy(update={"measured": failure.errors.height})])

    def _with_all_columns(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(
            pl.lit(None, dtype_of(column.type) if column.type else pl.Null()).alias(name)
            for name, column in self._table.columns.items()
            if name not in rows.columns
        )
