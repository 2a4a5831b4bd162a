"""Load modes are objects: everything else asks for their properties, and takes its choices from their one list."""

import ast
from pathlib import Path
from typing import get_args

import pytest

import dataset_platform
from dataset_platform.config.models.modes import LOAD_MODES, ModeName
from dataset_platform.loading.modes import STRATEGIES

PACKAGE = Path(dataset_platform.__file__).parent
MAY_LIST_MODES = {"config/models/modes.py", "config/models/sinks.py"}


def mode_names_in(node: ast.AST) -> list[str]:
    """The names of modes that a node is, or that it lists."""
    elements = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
    values = [element.value for element in elements if isinstance(element, ast.Constant)]
    return [value for value in values if value in LOAD_MODES]


def lines_that_go_by_a_mode_name(code: str) -> list[int]:
    """Comparisons and `case` patterns with a mode's name, and lists of several modes."""
    lines = set()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Compare):
            is_offending = any(map(mode_names_in, [node.left, *node.comparators]))
        elif isinstance(node, ast.MatchValue):
            is_offending = bool(mode_names_in(node.value))
        else:
            is_offending = len(mode_names_in(node)) > 1
        if is_offending:
            lines.add(node.lineno)
    return sorted(lines)


@pytest.mark.slow
def test_no_module_compares_or_lists_the_names_of_modes():
    offenders = [
        f"{path.relative_to(PACKAGE)}:{line}"
        for path in PACKAGE.rglob("*.py")
        if path.relative_to(PACKAGE).as_posix() not in MAY_LIST_MODES
        for line in lines_that_go_by_a_mode_name(path.read_text())
    ]
    assert offenders == [], "Ask for a property of config.load_mode instead."


@pytest.mark.parametrize(
    "code",
    [
        'config.mode == "upsert"',
        'pl.col("mode") != "replace"',
        'mode in ("history",)',
        'KEYED = ["upsert", "insert_new"]',
        'Literal["append", "replace"]',
        'match mode:\n case "append": pass',
    ],
)
def test_each_way_to_go_by_a_name_is_found(code):
    assert lines_that_go_by_a_mode_name(code)


def test_each_mode_has_its_name_its_properties_and_its_strategy():
    assert set(get_args(ModeName)) == set(LOAD_MODES), "See config/models/modes.py."
    assert set(STRATEGIES) == set(LOAD_MODES), "See loading/modes/__init__.py."


@pytest.mark.parametrize(
    ("trait", "modes"),
    [
        ("needs_key", {"upsert", "insert_new", "history"}),
        ("updates_rows", {"upsert", "history"}),
        ("replaces", {"replace"}),
        ("keeps_history", {"history"}),
        ("appends", {"append"}),
        ("only_inserts", {"append", "insert_new"}),
        ("overwrites_rows", {"upsert"}),
        ("has_one_row_per_key", {"upsert", "insert_new"}),
    ],
)
def test_the_properties_of_the_five_basic_modes(trait, modes):
    basic_modes = ["append", "replace", "upsert", "insert_new", "history"]
    assert {name for name in basic_modes if getattr(LOAD_MODES[name], trait)} == modes
