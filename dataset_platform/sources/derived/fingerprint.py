"""Finds the project's files that the function of a Python dataset consists of, without running them.

The stored fingerprint of how a derived dataset makes its rows.

A table is rebuilt when its fingerprint changes, so the text that is hashed here is part of the stored format. It names
each field itself and depends on no class name. A setting at its default is left out, so a new setting changes nothing
until somebody sets it.
"""

import ast
import hashlib
from collections.abc import Iterator
from pathlib import Path

from pydantic_core import to_json

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.derived import PythonSource
from dataset_platform.config.models.masking import MaskedSource
from dataset_platform.config.models.preparation import (
    EmailStep,
    PhoneStep,
    PrepareStep,
    PrepareSteps,
    RegexStep,
    ReplaceStep,
)
from dataset_platform.config.project import DatasetSpec
from dataset_platform.privacy.masking.fingerprint import rule_fingerprint


def code_files(root: Path, source: PythonSource) -> list[Path]:
    """The function's own file first, then those that it imports, directly or not."""
    files = [root / source.function.rpartition(":")[0]]
    for path in files:
        for parts in _imports(path):
            for length in range(1, len(parts) + 1):
                stem = root.joinpath(*parts[:length])
                candidates = (stem.parent / f"{stem.name}.py", stem / "__init__.py")
                files += [f for f in candidates if f not in files and f.is_relative_to(root) and f.is_file()]
    return files


def _imports(path: Path) -> Iterator[list[str]]:
    try:
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError):
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = [str(path.parents[node.level - 1])] if 0 < node.level <= len(path.parents) else []
            yield from ([*package, *filter(None, (node.module or "").split(".")), each.name] for each in node.names)


SOURCE_FIELDS = (
    *("format", "add_columns", "type"),
    *("sql", "function", "inputs", "assets"),
    *("dataset", "rule"),
    *("datasets", "key", "match_any", "survive", "null_updated_at", "aggregates"),
    *("computed", "scores", "where", "order", "limit", "placeholders", "real_keys"),
)
"""The settings of all derived sources that decide the rows, in the order in which they are hashed."""


def source_fingerprint(dataset: DatasetSpec, *, with_imports: bool = True) -> str:
    """Changes with the source's settings, the preparation steps, and the Python code or the masking rule.

    Release 0.3.0 stored it without the files that the code imports.
    """
    source = dataset.config.source
    code = b""
    if isinstance(source, PythonSource):
        files = code_files(dataset.project.root, source)
        code = b"".join(file.read_bytes() for file in (files if with_imports else files[:1]))
    elif isinstance(source, MaskedSource):
        code = rule_fingerprint(dataset.inputs[0], source.rule).encode()
    text = _source_text(dataset.config) + _preparation_text(dataset.config)
    return hashlib.sha256(text.encode() + code).hexdigest()[:16]


def _source_text(config: DatasetConfig) -> str:
    settings = config.source.model_dump(mode="json", exclude_defaults=True)
    return to_json({name: settings[name] for name in SOURCE_FIELDS if name in settings}).decode()


def _preparation_text(config: DatasetConfig) -> str:
    columns = (f"{name!r}: {_steps_text(steps)}" for name, steps in config.preparation.items())
    return "{" + ", ".join(columns) + "}"


def _steps_text(steps: PrepareSteps) -> str:
    if len(steps) == 1:
        return f"({_step_text(steps[0])},)"
    return f"({', '.join(map(_step_text, steps))})"


def _step_text(step: PrepareStep) -> str:
    """The labels are stored text. They stay as they are when a class or a field is renamed."""
    match step:
        case ReplaceStep():
            return f"ReplaceStep(replace={step.replace!r}, with_={step.with_!r})"
        case RegexStep():
            return f"RegexStep(regex={step.regex!r}, with_={step.with_!r})"
        case EmailStep():
            return f"EmailStep(email={step.email!r}, invalid={step.invalid!r})"
        case PhoneStep():
            return f"PhoneStep(phone={step.phone!r}, invalid={step.invalid!r})"
        case str():
            return repr(step)
