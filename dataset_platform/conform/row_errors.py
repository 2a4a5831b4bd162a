"""The errors of single rows: counted and sampled for messages, and kept in full for quarantine."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import polars as pl

from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import rejecting_parser_errors
from dataset_platform.readers.cells import null_unless
from dataset_platform.readers.json.codec import json_as_text, text_series
from dataset_platform.readers.parsed_file import JsonContainers, JsonScalars, MalformedRow, RawChunk, RawColumn
from dataset_platform.store.quarantine import TYPED

MAX_FINDINGS = 20
"""How many errors or notes a file's report shows."""
ROW_ERROR_SCHEMA: dict[str, Any] = {"line": pl.Int64, "column": pl.String, "value": pl.String, "reason": pl.String}
Rule = tuple[str | None, str, str | None]
"""What some errors have in common: their column, reason and fix."""


@dataclass
class ErrorSample:
    """How many values broke one rule, and the first few of them."""

    count: int = 0
    first: list[tuple[int | None, str | None]] = field(default_factory=list)
    """Line numbers and values."""

    def add(self, lines: pl.Series, values: pl.Series) -> None:
        self.count += len(lines)
        room = MAX_FINDINGS - len(self.first)
        self.first += zip(lines.head(room), values.head(room), strict=True)

    def findings(self, column: str | None, reason: str, fix: str | None = None, limit: int = 5) -> list[Finding]:
        """Up to `limit` findings. The first has the fix, and the last also counts the values that are not shown."""
        shown = self.first[:limit]
        findings = []
        for number, (line, value) in enumerate(shown, 1):
            not_shown = self.count - number if number == len(shown) else 0
            findings.append(Finding(reason, line, column, value, fix if number == 1 else None, count=1 + not_shown))
        return findings


class RowErrors:
    """Collects the errors of a file's rows. It is true if there are any."""

    def __init__(self) -> None:
        self._samples: dict[Rule, ErrorSample] = defaultdict(ErrorSample)
        self._undrained: list[pl.DataFrame] = []

    def __bool__(self) -> bool:
        return bool(self._samples)

    def add(
        self,
        is_invalid: pl.Series,
        values: pl.Series,
        lines: pl.Series,
        column: str,
        reason: str,
        fix: str | None = None,
    ) -> None:
        """Add an error for each row where `is_invalid` is true."""
        if is_invalid.any():
            self.add_all(values.filter(is_invalid), lines.filter(is_invalid), column, reason, fix)

    def add_all(
        self, values: pl.Series, lines: pl.Series, column: str | None, reason: str, fix: str | None = None
    ) -> None:
        """Add an error for each of the values."""
        text = values_as_text(values)
        self._samples[column, reason, fix].add(lines, text)
        errors = pl.DataFrame({"line": lines, "value": text}).with_columns(column=pl.lit(column), reason=pl.lit(reason))
        self._undrained.append(errors.select(list(ROW_ERROR_SCHEMA)).cast(pl.Schema(ROW_ERROR_SCHEMA)))

    def add_malformed(self, rows: Sequence[MalformedRow]) -> None:
        lines_by_rule: dict[tuple[str, str | None], list[int]] = defaultdict(list)
        for row in rows:
            lines_by_rule[row.reason, row.fix].append(row.line)
        for (reason, fix), lines in lines_by_rule.items():
            no_values = pl.Series(dtype=pl.String).clear(len(lines))
            self.add_all(no_values, pl.Series(lines), None, reason, fix)

    def recent_lines(self, column: str) -> pl.Series | None:
        """The lines with an error in this column or in one of its fields, since the last `drain`."""
        lines = [
            errors["line"] for errors in self._undrained if (errors["column"][0] or "").partition(".")[0] == column
        ]
        return pl.concat(lines) if lines else None

    def drain(self) -> pl.DataFrame | None:
        """The errors since the last call, in ROW_ERROR_SCHEMA."""
        errors = self._undrained
        self._undrained = []
        return pl.concat(errors) if errors else None

    def findings(self) -> list[Finding]:
        return findings_of(self._samples)


