"""What decides how a dataset loads, and stands outside its own file."""

import ast
import hashlib
from collections.abc import Iterator
from pathlib import Path

from dataset_platform.config.derived import PythonSource
from dataset_platform.config.masking import MaskedSource
from dataset_platform.config.project import Declaration
from dataset_platform.planning.settings import Settings, dataset_settings, settings_of, stating

CODE = "code of "


def settings_in_project(dataset: Declaration) -> Settings:
    project, source = dataset.project, dataset.config.source
    found = dataset_settings(dataset.config) | stating(
        {"timezone": dataset.timezone, "storage": project.platform.storage}
    )
    sinks = dataset.config.sinks.values()
    for name in filter(None, [source.connection, *(sink.connection for sink in sinks)]):
        found |= settings_of(project.connection(name), f"connections.{name}.")
    for name in filter(None, [sink.rule for sink in sinks]):
        found |= settings_of(project.masking_rule(name), f"masking.{name}.")
    if isinstance(source, MaskedSource):
        (original,) = dataset.inputs
        tags = {f"masking.{source.rule}, tags of {n}": list(c.tags) for n, c in original.config.columns.items()}
        found |= settings_of(project.masking_rule(source.rule), f"masking.{source.rule}.") | stating(tags)
    if isinstance(source, PythonSource):
        files = _code_files(project.root, project.root / source.function.rpartition(":")[0])
        found |= stating({CODE + project.shown(path): _digest(path) for path in files})
    return found


def _digest(path: Path) -> str:
    """Git may have changed the line ends of the working tree."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:8]


def _code_files(root: Path, first: Path) -> list[Path]:
    """With those of the project that it imports. They are read, not run."""
    files = [first]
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
