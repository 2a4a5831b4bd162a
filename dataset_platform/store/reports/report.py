"""The report of one run: a load, or another action such as an undo or a push.

Reports are stored as JSON, and `--json` and the HTTP API return them, so class and field names are public.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any, Literal

from pydantic import BaseModel, Field, SkipValidation
from pydantic.json_schema import SkipJsonSchema

from dataset_platform.errors import (
    Advice,
    AdviceWording,
    Finding,
    MessageKind,
    PlatformError,
    SourceError,
    describe_error,
    is_unexpected,
    with_advice,
)
from dataset_platform.storage.object_store import redact_signatures
from dataset_platform.text import shortened

ReportAction = Literal[
    "load", "undo", "reload", "rollback", "delete_batches", "backup", "erase", "maintain", "check", "push", "accept",
    "unblock",
]  # fmt: skip
ReportStatus = Literal["running", "success", "warning", "failure", "cancelled"]


class Message(BaseModel):
    """An error or a note in a report. Code reacts to its `kind`, never to its text."""

    message: str
    without_values: str
    """The same text, for places that must not show a dataset's values."""
    line: int | None = None
    column: str | None = None
    value: str | None = None
    count: int = 1
    kind: MessageKind | None = None
    reason: str | None = None
    """With the kind `shrink`, the text without the file's name and the advice."""
    advice: tuple[Advice, ...] = Field(default=(), exclude=True)
    """Both texts end with it, worded for the command line. It is not stored: only the caller can act on it."""
    finding: SkipJsonSchema[SkipValidation[Finding | None]] = Field(default=None, exclude=True, repr=False)
    """What it was made from, for a front end that words it in its own way. It is not stored, and never redacted."""

    def __eq__(self, other: object) -> bool:
        """A message equals its stored copy, which lacks the finding."""
        return isinstance(other, Message) and dict(self, finding=None) == dict(other, finding=None)

    @property
    def quotes_values(self) -> bool:
        """Whether `message` reveals more than `without_values`."""
        return self.message != self.without_values

    @classmethod
    def plain(cls, text: str, *, advice: Sequence[Advice] = ()) -> Message:
        """A message whose text holds no value of a dataset."""
        text = with_advice(text, advice)
        return cls(message=text, without_values=text, advice=tuple(advice))

    @classmethod
    def from_finding(cls, finding: Finding, file: str) -> Message:
        return cls(
            message=finding.describe(file),
            without_values=finding.describe(file, show_value=False),
            line=finding.line,
            column=finding.column,
            value=finding.value and shortened(finding.value),
            count=finding.count,
            kind=finding.kind,
            reason=finding.reason if finding.kind == "shrink" else None,
            advice=tuple(finding.advice),
            finding=finding,
        )

    @classmethod
    def from_error(
        cls, error: BaseException, *, outcome: str = "", remote_name: str = "source", quotes_unexpected: bool = True
    ) -> Message:
        """The message for an error that stopped a run. `outcome` follows its reason, as in "Nothing was loaded."

        The text of a source's or a library's error may quote values, so only `message` has it.
        """
        text = error.reason if isinstance(error, PlatformError) else describe_error(error)
        advice = error.advice if isinstance(error, PlatformError) else ()
        if outcome:
            text += f" {outcome}"
        detail = ""
        if isinstance(error, SourceError) and error.detail:
            detail = f" The {remote_name} said: {error.detail}"
        elif quotes_unexpected and is_unexpected(error):
            detail = f" It said: {redact_signatures(str(error))}"
        return cls(
            message=with_advice(text + detail, advice),
            without_values=with_advice(text, advice),
            kind="source_error" if isinstance(error, SourceError) else None,
            advice=advice,
        )

    def reword(self, wording: AdviceWording) -> None:
        """Replace the command line's advice with that of another front end."""
        default = with_advice("", self.advice)
        self.message = with_advice(self.message.removesuffix(default), self.advice, wording)
        self.without_values = with_advice(self.without_values.removesuffix(default), self.advice, wording)
        self.advice = ()


class RowCounts(BaseModel):
    """What happened to the rows of one file, or of a whole run."""

    read: int = 0
    inserted: int = 0
    updated: int = 0
    skipped: int = 0
    rejected: int = 0
    deleted: int = 0
    blocked: int = 0
    """Rows of erased people, which the dataset's blocklist kept out."""

    @property
    def overwritten(self) -> int:
        """Of a loaded file, the rows that took a stored row's place. `updated` also counts a history's closed ones."""
        return min(self.updated, self.read - self.rejected - self.blocked - self.skipped - self.inserted)

    def __add__(self, other: RowCounts) -> RowCounts:
        return RowCounts.total([self, other])

    @classmethod
    def total(cls, counts: Sequence[RowCounts]) -> RowCounts:
        return cls(**{name: sum(map(attrgetter(name), counts)) for name in cls.model_fields})


class SchemaChange(BaseModel):
    """One way in which a loaded file or pull changed the table's schema, or fell short of it. It holds no value."""

    kind: Literal["new", "missing", "widened"]
    column: str
    old_type: str | None = None
    """The type of a widened column before the load."""
    new_type: str | None = None
    """The type of a new or widened column after the load."""

    def __str__(self) -> str:
        types = " to ".join(dict.fromkeys(filter(None, [self.old_type, self.new_type])))
        return f"{self.column} ({types})" if types else self.column


