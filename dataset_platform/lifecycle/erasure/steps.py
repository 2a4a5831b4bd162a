"""The steps of an erasure that follow its commit. Each can be run again after a crash."""

from dataclasses import replace
from functools import partial

from dataset_platform import log
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.lifecycle.change import TableChange, apply_change
from dataset_platform.lifecycle.erasure.copies import CopyScrubber, OriginalSearches
from dataset_platform.lifecycle.erasure.downstream import DownstreamDataset
from dataset_platform.lifecycle.erasure.matcher import RowMatcher
from dataset_platform.lifecycle.erasure.search import DatasetMatches, matching_old_rows, with_matching_keys
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.request import LoadRequest
from dataset_platform.loading.run import load
from dataset_platform.sources.files.dropzone import REPORT_SUFFIX
from dataset_platform.storage.path import StoragePath
from dataset_platform.storage.scratch import sweep_scratch
from dataset_platform.store.pending_commit import PendingCommit, commit_barrier
from dataset_platform.store.reports.report_store import ReportStore, redact_report_file
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.vacuum import vacuum_to_latest
from dataset_platform.text import counted


def scrub_after_commit(context: LoadContext, matches: DatasetMatches) -> None:
    """Scrubs the dataset's copies. Raises CommitConflict if another writer came between, whose copies it may miss."""
    snapshot = Snapshot(context.dataset.table_folder)
    pending = PendingCommit(snapshot, context.config, context.workspace)
    own_version = context.pending.base.version if context.report.version is None else context.report.version
    searches = matches.searches if snapshot.version == own_version else {}
    _scrub_copies(replace(context, pending=pending), matches.matcher, searches)
    commit_barrier(snapshot)


def delete_old_versions(context: LoadContext, matcher: RowMatcher | None, *, is_rebuilt: bool = False) -> None:
    """Deletes all old versions of the table, and verifies that the matching rows have gone with them."""
    folder = context.dataset.table_folder
    with log.step("delete old versions", dataset=context.dataset.id):
        vacuum_to_latest(folder, only_live_quarantine=is_rebuilt)
    if matcher and next(matching_old_rows(Snapshot(folder), matcher), None) is not None:
        raise PlatformError(f"Another writer has put the rows into a data file of {context.dataset.id}.")


def remove_abandoned_folders(context: LoadContext) -> None:
    """Removes what killed loads on this machine and interrupted drops left. They may hold rows of any dataset."""
    sweep_scratch()
    for folder in context.dataset.project.lake.glob("_dropped-*"):
        folder.remove_folder()


def erase_downstream(root_context: LoadContext, downstream: DownstreamDataset) -> bool:
    """Rebuilds a downstream dataset or removes its matching rows, and scrubs it. Returns whether that succeeded."""
    matcher = downstream.matcher
    if matcher is None and not downstream.can_rebuild:  # nothing can be done, and it is reported as a leftover
        return True
    is_rebuilt = downstream.can_rebuild and _rebuild(downstream.dataset, root_context.request)
    has_rebuild_failed = downstream.can_rebuild and not is_rebuilt
    if has_rebuild_failed and matcher is None:
        return False

    def build(context: LoadContext) -> str:
        removed = 0
        if matcher is None:
            _redact_reports(context)
        else:
            # The table comes last: after a crash, its rows still tell the next run which keys to look for.
            searches: OriginalSearches = {}
            keyed_matcher, _ = with_matching_keys(context, matcher, searches)
            _scrub_copies(context, keyed_matcher, searches)
            if not is_rebuilt:
                removed = context.pending.remove_rows(keyed_matcher.matches, keyed_matcher.needed_columns)
        context.pending.record_erasure()
        versions = f"the versions that were built from rows which {root_context.dataset.id} has lost"
        return f"erase {versions}" if is_rebuilt else f"erase {counted(removed, 'row')} and {versions}"

    after_commit = partial(delete_old_versions, matcher=matcher, is_rebuilt=is_rebuilt)
    change = TableChange("erase", build, is_undoable=False, after_commit=after_commit, audit_action="erase")
    report = apply_change(downstream.dataset, root_context.request, change)
    return report.ok and not has_rebuild_failed


def _rebuild(dataset: DatasetSpec, request: LoadRequest) -> bool:
    """A full refresh that no check can block, and that makes no backup of the rows to erase."""
    load_settings = dataset.config.load.model_copy(update={"backup": False})
    config = dataset.config.model_copy(update={"load": load_settings, "checks": ()})
    report = load(replace(dataset, config=config), replace(request, full=True))
    return report.status != "failure"


def _scrub_copies(context: LoadContext, matcher: RowMatcher, searches: OriginalSearches) -> None:
    """Scrubs all that the dataset keeps beside the versions of its table."""
    with log.step("scrub copies", dataset=context.dataset.id):
        scrubber = CopyScrubber(context, matcher, searches)
        scrubber.scrub_files()
        scrubber.scrub_quarantine()
        scrubber.scrub_backups()
        _redact_reports(context)


def _redact_reports(context: LoadContext) -> None:
    ReportStore(context.dataset.table_folder).redact_values()
    for path in (context.dataset.archive / "rejected").glob(f"*{REPORT_SUFFIX}"):
        redact_report_file(StoragePath.local(path), context.workspace.scratch)
