"""The steps of an erasure that change something. Each can be run again after a crash."""

from dataclasses import replace
from functools import partial

from dataset_platform.errors import PlatformError
from dataset_platform.lifecycle.change import ChangeContext, TableChange, apply_change
from dataset_platform.lifecycle.erasure.copies import CopyScrubber
from dataset_platform.lifecycle.erasure.downstream import DownstreamDataset
from dataset_platform.lifecycle.erasure.matcher import RowMatcher
from dataset_platform.lifecycle.erasure.search import matching_old_rows, with_keys
from dataset_platform.loading.run import load
from dataset_platform.sources.files.dropzone import REPORT_SUFFIX
from dataset_platform.storage.path import StoragePath
from dataset_platform.storage.scratch import sweep_scratch
from dataset_platform.store.pending_commit import PendingCommit, commit_barrier
from dataset_platform.store.reports.report_store import ReportStore, redact_report_file
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.vacuum import vacuum_to_latest
from dataset_platform.text import counted


def scrub_copies(context: ChangeContext, matcher: RowMatcher) -> None:
    """Everything that the dataset keeps beside the versions of its table."""
    scrubbing = CopyScrubber(context, matcher)
    scrubbing.files()
    scrubbing.quarantine()
    scrubbing.backups()
    strip_reports(context)


def scrub_after_commit(context: ChangeContext, matcher: RowMatcher) -> None:
    """Raises CommitConflict if another writer came in between, since its backup or original may have been missed."""
    snapshot = Snapshot(context.dataset.table_folder)
    scrub_copies(replace(context, draft=PendingCommit(snapshot, context.dataset.config, context.workspace)), matcher)
    commit_barrier(snapshot)


def strip_reports(context: ChangeContext) -> None:
    ReportStore(context.draft.base.folder).redact_values()
    for path in (context.dataset.dropzone / "rejected").glob(f"*{REPORT_SUFFIX}"):
        redact_report_file(StoragePath.local(path), context.workspace.scratch)


def purge(context: ChangeContext, matcher: RowMatcher | None, *, is_rebuilt: bool = False) -> None:
    """Delete the old versions of the table, and make sure that the rows have gone with them."""
    folder = context.dataset.table_folder
    vacuum_to_latest(folder, only_live_quarantine=is_rebuilt)
    if matcher and any(True for _ in matching_old_rows(Snapshot(folder), matcher)):
        raise PlatformError(f"another writer has put the rows into a data file of {context.dataset.id}")


def remove_abandoned_folders(context: ChangeContext) -> None:
    """Those of killed loads on this machine, and of a dsp drop that was cut short. They hold rows of any dataset."""
    sweep_scratch()
    for folder in context.dataset.project.lake.glob("_dropped-*"):
        folder.remove_folder()


def erase_in_descendant(context: ChangeContext, descendant: DownstreamDataset) -> bool:
    """Whether it worked. `context` is that of the dataset where the erasure started."""
    dataset, matcher = descendant.dataset, descendant.matcher
    if matcher is None and not descendant.can_rebuild:
        return True
    is_rebuilt = descendant.can_rebuild and _rebuild(context, descendant)
    if descendant.can_rebuild and not is_rebuilt and matcher is None:
        return False

    def build(own: ChangeContext) -> str:
        removed = 0
        if matcher is None:
            strip_reports(own)
        else:
            # Its table comes last: if this is cut short, its rows still tell the next run which keys to look for.
            keyed, _ = with_keys(own, matcher)
            scrub_copies(own, keyed)
            removed = 0 if is_rebuilt else own.draft.remove_rows(keyed.matches, keyed.needed_columns)
        own.draft.ledger_state = own.draft.ledger_state.after_erasure()
        rows = "" if is_rebuilt else f"{counted(removed, 'row')} and "
        return f"erase {rows}the versions that were built from rows which {context.dataset.id} has lost"

    afterwards = partial(purge, matcher=matcher, is_rebuilt=is_rebuilt)
    change = TableChange("erase", build, is_undoable=False, after_commit=afterwards, audit_action="erase")
    return apply_change(dataset, context.request, change).ok and is_rebuilt == descendant.can_rebuild


def _rebuild(context: ChangeContext, descendant: DownstreamDataset) -> bool:
    """No check may stand in its way, and no backup is made of what is to go."""
    config = descendant.dataset.config
    plain = config.model_copy(update={"load": config.load.model_copy(update={"backup": False}), "checks": ()})
    report = load(replace(descendant.dataset, config=plain), replace(context.request, full=True))
    return report.status != "failure"
