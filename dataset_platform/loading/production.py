"""What a load in a development environment takes from production: its erasures so far, and its blocklists."""

from collections.abc import Iterator

from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.store.erasure_log import read_erasure_log, stamp_table
from dataset_platform.store.ledger.blocklist import BlockedColumn, Blocklist, BlocklistEntry
from dataset_platform.store.ledger.ledger import Ledger
from dataset_platform.store.snapshot import Snapshot


def note_sources(dataset: DatasetSpec, production: ProjectConfig) -> None:
    """Stamp the table, so that a later erasure in production finds it."""
    ids = [source.id for source in (dataset, *dataset.upstream)]
    stamp_table(dataset.project, dataset.id, ids, [Snapshot(production.lake / name).table_id for name in ids])


def production_blocklists(dataset: DatasetSpec, production: ProjectConfig) -> Iterator[tuple[Blocklist, Ledger]]:
    """The dataset's blocklist there, and the people erased from every dataset, for the columns with their tag."""
    ledger = Snapshot(production.lake / dataset.id).ledger
    if ledger.state.blocklist:
        yield ledger.state.blocklist, ledger
    for tag, columns_by_dataset in read_erasure_log(production.lake).tagged.items():
        names = [name for name, column in dataset.config.columns.items() if tag in column.tags]
        if not names:
            continue
        for other_id, erased_by in columns_by_dataset.items():
            ledger = Snapshot(production.lake / other_id).ledger
            if blocklist := ledger.state.blocklist:
                of_people = [entry for entry in blocklist.entries if _blocks_values_of(entry, erased_by)]
                entries = tuple(_for_column(entry, name) for entry in of_people for name in names)
                yield blocklist.model_copy(update={"entries": entries}), ledger


def _blocks_values_of(entry: BlocklistEntry, names: set[str]) -> bool:
    return entry.kind == "condition" and len(entry.columns) == 1 and entry.columns[0].name in names


def _for_column(entry: BlocklistEntry, name: str) -> BlocklistEntry:
    (column,) = entry.columns
    return entry.model_copy(update={"columns": (BlockedColumn(name=name, type=column.type, prepare=column.prepare),)})
