"""What a source hands to the write path: a `Delivery` of items, each with its own part of the report."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import Protocol
from zoneinfo import ZoneInfo

import polars as pl
from polars.exceptions import PanicException

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, PlatformError, Rejected
from dataset_platform.loading.schema_evolution import LossyTypeChange
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.sources.files.source_file import SourceFile
from dataset_platform.store.ledger.ledger import ContentDigest, Correction, FileOptions, LedgerEntry
from dataset_platform.store.ledger.state import CursorState
from dataset_platform.store.reports.report import FileReport, Message, RowCounts

NO_ROWS = Finding("has no rows", fix="To let an empty delivery remove rows, set load.allow_empty: true.")


class Loadable(Protocol):
    """What can be loaded and recorded in the ledger: a `SourceFile`, `PulledRows` or a `DerivedResult`."""

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int: ...

    @property
    def sha256(self) -> str: ...

    @property
    def place(self) -> str | None:
        """Where it came from: a watched folder, a connection or the input datasets. None for a named file."""

    @property
    def stamp(self) -> str:
        """Its size, modification time and change time, with colons between them."""

    @property
    def original_path(self) -> Path | None:
        """The bytes to keep for `dsp reload`. None if it can be computed again."""

    def contents(self, settings: Format) -> list[ByteSource]:
        """Its tables, for the readers. Only an archive has several."""


@dataclass(frozen=True)
class SourceSchemaChange:
    """How a database's columns differ from the table's, by their stored headers. The ledger keeps it as JSON."""

    types: dict[str, str]
    """The wider types that columns take."""
    filled: list[str]
    """The columns to read again: new ones, and those that the source may have converted in its own way."""
    dropped: list[str]


@dataclass(eq=False)
class LoadItem:
    """A file, a pull or a derived result within one attempt of a load. It gets one ledger entry."""

    source: Loadable
    report: FileReport
    file_date: datetime | None = None
    """The date in a file's name, by `source.date_pattern`."""
    is_snapshot: bool = False
    """Whether a pull or a result has all rows of its source, so that a key which it lacks has been deleted."""
    is_tombstones: bool = False
    """Whether it lists the keys to remove, instead of rows to load. See `loading/tombstones.py`."""
    schema_change: SourceSchemaChange | None = None
    """Set for a schema sync, which adds no rows. See `loading/modes/schema_sync.py`."""
    greatest_point: float | None = None
    """Of a pull that only inserts: no cursor value so far is greater. See `loading/deliveries/cursor_floor.py`."""
    has_distinct_keys: bool = False
    """Whether it is known to fill an empty table with one row per key, so that its rows need only be appended."""
    replayed_entry: LedgerEntry | None = None
    """In a reload, the entry of its first load, whose date and time apply again."""
    options: FileOptions | None = None
    """Those that were given for this file alone. In a reload, those of its entry."""
    corrected_lines: list[int] = field(default_factory=list)
    """For a correction, the lines that it has loaded."""
    quarantined_members: dict[str, str] = field(default_factory=dict)
    """See `LedgerEntry.quarantined_members`."""
    is_deferred: bool = False
    """Whether a watched file stays in place for the next load, as one does that changed while it was read."""

    @classmethod
    def from_rows(cls, source: Loadable, *, is_snapshot: bool = False) -> "LoadItem":
        """The item of a pull or of a derived result."""
        report = FileReport(name=source.name, size=source.size, sha256=source.sha256)
        return cls(source, report, is_snapshot=is_snapshot)

    @property
    def is_file(self) -> bool:
        return isinstance(self.source, SourceFile)

    @property
    def correction(self) -> Correction | None:
        return self.options.correction if self.options else None

    def day(self, timezone: str) -> date:
        """The value of the added column `file_date`: the date in the name, or else that of the last modification."""
        if self.file_date:
            return self.file_date.date()
        modified_ns = int(self.source.stamp.split(":")[1])
        return datetime.fromtimestamp(modified_ns / 1e9, ZoneInfo(timezone)).date()

    def add_note(self, finding: Finding) -> None:
        self.report.notes.append(Message.from_finding(finding, self.source.name))

    def reject(self, findings: Iterable[Finding]) -> None:
        """Report that none of its rows were loaded, and why."""
        report = self.report
        report.status = "rejected"
        report.batch = None
        report.rows = RowCounts(read=report.rows.read, rejected=report.rows.read)
        report.notes = []
        report.schema_changes = []
        report.errors = [Message.from_finding(finding, report.name) for finding in findings]


