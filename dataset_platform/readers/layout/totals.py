"""Detects subtotal rows inside a table, and defines the labels that mark a total."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import polars as pl

from dataset_platform.errors import Finding
from dataset_platform.readers.layout.header import TableLayout, cell_kind
from dataset_platform.readers.parsed_file import RawChunk, ReadChunks
from dataset_platform.schema.columns import LINE

STARTS_WITH_TOTAL = (
    r"(?i)^\W*(?:(?:grand|overall|sub|sous)[ -]?)?"
    r"(?:totals?|totaux|totale|totali|totaal|totalt|sum|summe|somme|suma|summa|gesamt\w*|insgesamt|zwischensumme"
    r"|razem|итого|всего|合計|合计|总计)\b"
)
IS_TOTAL = (
    STARTS_WITH_TOTAL + r"(?: (?:général|general|geral|generale|amount|rows|records|ht|ttc))?\W*(?:\d[\d.,]*\W*)?$"
)
"""A cell that says nothing more, unlike `Total Energies`."""
TOTAL_LABEL = STARTS_WITH_TOTAL + r"|\s(?:sub)?total$"
"""Any cell that may label a total."""
LABEL_COLUMNS = 4
"""A label is looked for in so many columns from the left."""
SUM_TOLERANCE = 0.005
_SUBTOTAL = r"(?i)^(?:sub[ -]?total|sous-total|zwischensumme)\b"
_CURRENCY = "[$€£¥]"


@dataclass
class _NullCounts:
    """How many of some rows are null in each column."""

    rows: int = 0
    by_position: Counter[int] = field(default_factory=Counter)

    def add(self, rows: int, columns: Iterable[pl.Series]) -> None:
        self.rows += rows
        self.by_position.update(dict(enumerate(column.null_count() for column in columns)))


class SubtotalDetector:
    """Tells totals rows from data that has "Total" as a category, as statistics do.

    A category fills all of its cells. A totals row leaves cells empty that other rows fill.
    """

    def __init__(self, layout: TableLayout) -> None:
        is_total_among_numbers = pl.nth(0).str.contains(IS_TOTAL) & (0 in layout.non_text_columns)
        self._is_obvious = is_total_among_numbers | pl.nth(0).str.contains(_SUBTOTAL)
        self._all_nulls = _NullCounts()
        self._labelled_nulls = _NullCounts()
        self._examples: pl.DataFrame | None = None
        """The first labelled row for each pattern of empty cells."""

    def count_nulls(self, chunk: RawChunk) -> None:
        """Must see every chunk."""
        self._all_nulls.add(len(chunk.lines), map(pl.Series, chunk.columns))

    def collect_labelled_rows(self, rows: pl.DataFrame) -> None:
        """Must see the `chunk_frame` of every chunk that may have a label."""
        is_labelled = _is_labelled(rows)
        if not is_labelled.any():
            return
        labelled = rows.filter(is_labelled)
        self._labelled_nulls.add(labelled.height, labelled.get_columns()[:-1])
        if self._examples is not None:
            labelled = pl.concat([self._examples, labelled])
        pattern = pl.struct(pl.exclude(LINE).is_null(), is_obvious=self._is_obvious)
        self._examples = labelled.filter(pattern.is_first_distinct())

    def finding(self, read_chunks: ReadChunks) -> Finding | None:
        """After the last chunk, the finding for the first totals row, if there is one."""
        if self._examples is None:
            return None
        labelled = self._labelled_nulls
        other_rows = self._all_nulls.rows - labelled.rows
        other_nulls = {}
        if other_rows:
            other_nulls = {
                position: count - labelled.by_position[position]
                for position, count in self._all_nulls.by_position.items()
            }

        # A labelled row is a total if it lacks a cell that all other rows have. If every labelled row lacks the cell,
        # nine in ten of the others are enough.
        always_filled = [
            position
            for position, nulls in other_nulls.items()
            if nulls <= (other_rows // 10 if labelled.by_position[position] == labelled.rows else 0)
        ]
        totals = self._examples.filter(_lacks_any(always_filled) | self._is_obvious)
        if totals.height and _amount_positions(totals):
            return _totals_finding(totals)

        # If only most other rows have the cell, all such labelled rows must also add up in one column.
        is_suspect = _lacks_any([position for position, nulls in other_nulls.items() if 2 * nulls < other_rows])
        suspects = self._examples.filter(is_suspect)
        amounts = _amount_positions(suspects) if suspects.height else []
        if not amounts:
            return None
        sums = _sums_between_labels(read_chunks, amounts, is_suspect).filter("is_suspect")
        return _totals_finding(suspects) if any(sums.select(map(_adds_up, amounts)).row(0)) else None


def chunk_frame(chunk: RawChunk) -> pl.DataFrame:
    """The chunk's columns, named by position, and then LINE."""
    columns = {str(position): column for position, column in enumerate(chunk.columns)}
    return pl.DataFrame({**columns, LINE: chunk.lines})


