"""The rows of a file that break a rule: counted, the first few shown, and all of them at hand for quarantine.

Invalid rows as they are kept: each fault with the whole row, as JSON.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import rejecting_parser_errors
from dataset_platform.readers.cells import null_unless
from dataset_platform.readers.json.codec import json_as_text, text_series
from dataset_platform.readers.parsed_file import JsonScalars, MalformedRow, RawChunk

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


def quarantine_records(
    faults: pl.DataFrame, block: RawChunk, names: Sequence[str], kept: Sequence[str]
) -> pl.DataFrame:
    """Only the `kept` columns are: one that the dataset ignores must not reach the lake this way."""
    is_invalid = block.lines.is_in(faults["line"].implode())
    columns = {
        name: cells_as_text(column, is_invalid)
        for name, column in zip(names, block.columns, strict=True)
        if name in kept
    }
    rows = pl.DataFrame({"line": block.lines.filter(is_invalid)})
    rows = rows.with_columns(row=pl.DataFrame(columns).to_struct().struct.json_encode() if columns else pl.lit("{}"))
    whole = len(kept) == len(names)
    texts = text_series([row.text if whole else None for row in block.malformed])
    broken = pl.DataFrame({"line": [row.line for row in block.malformed], "row": texts}, rows.schema)
    return faults.join(pl.concat([rows, broken]), on="line", how="left").sort("line", maintain_order=True)


def cells_as_text(column: pl.Series | JsonScalars | list[Any], chosen: pl.Series | None = None) -> pl.Series:
    """Of the chosen rows, or of all."""
    if isinstance(column, list):
        cells = column if chosen is None else [column[row] for row in chosen.arg_true()]
        return text_series(list(map(json_as_text, cells)))
    values = column.text if isinstance(column, JsonScalars) else column
    return values_as_text(values if chosen is None else values.filter(chosen))
