"""The columns that may hold personal data, for showing the others to people who may not see any.

Classification looks at a sample. A reader can filter for the one row that a sample lacks, so this also searches all
rows of the remaining text columns.
"""

import threading
from collections import OrderedDict

import polars as pl

from dataset_platform.config.models.columns import PERSONAL_TAGS
from dataset_platform.config.project import DatasetSpec
from dataset_platform.privacy.tags.classification import PERSONAL, classified_table
from dataset_platform.privacy.tags.detection import columns_mentioning_personal_data
from dataset_platform.privacy.tags.values import EMAIL
from dataset_platform.schema.names import column_name
from dataset_platform.store.snapshot import Snapshot, scan_files

MAX_CANDIDATES = 1_000
MAX_CACHED_COLUMNS = 5_000
_LOOKALIKES = (
    r"\+[1-9](?:[ ./()-]{0,2}[0-9]){7}"  # an international phone number
    r"|[0-9]{3}[).-] ?[0-9]{3}[.-][0-9]{4}"  # a North American one
    r"|0[1-9](?:[ .][0-9]{2}){4}|0[1-9][0-9]{1,3}[ /][0-9]{3,4} ?[0-9]{3}"  # a European one
    r"|[A-Z]{2}[0-9]{2} ?[A-Z0-9]{4}(?: ?[0-9]{4}){2}"  # an IBAN
    r"|[0-9]{4}(?:[ -][0-9]{4}){3}"  # a card number
)
"""Finds quickly what is worth validating."""
_searches: OrderedDict[tuple[str, str, str], tuple[frozenset[str], bool]] = OrderedDict()
"""By table id, column and type: the data files that were searched, and whether one has a match."""
_lock = threading.Lock()


def suspected_columns(dataset: DatasetSpec, snapshot: Snapshot) -> set[str]:
    """Those that are declared, detected or inherited as personal. Only the tag `not_personal` clears a column."""
    table = classified_table(dataset, snapshot)
    suspected = {name for name, tags in table.tags.items() if PERSONAL in tags}
    # The YAML may have renamed a tagged column, which the table keeps under its old name until the next load.
    for name, column in snapshot.columns.items():
        if name not in dataset.config.columns and PERSONAL_TAGS.intersection(map(column_name, column.tags)):
            suspected.add(name)
    files = frozenset(file.name for file in snapshot.files)
    for name in table.unclassified:
        if name not in suspected and _mentions_personal_data(snapshot, files, name):
            suspected.add(name)
    return suspected | dataset.config.personal_columns


def _mentions_personal_data(snapshot: Snapshot, files: frozenset[str], name: str) -> bool:
    """Data files never change, so each is searched once."""
    key = (snapshot.table_id, name, str(snapshot.columns[name].type))
    searched, has_match = _searches.get(key, (frozenset(), False))
    if not has_match or not searched <= files:
        unsearched = files if has_match else files - searched
        has_match = bool(unsearched) and _search(snapshot, unsearched, name)
    with _lock:
        _searches[key] = (files, has_match)
        _searches.move_to_end(key)
        if len(_searches) > MAX_CACHED_COLUMNS:
            _searches.popitem(last=False)
    return has_match


def _search(snapshot: Snapshot, files: frozenset[str], name: str) -> bool:
    rows = scan_files([snapshot.folder / file for file in sorted(files)], snapshot.columns).select(name)
    dtype = rows.collect_schema()[name]
    if "Binary" in str(dtype):  # nobody can tell what it holds
        return True
    text = pl.col(name) if dtype == pl.String else pl.struct(name).struct.json_encode()
    texts = rows.select(text.alias(name))
    patterns = (EMAIL, _LOOKALIKES)  # apart, so that lookalikes cannot crowd an address out
    candidates = [texts.filter(pl.col(name).str.contains(pattern)).head(MAX_CANDIDATES) for pattern in patterns]
    return bool(columns_mentioning_personal_data(pl.concat(candidates).collect(engine="streaming")))
