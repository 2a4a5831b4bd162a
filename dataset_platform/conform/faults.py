"""The rows of a file that break a rule: counted, the first few shown, and all of them at hand for quarantine."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.cells import null_unless
from dataset_platform.readers.damage import rejecting_parser_errors
from dataset_platform.readers.json_text import json_as_text
from dataset_platform.readers.reading import MalformedRow

MAX_FINDINGS = 20
ROW_ERROR_SCHEMA: dict[str, Any] = {"line": pl.Int64, "column": pl.String, "value": pl.String, "reason": pl.String}


@dataclass
class ErrorSample:
    count: int = 0
    first: list[tuple[int | None, str | None]] = field(default_factory=list)
    """Lines and values."""

    def add(self, lines: pl.Series, values: pl.Series) -> None:
        self.count += len(lines)
        room = MAX_FINDINGS - len(self.first)
        self.first += zip(lines.head(room), values.head(room), strict=True)

    def findings(self, column: str | None, reason: str, fix: str | None = None, most: int = 5) -> list[Finding]:
        """The last one counts those that are not shown."""
        shown = self.first[:most]
        return [
            Finding(reason, line, column, value, fix if n == 1 else None, 1 + (self.count - n) * (n == len(shown)))
            for n, (line, value) in enumerate(shown, 1)
        ]


class RowErrors:
    def __init__(self) -> None:
        self._tallies: dict[tuple[str | None, str, str | None], ErrorSample] = defaultdict(ErrorSample)
        self._recent: list[pl.DataFrame] = []

    def __bool__(self) -> bool:
        return bool(self._tallies)

    def add(
        self, broken: pl.Series, values: pl.Series, lines: pl.Series, column: str, reason: str, fix: str | None = None
    ) -> None:
        if broken.any():
            self.add_all(values.filter(broken), lines.filter(broken), column, reason, fix)

    def add_all(
        self, values: pl.Series, lines: pl.Series, column: str | None, reason: str, fix: str | None = None
    ) -> None:
        text = values_as_text(values)
        self._tallies[column, reason, fix].add(lines, text)
        faults = pl.DataFrame({"line": lines, "value": text}).with_columns(column=pl.lit(column), reason=pl.lit(reason))
        self._recent.append(faults.select(list(ROW_ERROR_SCHEMA)).cast(pl.Schema(ROW_ERROR_SCHEMA)))

    def add_malformed(self, rows: Sequence[MalformedRow]) -> None:
        lines: dict[tuple[str, str | None], list[int]] = defaultdict(list)
        for row in rows:
            lines[row.reason, row.fix].append(row.line)
        for (reason, fix), found in lines.items():
            self.add_all(pl.Series(dtype=pl.String).clear(len(found)), pl.Series(found), None, reason, fix)

    def recent_lines(self, column: str) -> pl.Series | None:
        found = [f["line"] for f in self._recent if (f["column"][0] or "").partition(".")[0] == column]
        return pl.concat(found) if found else None

    def drain(self) -> pl.DataFrame | None:
        """The faults since the last call."""
        recent, self._recent = self._recent, []
        return pl.concat(recent) if recent else None

    def findings(self) -> list[Finding]:
        """The rules that were broken first share the room."""
        rules = sorted(self._tallies.items(), key=lambda item: item[1].first[0][0] or 0)[:MAX_FINDINGS]
        found = [finding for rule, tally in rules for finding in tally.findings(*rule, MAX_FINDINGS // len(rules))]
        return sorted(found, key=lambda finding: finding.line or 0)


class InvalidRows(Rejected):
    """A rejection that setting these rows aside would mend."""

    def __init__(self, faults: RowErrors) -> None:
        super().__init__(faults.findings())
        self.row_errors = faults


def values_as_text(values: pl.Series) -> pl.Series:
    if values.dtype.is_numeric() or values.dtype in (pl.String, pl.Boolean, pl.Null):
        return values.cast(pl.String)
    if values.dtype.is_temporal():
        counts = values.to_physical()
        is_sound = counts.abs() < (10**7 if values.dtype == pl.Date else 2**62)
        sound = null_unless(values, is_sound).dt.to_string("iso")
        return sound.fill_null(counts.cast(pl.String))  # beyond any calendar
    with rejecting_parser_errors(lambda _: Finding("has a nested date or time beyond any calendar")):
        nested = values.to_list()
    return pl.Series(list(map(json_as_text, nested)), dtype=pl.String)
