"""Lifts blocks from a dataset's list of erased people, so that later loads take their rows again."""

from collections.abc import Sequence

import polars as pl

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.lifecycle.change import ChangeContext, TableChange
from dataset_platform.store.ledger.blocklist import Blocklist, BlocklistEntry
from dataset_platform.store.reports.report import Message
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import counted


def blocklist_entries(dataset: DatasetSpec) -> list[BlocklistEntry]:
    """Oldest first."""
    blocklist = Snapshot(dataset.table_folder).ledger.state.blocklist
    return list(blocklist.entries) if blocklist else []


def unblock(*, where: str | None = None, entries: Sequence[str] = (), everything: bool = False) -> TableChange:
    """The condition holds personal data, and is recorded nowhere."""

    def build(context: ChangeContext) -> str:
        draft = context.draft
        if (blocklist := draft.ledger_state.blocklist) is None:
            raise PlatformError(f"{context.dataset.id} blocks nobody.")
        hashes = draft.base.ledger.blocked_hashes()
        if where:
            lifted = _of_condition(context, blocklist, hashes, where)
        else:
            lifted = _of_entries(context, blocklist, hashes, entries or [entry.id for entry in blocklist.entries])
        rest = hashes.join(lifted, on=["entry", "hash"], how="anti")
        counts = dict(rest.group_by("entry").agg(pl.n_unique("hash")).iter_rows())
        kept = [
            entry.model_copy(update={"count": counts[entry.id]}) for entry in blocklist.entries if entry.id in counts
        ]
        draft.set_blocklist(blocklist.model_copy(update={"entries": tuple(kept)}), rest)
        context.report.notes = list(map(Message.plain, _notes(context, lifted, rest)))
        return f"lift {counted(lifted.n_unique(['entry', 'hash']), 'block')}, so that loads take those rows again"

    if sum(map(bool, (where, entries, everything))) != 1:
        raise ConfigError("Say what to lift, in one way: by --where, by --entry, or --all.")
    scope = "condition" if where else "all" if everything else ", ".join(entries)
    return TableChange("unblock", build, is_undoable=False, audit_action="unblock", audit_details={"lifted": scope})


def _of_entries(context: ChangeContext, blocklist: Blocklist, hashes: pl.DataFrame, ids: Sequence[str]) -> pl.DataFrame:
    if unknown := sorted(set(ids) - {entry.id for entry in blocklist.entries}):
        raise ConfigError(f"There is no entry {', '.join(unknown)}. See: dsp blocklist list {context.dataset.id}")
    return hashes.filter(pl.col("entry").is_in(list(ids)))


def _of_condition(context: ChangeContext, blocklist: Blocklist, hashes: pl.DataFrame, where: str) -> pl.DataFrame:
    """The blocks that the condition names, the keys that they were erased with, and what only those keys had."""
    named = _named_by(blocklist, hashes, where)
    if named.is_empty():
        raise PlatformError(f"No block has these values. Their columns are in: dsp blocklist list {context.dataset.id}")
    keys = hashes.filter(pl.col("condition_hash").is_in(named["hash"].implode()))
    lifted = pl.concat([named, hashes.join(keys, on=["entry", "hash"], how="semi")])
    rest = hashes.join(lifted, on=["entry", "hash"], how="anti")
    of_nobody_else = pl.col("hash").is_in(lifted["condition_hash"].implode()) & ~pl.col("hash").is_in(
        rest["condition_hash"].implode()
    )
    lifted = pl.concat([lifted, rest.filter(of_nobody_else)])
    # A key that was found only in a copy of the table is tied to no value. It goes with the last of its erasure's.
    left = set(hashes.join(lifted, on=["entry", "hash"], how="anti")["entry"])
    conditions = [entry for entry in blocklist.entries if entry.kind == "condition"]
    ended = {entry.erasure for entry in conditions} - {entry.erasure for entry in conditions if entry.id in left}
    ended &= {entry.erasure for entry in conditions if entry.id in set(named["entry"])}
    ids = [entry.id for entry in blocklist.entries if entry.erasure in ended]
    return pl.concat([lifted, hashes.filter(pl.col("entry").is_in(ids))])


def _named_by(blocklist: Blocklist, hashes: pl.DataFrame, where: str) -> pl.DataFrame:
    from dataset_platform.loading.blocklist.conditions import matching_combinations
    from dataset_platform.loading.blocklist.hashing import SaltedHasher

    alternatives = matching_combinations(where, blocklist.types())
    if alternatives is None:
        paths = ", ".join(sorted(blocklist.types()))
        raise ConfigError(f"--where takes only = and IN, joined by AND and OR, on the blocked columns: {paths}.")
    hasher, named = SaltedHasher(blocklist.salt), [hashes.clear()]
    for entry in blocklist.entries:
        for values in (frame for frame in alternatives if set(entry.paths) <= set(frame.columns)):
            wanted = hasher.hashes(values.select(entry.paths).get_columns(), entry.ignores_case)
            named.append(hashes.filter(pl.col("entry") == entry.id, pl.col("hash").is_in(wanted.implode())))
    return pl.concat(named)


def _notes(context: ChangeContext, lifted: pl.DataFrame, rest: pl.DataFrame) -> list[str]:
    notes = ["The erased rows do not come back by themselves: load their file with --force, or use refresh --full."]
    if still := sorted(set(rest.filter(pl.col("hash").is_in(lifted["condition_hash"].implode()))["entry"])):
        notes.append(f"Entry {', '.join(still)} still blocks the rows that match its condition.")
    if others := _blocking_downstream(context.dataset):
        notes.append(f"These datasets are built from it and have lists of their own: {', '.join(others)}.")
    return notes


def _blocking_downstream(dataset: DatasetSpec) -> list[str]:
    project, found, waiting = dataset.project, set[str](), [dataset.id]
    while waiting:
        readers = set(project.consumers_of(waiting.pop())) - found
        found |= readers
        waiting += readers
    return [name for name in sorted(found) if Snapshot(project.lake / name).ledger.state.blocklist]
