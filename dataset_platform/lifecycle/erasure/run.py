"""One run of an erasure, in these steps:

1. Save a record that marks the erasure as open.
2. Search the dataset and its downstream datasets (`discovery.py`), and store the matches as salted hashes.
3. Commit the table without the rows, together with its blocklist.
4. Scrub the copies, delete the old versions and delete from the sinks. Then do the same in each downstream dataset.
5. Delete the record, unless something may still hold the person (`leftovers.py`).

After step 3, the hashes are enough for `dsp maintain` to finish the erasure without its condition.
"""

from datetime import UTC, datetime

from dataset_platform import log
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.lifecycle.change import (
    ChangePlan,
    TableChange,
    apply_change,
    plan_change,
    replace_summary,
)
from dataset_platform.lifecycle.erasure import steps
from dataset_platform.lifecycle.erasure.copies import archived_files, waiting_files
from dataset_platform.lifecycle.erasure.criteria import ErasureCriteria, ValueCriteria
from dataset_platform.lifecycle.erasure.discovery import Discovery, discover
from dataset_platform.lifecycle.erasure.downstream import DownstreamDataset
from dataset_platform.lifecycle.erasure.leftovers import describe_out_of_reach, find_leftovers
from dataset_platform.lifecycle.erasure.matcher import has_identifying_key
from dataset_platform.lifecycle.erasure.records import ErasureRecord, open_erasures
from dataset_platform.lifecycle.erasure.search import all_columns
from dataset_platform.lifecycle.erasure.sink_deletes import SinkErasureResult
from dataset_platform.loading.blocklist.hashing import salted_text_hash
from dataset_platform.loading.blocklist.recording import add_to_blocklist
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.request import LoadRequest
from dataset_platform.sources.files.source_file import LocalFile
from dataset_platform.sources.pulls.checkpoint import delete_checkpoints
from dataset_platform.store.erasure_log import log_erasure
from dataset_platform.store.reports.report import Message, Report
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.staged_uploads import delete_uploads
from dataset_platform.text import counted

_NOBODY_FOUND = "erase nothing, since it found nobody in the table, its versions and copies, or what is built from it"


