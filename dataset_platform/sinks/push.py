"""One push from its start to its report, as Dagster, `dsp` and Python run it."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from dataset_platform import log
from dataset_platform.connections.context import connection_context
from dataset_platform.db.engine import WritableEngine, open_for_writing
from dataset_platform.db.settings import SqlContext
from dataset_platform.errors import PlatformError
from dataset_platform.loading.request import LoadRequest
from dataset_platform.loading.transaction import Transaction
from dataset_platform.sinks.erasure_queue import ErasureQueue, describe_unidentified_rows
from dataset_platform.sinks.planning import StaleSinkError
from dataset_platform.sinks.target import PushProblem, PushProblemKind, SinkTarget, read_sink_state, save_sink_state
from dataset_platform.sinks.transfer import Transfer, TransferResult
from dataset_platform.store.audit import audit_event
from dataset_platform.store.reports.report import Message, Report
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import counted


def push(target: SinkTarget, request: LoadRequest) -> Report:
    """Bring the sink's table up to date. A failure comes back in the report. The options are `full` and `force`."""
    dataset = target.dataset
    if not Snapshot(dataset.table_folder).columns:
        raise PlatformError(f"{dataset.id} has no table yet, so there is nothing to push.")
    event = audit_event(
        "push",
        dataset.id,
        request.started_by,
        sink=target.name,
        connection=target.sink.connection,
        table=target.table,
        mode=target.sink.mode,
        rule=target.sink.rule,
        full=request.full or None,
    )
    running = _Push(target, request, event.details)
    with log.step("push", dataset=dataset.id, sink=target.name, mode=target.sink.mode):
        report = running.run_audited(running.attempt, event)
    with suppress(OSError):  # the report is filed, which matters more
        running.save_state()
    return report


class _Push(Transaction):
    """A push commits in the database and not in the lake, but files its report and recovers like any other change."""

    remote_name = "database"

    def __init__(self, target: SinkTarget, request: LoadRequest, audit_details: dict[str, Any]) -> None:
        report = Report(
            dataset=target.dataset.id,
            action="push",
            sink=target.name,
            is_refresh=False,
            started_by=request.started_by,
            mode=target.sink.mode,
            config=target.settings | {"options": {"full": request.full, "force": request.force}},
        )
        # Loads need not wait for a push, and pushes wait for each other in the database.
        super().__init__(target.dataset.table_folder, report, request.progress, waits=False)
        self._target = target
        self._request = request
        self._audit_details = audit_details
        self._state = read_sink_state(target)
        self._erasures = ErasureQueue(target.dataset.table_folder)
        self._erased_rows = 0
        self._failure_kind: PushProblemKind = "failed"

    def attempt(self) -> None:
        target = self._target
        context = connection_context(target.dataset.project, target.sink.connection)
        try:
            with context.redacting_errors():
                result = context.retry(lambda: self._transfer(context))
        except StaleSinkError:
            self._failure_kind = "stale"
            raise
        plan = result.plan
        self._audit_details["overwrote"] = plan.is_full_refresh and not result.created_table
        is_table_accepted = plan.is_full_refresh or self._request.force
        if is_table_accepted:
            self._state.outdated_rows = None
        elif plan.outdated_rows:
            self._state.outdated_rows = self._problem("stale", plan.outdated_rows)
        with suppress(OSError):  # it only spares Dagster a push that finds nothing new
            target.mark_caught_up(result.snapshot, self.workspace.scratch)
        erasure_warnings = self._close_incomplete_erasures(result.snapshot, is_table_accepted=is_table_accepted)
        self._complete_report(result, [*plan.warnings, *erasure_warnings])

    def save_state(self) -> None:
        """After the report is final."""
        failure = None
        if not self.report.ok:
            reasons = " ".join(error.without_values for error in self.report.errors)
            failure = self._problem(self._failure_kind, reasons)
            if self._state.failure:
                failure.since = self._state.failure.since
        self._state.failure = failure
        save_sink_state(self._target, self._state)

    def _transfer(self, context: SqlContext) -> TransferResult:
        self.progress(f"Connecting to {context.name}")
        with open_for_writing(context, "sinks", may_create=self._target.mode.inserts_rows) as engine:
            self._apply_pending_erasures(engine)
            transfer = Transfer(engine, self._target, self._state, self.progress)
            return transfer.run(full=self._request.full, force=self._request.force)

    def _apply_pending_erasures(self, engine: WritableEngine) -> None:
        """Each commits by itself, so it stands even if the push is then refused."""
        target = self._target
        pending = [erasure for erasure in self._erasures.entries(target) if not erasure.is_applied]
        if not pending:
            return
        from dataset_platform.sinks.erasure_delete import apply_erasure

        erasure_count = Snapshot(target.dataset.table_folder).ledger.state.erasures
        for erasure in pending:
            if erasure.is_due(erasure_count):
                self._erased_rows += apply_erasure(engine, target, erasure).deleted

    def _close_incomplete_erasures(self, snapshot: Snapshot, *, is_table_accepted: bool) -> list[str]:
        """An erasure that could not identify all rows stays open until the table is accepted. Returns any warning."""
        incomplete = [
            erasure
            for erasure in self._erasures.entries(self._target)
            if erasure.is_applied and (erasure.erasures_after or 0) <= snapshot.ledger.state.erasures
        ]
        if incomplete and not is_table_accepted:
            return [" ".join(describe_unidentified_rows(self._target))]
        for erasure in incomplete:
            self._erasures.remove(erasure)
        return []

    def _complete_report(self, result: TransferResult, warnings: list[str]) -> None:
        target = self._target
        if not target.mode.inserts_rows and result.rows.skipped:
            warnings.append(f"{counted(result.rows.skipped, 'row')} updated nothing. To add new keys, use mode merge.")
        notes = []
        if self._erased_rows:
            notes.append(f"Deleted {counted(self._erased_rows, 'erased row')} from {target.display_name}.")
        notes.append(_summary(target, result))
        if result.plan.resend_reason:
            notes.append(f"Everything was sent, since {result.plan.resend_reason}.")
        self.report.notes = [Message.plain(text) for text in (*notes, *warnings)]
        self.report.rows = result.rows
        self.report.sink_rows = result.table_rows
        self.report.status = "warning" if warnings else "success"
        self.report.finished_at = datetime.now(UTC)

    def _problem(self, kind: PushProblemKind, message: str) -> PushProblem:
        return PushProblem(kind=kind, message=message, since=self.report.started_at, report=self.report.id)


def _summary(target: SinkTarget, result: TransferResult) -> str:
    changes = ", ".join(f"{count:,} {name}" for name, count in result.rows if count and name != "read")
    table = f"the new {target.display_name}" if result.created_table else target.display_name
    size = f"It has {counted(result.table_rows, 'row')}."
    if changes:
        return f"Sent {counted(result.rows.read, 'row')} to {table}: {changes}. {size}"
    if result.created_table:
        return f"Sent {counted(result.rows.read, 'row')} to {table}. {size}"
    return f"Nothing is new for {table}. {size}"
