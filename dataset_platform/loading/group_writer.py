"""Writes the conformed rows of a group of small files, and gives each file its own batch, counts and findings."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING

import polars as pl
from polars.exceptions import PanicException

from dataset_platform import log
from dataset_platform.conform.row_errors import MAX_FINDINGS, findings_of
from dataset_platform.errors import Finding
from dataset_platform.loading.conformed_rows import conformed_quarantine_records
from dataset_platform.loading.delivery import LoadItem
from dataset_platform.loading.drift import SchemaDrift
from dataset_platform.loading.file_loader import FileLoader, added_column_values
from dataset_platform.loading.group_conform import ConformedGroup, counts_by_file, error_samples
from dataset_platform.loading.modes import STRATEGIES
from dataset_platform.loading.modes.apply import IS_REPEATED, IS_TAKEN, UNIQUE_FIX
from dataset_platform.loading.modes.grouped import FILE, GROUP_STRATEGIES, GroupChanges
from dataset_platform.loading.modes.scd2_timeline import START, TICK, UTC_TIMESTAMP, to_utc
from dataset_platform.schema.columns import BATCH, LINE
from dataset_platform.store.reports.report import Message, RowCounts

if TYPE_CHECKING:  # only a dataset that needs them pays for this import
    from dataset_platform.loading.group_checks import GroupChecker, RuleFailures


class _MustLoadAlone(Exception):
    """Some files of a run need a decision of their own."""

    def __init__(self, positions: set[int] | frozenset[int]) -> None:
        self.positions = positions


class GroupWriter:
    """Writes a group in runs of consecutive files. Between two runs, the caller loads a file alone."""

    def __init__(
        self, loader: FileLoader, conformed: ConformedGroup, items: Sequence[LoadItem], batch: int | None
    ) -> None:
        self._loader = loader
        self._context = loader.context
        self._conformed = conformed
        self._items = items
        self._batch = batch
        self._files = list(map(conformed.file, range(len(conformed.members))))
        """None for a file that must be loaded alone."""
        self._checker: GroupChecker | None = None
        if loader.context.config.checks or loader.context.config.unique_columns:
            from dataset_platform.loading import group_checks

            self._checker = group_checks.GroupChecker(loader.context)

    def write_from(self, start: int) -> int:
        """Write the run that starts with this file, and return its end. It is empty if the file must load alone."""
        while run := self._run_from(start):
            try:
                rows = self._stamped_rows(run)
                changes, failures = self._checked_changes(rows)
            except _MustLoadAlone as doubt:
                alone = set(doubt.positions)
            except (Exception, PanicException) as error:  # a file that causes it is rejected when it is loaded alone
                log.stack(error)
                alone = set(run)
            else:
                self._write(run, rows, changes, failures)
                return run.stop
            for position in alone:
                self._files[position] = None
        return start

    def _run_from(self, start: int) -> range:
        """In a mode that updates rows, an absent column differs from an empty one, so a run has one set of columns."""
        first = self._files[start]
        end = start
        while first and end < len(self._files) and (file := self._files[end]):
            if file is not first and self._context.mode.updates_rows and file.columns.keys() != first.columns.keys():
                break
            end += 1
        return range(start, end)

    def _batches(self, run: range) -> Sequence[int]:
        first = self._context.pending.ledger_state.next_batch
        return [self._batch] * len(run) if self._batch else range(first, first + len(run))

    def _stamped_rows(self, run: range) -> pl.DataFrame:
        """The run's valid rows with their batch numbers, their added columns and, in a history, their files' times."""
        context = self._context
        items = self._items[run.start : run.stop]
        rows = _rows_of(self._conformed.rows, run)
        if context.mode.updates_rows and (file := self._files[run.start]):
            rows = rows.select(name for name in rows.columns if name in (*file.columns, LINE, FILE))
        per_file = pl.DataFrame({BATCH: pl.Series(self._batches(run), dtype=pl.Int64)})
        for name, value in added_column_values(context.dataset, "", date.min, context.report.started_at).items():
            if name == "file_name":
                value = pl.lit(pl.Series([item.source.name for item in items]))
            elif name == "file_date":
                value = pl.lit(pl.Series([item.day(context.dataset.timezone) for item in items]))
            per_file = per_file.with_columns(value.alias(name))
        if context.mode.keeps_history:
            per_file = per_file.with_columns(self._effective_times(run).alias(START))
        return rows.hstack(per_file[rows[FILE] - run.start])

    def _effective_times(self, run: range) -> pl.Series:
        """The time that each file describes, as in `Scd2`."""
        context = self._context
        latest = context.pending.ledger_state.history_at
        assert latest is not None
        dates = [item.file_date for item in self._items[run.start : run.stop]]
        if not any(dates):
            first = max(context.report.started_at, latest + TICK)
            return pl.Series([first + number * TICK for number in range(len(run))], dtype=UTC_TIMESTAMP)
        times = pl.select(to_utc(pl.lit(pl.Series(dates)), context.config)).to_series()
        is_late = (times < latest) | (times < times.cum_max())
        if is_late.any() and not context.config.load.updated_at:
            raise _MustLoadAlone(set(is_late.arg_true() + run.start))
        return times

    def _changes(self, rows: pl.DataFrame) -> GroupChanges:
        changes = GROUP_STRATEGIES[STRATEGIES[self._context.mode.name]](self._context, rows)
        if changes.doubtful:
            raise _MustLoadAlone(changes.doubtful)
        return changes

    def _checked_changes(self, rows: pl.DataFrame) -> tuple[GroupChanges, list["RuleFailures"]]:
        """The changes without the rows that checks quarantine, and the failures of all checks."""
        changes = self._changes(rows)
        checker = self._checker
        if checker is None:
            return changes, []
        if checker.depends_on_later_files:
            raise _MustLoadAlone(set(rows[FILE].unique()))
        quarantines = self._context.config.load.on_invalid == "quarantine"
        repeats = checker.repeats(changes.written)
        failures = checker.failures(changes.written)
        fatal = [failure for failure in failures if failure.is_fatal]
        if not quarantines:
            _raise_for(_files_of([*repeats, *fatal]))
        if self._can_quarantine(repeats):
            _raise_for(_files_of(repeats) & _files_of(fatal))  # the order of the checks would matter in these
            if fatal:  # a quarantined row takes no value
                is_valid = ~pl.col(LINE).is_in(_errors_of(fatal)["line"].implode())
                repeats = checker.repeats(changes.written.filter(is_valid))
            fatal += repeats
        else:
            _raise_for(_files_of(repeats))
        if not fatal:
            return changes, failures

        errors = _errors_of(fatal)
        is_failing = rows[LINE].is_in(errors["line"].implode())
        remaining = rows.filter(~is_failing)
        alone = {position for position in errors[FILE].unique() if not self._conformed.has_all_columns(position)}
        alone |= set(errors[FILE]) - set(remaining[FILE].unique())
        if self._context.mode.needs_key:  # whether the second of them is written at all may depend on the first
            alone.update(rows.filter(is_failing).filter(~pl.struct(self._context.config.key).is_first_distinct())[FILE])
        _raise_for(alone)
        changes = self._changes(remaining)
        failures = checker.failures(changes.written)
        uncovered = [failure for failure in failures if failure.is_fatal]
        _raise_for(_files_of([*uncovered, *checker.repeats(changes.written)]))
        return changes, [*fatal, *failures]

    def _can_quarantine(self, repeats: list["RuleFailures"]) -> bool:
        """Whether these rows are certainly invalid, for one reason, and by values that their files have."""
        config = self._context.config
        if len(repeats) != 1 or not repeats[0].is_fatal or not self._context.mode.appends:
            return False
        name = repeats[0].errors["column"][0]
        return bool(repeats[0].rule) or (config.columns[name].default is None and name not in config.source.add_columns)

    def _write(self, run: range, rows: pl.DataFrame, changes: GroupChanges, failures: list["RuleFailures"]) -> None:
        context = self._context
        pending = context.pending
        conformed = self._conformed
        batches = self._batches(run)
        changes.write(pending)
        if context.mode.keeps_history:
            pending.advance_history_time(max(self._effective_times(run)))
        if not self._batch:
            pending.add_batches(batches[0], batches[-1])
        if self._checker:
            self._checker.report(conformed, failures, [item.source.name for item in self._items])
        fatal = [failure for failure in failures if failure.is_fatal]
        check_errors = _errors_of(fatal) if fatal else None
        self._quarantine(run, batches, check_errors)
        if check_errors is not None:
            rows = rows.filter(~pl.col(LINE).is_in(check_errors["line"].implode()))
        if context.config.load.on_invalid == "quarantine" and context.mode.needs_key:
            self._close_corrected_rows(rows)

        inserted = counts_by_file(changes.inserted)
        updated = counts_by_file(changes.updated)
        kept = conformed.valid_counts if check_errors is None else counts_by_file(rows[FILE])
        failed_checks = {} if check_errors is None else error_samples(conformed.group, check_errors)
        for position, batch in zip(run, batches, strict=True):
            read = conformed.valid_counts[position] + conformed.invalid_counts.get(position, 0)
            counts = RowCounts(
                read=read,
                inserted=inserted.get(position, 0),
                updated=updated.get(position, 0),
                skipped=kept[position] - inserted.get(position, 0),
                rejected=read - kept[position],
            )
            if not context.mode.keeps_history:  # there, `updated` counts the versions that were closed
                counts.skipped -= counts.updated
            errors = conformed.errors.get(position, [])
            if position in failed_checks:
                samples = {
                    (column, reason, UNIQUE_FIX if reason in (IS_TAKEN, IS_REPEATED) else None): sample
                    for (column, reason, _), sample in failed_checks[position].items()
                }
                errors = [*errors, *findings_of(samples)]
            self._record(position, batch, counts, errors, is_first=position == run.start)

    def _record(self, position: int, batch: int, counts: RowCounts, errors: list[Finding], *, is_first: bool) -> None:
        """Fill the file's report, and tell the ledger what it lacks and what was assumed for it."""
        parsed = self._conformed.members[position]
        file = self._files[position]
        assert parsed is not None
        assert file is not None
        item = self._items[position]
        report = item.report
        report.status = "loaded"
        report.batch = batch
        report.rows = counts
        report.columns = list(file.columns)
        report.extra_columns = list(file.extra_columns)
        report.missing_columns = list(file.missing_columns)
        if is_first or file is not self._files[position - 1]:
            report.schema_changes = SchemaDrift(self._context, parsed, file).record(continues_load=True)
            self._loader.max_columns_read = max(self._loader.max_columns_read, len(file.column_names))
        for messages, findings in ((report.notes, parsed.notes), (report.errors, errors)):
            for finding in findings[:MAX_FINDINGS]:
                located = replace(finding, unit=finding.unit or parsed.unit)
                messages.append(Message.from_finding(located, item.source.name))
        if position in self._conformed.assumed_formats:
            self._context.pending.record_assumptions(batch, self._conformed.assumed_formats[position])

    def _quarantine(self, run: range, batches: Sequence[int], check_errors: pl.DataFrame | None) -> None:
        conformed = self._conformed
        records = [] if conformed.invalid is None else [_rows_of(conformed.invalid, run)]
        if check_errors is not None:
            rows = conformed.rows.filter(pl.col(LINE).is_in(check_errors["line"].implode())).drop(FILE)
            records.append(conformed_quarantine_records(check_errors, rows))
        if not any(frame.height for frame in records):
            return
        invalid = pl.concat(records, how="diagonal")
        offsets = invalid[FILE] - run.start
        invalid = invalid.with_columns(
            line=conformed.group.own_lines(invalid["line"]),
            batch=pl.Series(batches).gather(offsets),
            file=pl.Series([item.source.name for item in self._items[run.start : run.stop]]).gather(offsets),
            load_id=pl.lit(self._context.report.id),
        )
        self._context.pending.quarantine_rows(invalid.lazy())

    def _close_corrected_rows(self, rows: pl.DataFrame) -> None:
        from dataset_platform.loading.quarantine import close_corrected_rows, rows_with_open_keys

        context = self._context
        open_keys = self._loader.quarantined_keys
        for (position, batch), corrections in rows_with_open_keys(context.config, open_keys, rows).group_by(
            FILE, BATCH
        ):
            close_corrected_rows(context, open_keys, corrections.lazy(), batch, self._items[position].source.name)


def _rows_of(rows: pl.DataFrame, run: range) -> pl.DataFrame:
    start, end = rows[FILE].search_sorted(pl.Series([run.start, run.stop]))
    return rows[start:end]


def _errors_of(failures: Sequence["RuleFailures"]) -> pl.DataFrame:
    return pl.concat([failure.errors for failure in failures])


def _files_of(failures: Sequence["RuleFailures"]) -> set[int]:
    return {position for failure in failures for position in failure.errors[FILE].unique()}


def _raise_for(positions: set[int]) -> None:
    if positions:
        raise _MustLoadAlone(positions)
