"""Erases rows for good, as a privacy request demands. The condition holds personal data, and is recorded nowhere."""

from dataclasses import replace

import polars as pl

from dataset_platform.config.dataset import KEYED_MODES
from dataset_platform.config.preparation import Steps
from dataset_platform.config.project import Declaration
from dataset_platform.errors import PlatformError, counted
from dataset_platform.lifecycle.change import Change, Context, carry_out, listed
from dataset_platform.lifecycle.descendants import Descendant, descendants
from dataset_platform.lifecycle.matching import Matcher, matcher_of
from dataset_platform.lifecycle.scrubbing import Scrubbing
from dataset_platform.lifecycle.sink_notes import sink_notes
from dataset_platform.loading.prepared_keys import steps_in
from dataset_platform.loading.run import load
from dataset_platform.schema.columns import BATCH, Columns
from dataset_platform.sources.listing import list_files
from dataset_platform.store import rejects
from dataset_platform.store.backups import backups
from dataset_platform.store.history import History, strip_values
from dataset_platform.store.report import Message
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.vacuum import forget_history

_NO_WAY_IN = "whose YAML is wrong, is gone or lacks a grant. Mend that, or use dsp drop"


def erase(where: str, *, reaches_on: bool = True) -> Change:
    """`reaches_on` takes it to the datasets that are built from this one."""
    followers: list[Descendant] = []
    failed: list[str] = []
    unreached: list[str] = []

    def build(context: Context) -> str:
        draft, matcher = context.draft, _matcher(context, where)
        if reaches_on:
            needs_keys = matcher.keys is None and context.dataset.project.readers_of(context.dataset.id)
            keyed = _matcher(context, where, by_key=True) if needs_keys else matcher
            followers[:], unreached[:] = descendants(context.dataset, keyed)
        # The table comes last: if this is cut short, its rows still tell the next run which keys to look for.
        scrubbing = Scrubbing(context, matcher)
        files, faults, copies = scrubbing.files(), scrubbing.quarantine(), scrubbing.backups()
        if not context.is_plan:
            _strip_reports(context)
            failed[:] = _followed(context, [replace(each, can_rebuild=False) for each in followers])
        removed = draft.remove_rows(matcher.matches, matcher.names)
        draft.ledger = draft.ledger.after_erasure()
        notes = ["All old versions of the table go too, so no earlier change can be undone."]
        notes += [*(each.note() for each in followers), *(f"Not reached: {name}, {_NO_WAY_IN}." for name in unreached)]
        notes += sink_notes([context.dataset, *(each.dataset for each in followers)])
        context.report.notes = list(map(Message.plain, [*notes, *_out_of_reach(context, scrubbing.unreadable)]))
        places = f"{faults:,} from quarantine, {copies:,} from backups, and those in {counted(files, 'kept file')}"
        return f"erase {counted(removed, 'row')} from the table, {places}"

    def afterwards(context: Context) -> None:
        forget_history(context.draft.base.folder)
        if ids := sorted({*failed, *_followed(context, followers)}):  # one may have run once more meanwhile
            raise PlatformError(f"it did not reach {', '.join(ids)}, and dsp history tells why")
        if unreached:
            raise PlatformError(f"it did not reach {', '.join(unreached)}, {_NO_WAY_IN}")

    return Change("erase", build, is_undoable=False, afterwards=afterwards, act="erase")


def _followed(context: Context, followers: list[Descendant]) -> list[str]:
    """The ids of those in which it failed. They hold back no other."""

    def follow(each: Descendant) -> bool:
        if each.can_rebuild:
            return _rebuild(context, each.dataset)
        return not each.where or carry_out(each.dataset, context.request, erase(each.where, reaches_on=False)).ok

    return [each.dataset.id for each in followers if not follow(each)]


def _rebuild(context: Context, dataset: Declaration) -> bool:
    """No check may stand in its way, and no backup is made of what is to go."""

    def forget(own: Context) -> str:
        _strip_reports(own)
        rejects.keep_only(own.draft.base.folder, set(own.draft.ledger.batches()))
        own.draft.ledger = own.draft.ledger.after_erasure()
        return f"erase the versions that were built from rows which {context.dataset.id} has lost"

    plain = {"load": dataset.config.load.model_copy(update={"backup": False}), "checks": ()}
    report = load(replace(dataset, config=dataset.config.model_copy(update=plain)), replace(context.request, full=True))
    forgetting = Change("erase", forget, False, lambda own: forget_history(own.draft.base.folder), act="erase")
    return carry_out(dataset, context.request, forgetting).ok and report.status != "failure"


def _strip_reports(context: Context) -> None:
    History(context.draft.base.folder).strip_values()
    for path in (context.dataset.dropzone / "rejected").glob("*.report.json"):
        strip_values(path, context.workspace.scratch)


def _matcher(context: Context, where: str, by_key: bool = False) -> Matcher:
    """`by_key` also finds the values of a unique column, which tell the rows apart in a derived dataset."""
    config, draft = context.dataset.config, context.draft
    matcher = replace(matcher_of(where, config, _all_columns(context)), preparations=_all_steps(context))
    needed = [name for name in draft.scan().collect_schema() if name in (*matcher.names, BATCH)]
    rows = draft.scan(*draft.parts()).select(needed).collect()
    is_match = matcher.matches(rows)
    matcher = replace(matcher, batches=tuple(rows[BATCH].filter(is_match).unique()))
    if config.mode not in KEYED_MODES and not (by_key and config.key):
        return matcher
    # A key that matches only in a copy goes as a whole, unless the table has a row of it that no longer matches.
    keys = matcher.keys_of(rows)
    in_copies = pl.concat([keys.clear(), *Scrubbing(context, matcher).keys_in_copies()])
    return replace(
        matcher, keys=pl.concat([keys.filter(is_match), in_copies.join(keys, config.key, how="anti")]).drop_nulls()
    )


def _all_columns(context: Context) -> Columns:
    """An undo may have taken a column from the table, and left it in kept files and backups."""
    base = context.draft.base
    columns = base.ledger.columns_ever()
    for backup in backups(base.folder):
        columns |= Snapshot(backup.folder).columns
    return columns | context.draft.columns


def _all_steps(context: Context) -> list[dict[str, Steps]]:
    ledger = context.draft.base.ledger
    texts = {*ledger.entries().select("settings").unique().collect().to_series()}
    texts |= {context.dataset.config.reading_settings, *([ledger.state.replay.settings] if ledger.state.replay else [])}
    return [steps for steps in map(steps_in, texts) if steps]


def _out_of_reach(context: Context, unreadable: list[str]) -> list[str]:
    dataset = context.dataset
    listing, connection = list_files(dataset), dataset.config.source.connection
    places = {
        "the systems that sent the data, and files that were named in dsp load": True,
        f"what connection {connection} has, which a later load may bring again": connection,
        f"the backups of its masking in place; see dsp backup list {connection}": connection
        and any((dataset.project.lake / "_overwrites" / connection).glob("backup-*/*.rows")),
        f"its inputs, {', '.join(each.id for each in dataset.inputs)}, from which it is built again": dataset.inputs,
        "previews and messages in Dagster's event log": dataset.config.sensitivity == "internal",
        "files that wait in the dropzone": listing.files or listing.unfinished or listing.unmatched,
        f"files that cannot be read: {listed(unreadable)}": unreadable,
        "the names of files and columns, and parts of kept files that were never read, such as other sheets": True,
        "copies that other tools made of the table": True,
    }
    return [f"Not reached: {place}." for place, applies in places.items() if applies]
