"""The stored fingerprint of how a derived dataset computes its rows.

A table is rebuilt when its fingerprint changes, so the hashed text is part of the stored format. It names each field
explicitly, and depends on no class's name or field order. Defaults are left out, so a new setting changes no
fingerprint until someone sets it.
"""

import ast
import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pydantic_core import to_json

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.derived import PythonSource, QuerySource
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
from dataset_platform.config.sql import normalized_query
from dataset_platform.privacy.masking.fingerprint import rule_fingerprint
from dataset_platform.store.ledger.fingerprints import literal_text, ordered_settings

SOURCE_FIELDS = (
    *("format", "add_columns", "type"),
    *("sql", "function", "inputs", "assets", "connection", "keep_cursor"),
    *("dataset", "rule"),
    *("datasets", "key", "match_any", "survive", "null_updated_at", "aggregates"),
    *("computed", "scores", "where", "order", "limit", "placeholders", "real_keys"),
)
"""The settings of all derived sources that affect the rows, in the order in which they are hashed."""


def source_fingerprint(dataset: DatasetSpec, *, with_imports: bool = True) -> str:
    """Changes with the source's settings, the preparation steps, and the Python code or the masking rule.

    Older tables have the form without `with_imports`, which covers only the function's own file.
    """
    source = dataset.config.source
    digest = hashlib.sha256((_source_text(dataset.config) + _preparation_text(dataset.config)).encode())
    if isinstance(source, PythonSource):
        files = code_files(dataset.project.root, source)
        hashed_files = files if with_imports else files[:1]
        for file in hashed_files:
            digest.update(file.read_bytes())
    elif isinstance(source, MaskedSource):
        digest.update(rule_fingerprint(dataset.inputs[0], source.rule).encode())
    return digest.hexdigest()[:16]


def normalized_fingerprint(dataset: DatasetSpec) -> str | None:
    """For a query, its `source_fingerprint` without its comments and layout."""
    source = dataset.config.source
    if not isinstance(source, QuerySource):
        return None
    return source_fingerprint(replace(dataset, config=dataset.config.with_query(normalized_query(source.sql))))


def code_files(root: Path, source: PythonSource) -> list[Path]:
    """The function's own file, and then the project's files that it imports, directly or not. No code is run."""
    files = [root / source.function.rpartition(":")[0]]
    for file in files:  # the list grows during the loop
        for module_parts in _imported_modules(file):
            for candidate in _candidate_files(root, module_parts):
                if candidate not in files and candidate.is_relative_to(root) and candidate.is_file():
                    files.append(candidate)
    return files


def _imported_modules(file: Path) -> Iterator[list[str]]:
    """The parts of each dotted name that the file imports. A relative import starts with its folder's full path."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name.split(".")
        elif isinstance(node, ast.ImportFrom):
            folder = [str(file.parents[node.level - 1])] if 0 < node.level <= len(file.parents) else []
            package = node.module.split(".") if node.module else []
            for alias in node.names:
                yield [*folder, *package, alias.name]


def _candidate_files(root: Path, module_parts: list[str]) -> Iterator[Path]:
    """The files that importing a.b could run: a.py, a/__init__.py, a/b.py and a/b/__init__.py."""
    for length in range(1, len(module_parts) + 1):
        stem = root.joinpath(*module_parts[:length])
        yield stem.parent / f"{stem.name}.py"
        yield stem / "__init__.py"


def _source_text(config: DatasetConfig) -> str:
    settings = ordered_settings(config.source, "source")
    return to_json({name: settings[name] for name in SOURCE_FIELDS if name in settings}).decode()


def _preparation_text(config: DatasetConfig) -> str:
    """The steps by column, in Python's notation for a dict of tuples."""
    columns = (f"{literal_text(name)}: {_steps_text(steps)}" for name, steps in config.preparation.items())
    return "{" + ", ".join(columns) + "}"


def _steps_text(steps: PrepareSteps) -> str:
    if len(steps) == 1:
        return f"({_step_text(steps[0])},)"
    return f"({', '.join(map(_step_text, steps))})"


def _step_text(step: PrepareStep) -> str:
    """The labels are stored text, and stay as they are when a class or a field is renamed."""
    match step:
        case ReplaceStep():
            return f"ReplaceStep(replace={literal_text(step.replace)}, with_={literal_text(step.with_)})"
        case RegexStep():
            return f"RegexStep(regex={literal_text(step.regex)}, with_={literal_text(step.with_)})"
        case EmailStep():
            return f"EmailStep(email={literal_text(step.email)}, invalid={literal_text(step.invalid)})"
        case PhoneStep():
            return f"PhoneStep(phone={literal_text(step.phone)}, invalid={literal_text(step.invalid)})"
        case str():
            return literal_text(step)