def findings_of(samples: Mapping[Rule, ErrorSample]) -> list[Finding]:
    """At most MAX_FINDINGS, shared evenly among the rules that were broken first."""
    by_first_line = sorted(samples.items(), key=lambda item: item[1].first[0][0] or 0)[:MAX_FINDINGS]
    findings = []
    for rule, sample in by_first_line:
        findings += sample.findings(*rule, limit=MAX_FINDINGS // len(by_first_line))
    return sorted(findings, key=lambda finding: finding.line or 0)


class InvalidRows(Rejected):
    """A rejection that is due only to single rows, so that `on_invalid: quarantine` would load the others."""

    def __init__(self, row_errors: RowErrors) -> None:
        super().__init__(row_errors.findings())
        self.row_errors = row_errors


def quarantine_records(
    errors: pl.DataFrame, chunk: RawChunk, names: Sequence[str], loaded_names: Sequence[str]
) -> pl.DataFrame:
    """The errors, each with its whole row as JSON in the column `row`, and the names of its typed cells in TYPED.

    `names` has a name for each column of the chunk. Only the `loaded_names` are kept: a column that the dataset ignores
    must not reach the lake through quarantine.
    """
    is_invalid = chunk.lines.is_in(errors["line"].implode())
    columns = {
        name: cells_as_text(_binary_as_base64(column), is_invalid)
        for name, column in zip(names, chunk.columns, strict=True)
        if name in loaded_names
    }
    as_json = pl.DataFrame(columns).to_struct().struct.json_encode() if columns else pl.lit("{}")
    rows = pl.DataFrame({"line": chunk.lines.filter(is_invalid)}).with_columns(row=as_json)
    typed_names = [
        pl.when(is_typed).then(pl.lit(name))
        for position, name in enumerate(names)
        if name in loaded_names and (is_typed := _typed_cells(chunk, position, is_invalid)) is not None
    ]
    rows = rows.with_columns(pl.concat_str(typed_names or pl.lit(""), separator=",", ignore_nulls=True).alias(TYPED))
    loads_every_column = len(loaded_names) == len(names)
    malformed_texts = text_series([row.text if loads_every_column else None for row in chunk.malformed])
    lines = pl.Series([row.line for row in chunk.malformed], dtype=rows["line"].dtype)
    rows = pl.concat([rows, pl.DataFrame({"line": lines, "row": malformed_texts})], how="diagonal")
    return errors.join(rows, on="line", how="left").sort("line", maintain_order=True)


def _binary_as_base64(column: RawColumn) -> RawColumn:
    """The form in which a binary column reads text."""
    return column.bin.encode("base64") if isinstance(column, pl.Series) and column.dtype == pl.Binary else column


def _typed_cells(chunk: RawChunk, position: int, is_selected: pl.Series) -> pl.Series | None:
    """Which of the selected cells had a type in their file, and so follow no locale. None if none can."""
    column = chunk.columns[position]
    if isinstance(column, JsonScalars):
        return column.native.filter(is_selected)
    if isinstance(column, JsonContainers):
        return None
    if isinstance(column, list):
        return pl.Series([type(column[row]) is not str for row in is_selected.arg_true()], dtype=pl.Boolean)
    is_typed = chunk.native.get(position) if column.dtype == pl.String else column.is_not_null()
    return None if is_typed is None else is_typed.filter(is_selected)


def cells_as_text(column: RawColumn, is_selected: pl.Series | None = None) -> pl.Series:
    """The text of a raw column: of the selected rows, or of all."""
    if isinstance(column, list | JsonContainers):
        cells = column if is_selected is None else compress(column, is_selected)
        return text_series(list(map(json_as_text, cells)))
    values = column.text if isinstance(column, JsonScalars) else column
    return values_as_text(values if is_selected is None else values.filter(is_selected))


def values_as_text(values: pl.Series) -> pl.Series:
    """Values of any type as text: dates in ISO 8601, nested values as JSON."""
    if values.dtype.is_numeric() or values.dtype in (pl.String, pl.Boolean, pl.Null):
        return values.cast(pl.String)
    if values.dtype.is_temporal():
        ticks = values.to_physical()
        is_in_calendar = ticks.abs() < (10**7 if values.dtype == pl.Date else 2**62)
        return null_unless(values, is_in_calendar).dt.to_string("iso").fill_null(ticks.cast(pl.String))
    with rejecting_parser_errors(lambda _: Finding("has a nested date or time beyond any calendar")):
        nested_values = values.to_list()
    return pl.Series(list(map(json_as_text, nested_values)), dtype=pl.String)
