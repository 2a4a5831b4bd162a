"""Edits one list in a YAML text and leaves every other character alone, so that comments and layout survive.

The edits splice text at the positions of PyYAML's nodes. They cannot foresee every use of anchors, so the caller must
parse the result and verify it before `replace_file` writes it.
"""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from dataset_platform.errors import PlatformError

_BOM = "\ufeff"
_UP_TO_COMMA = re.compile(r"(?:\s|#[^\n]*)*,")
_PLAIN_SCALAR = re.compile(r"\w(?:[\w ./()<>-]*[\w.)>])?")
_VALID_IN_JSON_ONLY = re.compile(r"[\x7f-\x9f\u2028\u2029\ufffe\uffff]")


class NotEditable(Exception):
    """The YAML is written in a way that these edits do not handle."""


class _Alias(Node):
    """An alias such as `*name`, at its own position in the text."""


class _AliasKeepingLoader(yaml.SafeLoader):
    """Composes an alias as an `_Alias`. PyYAML would return the anchor's node, whose position is elsewhere."""

    def compose_node(self, parent: Node | None, index: Any) -> Node:
        if not self.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        event = self.get_event()  # type: ignore[no-untyped-call]
        return _Alias("", event.anchor, event.start_mark, event.end_mark)


# Files


def decode_yaml(content: bytes) -> str:
    return content.decode().removeprefix(_BOM)


