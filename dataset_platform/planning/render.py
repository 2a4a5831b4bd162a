"""Renders a plan as text for a terminal, or as Markdown for a pull-request comment.

In Markdown, all text from users goes into code spans. Only there does GitHub make no mention, link or HTML of it.
"""

import os
import re
from collections.abc import Callable, Sequence

from dataset_platform.config.loader.documents import ConfigMistake
from dataset_platform.planning.plan import Changes, DatasetChanges, Plan, SettingChange
from dataset_platform.text import counted

LEVEL_LABELS = {"blocks": "Cannot be applied", "warns": "Warning", "informs": "Note"}
MAX_VALUE_LENGTH = 300
MAX_BYTES = 60_000
"""The size of the Markdown. A GitHub comment takes 65,536 characters, and the workflow adds a few."""
MAX_SECTION_BYTES = MAX_BYTES // 3
MAX_SECTION_LINES = 40
MAX_SPAN_LENGTH = 1000


def plan_as_text(plan: Plan) -> str:
    lines = [f"Compared with {'the stored tables' if plan.base is None else plan.base}.", ""]
    if details := _text_details(plan.project):
        lines += ["The project", *details, ""]
    for dataset in plan.datasets:
        file = f" ({dataset.file})" if dataset.file else ""
        lines.append(f"{dataset.id}: {_status(dataset)}{file}")
        lines += _text_details(dataset)
        lines += [f"  {line}" for line in _row_lines(dataset, str)]
        if dataset.downstream:
            lines.append(f"  Downstream: {', '.join(dataset.downstream)}")
        lines.append("")
    return "\n".join([*lines, plan.summary])


def _status(dataset: DatasetChanges) -> str:
    return "downstream of a change" if dataset.status == "unchanged" and dataset.is_reached else dataset.status


def _row_lines(dataset: DatasetChanges, quote: Callable[[str], str]) -> list[str]:
    if dataset.not_counted:
        return [f"Rows not counted: {quote(dataset.not_counted)}"]
    lines = dataset.diff.lines(quote) if dataset.diff else []
    if dataset.unprocessed_inputs:
        inputs = ", ".join(map(quote, dataset.unprocessed_inputs))
        lines.append(f"The counts include earlier changes of {inputs}, which it has yet to process.")
    return lines


def _text_details(changes: Changes) -> list[str]:
    lines = [f"  {_abbreviate(change)}" for change in changes.settings]
    lines += [f"  {LEVEL_LABELS[effect.level]}: {' '.join(effect.message.splitlines())}" for effect in changes.effects]
    return lines


def _abbreviate(change: SettingChange) -> SettingChange:
    """Puts both values on one line. Long ones, such as queries, are cut to the part where they start to differ."""
    before = " ".join((change.before or "").split())
    after = " ".join((change.after or "").split())
    start = 0
    if max(len(before), len(after)) > MAX_VALUE_LENGTH:
        start = max(len(os.path.commonprefix([before, after])) - 40, 0)  # noqa: RUF071 (these are not paths)
    end = start + MAX_VALUE_LENGTH

    def excerpt(text: str) -> str | None:
        if not text:
            return None
        return ("…" if start else "") + text[start:end] + ("…" if len(text) > end else "")

    return SettingChange(key=change.key, before=excerpt(before), after=excerpt(after))


def plan_as_markdown(plan: Plan) -> str:
    base = "the stored tables" if plan.base is None else _code_span(plan.base)
    sections = []
    if plan.project.settings or plan.project.effects:
        sections.append(_markdown_section("The project", plan.project))
    for dataset in plan.datasets:
        file = f" ({_code_span(dataset.file)})" if dataset.file else ""
        title = f"{_code_span(dataset.id)}: {_status(dataset)}{file}"
        sections.append(_markdown_section(title, dataset, dataset.downstream, _row_lines(dataset, _without_fields)))
    return _join_within_limit(f"## Plan\n\nCompared with {base}. **{plan.summary}**\n", sections, "section")


def mistakes_as_markdown(mistakes: Sequence[ConfigMistake]) -> str:
    heading = f"## Plan\n\n**There is no plan: the YAML has {counted(len(mistakes), 'mistake')}.**\n\n"
    return _join_within_limit(heading, [f"- {_code_span(str(mistake))}\n" for mistake in mistakes], "mistake")


def _markdown_section(
    title: str, changes: Changes, downstream: Sequence[str] = (), row_lines: Sequence[str] = ()
) -> str:
    lines = [f"- **{LEVEL_LABELS[effect.level]}:** {_code_span(effect.without_values)}" for effect in changes.effects]
    lines += [f"- {line}" for line in row_lines]
    if downstream:
        lines.append(f"- Downstream: {_code_span(', '.join(downstream))}")
    lines += [f"- {_code_span(str(_abbreviate(change)))}" for change in changes.settings]
    shown = []
    size = 0
    for line in lines[:MAX_SECTION_LINES]:
        size += len(line.encode())
        if size >= MAX_SECTION_BYTES:
            break
        shown.append(line)
    if len(shown) < len(lines):
        shown.append(f"- and {len(lines) - len(shown):,} more")
    return "\n".join(["", f"### {title}", "", *shown, ""])


def _join_within_limit(heading: str, parts: list[str], noun: str) -> str:
    """As many parts as fit into a comment, then a note on how many were left out."""
    size = len(heading.encode()) + 100  # room for the note
    for count, part in enumerate(parts):
        size += len(part.encode())
        if size > MAX_BYTES:
            note = f"\nLeft out for length: {counted(len(parts) - count, noun)}. Run `dsp plan` to see all.\n"
            return heading + "".join(parts[:count]) + note
    return heading + "".join(parts)


def _without_fields(text: str) -> str:
    """A code span. The fields of a struct type are left out, since their names come from the data."""
    return _code_span(re.sub(r"(?s)struct<.*", "struct<…>", text))


def _code_span(text: str) -> str:
    """The text on one line, with control characters escaped, between more backticks than it contains in a row."""
    text = " ".join(text.split())[: MAX_SPAN_LENGTH + 1]
    text = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    if len(text) > MAX_SPAN_LENGTH:
        text = text[:MAX_SPAN_LENGTH] + "…"
    if text and "`" not in text:
        return f"`{text}`"
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * (longest_run + 1)
    return f"{fence} {text} {fence}"
