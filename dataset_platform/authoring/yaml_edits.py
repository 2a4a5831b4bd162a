"""Changes one list in a YAML text, and no other character. The caller verifies what the result means."""

import re
from collections.abc import Sequence
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from dataset_platform.authoring.new_dataset import flow_yaml

_TO_COMMA = re.compile(r"(?:\s|#[^\n]*)*,")


class NotEditable(Exception):
    pass


class _Alias(Node):
    pass


class _Composer(yaml.SafeLoader):
    """Leaves an alias where it stands, instead of the node that it names."""

    def compose_node(self, parent: Node | None, index: Any) -> Node:
        if not self.check_event(yaml.AliasEvent):
            return super().compose_node(parent, index)
        event = self.get_event()  # type: ignore[no-untyped-call]
        return _Alias("", event.anchor, event.start_mark, event.end_mark)


def with_list(text: str, path: Sequence[str], items: Sequence[str]) -> str:
    """The items that stay keep their spelling and comments. New ones come last."""
    node, depth = _nearest(text, path)
    missing: Any = list(items)
    for key in reversed(path[depth:]):
        missing = {key: missing}
    if depth == len(path) and isinstance(node, SequenceNode):
        written = [item.value for item in node.value if isinstance(item, ScalarNode)]
        if len(written) < len(node.value):
            raise NotEditable
        if gone := [n for n, item in enumerate(written) if item not in items]:
            return with_list(_without_item(text, node, gone[-1]), path, items)
        new = [item for item in items if item not in written]
        return _appended(text, node, [flow_yaml(item) for item in new]) if new else text
    if node is None or (depth == 0 and isinstance(node, ScalarNode)):
        text = _spliced(text, *_span(node), "") if node else text
        return _with_lines(text, len(text), _block(missing, len(path) - 1))
    start, end = _span(node)
    is_column, is_shared = depth == len(path) - 1, text.startswith("&", start)
    if is_column and (isinstance(node, _Alias) or (is_shared and getattr(node, "flow_style", False))):
        return _spliced(text, start, end, f"{{<<: {text[start:end]}, {flow_yaml(missing)[1:]}")
    if isinstance(node, MappingNode):
        return _appended(text, node, _block(missing, 1 if node.flow_style else len(path) - depth - 1))
    if isinstance(node, _Alias) and depth < len(path):
        raise NotEditable
    if start == end and depth == 1 and not getattr(_nearest(text, ())[0], "flow_style", False):
        indent = re.match(" *", text[_line_start(text, start) :])
        return _with_lines(text, start, [f"{indent[0] if indent else ''}  {line}" for line in _block(missing, 1)])
    return _spliced(text, start, end, " " * (start == end) + flow_yaml(missing))


def with_entry(text: str, key: str, entry: dict[str, str]) -> str:
    """With one more section at the end of a list at the top level."""
    node, depth = _nearest(text, [key])
    lines = [
        f"{'  ' if n else '- '}{flow_yaml(name)}: {flow_yaml(value)}" for n, (name, value) in enumerate(entry.items())
    ]
    if depth == 0 and isinstance(node, MappingNode):
        block = [f"{key}:", *(f"  {line}" for line in lines)]
        return _appended(text, node, [f"{key}: {flow_yaml([entry])}"] if node.flow_style else block)
    if depth == 0:
        text = _spliced(text, *_span(node), "") if node else text
        return _with_lines(text, len(text), [f"{key}:", *(f"  {line}" for line in lines)])
    if isinstance(node, SequenceNode) and node.value and node.flow_style:
        return _appended(text, node, [flow_yaml(entry)])
    if isinstance(node, SequenceNode) and node.value:
        return _with_lines(text, _span(node)[1], [" " * node.start_mark.column + line for line in lines])
    if node is None or isinstance(node, _Alias):
        raise NotEditable
    start, end = _span(node)
    if getattr(_nearest(text, ())[0], "flow_style", False):
        return _spliced(text, start, end, f" {flow_yaml([entry])}")
    return _with_lines(text[:start].rstrip(" ") + text[end:], len(text[:start].rstrip(" ")), [f"  {n}" for n in lines])


def without_key(text: str, path: Sequence[str]) -> str:
    """For a key whose list is empty. Its comment stays."""
    parent, depth = _nearest(text, path[:-1])
    if depth < len(path) - 1 or not isinstance(parent, MappingNode):
        return text
    position = next((n for n, (key, _) in enumerate(parent.value) if key.value == path[-1]), None)
    return text if position is None else _without_item(text, parent, position)


def _nearest(text: str, path: Sequence[str]) -> tuple[Node | None, int]:
    """The deepest node that is written on the way, and how many keys lead to it."""
    node = yaml.compose(text, _Composer)
    for depth, name in enumerate(path):
        pairs = node.value if isinstance(node, MappingNode) else ()
        if (child := next((value for key, value in pairs if key.value == name), None)) is None:
            return node, depth
        node = child
    return node, len(path)


def _block(mapping: dict[str, Any], levels: int) -> list[str]:
    ((key, value),) = mapping.items()
    if levels > 1:
        return [f"{flow_yaml(key)}:", *(f"  {line}" for line in _block(value, levels - 1))]
    return [f"{flow_yaml(key)}: {flow_yaml(value)}"]


def _span(item: Any) -> tuple[int, int]:
    """Of a node or a pair. A block's own end mark lies beyond the comments that follow it."""
    if isinstance(item, tuple):
        return _span(item[0])[0], _span(item[1])[1]
    is_block = isinstance(item, MappingNode | SequenceNode) and not item.flow_style
    return item.start_mark.index, _span(item.value[-1])[1] if is_block else item.end_mark.index


def _appended(text: str, node: MappingNode | SequenceNode, entries: list[str]) -> str:
    if not node.value:
        return _spliced(text, _span(node)[1] - 1, _span(node)[1] - 1, ", ".join(entries))
    start, end = _span(node.value[-1])
    if node.flow_style:
        return _spliced(text, end, end, " " * (text[end - 1] == ":") + ", " + ", ".join(entries))
    lead = text[_line_start(text, start) : start]
    return _with_lines(text, end, [lead + entry for entry in entries])


def _without_item(text: str, node: MappingNode | SequenceNode, position: int) -> str:
    start, end = _span(node.value[position])
    if not node.flow_style:
        start -= len(text[_line_start(text, start) : start].lstrip())  # with its dash
    elif after := _TO_COMMA.match(text, end):
        text = _spliced(text, after.end() - 1, after.end(), "")
    elif position and (before := _TO_COMMA.match(text, _span(node.value[position - 1])[1])):
        is_same_line = "\n" not in text[before.end() - 1 : start]
        if is_same_line:
            return _spliced(text, before.end() - 1, end, "")
    left, right = text[:start], text[end:].lstrip(" \t")
    if not left[_line_start(text, start) :].strip() and right[:1] in ("\r", "\n", ""):
        return left[: _line_start(text, start)] + right.partition("\n")[2]
    return left + (text[end:] if right.startswith("#") and not left[-1].isspace() else right)


def _with_lines(text: str, after: int, lines: list[str]) -> str:
    """Below the line in which `after` lies. A block of text ends at the start of a line already."""
    newline = "\r\n" if "\r\n" in text else "\n"
    if after and text[after - 1] != "\n":
        if "\n" not in text[after:]:
            text += newline
        after = text.index("\n", after) + 1
    return _spliced(text, after, after, "".join(line + newline for line in lines))


def _line_start(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def _spliced(text: str, start: int, end: int, new: str) -> str:
    return text[:start] + new + text[end:]
