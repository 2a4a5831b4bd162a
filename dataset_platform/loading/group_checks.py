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
from dataset_platform.conform.row_errors import ROW_ERROR_SCHEMA, values_as_text
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.group_conform import ConformedGroup, error_samples
from dataset_platform.loading.modes.apply import IS_REPEATED, IS_TAKEN
from dataset_platform.loading.modes.grouped import FILE
from dataset_platform.loading.modes.merge import key_bounds
from dataset_platform.schema.columns import LINE, VALID_TO
from dataset_platform.schema.dtypes import dtype_of

_REASON = "_reason"


@dataclass(frozen=True)
class RuleFailures:
    """The written rows that fail one check, in ROW_ERROR_SCHEMA and with their FILE."""

    rule: CheckRule | None
    """None for a unique column."""
    errors: pl.DataFrame

    @property
    def is_fatal(self) -> bool:
        return self.rule is None or self.rule.entry.severity == "error"


class GroupChecker:
    """Evaluates for many files at once the checks that judge each row by itself, and finds repeated values."""

    def __init__(self, context: LoadContext) -> None:
        self._context = context
        pending = context.pending
        self._table = CheckContext(context.dataset, pending, pending.columns, context.workspace.scratch)
        rules = [rule for rule in expand_checks(context.config.checks) if is_row_check(rule)]
        self._rules = [rule for rule in rules if rule.kind != "unique"]
        self._unique: list[tuple[list[str], CheckRule | None]] = [
            *((list(rule.columns), rule) for rule in rules if rule.kind == "unique"),
            *(([name], None) for name in context.config.unique_columns),
        ]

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
            failing = pl.concat(chunks).sort(LINE).join(written.select(LINE, FILE), on=LINE, maintain_order="left")
            failures.append(self._as_failures(rule, failing))
        return failures

    def repeats(self, written: pl.DataFrame) -> list[RuleFailures]:
        """The rows with a unique value that the table or an earlier row has, unless under the same key.

        In a mode with a key, the earlier row may have given the value up since, so these rows only may be invalid.
        """
        key = self._context.config.key if self._context.mode.needs_key else []
        failures = []
        for names, rule in self._unique:
            if (key and set(key) <= set(names)) or not set(names) <= set(written.columns):
                continue
            columns = list(dict.fromkeys([*names, *key]))
            rows = written.select(*columns, LINE, FILE).drop_nulls(names).sort(LINE)
            table = self._table.scan(key_bounds(rows.select(names))).select(columns)
            stored = table.join(rows.lazy(), on=names, how="semi").collect()
            rows = pl.concat([stored, rows], how="diagonal")
            if rows.n_unique(names) == (rows.n_unique(columns) if key else rows.height):
                continue
            is_in_own_file = pl.col(FILE).eq_missing(pl.first(FILE).over(names))
            rows = rows.filter(pl.struct(names).is_duplicated())
            rows = rows.with_columns(
                pl.when(is_in_own_file).then(pl.lit(IS_REPEATED)).otherwise(pl.lit(IS_TAKEN)).alias(_REASON)
            )
            is_shared = (pl.struct(key).n_unique() if key else pl.len()).over(names) > 1
            failing = rows.filter(is_shared, ~pl.struct(names).is_first_distinct(), pl.col(FILE).is_not_null())
            if failing.height and rule:
                failures.append(self._as_failures(rule, failing))
            elif failing.height:
                errors = _as_errors(failing, values_as_text(failing[names[0]]), names[0], pl.col(_REASON))
                failures.append(RuleFailures(None, errors))
        return failures

    def _as_failures(self, rule: CheckRule, failing: pl.DataFrame) -> RuleFailures:
        column, reason = describe_failure(rule, self._table)
        values = failing_values(rule, failing, self._table)
        return RuleFailures(rule, _as_errors(failing, values, column, pl.lit(reason)))

    def report(self, conformed: ConformedGroup, failures: Sequence[RuleFailures], names: Sequence[str]) -> None:
        """Add the failures to the load's report. The file that was loaded first has added the checks that pass."""
        group = conformed.group
        for failure in failures:
            if failure.rule is None:
                continue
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


def _as_errors(failing: pl.DataFrame, values: pl.Series, column: str | None, reason: pl.Expr) -> pl.DataFrame:
    errors = failing.select(FILE, line=LINE, column=pl.lit(column), value=values, reason=reason)
    return errors.cast(pl.Schema(ROW_ERROR_SCHEMA))