@dataclass(eq=False)
class FileItem(LoadItem):
    """An item that is known to be a file."""

    source: SourceFile
    decrypted: ContentDigest | None = None
    """Set for a PGP file that can be decrypted."""

    @property
    def content_sha256(self) -> str:
        return (self.decrypted or self.source).sha256

    @property
    def content_size(self) -> int:
        return (self.decrypted or self.source).size


@dataclass(frozen=True)
class CursorUpdate:
    """Where the next pull starts. Without a state, it starts from the beginning."""

    state: CursorState | None = None
    overlap_rows: pl.DataFrame | None = None
    """The hashes of the rows that the next pull will bring again."""


@dataclass(frozen=True)
class Delivery:
    """Items that are loaded as one batch, all of them or none, and what else changes with them.

    One without items may still clear the table or move the cursor.
    """

    items: Sequence[LoadItem] = ()
    clears_table: bool = False
    """Whether all stored rows are removed first."""
    resets_schema: bool = False
    """Whether the cleared table also loses its columns, so that the items decide them from scratch."""
    supersedes: Sequence[int] = ()
    """The batches that are removed first, since the items correct them."""
    deleted_keys: Callable[[], Iterable[pl.DataFrame]] | None = None
    """Gives the keys to delete. It is called after the items are loaded, when the key's types are known.

    A pull carries its deleted keys in its own rows instead, as tombstones, so that a reload deletes them again.
    """
    cursor: CursorUpdate | None = None
    """None leaves the cursor as it is."""
    requires_rows: bool = False
    """Whether it is rejected if it has no rows, unless `load.allow_empty` is set."""
    guards_shrinking: bool = False
    """Whether the shrink guard applies."""
    is_increment: bool = False
    """Whether it has only the changes since the last pull. Without rows it is then not empty: it may have deletes."""
    batch_per_item: bool = False
    """Whether each item is a delivery of its own, with no other setting. The small files fast path groups these."""
    replayed_batch: int | None = None
    """In a reload, the number that the batch had. The ledger has its entries already."""

    @property
    def was_applied(self) -> bool:
        return all(item.report.status == "loaded" for item in self.items)


class DeliverySource(Protocol):
    """Decides what one attempt of a load writes. See `loading/deliveries/`."""

    @property
    def items(self) -> Sequence[LoadItem]:
        """The items that it has come across so far, including those that were skipped or rejected."""

    def deliveries(self) -> Iterator[Delivery]:
        """Each is applied before the next is asked for, so the next may depend on how it went."""


class ItemFailed(Exception):
    """An item was not loaded. Its report says why."""


@contextmanager
def reporting_failure(item: LoadItem) -> Iterator[None]:
    """If the block fails through the item's fault, put that into the item's report and raise ItemFailed."""
    file = item.source if isinstance(item.source, SourceFile) else None
    try:
        yield
        return
    except Rejected as rejection:
        findings = rejection.findings
    except OSError as error:
        if file is None or not file.is_at(error.filename) or error.filename2:  # a failed copy names both paths
            raise
        findings = [Finding(f"cannot be read: {error.strerror}")]
    except (PlatformError, LossyTypeChange):
        raise
    except (Exception, PanicException):
        finding = Finding("was being loaded when an internal error stopped the load")
        item.report.errors = [Message.from_finding(finding, item.source.name)]
        raise
    if file and file.place is not None and not file.is_unchanged():
        _defer(item)
    else:
        item.reject(findings)
    raise ItemFailed


def _defer(item: LoadItem) -> None:
    """Leave a watched file that changed while it was read for the next load."""
    item.is_deferred = True
    report = item.report
    report.status = "skipped"
    report.batch = None
    report.rows = RowCounts()
    report.sha256 = None  # these bytes were not validated, so they do not resolve an earlier rejection
    report.errors = []
    report.notes = []
    item.add_note(Finding("changed while it was read, and was left for the next load"))
