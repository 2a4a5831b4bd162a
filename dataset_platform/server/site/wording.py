"""Words findings for someone who has neither the YAML nor `dsp`, and knows columns by their file's headers."""

import re
from collections.abc import Mapping

from dataset_platform.store.reports.report import Message
from dataset_platform.text import quoted

_QUOTED = re.compile(r'("(?:[^"\\]|\\.)*")')
_KEY = r"\b(?:source|load|columns|keep|checks|api)\.[a-z_][\w.]*\w"
_FOR_ENGINEERS = re.compile(
    rf"{_KEY}|\bYAML\b|\bdsp |\s--[a-z]|`|\b[a-z]+_[a-z_]+: |\bDeclare\b|\b(?:upsert|insert_new)\b"
)
_REWORDINGS = {
    r"columns\.\w+\.nullable is false": "it is required",
    r"load\.updated_at names it": "it tells which row is the newest",
    r"it is part of the key": "it identifies the row",
    r" of columns\.\w+\.max_length": " that are allowed",
    r"source\.date_pattern .* finds no date in its name": "has no date in its name, where the dataset expects one",
    r" under the retention policy \(keep\)": ", since the dataset keeps rows only for so long",
    r"is not an? (?:integer|long)\b": "is not a whole number",
    r"is not an? (?:float|double)\b": "is not a number",
    r"is not a decimal\((\d+), ?(\d+)\)": r"is not a number of up to \1 digits, with \2 decimals",
    r"is not a boolean": "is not a yes or no",
    r"is not a timestamp(?:_tz)?": "is not a date with a time",
    r"\bdeclared column\b": "column",
    r"\bsuperseded batch\b": "takes the place of batch",
    _KEY: "the dataset's settings",
}
_COLUMN_IN_REASON = re.compile(r"\b(has no column|lacks the column|could fill|to map to) ([a-z0-9_]+)\b")


def plain_reason(text: str, headers: Mapping[str, str]) -> str:
    """The text with the file's `headers` in place of column names, and without keys. What it quotes stays as it is."""

    def with_header(match: re.Match[str]) -> str:
        return f"{match[1]} {quoted(headers.get(match[2], match[2]))}"

    parts = _QUOTED.split(text)
    for index in range(0, len(parts), 2):
        for pattern, words in _REWORDINGS.items():
            parts[index] = re.sub(pattern, words, parts[index])
        parts[index] = _COLUMN_IN_REASON.sub(with_header, parts[index])
    return "".join(parts)


def plain_message(message: Message, headers: Mapping[str, str]) -> str:
    """What is wrong and where, without the file's name. Only the advice that a sender can follow is kept."""
    finding = message.finding
    has_values = finding is not None and finding.describe("") != finding.describe("", show_value=False)
    if finding is None or (has_values and not message.quotes_values):  # stored, or redacted
        first, *others = _sentences(message.message)
        first = first.replace(f", line {message.line}", f", row {message.line}", 1)
        if message.column and message.column in headers:
            first = first.replace(f", column {message.column}:", f", column {quoted(headers[message.column])}:", 1)
        return " ".join([plain_reason(first, headers), *_for_senders(others)])
    place = []
    if finding.member and not finding.member.endswith(".remainder"):
        place.append(f"in {finding.member}")
    if finding.line is not None:
        place.append(f"{'row' if finding.unit in (None, 'line') else finding.unit} {finding.line:,}")
    if finding.column is not None:
        name, dot, field = finding.column.partition(".")
        place.append(f"column {quoted(headers.get(name, name) + dot + field)}")
    reason = plain_reason(finding.reason, headers)
    if finding.value is not None:
        reason = f"{quoted(finding.value)} {reason}"
    if finding.count > 1:
        reason += f" (and {finding.count - 1:,} more like it)"
    if place:
        text = f"{', '.join(place)}: {reason}."
    else:
        text = (
            f"The file {reason}."
            if re.match(r"(?:is|was|has|had|holds|would|lacks|takes|corrects|cannot|starts) ", reason)
            else f"{reason}."
        )
    return " ".join([text[0].upper() + text[1:], *_for_senders(_sentences(finding.fix or ""))])


def _sentences(text: str) -> list[str]:
    return re.split(r"(?<=\.) (?=[A-Z])", text)


def _for_senders(sentences: list[str]) -> list[str]:
    return [sentence for sentence in sentences if sentence and not _FOR_ENGINEERS.search(_QUOTED.sub("", sentence))]
