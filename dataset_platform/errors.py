"""The exceptions and findings that users see, and the description of any error without a dataset's values.

Code reacts to an exception's class or to a message's `kind`, never to its text. A message that recommends an option or
another operation carries it as `Advice`, so that each front end can word it for its own user.
"""

import errno
import os
import re
import traceback
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dataset_platform.text import quoted

MessageKind = Literal["shrink", "reused_name", "source_error"]
"""Marks the messages that other code reacts to. It is stored in reports.

- `shrink`: the guard against shrinking refused the delivery or, in a note, was overridden.
- `reused_name`: a file was appended beside an earlier file of the same name.
- `source_error`: the source or the query failed.
"""

AdviceKind = Literal[
    "force", "full", "map", "new", "moved", "project",
    "accept", "batches", "blocklist", "full_refresh", "maintain", "mask", "mask_rollback", "preview_file", "reload",
    "reload_without", "rollback", "status", "undo",
    "command",
]  # fmt: skip
"""An option of the current call (the first line), another operation, or a `command` that only `dsp` has."""
AdviceWording = Mapping[AdviceKind, str | None]
"""How a front end tells its user to follow each kind of advice, such as "pass force=True".

None keeps the command line's words. A kind that is missing is of no use to that user, so its advice is left out.
"""

_COMMAND_LINE_WORDING: Mapping[AdviceKind, str] = {
    "force": "use --force",
    "full": "use refresh --full",
    "map": "use --map HEADER=COLUMN",
    "new": "add --new",
    "moved": "add --moved",
    "project": "use --project",
    "reload": "use dsp reload",
    "reload_without": "use dsp reload --without",
    "undo": "use dsp undo",
}
"""Advice of any other kind brings its own `command`."""

_QUOTED_TEXT = re.compile('".*"', re.DOTALL)
"""From the first double quote to the last, so that a quote inside the text cannot end the match early."""


@dataclass(frozen=True)
class Advice:
    """An option or an operation that the user can try next. It holds no value of a dataset."""

    kind: AdviceKind
    purpose: str
    """The start of the sentence, such as "To start over"."""
    command: str | None = None
    """Its end for the command line, such as "run dsp reload orders". By default that of `_COMMAND_LINE_WORDING`."""


def with_advice(text: str, advice: Sequence[Advice], wording: AdviceWording | None = None) -> str:
    """`text`, followed by a sentence for each advice. Without `wording`, they are worded for the command line."""
    for item in advice:
        if wording is None or item.kind in wording:
            own_words = wording[item.kind] if wording else None
            text += f" {item.purpose}, {own_words or item.command or _COMMAND_LINE_WORDING[item.kind]}."
    return text


class PlatformError(Exception):
    """Work could not be done. `reason` says why, in full sentences and without any value of a dataset."""

    def __init__(self, reason: str, *, advice: Sequence[Advice] = ()) -> None:
        super().__init__(reason)
        self.reason = reason
        self.advice = tuple(advice)
        self.wording: AdviceWording | None = None
        """How `str` words the advice. A front end sets it if it lets the error reach its user."""

    def __str__(self) -> str:
        return self.worded(self.wording)

    def worded(self, wording: AdviceWording | None) -> str:
        """The whole message, with its advice in a front end's words."""
        return with_advice(self.reason, self.advice, wording)


class ConfigError(PlatformError):
    """The project's YAML, or the way a command was called, is wrong."""


class PgpSetupError(ConfigError):
    """A PGP key, its passphrase or GnuPG cannot be used. The file is not at fault, so it is not rejected."""


class SourceError(PlatformError):
    """A source failed. `detail` is the source's own error text, kept apart because it may quote a dataset's values."""

    def __init__(self, reason: str, detail: str | None = None, *, advice: Sequence[Advice] = ()) -> None:
        super().__init__(reason, advice=advice)
        self.detail = detail

    def worded(self, wording: AdviceWording | None) -> str:
        text = f"{self.reason} The source said: {self.detail}" if self.detail else self.reason
        return with_advice(text, self.advice, wording)