def replace_file(path: Path, display_name: str, original: bytes, text: str) -> None:
    """Atomically replaces a file that still holds `original`. It keeps the file's mode, BOM and any symlink to it."""
    path = path.resolve()
    if not os.access(path, os.W_OK):
        raise PlatformError(f"{display_name} is read-only. Nothing was written.")
    if original.startswith(_BOM.encode()):
        text = _BOM + text
    descriptor, temporary_name = tempfile.mkstemp(prefix=".", dir=path.parent)
    temporary = Path(temporary_name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(text.encode())
            file.flush()
            os.fsync(descriptor)
        shutil.copymode(path, temporary)
        if path.read_bytes() != original:
            raise PlatformError(f"{display_name} changed meanwhile. Nothing was written.")
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


# Values as YAML


def flow_yaml(value: Any) -> str:
    """The value on one line, in YAML's flow style. Text is quoted only if it could be read as something else."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow_yaml(key)}: {flow_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(flow_yaml, value))}]"
    if isinstance(value, str) and _needs_no_quotes(value):
        return value
    return _VALID_IN_JSON_ONLY.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value, ensure_ascii=False))


def _needs_no_quotes(text: str) -> bool:
    return bool(_PLAIN_SCALAR.fullmatch(text)) and not text[0].isdigit() and isinstance(yaml.safe_load(text), str)


def _block_lines(mapping: dict[str, Any], levels: int) -> list[str]:
    """Nested one-key mappings as `levels` indented lines. What lies deeper is in flow style on the last line."""
    ((key, value),) = mapping.items()
    if levels > 1:
        return [f"{flow_yaml(key)}:", *_indented(_block_lines(value, levels - 1))]
    return [f"{flow_yaml(key)}: {flow_yaml(value)}"]


def _indented(lines: list[str], indent: str = "  ") -> list[str]:
    return [indent + line for line in lines]


# Edits


def with_list(text: str, path: Sequence[str], items: Sequence[str]) -> str:
    """Sets the list at `path`, and adds missing keys. Items that stay keep their spelling and comments."""
    node, depth = _deepest_node(text, path)
    if depth == len(path) and isinstance(node, SequenceNode):
        return _with_updated_list(text, node, path, items)

    missing: Any = list(items)
    for key in reversed(path[depth:]):
        missing = {key: missing}
    if node is None or (depth == 0 and isinstance(node, ScalarNode)):
        return _with_first_lines(text, node, _block_lines(missing, len(path) - 1))

    start, end = _span(node)
    is_anchored_flow = text.startswith("&", start) and _is_flow(node)
    if depth == len(path) - 1 and (isinstance(node, _Alias) or is_anchored_flow):
        # Other keys share this mapping, so it is merged into a new one instead of being changed.
        return _splice(text, start, end, f"{{<<: {text[start:end]}, {flow_yaml(missing)[1:]}")
    if isinstance(node, MappingNode):
        levels = 1 if node.flow_style else len(path) - depth - 1
        return _append(text, node, _block_lines(missing, levels))
    if isinstance(node, _Alias) and depth < len(path):
        raise NotEditable
    if start != end:  # a scalar or an alias, which the new value replaces
        return _splice(text, start, end, flow_yaml(missing))
    if depth == 1 and not _is_flow(_root(text)):  # a top-level key without a value
        line = text[_line_start(text, start) :]
        indent = " " * (len(line) - len(line.lstrip(" ")) + 2)
        return _insert_lines(text, start, _indented(_block_lines(missing, 1), indent))
    return _splice(text, start, end, f" {flow_yaml(missing)}")


def _with_updated_list(text: str, node: SequenceNode, path: Sequence[str], items: Sequence[str]) -> str:
    if not all(isinstance(item, ScalarNode) for item in node.value):
        raise NotEditable
    written = [item.value for item in node.value]
    if unwanted := [position for position, item in enumerate(written) if item not in items]:
        return with_list(_remove(text, node, unwanted[-1]), path, items)  # positions have moved, so parse again
    added = [flow_yaml(item) for item in items if item not in written]
    return _append(text, node, added) if added else text


def with_entry(text: str, key: str, entry: dict[str, str]) -> str:
    """Appends a mapping to the list under a top-level key, and adds that key if it is missing."""
    node, depth = _deepest_node(text, [key])
    first_pair, *other_pairs = (f"{flow_yaml(name)}: {flow_yaml(value)}" for name, value in entry.items())
    item_lines = [f"- {first_pair}", *_indented(other_pairs)]
    if depth == 0:
        block = [f"{key}:", *_indented(item_lines)]
        if not isinstance(node, MappingNode):
            return _with_first_lines(text, node, block)
        return _append(text, node, [f"{key}: {flow_yaml([entry])}"] if node.flow_style else block)
    if node is None or isinstance(node, _Alias):
        raise NotEditable

    start, end = _span(node)
    if isinstance(node, SequenceNode) and node.value:
        if node.flow_style:
            return _append(text, node, [flow_yaml(entry)])
        return _insert_lines(text, end, _indented(item_lines, " " * node.start_mark.column))
    # The key has no value, or an empty list.
    if _is_flow(_root(text)):
        return _splice(text, start, end, f" {flow_yaml([entry])}")
    up_to_key = text[:start].rstrip(" ")
    return _insert_lines(up_to_key + text[end:], len(up_to_key), _indented(item_lines))


def without_key(text: str, path: Sequence[str]) -> str:
    """Removes a key whose list is empty. A comment on its line stays."""
    parent, depth = _deepest_node(text, path[:-1])
    if depth == len(path) - 1 and isinstance(parent, MappingNode):
        for position, (key, _) in enumerate(parent.value):
            if key.value == path[-1]:
                return _remove(text, parent, position)
    return text


# Nodes and their positions


def _root(text: str) -> Node | None:
    root: Node | None = yaml.compose(text, _AliasKeepingLoader)
    return root


def _deepest_node(text: str, path: Sequence[str]) -> tuple[Node | None, int]:
    """The last node on the path that exists in the text, and how many keys lead to it."""
    node = _root(text)
    for depth, name in enumerate(path):
        pairs = node.value if isinstance(node, MappingNode) else ()
        child = next((value for key, value in pairs if key.value == name), None)
        if child is None:
            return node, depth
        node = child
    return node, len(path)


def _is_flow(node: Node | None) -> bool:
    return isinstance(node, MappingNode | SequenceNode) and bool(node.flow_style)


def _span(item: Any) -> tuple[int, int]:
    """The start and end in the text of a node, or of a pair of key and value."""
    if isinstance(item, tuple):
        key, value = item
        return _span(key)[0], _span(value)[1]
    if isinstance(item, MappingNode | SequenceNode) and not item.flow_style:
        return item.start_mark.index, _span(item.value[-1])[1]  # a block's end mark lies beyond trailing comments
    return item.start_mark.index, item.end_mark.index


# Splicing


def _append(text: str, node: MappingNode | SequenceNode, entries: list[str]) -> str:
    """Adds entries after the last one of a collection, in the collection's style."""
    if not node.value:
        closing_bracket = _span(node)[1] - 1
        return _splice(text, closing_bracket, closing_bracket, ", ".join(entries))
    start, end = _span(node.value[-1])
    if node.flow_style:
        separator = " , " if text[end - 1] == ":" else ", "  # after a key without a value, the colon needs its space
        return _splice(text, end, end, separator + ", ".join(entries))
    indent_and_dash = text[_line_start(text, start) : start]
    return _insert_lines(text, end, _indented(entries, indent_and_dash))


def _remove(text: str, node: MappingNode | SequenceNode, position: int) -> str:
    """Removes one entry of a collection with its dash or comma, and its line if nothing else is on it."""
    start, end = _span(node.value[position])
    if not node.flow_style:
        start -= len(text[_line_start(text, start) : start].lstrip())  # back to its dash
    elif comma_after := _UP_TO_COMMA.match(text, end):
        text = _splice(text, comma_after.end() - 1, comma_after.end(), "")
    elif position > 0:
        comma_before = _UP_TO_COMMA.match(text, _span(node.value[position - 1])[1])
        if comma_before and "\n" not in text[comma_before.end() : start]:
            return _splice(text, comma_before.end() - 1, end, "")

    line_start = _line_start(text, start)
    rest = text[end:].lstrip(" \t")
    is_alone_on_line = not text[line_start:start].strip() and rest[:1] in ("\r", "\n", "")
    if is_alone_on_line:
        return text[:line_start] + rest.partition("\n")[2]
    comment_needs_its_space = rest.startswith("#") and not text[start - 1].isspace()
    return text[:start] + (text[end:] if comment_needs_its_space else rest)


def _with_first_lines(text: str, root: Node | None, lines: list[str]) -> str:
    """Adds lines to a document that has only comments, or a null such as `~`."""
    if root:
        text = _splice(text, *_span(root), "")
    return _insert_lines(text, len(text), lines)


def _insert_lines(text: str, position: int, lines: list[str]) -> str:
    """Inserts lines below the line of `position`, or at `position` if a line starts there, as after a block scalar."""
    newline = "\r\n" if "\r\n" in text else "\n"
    if position and text[position - 1] != "\n":
        if "\n" not in text[position:]:
            text += newline
        position = text.index("\n", position) + 1
    return _splice(text, position, position, "".join(line + newline for line in lines))


def _line_start(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def _splice(text: str, start: int, end: int, replacement: str) -> str:
    return text[:start] + replacement + text[end:]
