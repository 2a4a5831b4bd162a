"""The columns that may hold personal data, for showing the others to people who may not see any.

Classification looks at a sample. A reader can filter for the one row that a sample lacks, so this also searches all
rows of the remaining text columns.
"""

import threading
from collections import OrderedDict

import polars as pl

from dataset_platform.config.models.columns import PERSONAL_TAGS
from dataset_platform.config.project import DatasetSpec
from dataset_platform.privacy.tags.classification import (
    PERSONAL,
    ClassifiedTable,
    TagsByColumn,
    classified_table,
    sampled_tags,
)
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
    tags = classified_table(dataset, snapshot, detect=_detect_in_all_rows).tags
    return {name for name in tags if PERSONAL in tags[name]} | dataset.config.personal_columns


def _detect_in_all_rows(dataset: DatasetSpec, snapshot: Snapshot) -> TagsByColumn:
    config = dataset.config
    tags = dict(sampled_tags(dataset, snapshot))
    types = {name: column.type for name, column in snapshot.columns.items()}
    unclassified = set(ClassifiedTable(dataset.id, types, tags).unclassified)
    unclassified -= config.personal_columns | config.not_personal_columns
    files = frozenset(file.name for file in snapshot.files)
    for name, column in snapshot.columns.items():
        # The YAML may have renamed a tagged column, which the table keeps under its old name until the next load.
        was_tagged = name not in config.columns and not PERSONAL_TAGS.isdisjoint(map(column_name, column.tags))
        if was_tagged or (name in unclassified and _mentions_personal_data(snapshot, files, name)):
            tags[name] = {PERSONAL}
    return tags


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
