"""Decides which of a dataset's values may be shown to people who cannot read it: in Dagster, and in a plan.

None may, unless the dataset sets `show_values`. Only the YAML decides, because detection from the data can miss.
"""

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.lineage import column_lineage
from dataset_platform.schema.columns import Columns
from dataset_platform.store.reports.report import Message
from dataset_platform.store.snapshot import table_to_read


def shows_values(dataset: DatasetSpec) -> bool:
    """Whether the dataset and everything upstream of it set `show_values` and are not sensitive."""
    configs = [spec.config for spec in (dataset, *dataset.upstream)]
    return all(config.show_values and config.sensitivity == "internal" for config in configs)


def shows_all_values(dataset: DatasetSpec) -> bool:
    """Whether a text may be shown that could quote any column of the dataset or of those upstream."""
    return shows_values(dataset) and not any(_declared_personal(spec) for spec in (dataset, *dataset.upstream))


def visible_columns(dataset: DatasetSpec, columns: Columns) -> list[str]:
    """Those of the table's columns whose values may be shown."""
    if not shows_values(dataset):
        return []
    hidden = _hidden_columns(dataset, columns, cache={})
    return [name for name in columns if name not in hidden]


def redacted_text(dataset: DatasetSpec, message: Message) -> str:
    """The message's text, without its values unless they may be shown."""
    if message.quotes_values and _may_show(dataset, message.column):
        return message.message
    return message.without_values


def _may_show(dataset: DatasetSpec, column: str | None) -> bool:
    """Whether a message about this column, or about none in particular, may quote values."""
    if column is None:
        return shows_all_values(dataset)
    if not shows_values(dataset) or column.partition(".")[0] in _declared_personal(dataset):
        return False
    # Lineage is of no use here: a failed run may have filled the column from other inputs than the stored table did.
    return all(shows_all_values(upstream) for upstream in dataset.inputs)


def _declared_personal(dataset: DatasetSpec) -> set[str]:
    """The columns that the YAML tags as personal, or that a `references` check ties to a protected column."""
    personal = set(dataset.config.personal_columns)
    for check in dataset.config.checks:
        if check.references and _is_protected(dataset, str(check.references)):
            personal.update(check.column)
    return personal


def _is_protected(dataset: DatasetSpec, reference: str) -> bool:
    """Whether DATASET.COLUMN is personal or sensitive. While that dataset's YAML is invalid, assume so."""
    dataset_id, _, column = reference.partition(".")
    try:
        config = dataset.project.dataset(dataset_id).config
    except PlatformError:
        return True
    return config.sensitivity != "internal" or column in config.personal_columns


def _hidden_columns(dataset: DatasetSpec, columns: Columns, cache: dict[str, set[str]]) -> set[str]:
    """The personal columns. If an input has hidden columns, also those made from one or of unknown origin."""
    hidden = _declared_personal(dataset)
    if all(shows_all_values(upstream) for upstream in dataset.inputs):
        return hidden
    hidden_upstream = set()
    for upstream in dataset.inputs:
        if upstream.id not in cache:
            cache[upstream.id] = _hidden_columns(upstream, table_to_read(upstream).columns, cache)
        hidden_upstream |= {(upstream.id, name) for name in cache[upstream.id]}
    lineage = column_lineage(dataset, columns)
    return hidden | {name for name in columns if name not in lineage or lineage[name].columns & hidden_upstream}
