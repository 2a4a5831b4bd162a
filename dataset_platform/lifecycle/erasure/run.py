"""Erases rows for good, as a privacy request demands. The condition holds personal data, and is recorded nowhere.

1. Record the erasure as open.
2. Search the dataset and those that are built from it, and store what was found as salted hashes.
3. Commit the table without the rows, together with its blocklist.
4. Scrub the copies and purge the old versions, then do the same in each derived dataset, then in the sinks.
5. Delete the record, unless something still holds the person.

From step 3 on, the hashes are enough for `dsp maintain` to finish it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Protocol

import polars as pl

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.lifecycle.change import ChangeContext, ChangePlan, TableChange, apply_change, plan_change
from dataset_platform.lifecycle.erasure import steps
from dataset_platform.lifecycle.erasure.copies import archived_files
from dataset_platform.lifecycle.erasure.criteria import ErasureCriteria, ValueCriteria
from dataset_platform.lifecycle.erasure.downstream import DownstreamDataset, find_downstream
from dataset_platform.lifecycle.erasure.hashes import ErasureHashes
from dataset_platform.lifecycle.erasure.leftovers import LeftoverSearch, has_values, is_exact, outside_notes
from dataset_platform.lifecycle.erasure.matcher import MatchedRows, RowMatcher, has_identifying_key
from dataset_platform.lifecycle.erasure.records import ErasureRecord, Leftover, open_erasures, problems_of
from dataset_platform.lifecycle.erasure.search import (
    DatasetMatches,
    all_columns,
    all_steps,
    reading_context,
    search,
    waiting_files,
)
from dataset_platform.loading.blocklist.hashing import salted_text_hash
from dataset_platform.loading.blocklist.recording import add_to_blocklist
from dataset_platform.loading.request import LoadRequest
from dataset_platform.sources.files.source_file import LocalFile
from dataset_platform.store.reports.report import Message, Report
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import counted

NOBODY = "erase nothing, since it found nobody in the table, its versions and copies, or what is built from it"


class SinkResult(Protocol):
    @property
    def state(self) -> str: ...
    @property
    def deleted(self) -> int: ...
    @property
    def message(self) -> str: ...


class Sinks(Protocol):
    """The erasure in the sinks of one dataset. They belong to a higher layer, which hands them in."""

    def describe(self) -> list[str]: ...
    def prepare(self) -> None: ...
    def finish(self, request: LoadRequest) -> Sequence[SinkResult]: ...


SinksFactory = Callable[[DatasetSpec, RowMatcher | None, bool, bool], Sinks]
"""Takes a dataset, its matcher, whether that finds all of the person's rows, and whether the dataset is rebuilt."""


@dataclass
class _Search:
    """The result of step 2."""

    hashes: ErasureHashes
    findings: DatasetMatches
    descendants: list[DownstreamDataset]
    unreached: list[str]
    found_values: list[pl.DataFrame]
    sinks: dict[str, Sinks] = field(default_factory=dict)


