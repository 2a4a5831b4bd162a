"""Datasets whose YAML is wrong. They are part of the plan, and do not stop the planning of the others."""

from dataset_platform.config.project import DatasetSpec, InvalidConfig, ProjectConfig
from dataset_platform.planning.plan import DatasetChanges, effect


def split_invalid(project: ProjectConfig) -> tuple[list[DatasetSpec], list[DatasetChanges]]:
    """The valid datasets, and an entry for each other one.

    Raises InvalidConfig if none is valid, or if a mistake belongs to no dataset.
    """
    valid, invalid = project.datasets()
    try:
        project.validate()
    except InvalidConfig as error:
        if not valid or set(error.mistakes) - {mistake for each in invalid.values() for mistake in each.mistakes}:
            raise
    entries = []
    for dataset_id, invalid_config in invalid.items():
        effects = [effect("file", "blocks", str(mistake)) for mistake in invalid_config.mistakes]
        entries.append(DatasetChanges(id=dataset_id, status="invalid", effects=effects))
    return valid, entries