class ErasureRun:
    """Erases the rows that match `criteria`. Without criteria, it resumes the open erasure `record` from its hashes."""

    def __init__(
        self,
        dataset: DatasetSpec,
        request: LoadRequest,
        criteria: ErasureCriteria | None = None,
        *,
        record: ErasureRecord | None = None,
    ) -> None:
        self._dataset = dataset
        self._request = request
        self._criteria = criteria
        self._folder = dataset.table_folder
        self._record = record or self._record_of_same_command() or self._new_record()
        self._change = TableChange(
            "erase", self._build, is_undoable=False, after_commit=self._after_commit, audit_action="erase"
        )
        self._discovery: Discovery
        self._is_only_in_sinks = False
        self._logged_keys: list[str] = []
        self.has_found = False
        """After `plan` or `run`: whether anything matched, or an earlier run had left work."""
        self.may_change_anything = False
        """After `plan`. Even without a match in the lake, a sink may have matching rows."""

    @property
    def id(self) -> str:
        return self._record.id

    @property
    def rebuilt_ids(self) -> list[str]:
        """After `plan`: the downstream datasets that the erasure will rebuild."""
        return [downstream.dataset.id for downstream in self._pending_downstream() if downstream.can_rebuild]

    def check(self) -> None:
        """Validates the criteria against the table, without a search."""
        snapshot = Snapshot(self._folder)
        if snapshot.version < 0 and self._dataset.project.environment.is_development:
            raise PlatformError(f"{self._dataset.id} has no table of its own here. Erase the person in production.")
        if snapshot.version < 0:
            raise PlatformError(
                f"{self._dataset.id} has no table yet. If a file in its dropzone holds the person, delete that file."
            )
        if self._criteria:
            self._criteria.matcher(self._dataset.config, all_columns(snapshot), [])

    def plan(self) -> ChangePlan:
        return plan_change(self._dataset, self._request, self._change)

    def run(self, plan: ChangePlan | None = None) -> Report:
        if self._criteria and not self._stored_record() and Snapshot(self._folder).version >= 0:
            # A plan has filled the record with its search results, which must not be stored.
            self._record = ErasureRecord(**self._record.model_dump(include={"id", "started_at", "salt", "fingerprint"}))
            self._record.save(self._folder)
        try:
            report = apply_change(self._dataset, self._request, self._change, plan)
        finally:
            if self._logged_keys:
                log_erasure(self._dataset.project.lake, self._logged_keys)
        delete_checkpoints(self._dataset.project.lake)  # after the wait for a running pull, which may leave one
        delete_uploads(self._dataset.project.lake)
        if self._is_only_in_sinks and self._criteria:
            self._block_in_second_commit(report, self._criteria)
        return report

    def _new_record(self) -> ErasureRecord:
        record = ErasureRecord()
        record.fingerprint = self._fingerprint(record)
        return record

    def _record_of_same_command(self) -> ErasureRecord | None:
        records = open_erasures(self._folder)
        return next((record for record in records if record.fingerprint == self._fingerprint(record)), None)

    def _fingerprint(self, record: ErasureRecord) -> str:
        return salted_text_hash(record.salt, self._criteria.identity if self._criteria else "")

    def _stored_record(self) -> ErasureRecord | None:
        return next((record for record in open_erasures(self._folder) if record.id == self._record.id), None)

    def _pending_downstream(self) -> list[DownstreamDataset]:
        return [
            downstream for downstream in self._discovery.downstream if downstream.dataset.id in self._record.pending
        ]

    def _build(self, context: LoadContext) -> str:
        """Steps 2 and 3, up to the commit."""
        stored = self._stored_record()
        is_resumed = stored is not None and stored.is_searched
        if self._criteria is None and not is_resumed:
            raise ConfigError(f"Another run has dealt with erasure {self._record.id} meanwhile.")
        self._record = stored or self._new_record()
        record = self._record
        try:
            self._discovery = discover(context, record, self._criteria)
        except ConfigError:
            if not context.is_dry_run and not is_resumed:  # an invalid condition leaves nothing to finish
                record.delete(self._folder)
            raise
        matches = self._discovery.matches
        # Also needed outside a dry run: this search collects the texts that a later run has to recognize.
        leftovers = find_leftovers(self._discovery, is_erased=False)
        self.has_found = matches.has_match or is_resumed or bool(record.pending or record.seen_in)

        notes = [*self._change_table(context), *self._notes_on_other_places()]
        if context.is_dry_run:
            sink_notes = [note for sinks in self._discovery.sinks.values() for note in sinks.describe()]
            self.may_change_anything = self.has_found or bool(sink_notes)
            notes += sink_notes
            notes += [leftover.message for leftover in leftovers]
        else:
            self._tell_development_lakes()
            self._save_progress(context)
        if matches.has_match:
            notes.append(describe_out_of_reach(self._dataset))
        context.report.notes = [Message.plain(note) for note in notes]

        if matches.had_rows or matches.archived_files:
            return f"erase {matches.describe()}"
        if is_resumed:
            return f"continue erasure {record.id}"
        return "erase nothing from the table, since only other places match" if self.has_found else _NOBODY_FOUND

    def _tell_development_lakes(self) -> None:
        """A project with environments does so even without a match, since they may have loaded other rows."""
        may_concern_them = self.has_found or self._dataset.project.platform.environments
        if (self._criteria and may_concern_them) or self._record.pending:
            datasets = [self._dataset, *(downstream.dataset for downstream in self._pending_downstream())]
            table_ids = [Snapshot(dataset.table_folder).table_id for dataset in datasets]
            self._logged_keys = [*(dataset.id for dataset in datasets), *table_ids]
            log_erasure(self._dataset.project.lake, self._logged_keys)

    def _change_table(self, context: LoadContext) -> list[str]:
        """Adds the person to the blocklist and removes their rows. Returns notes for the report."""
        notes = []
        if self._criteria and self.has_found:
            notes.append(self._block(context, self._criteria))
        if self._dataset.id in self._record.pending:
            matcher = self._discovery.matches.matcher
            context.pending.remove_rows(matcher.matches, matcher.needed_columns)
            context.pending.record_erasure()
            notes.insert(0, "All old versions of the table go too, so no earlier change can be undone.")
        return notes

    def _block(self, context: LoadContext, criteria: ErasureCriteria) -> str:
        """Adds the person to the blocklist. Returns a note that says what is blocked."""
        config = self._dataset.config
        matches = self._discovery.matches
        return add_to_blocklist(
            context.pending,
            config,
            context.report,
            matches.matcher.columns,
            criteria.blocklist_condition(matches.matcher, self._discovery.matched_values),
            matches.keys if has_identifying_key(config) else None,
            ignores_case=isinstance(criteria, ValueCriteria),
        )

    def _notes_on_other_places(self) -> list[str]:
        notes = []
        if count := self._discovery.matches.archived_files:
            notes.append(f"Deleted whole, with all other rows: {counted(count, 'file')} in processed/ or rejected/.")
        for downstream in self._pending_downstream():
            if downstream.can_rebuild:
                notes.append(f"{downstream.dataset.id} is rebuilt, and loses its old versions.")
            elif downstream.matcher:
                notes.append(f"{downstream.dataset.id} loses the rows that came from those, and its old versions.")
        return notes

    def _save_progress(self, context: LoadContext) -> None:
        """Stores, before the commit, all that a later run needs to finish the erasure."""
        record = self._record
        hashes = self._discovery.hashes
        if self._criteria:
            hashes.add_texts(self._discovery.text_search)
            files = map(LocalFile, [*waiting_files(self._dataset), *archived_files(self._dataset)])
            hashes.add_files(text for file in files for text in (file.name, file.sha256))
        for sinks in self._discovery.sinks.values():
            sinks.prepare()
        record.save_hashes(self._folder, hashes.model_dump_json())
        is_first_commit = not record.is_searched or record.awaited_report is not None
        if self._criteria and is_first_commit and context.pending.has_changes:
            record.awaited_report = context.report.id
        record.is_searched = True
        record.is_run_complete = False
        record.save(self._folder)

    def _after_commit(self, context: LoadContext) -> None:
        """Steps 4 and 5."""
        record = self._record
        record.awaited_report = None
        record.save(self._folder)
        sink_results = self._finish_own_dataset(context)
        for downstream in self._discovery.downstream:
            sink_results += self._finish_downstream(context, downstream)
        record.leftovers = find_leftovers(self._discovery, is_erased=True)
        record.is_run_complete = True
        problems = record.problems(self._folder)
        if problems:
            record.save(self._folder)
        else:
            record.delete(self._folder)
        self._complete_report(context.report, problems, sink_results)

    def _finish_own_dataset(self, context: LoadContext) -> list[SinkErasureResult]:
        matches = self._discovery.matches
        dataset_id = self._dataset.id
        is_pending = dataset_id in self._record.pending
        if is_pending or matches.archived_files or matches.reports:
            self._request.progress(f"Erasing the copies of {dataset_id}")
            steps.scrub_after_commit(context, matches)
        if is_pending:
            steps.delete_old_versions(context, matches.matcher)
        steps.remove_abandoned_folders(context)
        return self._finish_sinks_and_mark_done(dataset_id)

    def _finish_downstream(self, context: LoadContext, downstream: DownstreamDataset) -> list[SinkErasureResult]:
        """A dataset in which the erasure fails stays pending, and holds back no other."""
        dataset_id = downstream.dataset.id
        if dataset_id in self._record.pending:
            self._request.progress(f"Erasing in {dataset_id}")
            with log.step("erase downstream", dataset=dataset_id, rebuild=downstream.can_rebuild):
                has_succeeded = steps.erase_downstream(context, downstream)
            if not has_succeeded:
                return []
            self._record.reached_at[dataset_id] = datetime.now(UTC)
        return self._finish_sinks_and_mark_done(dataset_id)

    def _finish_sinks_and_mark_done(self, dataset_id: str) -> list[SinkErasureResult]:
        sinks = self._discovery.sinks.get(dataset_id)
        results = sinks.finish(self._request) if sinks else []
        if dataset_id in self._record.pending:
            self._record.pending.remove(dataset_id)
            self._record.save(self._folder)
        return results

    def _complete_report(self, report: Report, problems: list[str], sink_results: list[SinkErasureResult]) -> None:
        errors = []
        if failed_ids := self._record.pending:
            errors.append(f"It failed in {', '.join(failed_ids)}. The history of {failed_ids[0]} tells why.")
        errors += problems
        errors += [result.message for result in sink_results if result.is_open]
        if not self.has_found and any(result.deleted for result in sink_results):
            self.has_found = True
            self._is_only_in_sinks = True
            replace_summary(report, "erase nothing from the table, since only its sinks match")
        report.notes += [Message.plain(result.message) for result in sink_results if not result.is_open]
        report.errors = [Message.plain(error) for error in errors]
        if errors:
            report.status = "failure"
        else:
            report.status = "success" if self.has_found else "warning"

    def _block_in_second_commit(self, report: Report, criteria: ErasureCriteria) -> None:
        """For a person who was only in sinks. That shows after the first commit, which therefore blocked nobody."""
        note = ""

        def build(context: LoadContext) -> str:
            nonlocal note
            note = self._block(context, criteria)
            context.add_note(note)
            return "block the rows that were erased from sinks"

        change = TableChange("erase", build, is_undoable=False, audit_action="erase")
        second_report = apply_change(self._dataset, self._request, change)
        if second_report.ok:
            report.notes.append(Message.plain(note))
        else:
            report.status = "failure"
            report.errors += second_report.errors
