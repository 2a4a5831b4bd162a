"""One attempt of a load, on a draft of the table as it stood: what files and pulls have in common."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from polars.exceptions import PanicException

from dataset_platform.errors import Finding, PlatformError, Rejected
from dataset_platform.loading.deliveries.loaded_files import LoadItem
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.modes.scd2 import check_mode_matches_table
from dataset_platform.loading.retention import apply_retention
from dataset_platform.loading.schema_evolution import LossyTypeChange, evolve_schema, migrate_types
from dataset_platform.loading.settings_fingerprint import SettingsFingerprint
from dataset_platform.loading.shrink_guard import ShrinkRefused
from dataset_platform.sources.files.source_file import SourceFile
from dataset_platform.store.ledger.ledger import LedgerEntry
from dataset_platform.store.reports.report import Message, RowCounts

FORCE = "To load it all the same, use --force."
ALLOW_EMPTY = "To let an empty delivery remove rows, set load.allow_empty: true."


class Stopped(Exception):
    """A file did not load, and its report says why."""


class Attempt:
    def __init__(self, intake: FileLoader) -> None:
        self._intake, self._config, self._request = intake, intake.dataset.config, intake.request
        self._draft, self._report = intake.draft, intake.report
        check_mode_matches_table(intake.dataset, intake.draft)
        self._settings = SettingsFingerprint(self._config, self._request.mapped)
        self._reading_settings = self._config.read_settings_json
        self.expired = 0
        self.items: list[LoadItem] = []
        self.moving: set[SourceFile] = set()
        """Watched files that wait for the next load, such as those that changed while they were read."""

    def _finish(self) -> None:
        if self._draft.base.version >= 0 and not self._report.rejected_files:
            migrate_types(self._draft, self._config)
            evolve_schema(self._draft, {}, self._config)
        if any(entry.batch for entry in self._draft.entries):
            self.expired = apply_retention(self._draft, self._config)
            if self._config.checks and not self._intake.is_sample:
                self._check_table()

    def _check_table(self) -> None:
        """No one file is to blame if the table fails. All that came are rejected, so that none is tried for ever."""
        from dataset_platform.checks.table import evaluate_before_commit

        self._request.progress("Checking")
        if not (
            stopping := evaluate_before_commit(self._intake.dataset, self._draft, self._report, self._intake.workspace)
        ):
            return
        self._draft.discard_changes()
        self.expired, self._report.errors = 0, [result.message for result in stopping]
        finding = Finding(f"was rejected: with its load, the table would fail check {stopping[0].name}")
        for item in self.items:
            report = item.report
            if report.status == "loaded":
                report.status, report.batch, report.notes = "rejected", None, []
                report.rows = RowCounts(read=report.rows.read, rejected=report.rows.read)
                report.errors = [Message.from_finding(finding, item.file.name)]
            elif report.status == "skipped" and self._config.files_source.select == "all":
                report.status = "not_loaded"
            elif report.status == "skipped":  # perhaps in favour of a file that has not loaded after all
                self.moving.add(item.file)

    def _new_batch(self) -> int:
        number = self._draft.ledger_state.next_batch
        self._draft.ledger_state = self._draft.ledger_state.with_batch(number)
        return number

    @contextmanager
    def _blame(self, item: LoadItem) -> Iterator[None]:
        """Put what is wrong with a file into its report, and raise Stopped."""
        file, report = item.file, item.report
        try:
            yield
        except ShrinkRefused as refusal:
            marks = {"kind": "shrink", "reason": refusal.findings[0].reason}
            errors = [Message.from_finding(refusal.findings[0], file.name).model_copy(update=marks)]
        except Rejected as rejection:
            errors = [Message.from_finding(finding, file.name) for finding in rejection.findings]
        except OSError as error:
            if not file.is_at(error.filename) or error.filename2:  # a failed copy names both
                raise
            errors = [Message.from_finding(Finding(f"cannot be read: {error.strerror}"), file.name)]
        except (PlatformError, LossyTypeChange):
            raise
        except (Exception, PanicException):
            report.errors = [
                Message.from_finding(Finding("was being loaded when an internal error stopped the load"), file.name)
            ]
            raise
        else:
            return
        report.batch, report.notes, report.errors = None, [], []
        if file.place is not None and not file.is_unchanged():
            self.moving.add(file)
            report.status, report.rows = "skipped", RowCounts()
            report.sha256 = None  # its bytes were not judged, so it does not resolve an earlier rejection
            note(item, "changed while it was read, and was left for the next load")
        else:
            report.status, report.rows = "rejected", RowCounts(read=report.rows.read, rejected=report.rows.read)
            report.errors = errors
        raise Stopped

    def _options(self, item: LoadItem) -> str:
        """As JSON, what a replay of the file must know."""
        names, proven = item.report.columns, self._draft.ledger_state.proven
        columns = (self._draft.columns[name] for name in names)
        options: dict[str, object] = {
            "mode": self._request.mode,
            "map": dict(self._request.mapped),
            "columns": {c.name: str(c.type) if c.type and not c.type.is_nested else None for c in columns},
            "proven": {name: ways for name, ways in proven.items() if name.partition(".")[0] in names},
        } | ({"pull": True} if item.file.is_pull else {})
        if item.file.origin and self._config.mode == "replace":
            options["origin"] = item.file.origin
        return json.dumps(options | ({"whole": True} if item.is_whole else {}))

    def _record(self, item: LoadItem, displaced: Sequence[int] = (), options: str | None = None) -> None:
        file, report = item.file, item.report
        entry = LedgerEntry(
            name=file.name,
            sha256=file.sha256,
            size=file.size,
            file_date=item.date,
            place=file.place,
            stamp=file.stamp,
            batch=report.batch,
            rows=report.rows.inserted + report.rows.updated,
            mode=self._config.mode,
            config=self._settings.digest,
            load_id=self._report.id,
            loaded_at=self._report.started_at,
            version=self._draft.base.version + 1,
            displaced=list(displaced),
            options=options or self._options(item),
            settings=self._reading_settings,
        )
        self._draft.entries.append(entry)


def note(item: LoadItem, reason: str, fix: str | None = None) -> None:
    item.report.notes.append(Message.from_finding(Finding(reason, fix=fix), item.file.name))
