"""Which of a dataset's values may be shown to those who cannot read it: in Dagster, and in a plan.

None, unless the dataset sets `show_values`. Only the YAML decides, never a guess from the data.
"""

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import Columns
from dataset_platform.store.reports.report import Message
from dataset_platform.store.snapshot import Snapshot


def shows_values(dataset: DatasetSpec) -> bool:
    """Whether it has opted in, and so has every dataset that it is built from."""
    configs = [each.config for each in (dataset, *dataset.upstream)]
    return all(config.show_values and config.sensitivity == "internal" for config in configs)


def shows_all_values(dataset: DatasetSpec) -> bool:
    """Whether text may be shown that can quote any column of the dataset or of its inputs."""
    return shows_values(dataset) and not any(map(_personal_columns, (dataset, *dataset.upstream)))


def visible_columns(dataset: DatasetSpec, columns: Columns) -> list[str]:
    """Those of the table's `columns` whose values may be shown."""
    if not shows_values(dataset):
        return []
    hidden = _hidden_columns(dataset, columns, {})
    return [name for name in columns if name not in hidden]


def redacted_text(dataset: DatasetSpec, message: Message) -> str:
    """The message, without its values unless they may be shown."""
    if message.message == message.without_values or not shows_values(dataset):
        return message.without_values
    if message.column is None:
        is_shown = shows_all_values(dataset)
    else:  # a run that failed may have filled the column from other inputs than the stored table did
        is_personal = message.column.partition(".")[0] in _personal_columns(dataset)
        is_shown = not is_personal and all(map(shows_all_values, dataset.inputs))
    return message.message if is_shown else message.without_values


def _personal_columns(dataset: DatasetSpec) -> set[str]:
    """Those declared so, and those that a check ties to a guarded column of another dataset."""
    personal = dataset.config.personal_columns
    for check in dataset.config.checks:
        if check.references and _is_guarded(dataset, str(check.references)):
            personal.update(check.column)
    return personal


def _is_guarded(dataset: DatasetSpec, reference: str) -> bool:
    dataset_id, _, column = reference.partition(".")
    try:
        config = dataset.project.dataset(dataset_id).config
    except PlatformError:  # while its YAML is wrong, it may be
        return True
    return config.sensitivity != "internal" or column in config.personal_columns


def _hidden_columns(dataset: DatasetSpec, columns: Columns, known: dict[str, set[str]]) -> set[str]:
    """The personal ones, those made from a hidden column of an input, and those of unknown origin beside one."""
    hidden = _personal_columns(dataset)
    if all(map(shows_all_values, dataset.inputs)):
        return hidden
    from dataset_platform.lineage import column_lineage

    for each in dataset.inputs:
        if each.id not in known:
            known[each.id] = _hidden_columns(each, Snapshot(each.table_folder).columns, known)
    upstream = {(each.id, name) for each in dataset.inputs for name in known[each.id]}
    lineage = column_lineage(dataset, columns)
    return hidden | {name for name in columns if name not in lineage or lineage[name].columns & upstream}
