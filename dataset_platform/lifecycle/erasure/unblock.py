"""Lists a dataset's blocklist of erased people, and lifts blocks so that later loads take their rows again.

The blocklist has entries, each for one erasure's key or condition. Its hashes are a frame with the columns `entry`,
`hash` and, for a key, the `condition_hash` of the values by which that key was erased.
"""

from collections.abc import Sequence

import polars as pl

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import Advice, ConfigError, PlatformError
from dataset_platform.lifecycle.change import TableChange
from dataset_platform.lifecycle.erasure.downstream import downstream_ids
from dataset_platform.loading.blocklist.conditions import matching_combinations
from dataset_platform.loading.blocklist.hashing import SaltedHasher
from dataset_platform.loading.context import LoadContext
from dataset_platform.store.ledger.blocklist import Blocklist, BlocklistEntry
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import counted

_BLOCK_ID = ["entry", "hash"]


def blocklist_entries(dataset: DatasetSpec) -> list[BlocklistEntry]:
    """The entries of the dataset's blocklist, oldest first."""
    blocklist = Snapshot(dataset.table_folder).ledger.state.blocklist
    return list(blocklist.entries) if blocklist else []


def unblock(*, where: str | None = None, entries: Sequence[str] = (), everything: bool = False) -> TableChange:
    """Lifts the blocks of a person, of whole entries, or all. `where` is personal data, and is never stored."""
    if [bool(where), bool(entries), everything].count(True) != 1:
        raise ConfigError("Say what to lift, in one way: by a condition, by entries, or all.")

    def build(context: LoadContext) -> str:
        dataset_id = context.dataset.id
        blocklist = context.pending.ledger_state.blocklist
        if blocklist is None:
            raise PlatformError(f"{dataset_id} blocks nobody.")
        hashes = context.pending.base.ledger.blocked_hashes()
        if where:
            lifted = _blocks_of_person(dataset_id, blocklist, hashes, where)
        else:
            lifted = _blocks_of_entries(
                dataset_id, blocklist, hashes, entries or [entry.id for entry in blocklist.entries]
            )
        remaining = _without(hashes, lifted)
        context.pending.set_blocklist(_recounted(blocklist, remaining), remaining)
        _add_notes(context, lifted, remaining)
        return f"lift {counted(lifted.n_unique(_BLOCK_ID), 'block')}, so that loads take those rows again"

    selection = "condition" if where else ", ".join(entries) or "all"
    return TableChange("unblock", build, is_undoable=False, audit_action="unblock", audit_details={"lifted": selection})


def _without(hashes: pl.DataFrame, lifted: pl.DataFrame) -> pl.DataFrame:
    return hashes.join(lifted, on=_BLOCK_ID, how="anti")


def _recounted(blocklist: Blocklist, hashes: pl.DataFrame) -> Blocklist:
    """The blocklist with each entry's count taken from `hashes`, and without the entries that have none left."""
    counts = dict(hashes.group_by("entry").agg(pl.n_unique("hash")).iter_rows())
    entries = [
        entry.model_copy(update={"count": counts[entry.id]}) for entry in blocklist.entries if entry.id in counts
    ]
    return blocklist.model_copy(update={"entries": tuple(entries)})


def _blocks_of_entries(dataset_id: str, blocklist: Blocklist, hashes: pl.DataFrame, ids: Sequence[str]) -> pl.DataFrame:
    if unknown := sorted(set(ids) - {entry.id for entry in blocklist.entries}):
        advice = [Advice("blocklist", "To see the entries", f"run dsp blocklist list {dataset_id}")]
        raise ConfigError(f"There is no entry {', '.join(unknown)}.", advice=advice)
    return hashes.filter(pl.col("entry").is_in(list(ids)))


def _blocks_of_person(dataset_id: str, blocklist: Blocklist, hashes: pl.DataFrame, where: str) -> pl.DataFrame:
    """The blocks that the condition names, and the other blocks of the same person."""
    named = _blocks_named_by(blocklist, hashes, where)
    if named.is_empty():
        advice = [Advice("blocklist", "To see which columns are blocked", f"run dsp blocklist list {dataset_id}")]
        raise PlatformError("No block has these values.", advice=advice)

    # The keys that were erased by the named values.
    keys = hashes.filter(pl.col("condition_hash").is_in(named["hash"].implode()))
    lifted = pl.concat([named, hashes.join(keys, on=_BLOCK_ID, how="semi")])

    # The values by which the lifted keys were erased, unless they also cover a key that stays blocked.
    remaining = _without(hashes, lifted)
    is_of_lifted_key = pl.col("hash").is_in(lifted["condition_hash"].implode())
    is_of_blocked_key = pl.col("hash").is_in(remaining["condition_hash"].implode())
    lifted = pl.concat([lifted, remaining.filter(is_of_lifted_key & ~is_of_blocked_key)])

    # A key that was found only in a copy of the table is tied to no value. It goes with its erasure's last value.
    named_ids = set(named["entry"])
    remaining_ids = set(_without(hashes, lifted)["entry"])
    conditions = [entry for entry in blocklist.entries if entry.kind == "condition"]
    named_erasures = {entry.erasure for entry in conditions if entry.id in named_ids}
    emptied_erasures = named_erasures - {entry.erasure for entry in conditions if entry.id in remaining_ids}
    emptied_ids = [entry.id for entry in blocklist.entries if entry.erasure in emptied_erasures]
    return pl.concat([lifted, hashes.filter(pl.col("entry").is_in(emptied_ids))])


def _blocks_named_by(blocklist: Blocklist, hashes: pl.DataFrame, where: str) -> pl.DataFrame:
    combinations = matching_combinations(where, blocklist.types())
    if combinations is None:
        paths = ", ".join(sorted(blocklist.types()))
        raise ConfigError(f"The condition takes only = and IN, joined by AND and OR, on the blocked columns: {paths}.")
    hasher = SaltedHasher(blocklist.salt)
    named = [hashes.clear()]
    for entry in blocklist.entries:
        for values in combinations:
            if set(entry.paths) <= set(values.columns):
                wanted = hasher.hashes(values.select(entry.paths).get_columns(), ignores_case=entry.ignores_case)
                named.append(hashes.filter(pl.col("entry") == entry.id, pl.col("hash").is_in(wanted.implode())))
    return pl.concat(named)


def _add_notes(context: LoadContext, lifted: pl.DataFrame, remaining: pl.DataFrame) -> None:
    context.add_note(
        "The erased rows do not come back by themselves: force a load of their file, or run a full refresh."
    )
    shared_values = remaining.filter(pl.col("hash").is_in(lifted["condition_hash"].implode()))
    if entry_ids := sorted(set(shared_values["entry"])):
        context.add_note(f"Entry {', '.join(entry_ids)} still blocks the rows that match its condition.")
    lake = context.dataset.project.lake
    blocking_ids = [
        name for name in sorted(downstream_ids(context.dataset)) if Snapshot(lake / name).ledger.state.blocklist
    ]
    if blocking_ids:
        context.add_note(f"These datasets are built from it and have lists of their own: {', '.join(blocking_ids)}.")
