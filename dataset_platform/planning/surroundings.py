"""What decides how a dataset loads, and stands outside its own file."""

import hashlib
from pathlib import Path

from dataset_platform.config.derived import PythonSource
from dataset_platform.config.masking import MaskedSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.planning.settings import FlatSettings, dataset_settings, explicit_settings, flatten_settings
from dataset_platform.sources.derived.code_files import code_files

CODE_PREFIX = "code of "


def settings_in_project(dataset: DatasetSpec) -> FlatSettings:
    project, source = dataset.project, dataset.config.source
    found = dataset_settings(dataset.config) | explicit_settings(
        {"timezone": dataset.timezone, "storage": project.platform.storage}
    )
    sinks = dataset.config.sinks.values()
    for name in filter(None, [source.connection, *(sink.connection for sink in sinks)]):
        found |= flatten_settings(project.connection(name), f"connections.{name}.")
    for name in filter(None, [sink.rule for sink in sinks]):
        found |= flatten_settings(project.masking_rule(name), f"masking.{name}.")
    if isinstance(source, MaskedSource):
        (original,) = dataset.inputs
        tags = {f"masking.{source.rule}, tags of {n}": list(c.tags) for n, c in original.config.columns.items()}
        found |= flatten_settings(project.masking_rule(source.rule), f"masking.{source.rule}.") | explicit_settings(
            tags
        )
    if isinstance(source, PythonSource):
        files = code_files(project.root, source)
        found |= explicit_settings({CODE_PREFIX + project.relative_path(path): _digest(path) for path in files})
    return found


def _digest(path: Path) -> str:
    """Git may have changed the line ends of the working tree."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:8]
