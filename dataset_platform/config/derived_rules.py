"""Rules that tie the settings of a derived dataset together, and to those of its inputs."""

import ast
from collections.abc import Callable, Mapping
from pathlib import Path

from dataset_platform.config.loader.documents import KeyPath, Violations
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.derived import DerivedSource, PythonSource
from dataset_platform.config.models.fields import did_you_mean
from dataset_platform.config.models.masking import MaskedSource, MaskingRule

_WHERE_INPUTS_STAND = {"query": "sql", "combine": "datasets", "python": "inputs", "masked": "dataset"}


def validate_derived_source(config: DatasetConfig, source: DerivedSource) -> Violations:
    if source.is_incremental and config.load.mode is None:
        yield (
            ("load", "mode"),
            "must be stated, since an input has rows: new. Use append, upsert, insert_new or history",
        )
    if source.is_incremental and config.load.mode == "replace":
        yield ("load", "mode"), "replace would keep only the latest run's rows, since an input has rows: new"
    if config.load.supersede:
        yield ("load", "supersede"), "applies to files"


def validate_masking(config: DatasetConfig, rules: Mapping[str, MaskingRule]) -> Violations:
    for label, sink in config.sinks.items():
        if sink.rule is not None and sink.rule not in rules:
            advice = did_you_mean(sink.rule, rules)
            yield ("sinks", label, "rule"), f'platform.yaml has no masking rule "{sink.rule}".{advice}'
    if not isinstance(config.source, MaskedSource):
        return
    if (name := config.source.rule) not in rules:
        yield ("source", "rule"), f'platform.yaml has no masking rule "{name}".{did_you_mean(name, rules)}'
    if config.mode != "replace":
        yield (
            ("load", "mode"),
            "must be replace for a masked dataset, so that a changed rule and an erasure reach every row",
        )


def inputs_key(config: DatasetConfig) -> KeyPath:
    return "source", _WHERE_INPUTS_STAND.get(config.source.type, "type")


def validate_inputs(
    dataset_id: str, config: DatasetConfig, ids: Mapping[str, str], read: Callable[[str], DatasetConfig | None]
) -> Violations:
    """`ids` are the project's, by their lower case. `read` gives a dataset's own settings, or None if wrong."""
    here = inputs_key(config)
    for name, selection in config.selections.items():
        if name not in ids:
            yield here, f'there is no dataset "{name}".{did_you_mean(name, ids.values())}'
        elif (theirs := read(name)) and theirs.keep.until_processed and selection.rows != "new":
            yield (
                here,
                f"{ids[name]} deletes its batches once they are processed, so it can be read only with rows: new",
            )
    for key in config.source.assets if isinstance(config.source, PythonSource) else ():
        if key.lower() in ids:
            yield ("source", "assets"), f"{key} is a dataset of this project, so it goes in source.inputs"
    paths = [[name] for name in config.selections]
    reached = set[str]()
    for path in paths:
        if path[-1] == dataset_id.lower():
            yield here, f"its inputs form a cycle: {' reads '.join(ids.get(n, n) for n in [path[-1], *path])}"
            return
        if path[-1] not in reached and (theirs := read(path[-1])):
            reached.add(path[-1])
            paths += [[*path, name] for name in theirs.selections]


def validate_function(config: DatasetConfig, root: Path) -> Violations:
    """The file is read, not run."""
    if not isinstance(config.source, PythonSource):
        return
    file, _, name = config.source.function.rpartition(":")
    try:
        module = ast.parse((root / file).read_bytes())
    except (OSError, SyntaxError, ValueError) as error:
        reason = (
            error.strerror if isinstance(error, OSError) else f"line {getattr(error, 'lineno', 1)} is not valid Python"
        )
        yield ("source", "function"), f"{file} cannot be read: {reason}"
        return
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    if name not in functions:
        yield ("source", "function"), f'{file} defines no function "{name}".{did_you_mean(name, functions)}'
        return
    taken = functions[name].args
    names = [each.arg for each in (*taken.args, *taken.kwonlyargs)]
    if not taken.kwarg and not functions[name].decorator_list and (odd := set(config.source.inputs) - set(names)):
        yield ("source", "inputs"), f"{name}() has no parameter {', '.join(sorted(odd))}"