class FileReport(BaseModel):
    """The outcome for one file or pull of a load."""

    name: str
    status: Literal["pending", "loaded", "skipped", "rejected", "not_loaded"] = "pending"
    """`not_loaded`: nothing was wrong with the file, but its load did not commit."""
    size: int | None = None
    sha256: str | None = None
    batch: int | None = None
    rows: RowCounts = Field(default_factory=RowCounts)
    columns: list[str] = Field(default_factory=list)
    """The columns that the file fills."""
    extra_columns: list[str] = Field(default_factory=list)
    missing_columns: list[str] = Field(default_factory=list)
    schema_changes: list[SchemaChange] = Field(default_factory=list)
    """Empty on a table's first load, and for a file that did not load."""
    has_blocked_rows: bool = False
    """Whether this is a dropzone file that has rows of erased people."""
    errors: list[Message] = Field(default_factory=list)
    notes: list[Message] = Field(default_factory=list)

    def as_not_loaded(self) -> FileReport:
        """A copy for a file whose load did not commit."""
        rows = RowCounts(read=self.rows.read)
        outcome: dict[str, Any] = {
            "status": "not_loaded",
            "batch": None,
            "notes": [],
            "schema_changes": [],
            "rows": rows,
        }
        return self.model_copy(update=outcome)


class Step(BaseModel):
    """How many rows and columns one stage of a load handled."""

    name: Literal["read", "conform", "backup", "write"]
    rows: int
    columns: int


class CheckResult(BaseModel):
    """The result of one data quality check in one run."""

    name: str
    severity: Literal["error", "warn"]
    passed: bool
    measured: float | None = None
    """The value to plot over time: the failing rows, the row count, its change, or the age in seconds."""
    message: Message


class Trigger(BaseModel):
    """Who or what started a run."""

    kind: Literal["cli", "python", "sensor", "schedule", "dagster", "key", "site"]
    name: str
    """A user's login, or the name of a sensor, a schedule or an API key."""
    dagster_run: str | None = None

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def new_report_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(2)}"


class Report(BaseModel):
    """The outcome of one load or other action on a dataset."""

    id: str = Field(default_factory=new_report_id)
    """Ids sort by the time the load started."""
    dataset: str
    action: ReportAction = "load"
    is_refresh: bool = True
    """False for a load that did not poll the dataset's source: it took named files, or only the dropzone."""
    status: ReportStatus = "running"
    started_by: Trigger
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    finished_at: datetime | None = None
    mode: str
    rows: RowCounts = Field(default_factory=RowCounts)
    steps: list[Step] = []
    files: list[FileReport] = []
    errors: list[Message] = []
    """Errors that stopped the whole run. A file's own errors are in `files`."""
    notes: list[Message] = []
    checks: list[CheckResult] = []
    """The checks that this run evaluated. The others keep their results from earlier reports."""
    changed: bool = False
    """Whether the table's rows or columns changed."""
    version: int | None = None
    """The Delta version that the load committed."""
    table_rows: int | None = None
    backup: str | None = None
    sink: str | None = None
    """For a push, the sink's name. `rows` then counts rows in the sink's table."""
    sink_rows: int | None = None
    config: dict[str, Any]
    """The dataset's settings at the time."""

    @property
    def rejected_files(self) -> list[FileReport]:
        return [file for file in self.files if file.status == "rejected"]

    @property
    def has_processed_files(self) -> bool:
        return self.action == "load" and any(file.status in ("loaded", "rejected") for file in self.files)

    @property
    def is_notable(self) -> bool:
        """Whether the report belongs on the asset's timeline in Dagster. A run that found nothing to do does not."""
        return bool(self.changed or self.files or self.errors) or self.action not in ("load", "maintain")

    @property
    def ok(self) -> bool:
        """Whether the run succeeded without rejecting any file or row."""
        return self.status in ("success", "warning") and not self.rejected_files and not self.rows.rejected

    def all_errors(self) -> list[Message]:
        return [*self.errors, *(error for file in self.files for error in file.errors)]

    def all_notes(self) -> list[Message]:
        return [*self.notes, *(note for file in self.files for note in file.notes)]

    def all_messages(self) -> list[Message]:
        return [*self.all_errors(), *self.all_notes(), *(result.message for result in self.checks)]

    def reworded(self, wording: AdviceWording) -> Report:
        """A copy whose advice is in a front end's words."""
        report = self.model_copy(deep=True)
        for message in report.all_messages():
            message.reword(wording)
        return report

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    def as_uncommitted(self, status: ReportStatus, reason: str | Message) -> Report:
        """A copy of this report for a run that ended without a commit, and so changed nothing."""
        files = [file.as_not_loaded() if file.status in ("pending", "loaded") else file for file in self.files]
        return self.model_copy(
            update={
                "status": status,
                "finished_at": datetime.now(UTC),
                "errors": [Message.plain(reason) if isinstance(reason, str) else reason],
                "notes": [],
                "files": files,
                "rows": RowCounts.total([file.rows for file in files]),
                "steps": [step for step in self.steps if step.name != "write"],
                "changed": False,
                "version": None,
                "table_rows": None,
            }
        )
