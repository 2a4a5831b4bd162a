"""Which of a dataset's values may be shown to those who cannot read it, as in Dagster."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import polars as pl

from dataset_platform.config.dataset import PERSONAL_TAGS
from dataset_platform.config.project import Declaration
from dataset_platform.conform.tags import names
from dataset_platform.conform.tags.mentions import mentioned
from dataset_platform.conform.tags.suggestions import name_at, suggest, with_mentions
from dataset_platform.conform.tags.values import has_given_name
from dataset_platform.errors import PlatformError
from dataset_platform.store.history import History
from dataset_platform.store.report import Message
from dataset_platform.store.sample import sample_of
from dataset_platform.store.snapshot import Snapshot


@dataclass(frozen=True)
class _Detected:
    personal: frozenset[str] = frozenset()
    judged: frozenset[str] = frozenset()
    """The columns that had values to judge."""


def personal_columns(dataset: Declaration) -> set[str]:
    """Those declared so, those that the stored table's names and sample give away, and those that come from such."""
    return _personal_columns(dataset, {})


def _personal_columns(dataset: Declaration, known: dict[str, set[str]]) -> set[str]:
    if dataset.id not in known:
        theirs = {(each.id, name) for each in dataset.inputs for name in _personal_columns(each, known)}
        found = _detected(dataset).personal | (_inherited(dataset, theirs) if theirs else set())
        found |= _referring(dataset)
        known[dataset.id] = dataset.config.personal_columns | (found - dataset.config.not_personal_columns)
    return known[dataset.id]


def _referring(dataset: Declaration) -> set[str]:
    """The columns that a check ties to a personal one. While the other dataset's YAML is wrong, any may be."""
    ids, found = {each.lower(): each for each in dataset.project.ids}, set[str]()
    for entry in (entry for entry in dataset.config.checks if entry.references):
        target, _, column = str(entry.references).partition(".")
        try:
            other = dataset.project.dataset(ids.get(target.lower(), target))
            if column in other.config.personal_columns | (
                _detected(other).personal - other.config.not_personal_columns
            ):
                found.update(entry.column)
        except PlatformError:
            found.update(entry.column)
    return found


def _inherited(dataset: Declaration, personal: set[tuple[str, str]]) -> set[str]:
    """A column of unknown origin counts, unless it has the name of an input's column that is not personal."""
    from dataset_platform.sources.derived.lineage import lineage_of

    columns = Snapshot(dataset.table_folder).columns
    lineage = lineage_of(dataset, columns)
    plain = {name for each in dataset.inputs for name in Snapshot(each.table_folder).columns} - {n for _, n in personal}
    return {n for n in columns if (lineage[n].columns & personal if n in lineage else n not in plain)}


def personal_in(dataset: Declaration, rows: pl.DataFrame) -> set[str]:
    """The columns to leave out of these very rows, which the sample may have missed."""
    return _personal(rows, dataset.id) - dataset.config.not_personal_columns


def words(dataset: Declaration, message: Message) -> str:
    """The message, without its values unless they may be shown."""
    if message.message == message.without_values or dataset.config.sensitivity != "internal":
        return message.without_values
    try:
        return message.without_values if _may_be_personal(dataset, message) else message.message
    except (PlatformError, OSError, pl.exceptions.PolarsError):  # the message may be about that very failure
        return message.without_values


def _may_be_personal(dataset: Declaration, message: Message) -> bool:
    personal = personal_columns(dataset)
    if any(
        map(personal_columns, dataset.inputs)
    ):  # the run that failed may have made other columns than the stored ones
        return True
    if message.column is None:
        is_of_check = " check " in message.without_values  # it may have read columns that the table does not have yet
        is_of_unknown_rows = message.value is not None and (is_of_check or not _detected(dataset).judged)
        return bool(personal) or is_of_unknown_rows or _quotes_personal(message, "")
    path = tuple(message.column.split("."))
    if path[0] in personal or path[0] in dataset.config.not_personal_columns:
        return path[0] in personal
    name = name_at(path)
    is_open = names.is_any_name(name) or names.is_of_people(name)
    # A value that was refused is unlike those stored, so a name that their sample overruled counts again.
    is_named_so = bool(PERSONAL_TAGS.intersection(names.said_by(name)))
    return is_named_so or (is_open and path[0] not in _detected(dataset).judged) or _quotes_personal(message, name)


def _quotes_personal(message: Message, name: str) -> bool:
    if message.value is not None:
        value = pl.Series([message.value])
        is_cut = message.value.endswith("…")  # what was cut in two cannot be recognized
        if is_cut or mentioned(value, name) or has_given_name(value).any():
            return True
    # What a source said has no value of its own. An IP address in it is a server's.
    return bool(set(mentioned(pl.Series([message.message]))) - {"ip_address"})


def _detected(dataset: Declaration) -> _Detected:
    change = History(dataset.table_folder).latest_change_id()
    return _detect(dataset.table_folder, change) if change else _detect.__wrapped__(dataset.table_folder, "")


@lru_cache(maxsize=1024)
def _detect(folder: Path, _latest_change: str) -> _Detected:
    if (snapshot := Snapshot(folder)).version < 0:
        return _Detected()
    sample = sample_of(snapshot)
    judged = frozenset(column.name for column in sample if column.count())
    return _Detected(frozenset(_personal(sample, folder.name)), judged)


def _personal(rows: pl.DataFrame, dataset_id: str) -> set[str]:
    found = {suggestion.column for suggestion in suggest(rows, dataset_id) if suggestion.tag in PERSONAL_TAGS}
    return found | with_mentions(rows.drop(found))