def label_columns(columns: list[pl.Series]) -> list[pl.Series]:
    """The columns to search for labels. Without any empty cell, only a label in the first column counts."""
    return columns[:LABEL_COLUMNS] if any(column.null_count() for column in columns) else columns[:1]


def is_amount(cell: str) -> bool:
    return cell_kind(re.sub(_CURRENCY, "", cell).strip()) == "number"


def approximate_number(text: pl.Expr) -> pl.Expr:
    """A number that is good enough to add up, in any locale: three digits after a separator are thousands."""
    text = text.str.replace_all(_CURRENCY, "").str.strip_chars().str.replace(r"^\((.*)\)$|^(.*)-$", "-${1}${2}")
    as_written = text.cast(pl.Float64, strict=False)
    ungrouped = text.str.replace_all(r"[.,](\d{3})\b", "${1}").str.replace_all(r"['\s]", "").str.replace(",", ".")
    return pl.when(text.str.contains(r"\.\d{4}")).then(as_written).otherwise(ungrouped.cast(pl.Float64, strict=False))


def _is_labelled(rows: pl.DataFrame) -> pl.Series:
    first, *others = (
        column.str.contains(TOTAL_LABEL).fill_null(False) for column in label_columns(rows.get_columns()[:-1])
    )
    for has_label in others:
        first |= has_label
    return first


def _sums_between_labels(read_chunks: ReadChunks, positions: list[int], is_suspect: pl.Expr) -> pl.DataFrame:
    """One row per labelled row. It takes another pass over the file.

    For each position, `stated` is the row's own number, `section` the sum since the previous label, and `running` the
    sum of all unlabelled rows above. `rows` counts the section's rows.
    """
    numbers = {str(position): approximate_number(pl.nth(position)) for position in positions}
    parts = []
    labels_before = 0
    for chunk in read_chunks():
        cells = chunk_frame(chunk.as_text())
        is_labelled = _is_labelled(cells)
        section = is_labelled.cum_sum() - is_labelled + labels_before
        rows = cells.select(**numbers, section=section, is_labelled=is_labelled, is_suspect=is_suspect & is_labelled)
        parts.append(
            rows.group_by("section").agg(
                pl.col("is_suspect").sum(),
                (~pl.col("is_labelled")).sum().alias("rows"),
                pl.col(*numbers).filter("is_labelled").sum().name.prefix("stated "),
                pl.col(*numbers).filter(~pl.col("is_labelled")).sum().name.prefix("section "),
            )
        )
        labels_before += int(is_labelled.sum())
    sums = pl.concat(parts).group_by("section").sum().sort("section").cast({"is_suspect": pl.Boolean})
    return sums.with_columns(pl.col(f"section {name}").cum_sum().alias(f"running {name}") for name in numbers)


def _adds_up(position: int) -> pl.Expr:
    """Whether every labelled row holds a sum. Small whole numbers prove nothing: ranks 1 and 2 also add up to 3."""
    stated = pl.col(f"stated {position}")
    is_sum = pl.any_horizontal(
        (stated - pl.col(f"{scope} {position}")).abs() < SUM_TOLERANCE for scope in ("section", "running")
    )
    is_significant = (pl.col("rows") > 1) & ((stated.abs() >= 100) | (stated != stated.round()))
    return (is_sum.all() & is_significant.any()).alias(str(position))


def _lacks_any(positions: list[int]) -> pl.Expr:
    return pl.any_horizontal(pl.lit(False), *(pl.nth(position).is_null() for position in positions))


def _amount_positions(rows: pl.DataFrame) -> list[int]:
    """The columns in which the first row has an amount."""
    return [position for position, cell in enumerate(rows.row(0)[:-1]) if is_amount(cell or "")]


def _totals_finding(rows: pl.DataFrame) -> Finding:
    cells = pl.Series(rows.row(0)[:-1], dtype=pl.String)
    label = cells.filter(cells.str.contains(TOTAL_LABEL))[0]
    fix = "Remove such rows, or set source.format.skip_footer: their number at the end, or 0 if they are data."
    return Finding("marks a totals row", rows[LINE][0], value=label, fix=fix)
