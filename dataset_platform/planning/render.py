"""A plan for a terminal.

A plan for a pull-request comment.

Whatever may hold users' text stands in a code span, the one place where GitHub makes no mention, link or HTML of it.
"""

import re
from collections.abc import Iterator, Sequence

from dataset_platform.config.loader.documents import ConfigMistake
from dataset_platform.planning.plan import Changes, Plan
from dataset_platform.planning.settings_diff import shorten_change
from dataset_platform.text import counted

LEVEL_LABELS = {"blocks": "Cannot be applied", "warns": "Warning", "informs": "Note"}


def plan_as_text(plan: Plan) -> str:
    lines = [f"Compared with {'the stored tables' if plan.base is None else plan.base}.", ""]
    if details := list(_details(plan.project)):
        lines += ["The project", *details, ""]
    for each in plan.datasets:
        downstream = [f"  Downstream: {', '.join(each.downstream)}"] * bool(each.downstream)
        lines += [f"{each.id}: {each.status}" + f" ({each.file})" * bool(each.file), *_details(each), *downstream, ""]
    return "\n".join([*lines, plan.summary])


def _details(changes: Changes) -> Iterator[str]:
    yield from (f"  {shorten_change(setting)}" for setting in changes.settings)
    yield from (f"  {LEVEL_LABELS[each.level]}: {' '.join(each.message.splitlines())}" for each in changes.effects)


MAX_BYTES = 60_000
"""GitHub takes 65,536 characters, and a workflow adds a few."""
MAX_LINES = 40
MAX_SPAN_LENGTH = 1000


def plan_as_markdown(plan: Plan) -> str:
    against = "the stored tables" if plan.base is None else _code(plan.base)
    sections = []
    if plan.project.settings or plan.project.effects:
        sections.append(_section("The project", plan.project))
    for each in plan.datasets:
        title = f"{_code(each.id)}: {each.status}" + (f" ({_code(each.file)})" if each.file else "")
        sections.append(_section(title, each, each.downstream))
    return _fitted(f"## Plan\n\nCompared with {against}. **{plan.summary}**\n", sections, "section")


def mistakes_as_markdown(mistakes: Sequence[ConfigMistake]) -> str:
    head = f"## Plan\n\n**There is no plan: the YAML has {counted(len(mistakes), 'mistake')}.**\n\n"
    return _fitted(head, [f"- {_code(str(each))}\n" for each in mistakes], "mistake")


def _section(title: str, changes: Changes, downstream: Sequence[str] = ()) -> str:
    lines = [f"- **{LEVEL_LABELS[each.level]}:** {_code(each.without_values)}" for each in changes.effects]
    lines += [f"- Downstream: {_code(', '.join(downstream))}"] * bool(downstream)
    lines += [f"- {_code(str(shorten_change(setting)))}" for setting in changes.settings]
    shown, size = [], 0
    for line in lines[:MAX_LINES]:
        if (size := size + len(line.encode())) < MAX_BYTES // 3:
            shown.append(line)
    shown += [f"- and {len(lines) - len(shown):,} more"] * (len(lines) > len(shown))
    return "\n".join(["", f"### {title}", "", *shown, ""])


def _fitted(head: str, parts: list[str], noun: str) -> str:
    size = len(head.encode()) + 100
    for count, part in enumerate(parts):
        if (size := size + len(part.encode())) > MAX_BYTES:
            rest = f"\nLeft out for length: {counted(len(parts) - count, noun)}. Run `dsp plan` to see all.\n"
            return head + "".join(parts[:count]) + rest
    return head + "".join(parts)


def _code(text: str) -> str:
    text = " ".join(text.split())
    text = "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text[: MAX_SPAN_LENGTH + 1])
    text = text if len(text) <= MAX_SPAN_LENGTH else text[:MAX_SPAN_LENGTH] + "…"
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"
