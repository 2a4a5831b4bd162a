"""A push from start to report, as Dagster, `dsp` and Python run it."""

from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from typing import Any, Literal

from dataset_platform.alerts.after_load import alert_after
from dataset_platform.connections.context import connection_context
from dataset_platform.db.engine import WritableEngine, open_for_writing
from dataset_platform.errors import PlatformError
from dataset_platform.loading.request import LoadRequest
from dataset_platform.loading.transaction import Transaction
from dataset_platform.sinks.erasure_queue import ErasureQueue, describe_unidentified_rows
from dataset_platform.sinks.planning import StaleSinkError
from dataset_platform.sinks.target import PushProblem, SinkTarget, read_sink_state, save_sink_state
from dataset_platform.sinks.transfer import Transfer, TransferResult
from dataset_platform.store.audit import audit_event
from dataset_platform.store.reports.report import Message, Report
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import counted


def push(target: SinkTarget, request: LoadRequest) -> Report:
    """Failures come back in the report. Of the request, `full` and `force` count."""
    dataset = target.dataset
    if not Snapshot(dataset.table_folder).columns:
        raise PlatformError(f"{dataset.id} has no table yet, so there is nothing to push.")
    running = _Push(target, request)
    report = running.run_audited(running.attempt, running.event)
    with suppress(OSError):  # the push has its report all the same
        running.save_state()
    if not request.started_by.dagster_run:  # its sensor knows whether the run will be retried
        alert_after(dataset)
    return report


class _Push(Transaction):
    remote_name = "database"

    def __init__(self, target: SinkTarget, request: LoadRequest) -> None:
        self._target, self._request = target, request
        self._state = read_sink_state(target)
        self._is_stale = False
        self._erasures = ErasureQueue(target.dataset.table_folder)
        self._erased = 0
        report = Report(
            dataset=target.dataset.id,
            action="push",
            sink=target.name,
            is_refresh=False,
            started_by=request.started_by,
            mode=target.sink.mode,
            config=target.settings | {"options": {"full": request.full, "force": request.force}},
        )
        where = {"sink": target.name, "connection": target.sink.connection, "table": target.table}
        how = {"mode": target.sink.mode, "rule": target.sink.rule, "full": request.full or None}
        self.event = audit_event("push", target.dataset.id, request.started_by, **where, **how)
        super().__init__(target.dataset.table_folder, report, request.progress)

    def writer_lock(self) -> AbstractContextManager[Any]:
        """Loads need not wait for a push, and pushes take turns in the database."""
        return nullcontext()

    def attempt(self) -> None:
        target, request = self._target, self._request
        access = connection_context(target.dataset.project, target.sink.connection)

        def transfer() -> TransferResult:
            self.progress(f"Connecting to {access.name}")
            with open_for_writing(access, may_create=target.sink.mode != "update") as writer:
                self._apply_erasures(writer)
                return Transfer(writer, target, self._state, self.progress).run(full=request.full, force=request.force)

        try:
            with access.redacting_errors():
                outcome = access.retry(transfer)
        except StaleSinkError:
            self._is_stale = True
            raise
        if outcome.plan.empties or request.force:
            self._state.outdated_rows = None
        elif outcome.plan.outdated_rows:
            self._state.outdated_rows = self._problem("stale", outcome.plan.outdated_rows)
        self.event.details["overwrote"] = outcome.plan.empties and not outcome.is_created
        with suppress(OSError):  # it only spares Dagster a push that finds nothing new
            target.mark_caught_up(outcome.snapshot, self.workspace.scratch)
        warnings = [*outcome.plan.warnings, *self._close_erasures(outcome)]
        if target.sink.mode == "update" and outcome.rows.skipped:
            warnings.append(f"{counted(outcome.rows.skipped, 'row')} updated nothing. To add new keys, use mode merge.")
        report = self.report
        report.rows, report.sink_rows, report.finished_at = outcome.rows, outcome.table_rows, datetime.now(UTC)
        report.status = "warning" if warnings else "success"
        erased = [f"Deleted {counted(self._erased, 'erased row')} from {target.display_name}."] if self._erased else []
        report.notes = list(map(Message.plain, [*erased, *_summary(target, outcome), *warnings]))

    def _apply_erasures(self, writer: WritableEngine) -> None:
        """They commit by themselves, so they stand even if the push is then refused."""
        target = self._target
        if waiting := [entry for entry in self._erasures.entries(target) if not entry.is_applied]:
            from dataset_platform.sinks.erasure_delete import apply_erasure

            erasures = Snapshot(target.dataset.table_folder).ledger.state.erasures
            for entry in waiting:
                if entry.is_due(erasures):
                    self._erased += apply_erasure(writer, target, entry).deleted

    def _close_erasures(self, outcome: TransferResult) -> list[str]:
        """Of the erasures that could not identify all rows. Returns a warning if they stay open."""
        erasures = outcome.snapshot.ledger.state.erasures
        entries = self._erasures.entries(self._target)
        applied = [entry for entry in entries if entry.is_applied and (entry.erasures_after or 0) <= erasures]
        if applied and not (outcome.plan.empties or self._request.force):
            return [" ".join(describe_unidentified_rows(self._target))]
        for entry in applied:
            self._erasures.remove(entry)
        return []

    def save_state(self) -> None:
        state, earlier = self._state, self._state.failure
        state.failure = None
        if not self.report.ok:
            reasons = " ".join(error.without_values for error in self.report.errors)
            state.failure = self._problem("stale" if self._is_stale else "failed", reasons)
            if earlier:
                state.failure.since = earlier.since
        save_sink_state(self._target, state)

    def _problem(self, kind: Literal["failed", "stale"], message: str) -> PushProblem:
        return PushProblem(kind=kind, message=message, since=self.report.started_at, report=self.report.id)


def _summary(target: SinkTarget, outcome: TransferResult) -> list[str]:
    rows, why = outcome.rows, outcome.plan.why
    counts = [f"{count:,} {name}" for name, count in rows if count and name != "read"]
    table = f"{'the new ' * outcome.is_created}{target.display_name}"
    done = (
        f"Sent {counted(rows.read, 'row')} to {table}"
        if counts or outcome.is_created
        else f"Nothing is new for {table}"
    )
    lines = [f"{done}{': ' * bool(counts)}{', '.join(counts)}. It has {counted(outcome.table_rows, 'row')}."]
    return lines + [f"Everything was sent, since {why}."] * bool(why)