class ErasureRun:
    """One run of an erasure. Without `criteria` it continues the `record` of an earlier run, from its hashes."""

    def __init__(
        self,
        dataset: DatasetSpec,
        request: LoadRequest,
        sinks: SinksFactory,
        criteria: ErasureCriteria | None = None,
        record: ErasureRecord | None = None,
    ) -> None:
        self._dataset, self._request, self._sinks, self._criteria = dataset, request, sinks, criteria
        self._folder = dataset.table_folder
        self._record = record or self._record_for(criteria.identity if criteria else "")
        self._change = TableChange(
            "erase", self._build, is_undoable=False, after_commit=self._finish, audit_action="erase"
        )
        self._search: _Search
        self._is_continued = False
        self._is_only_in_sinks = False
        self.has_found = False
        """After a plan or a run: whether anything matched, or an earlier run had left work."""
        self.may_change_anything = False
        """After a plan. A sink may have rows that the lake no longer has."""

    @property
    def id(self) -> str:
        return self._record.id

    @property
    def rebuilt(self) -> list[str]:
        """After a plan: the derived datasets that it will rebuild."""
        found = self._search.descendants
        return [each.dataset.id for each in found if each.can_rebuild and each.dataset.id in self._record.pending]

    def check(self) -> None:
        """Raises what a plan would for a wrong condition, without a search."""
        snapshot = Snapshot(self._folder)
        if snapshot.version < 0:
            raise PlatformError(
                f"{self._dataset.id} has no table yet. If a file in its dropzone holds the person, delete that file."
            )
        if self._criteria:
            self._criteria.matcher(self._dataset.config, all_columns(snapshot), [])

    def plan(self) -> ChangePlan:
        return plan_change(self._dataset, self._request, self._change)

    def run(self, planned: ChangePlan | None = None) -> Report:
        if self._criteria and not self._stored_record() and Snapshot(self._folder).version >= 0:
            self._record = ErasureRecord(**self._record.model_dump(include={"id", "started_at", "salt", "fingerprint"}))
            self._record.save(self._folder)
        report = apply_change(self._dataset, self._request, self._change, planned)
        if self._is_only_in_sinks and self._criteria:  # that showed only after the commit
            change = TableChange("erase", self._block_afterwards, is_undoable=False, audit_action="erase")
            blocking = apply_change(self._dataset, self._request, change)
            report.notes += blocking.notes[1:]
            report.errors += blocking.errors
            report.status = report.status if blocking.ok else "failure"
        return report

    def _block_afterwards(self, context: ChangeContext) -> str:
        context.report.notes = [Message.plain(self._block(context))]
        return "block the rows that were erased from sinks"

    def _record_for(self, condition: str) -> ErasureRecord:
        """That of an earlier run of the same command, or a new one."""
        for record in open_erasures(self._folder):
            if record.fingerprint == salted_text_hash(record.salt, condition):
                return record
        return _new_record(condition)

    def _stored_record(self) -> ErasureRecord | None:
        return next((each for each in open_erasures(self._folder) if each.id == self._record.id), None)

    def _build(self, context: ChangeContext) -> str:
        stored = self._stored_record()
        if self._criteria is None and not (stored and stored.is_searched):
            raise ConfigError(f"Another run has dealt with erasure {self._record.id} meanwhile.")
        record = self._record = stored or _new_record(self._criteria.identity if self._criteria else "")
        self._is_continued = record.is_searched
        try:
            found = self._search = self._find(context)
        except ConfigError:
            if not context.is_dry_run and not record.is_searched:  # a wrong condition leaves nothing to finish
                record.delete(self._folder)
            raise
        leftovers = self._leftovers(is_done=False)  # it also finds the texts that a later run has to recognise
        self.has_found = found.findings.has_match or bool(record.pending or record.seen_in) or self._is_continued
        notes = self._change_table(context)
        if count := found.findings.dropzone_files:
            notes.append(f"Deleted whole, with all other rows: {counted(count, 'file')} in processed/ or rejected/.")
        notes += filter(None, (_note_on(each) for each in found.descendants if each.dataset.id in record.pending))
        if context.is_dry_run:
            of_sinks = [line for sinks in found.sinks.values() for line in sinks.describe()]
            self.may_change_anything = self.has_found or bool(of_sinks)
            notes += [*of_sinks, *(leftover.message for leftover in leftovers)]
        else:
            self._store(context)
        notes += outside_notes(self._dataset) if found.findings.has_match else []
        context.report.notes = [Message.plain(note) for note in notes]
        if found.findings.had_rows or found.findings.dropzone_files:
            return f"erase {found.findings.describe()}"
        if self._is_continued:
            return f"continue erasure {record.id}"
        return "erase nothing from the table, since only other places match" if self.has_found else NOBODY

    def _find(self, context: ChangeContext) -> _Search:
        record, base, config = self._record, context.draft.base, self._dataset.config
        hashes = ErasureHashes(salt=record.salt)
        if record.is_searched:
            hashes = ErasureHashes.model_validate_json(record.read_hashes(self._folder))
        if self._criteria:
            matcher = self._criteria.matcher(config, all_columns(base), all_steps(context))
            hashes.columns, hashes.needs_one_column = matcher.condition_columns, matcher.needs_one_column
            hashes.next_batch = base.ledger.state.next_batch
        else:
            matcher = hashes.matcher(config, all_columns(base), base.ledger)
        matcher = replace(matcher, batches=tuple(hashes.batches))
        if has_identifying_key(config):
            matcher = hashes.with_known_keys(matcher)
        found_values: list[pl.DataFrame] = []

        def observe(matched: MatchedRows) -> None:
            found_values.append(matched.values.unique())
            hashes.observe(matched)

        self._request.progress(f"Searching {self._dataset.id}")
        findings = search(context, replace(matcher, observer=observe))
        hashes.batches.update(findings.matcher.batches)
        for_derived = hashes.with_known_keys(replace(findings.matcher, keys=findings.keys, observer=hashes.add_values))
        if findings.keys is not None:
            hashes.add_keys(findings.keys)
        found = _Search(hashes, findings, *find_downstream(self._dataset, for_derived), found_values)
        self._follow_renames(found.descendants)
        self._choose_datasets(context, found)
        return found

    def _follow_renames(self, current: list[DownstreamDataset]) -> None:
        record = self._record
        record.follow_rename(record.dataset_id, self._dataset.id)
        record.dataset_id = self._dataset.id
        names = {table_id: name for name, table_id in record.affected.items()}
        for each in current:
            record.follow_rename(names.get(each.table_id, each.dataset.id), each.dataset.id)

    def _choose_datasets(self, context: ChangeContext, found: _Search) -> None:
        """Those that have or had matching rows, those that an earlier run left, and all that are built from them."""
        record, root, text = self._record, self._dataset.id, found.findings.matcher.text_search
        left = {*record.pending, *(name for name in record.affected if name not in record.reached_at)}
        pending = [root] if found.findings.had_rows or root in left else []
        redoes_sinks = self._criteria is not None or not record.is_run_complete
        if pending or redoes_sinks:
            found.sinks[root] = self._sinks(self._dataset, found.findings.matcher, True, False)
        for each in found.descendants:
            name, matcher = each.dataset.id, each.matcher
            is_affected = name in left or any(source.id in pending for source in each.dataset.inputs)
            if matcher and (self._criteria or is_affected):
                self._request.progress(f"Searching {name}")
                in_descendant = search(reading_context(context, each.dataset), matcher)
                matcher, is_affected = in_descendant.matcher, is_affected or in_descendant.had_rows
            if self._criteria and not is_affected and each.can_rebuild and not each.has_condition:
                is_affected = each.has_source_values and has_values(each.dataset.table_folder, text)
            if is_affected:
                pending.append(name)
                record.affected[name] = each.table_id
                found.sinks[name] = self._sinks(each.dataset, matcher, is_exact(each, found.hashes), each.can_rebuild)
            elif (matcher or each.has_source_values) and redoes_sinks:
                found.sinks[name] = self._sinks(each.dataset, matcher, True, False)
        for name in found.unreached:
            if pending or name in left or has_values(self._dataset.project.lake / name, text):
                record.affected.setdefault(name, "")
                record.reached_at.pop(name, None)
        known = {*found.unreached, *(each.dataset.id for each in found.descendants)}
        record.affected = {name: table for name, table in record.affected.items() if name in known}
        record.pending = pending

    def _change_table(self, context: ChangeContext) -> list[str]:
        draft, matcher = context.draft, self._search.findings.matcher
        notes = [self._block(context)] if self._criteria and self.has_found else []
        if self._dataset.id in self._record.pending:
            draft.remove_rows(matcher.matches, matcher.needed_columns)
            draft.ledger_state = draft.ledger_state.after_erasure()
            notes.insert(0, "All old versions of the table go too, so no earlier change can be undone.")
        return notes

    def _block(self, context: ChangeContext) -> str:
        config, found = self._dataset.config, self._search
        keys = found.findings.keys if has_identifying_key(config) else None
        where = self._criteria.blocked(found.findings.matcher, found.found_values) if self._criteria else None
        columns, ignores_case = found.findings.matcher.columns, isinstance(self._criteria, ValueCriteria)
        return add_to_blocklist(context.draft, config, context.report, columns, where, keys, ignores_case=ignores_case)

    def _store(self, context: ChangeContext) -> None:
        record, found = self._record, self._search
        if self._criteria:
            found.hashes.add_texts(found.findings.matcher.text_search)
            files = map(LocalFile, [*waiting_files(self._dataset), *archived_files(self._dataset)])
            found.hashes.files.update(
                found.hashes.of_texts(text for file in files for text in (file.name, file.sha256))
            )
        for sinks in found.sinks.values():
            sinks.prepare()
        record.save_hashes(self._folder, found.hashes.model_dump_json())
        is_first_commit = not record.is_searched or record.awaited_report is not None
        if self._criteria and is_first_commit and context.draft.has_changes:
            record.awaited_report = context.report.id
        record.is_searched, record.is_run_complete = True, False
        record.save(self._folder)

    def _finish(self, context: ChangeContext) -> None:
        record, found, report = self._record, self._search, context.report
        record.awaited_report = None
        record.save(self._folder)
        results = self._finish_in_dataset(context)
        for descendant in found.descendants:
            results += self._finish_in_descendant(context, descendant)
        record.leftovers = self._leftovers(is_done=True)
        record.is_run_complete = True
        problems = problems_of(record, self._folder)
        if problems:
            record.save(self._folder)
        else:
            record.delete(self._folder)
        if record.pending:
            problems.insert(0, f"It failed in {', '.join(record.pending)}. dsp history {record.pending[0]} tells why.")
        problems += [result.message for result in results if result.state == "open"]
        if not self.has_found and any(result.deleted for result in results):
            self.has_found = True
            self._is_only_in_sinks = True
            report.notes[0] = Message.plain("Done: erase nothing from the table, since only its sinks match.")
        report.notes += [Message.plain(result.message) for result in results if result.state != "open"]
        report.errors = [Message.plain(problem) for problem in problems]
        report.status = "failure" if problems else "success" if self.has_found else "warning"

    def _finish_in_dataset(self, context: ChangeContext) -> list[SinkResult]:
        findings, name = self._search.findings, self._dataset.id
        if name in self._record.pending or findings.dropzone_files or findings.reports:
            self._request.progress(f"Erasing the copies of {name}")
            steps.scrub_after_commit(context, findings.matcher)
        if name in self._record.pending:
            steps.purge(context, findings.matcher)
        steps.remove_abandoned_folders(context)
        return self._close(name)

    def _finish_in_descendant(self, context: ChangeContext, descendant: DownstreamDataset) -> list[SinkResult]:
        """One that fails stays pending, and holds back no other."""
        name = descendant.dataset.id
        if name in self._record.pending:
            self._request.progress(f"Erasing in {name}")
            if not steps.erase_in_descendant(context, descendant):
                return []
            self._record.reached_at[name] = datetime.now(UTC)
        return self._close(name)

    def _close(self, dataset_id: str) -> list[SinkResult]:
        """Finishes the dataset's sinks, and takes it off the list."""
        sinks = self._search.sinks.get(dataset_id)
        results = list(sinks.finish(self._request)) if sinks else []
        if dataset_id in self._record.pending:
            self._record.pending.remove(dataset_id)
            self._record.save(self._folder)
        return results

    def _leftovers(self, *, is_done: bool) -> list[Leftover]:
        found = self._search
        text = found.findings.matcher.text_search
        return LeftoverSearch(self._dataset, self._record, found.hashes, text, is_done).all(
            found.findings, found.descendants, found.unreached
        )


def _new_record(condition: str) -> ErasureRecord:
    record = ErasureRecord()
    record.fingerprint = salted_text_hash(record.salt, condition)
    return record


def _note_on(descendant: DownstreamDataset) -> str | None:
    if descendant.can_rebuild:
        return f"{descendant.dataset.id} is rebuilt, and loses its old versions."
    if descendant.matcher:
        return f"{descendant.dataset.id} loses the rows that came from those, and its old versions."
    return None


def can_be_continued(dataset: DatasetSpec, record: ErasureRecord) -> bool:
    """Not if it was cut short before its first commit: the blocklist needs the condition, which only the user has."""
    can_continue = record.is_searched and record.has_hashes(dataset.table_folder)
    if record.awaited_report:
        reports = ReportStore(dataset.table_folder).reports()
        report = next((each for each in reports if each.id == record.awaited_report), None)
        if report and report.status == "running":
            return False
        can_continue &= report is not None and report.version is not None
    if record.is_searched and not can_continue and record in open_erasures(dataset.table_folder):
        record.is_searched, record.awaited_report = False, None
        record.save(dataset.table_folder)
    return can_continue
