"""Finds the project's files that the function of a Python dataset consists of, without running them."""

import ast
from collections.abc import Iterator
from pathlib import Path

from dataset_platform.config.derived import PythonSource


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
