"""Erases rows for good, as a privacy request demands. The condition holds personal data, and is recorded nowhere."""

import json
from dataclasses import replace

import polars as pl

from dataset_platform.config.dataset import KEYED_MODES
from dataset_platform.config.preparation import Steps
from dataset_platform.errors import counted
from dataset_platform.lifecycle.change import Change, Context, listed
from dataset_platform.lifecycle.matching import Matcher, matcher_of
from dataset_platform.lifecycle.scrubbing import Scrubbing
from dataset_platform.loading.prepared_keys import steps_in
from dataset_platform.schema.columns import BATCH, Column, Columns
from dataset_platform.schema.types import parse_type
from dataset_platform.sources.listing import list_files
from dataset_platform.store.backups import backups
from dataset_platform.store.history import History, strip_values
from dataset_platform.store.report import Message
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.vacuum import forget_history


def erase(where: str) -> Change:
    def build(context: Context) -> str:
        draft, matcher = context.draft, _matcher(context, where)
        # The table comes last: if this is cut short, its rows still tell the next run which keys to look for.
        scrubbing = Scrubbing(context, matcher)
        files, faults, copies = scrubbing.files(), scrubbing.quarantine(), scrubbing.backups()
        if not context.is_plan:
            History(draft.base.folder).strip_values()
            for path in (context.dataset.dropzone / "rejected").glob("*.report.json"):
                strip_values(path, context.workspace.scratch)
        removed = draft.remove_rows(matcher.matches, matcher.names)
        draft.ledger = draft.ledger.model_copy(update={"undo": None, "epoch": draft.ledger.epoch + 1})
        notes = ["All old versions of the table go too, so no earlier change can be undone."]
        context.report.notes = list(map(Message.plain, [*notes, *_out_of_reach(context, scrubbing.unreadable)]))
        places = f"{faults:,} from quarantine, {copies:,} from backups, and those in {counted(files, 'kept file')}"
        return f"erase {counted(removed, 'row')} from the table, {places}"

    return Change(
        "erase", build, is_undoable=False, afterwards=lambda context: forget_history(context.draft.base.folder)
    )


def _matcher(context: Context, where: str) -> Matcher:
    config, draft = context.dataset.config, context.draft
    matcher = replace(matcher_of(where, config, _all_columns(context)), preparations=_all_steps(context))
    needed = [name for name in draft.scan().collect_schema() if name in (*matcher.names, BATCH)]
    rows = draft.scan(*draft.parts()).select(needed).collect()
    is_match = matcher.matches(rows)
    matcher = replace(matcher, batches=tuple(rows[BATCH].filter(is_match).unique()))
    if config.mode not in KEYED_MODES:
        return matcher
    # A key that matches only in a copy goes as a whole, unless the table has a row of it that no longer matches.
    keys = matcher.keys_of(rows)
    in_copies = pl.concat([keys.clear(), *Scrubbing(context, matcher).keys_in_copies()])
    return replace(
        matcher, keys=pl.concat([keys.filter(is_match), in_copies.join(keys, config.key, how="anti")]).drop_nulls()
    )


def _all_columns(context: Context) -> Columns:
    """An undo may have taken a column from the table, and left it in kept files and backups."""
    base, columns = context.draft.base, Columns()
    for options in base.ledger.entries().select("options").unique(maintain_order=True).collect().to_series():
        columns |= {
            name: Column(name, kind and parse_type(kind)) for name, kind in json.loads(options)["columns"].items()
        }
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
        "previews and messages in Dagster's event log": dataset.config.sensitivity == "internal",
        "files that wait in the dropzone": listing.files or listing.unfinished or listing.unmatched,
        f"files that cannot be read: {listed(unreadable)}": unreadable,
        "the names of files and columns, and parts of kept files that were never read, such as other sheets": True,
        "copies that other tools made of the table": True,
    }
    return [f"Not reached: {place}." for place, applies in places.items() if applies]
