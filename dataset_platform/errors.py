"""What can go wrong, in words meant for the user."""

import errno
import re
from collections.abc import Iterable
from dataclasses import dataclass

from dataset_platform.text import quoted

_QUOTED = re.compile('".*"', re.DOTALL)
"""From the first double quote to the last, so that a quote inside the text cannot end the match early."""


class PlatformError(Exception):
    """Work could not be done. The message is complete and holds no value of any dataset."""


class ConfigError(PlatformError):
    """The project's YAML, or the way a command was called, is wrong."""


class SourceError(PlatformError):
    """A source failed. What it `said` may hold a dataset's values, so it is kept apart from the `reason`."""

    def __init__(self, reason: str, said: str | None = None) -> None:
        self.reason, self.detail = reason, said
        super().__init__(f"{reason} The source said: {said}" if said else reason)


@dataclass(frozen=True)
class Finding:
    """Something to say about a file. The value is kept apart from the words so that it can be withheld.

    Any other text from the file, such as a JSON key, goes into `reason` or `fix` in double quotes: see `quoted`.
    Whatever stands in double quotes there is withheld with the value, and so are the keys inside a nested column.
    """

    reason: str
    line: int | None = None
    column: str | None = None
    value: str | None = None
    fix: str | None = None
    count: int = 1
    unit: str | None = None
    """What `line` counts, if not lines: a sheet's rows, or a document's records."""
    member: str | None = None
    """The file inside an archive."""

    def describe(self, file: str, *, show_value: bool = True) -> str:
        reason, fix, column = self.reason, self.fix, self.column
        if not show_value:
            reason = _QUOTED.sub('"…"', reason)
            fix = fix and _QUOTED.sub('"…"', fix)
            column = column and column.partition(".")[0]
        place = [f"{file}/{self.member}" if self.member else file]
        if self.line is not None:
            place.append(f"{self.unit or 'line'} {self.line}")
        if column is not None:
            place.append(f"column {column}")
        subject = ""
        if self.value is not None:
            subject = f"{quoted(self.value)} " if show_value else "a value "
        more = f" (and {self.count - 1:,} more like it)" if self.count > 1 else ""
        return f"{', '.join(place)}: {subject}{reason}{more}." + (f" {fix}" if fix else "")


class Rejected(Exception):
    """A file cannot be loaded as it is. Other files of the load are not affected."""

    def __init__(self, findings: Finding | Iterable[Finding]) -> None:
        self.findings = [findings] if isinstance(findings, Finding) else list(findings)
        super().__init__("; ".join(finding.reason for finding in self.findings))


def is_disk_full(error: BaseException) -> bool:
    """Some libraries keep only the words of the system's error."""
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