class StorageError(OSError):
    """An object store failed. Its `strerror` is our own text, which holds no value of a dataset and no secret."""


@dataclass(frozen=True)
class Choice:
    """One answer to what a file leaves open, such as which sheet to read. A page offers it in place of the YAML."""

    label: str
    """The answer in plain words, such as "Row 3 has the column names". It names no key, and may quote the file."""
    settings: Mapping[str, str | int | bool]
    """The keys of `source.format` that give this answer, with their complete new values."""


@dataclass(frozen=True)
class Finding:
    """An error or a note about a file. The value is kept apart from the words, so that it can be redacted.

    Put any other text from the file, such as a JSON key, into `reason` or `fix` with `text.quoted`. Redaction also
    removes whatever is in double quotes there, and the keys inside a nested column.
    """

    reason: str
    """What is wrong. It follows the value, as in "is not a date"."""
    line: int | None = None
    column: str | None = None
    value: str | None = None
    fix: str | None = None
    """What to change in the data or the YAML, in full sentences."""
    count: int = 1
    """How many findings of this sort the file has."""
    unit: str | None = None
    """What `line` counts, if not lines: a sheet's rows, or a document's records."""
    member: str | None = None
    """The file inside an archive."""
    kind: MessageKind | None = None
    advice: Sequence[Advice] = ()
    choices: Sequence[Choice] = ()
    """The settings that would settle it. On a note, the readings other than the one that was taken."""

    def describe(self, file: str, *, show_value: bool = True) -> str:
        """The finding as text, starting with its place in `file`."""
        reason = self.reason
        fix = self.fix
        column = self.column
        if not show_value:
            reason = _QUOTED_TEXT.sub('"…"', reason)
            fix = fix and _QUOTED_TEXT.sub('"…"', fix)
            column = column and column.partition(".")[0]
        place = f"{file}/{self.member}" if self.member else file
        if self.line is not None:
            place += f", {self.unit or 'line'} {self.line}"
        if column is not None:
            place += f", column {column}"
        if self.value is not None:
            reason = f"{quoted(self.value) if show_value else 'a value'} {reason}"
        if self.count > 1:
            reason += f" (and {self.count - 1:,} more like it)"
        text = f"{place}: {reason}. {fix}" if fix else f"{place}: {reason}."
        return with_advice(text, self.advice)


class Rejected(Exception):
    """A file cannot be loaded as it is. Other files of the load are not affected."""

    def __init__(self, findings: Finding | Iterable[Finding]) -> None:
        self.findings = [findings] if isinstance(findings, Finding) else list(findings)
        super().__init__("; ".join(finding.reason for finding in self.findings))


def describe_error(error: BaseException) -> str:
    """What went wrong, without any value of a dataset.

    Libraries quote the values that they fail on. So an unexpected error is described only by its type and its place.
    """
    if isinstance(error, PlatformError):
        return with_advice(error.reason, error.advice)
    if is_disk_full(error):
        return "The disk is full. Free some space and try again."
    if isinstance(error, StorageError):
        return f"The storage failed: {error.strerror}."
    if isinstance(error, OSError) and isinstance(error.errno, int):
        return f"The storage failed: {os.strerror(error.errno)}."
    frames = traceback.extract_tb(error.__traceback__)
    own_frames = [frame for frame in frames if "dataset_platform" in Path(frame.filename).parts]
    place = f" at {Path(own_frames[-1].filename).name}, line {own_frames[-1].lineno}" if own_frames else ""
    return f"Unexpected {type(error).__name__}{place}."


def is_unexpected(error: BaseException) -> bool:
    """Whether the error is neither one of ours nor a failure of the storage, and so probably a bug."""
    is_storage_error = is_disk_full(error) or (isinstance(error, OSError) and isinstance(error.errno, int))
    return not isinstance(error, PlatformError) and not is_storage_error


def is_disk_full(error: BaseException) -> bool:
    """It also looks at the text, because some libraries keep only the words of the system's error."""
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
