"""Totals rows amid the rows of a table, and what marks such a row."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

import polars as pl

from dataset_platform.errors import Finding
from dataset_platform.readers.layout.header import TableLayout, cell_kind
from dataset_platform.readers.parsed_file import ChunkReader, RawChunk
from dataset_platform.schema.columns import LINE

STARTS_WITH_TOTAL = (
    r"(?i)^\W*(?:(?:grand|overall|sub|sous)[ -]?)?"
    r"(?:totals?|totaux|totale|totali|totaal|totalt|sum|summe|somme|suma|summa|gesamt\w*|insgesamt|zwischensumme"
    r"|razem|итого|всего|合計|合计|总计)\b"
)
IS_TOTAL = (
    STARTS_WITH_TOTAL + r"(?: (?:général|general|geral|generale|amount|rows|records|ht|ttc))?\W*(?:\d[\d.,]*\W*)?$"
)
_SUBTOTAL = r"(?i)^(?:sub[ -]?total|sous-total|zwischensumme)\b"
TOTAL_LABEL = STARTS_WITH_TOTAL + r"|\s(?:sub)?total$"
_CURRENCY = "[$€£¥]"
LABEL_COLUMNS = 4


class SubtotalDetector:
    """Statistics have Total as a category, with all of its cells filled. A totals row lacks what other rows have."""

    def __init__(self, layout: TableLayout) -> None:
        is_bare = pl.nth(0).str.contains(IS_TOTAL) & (0 in layout.non_text_columns)
        self._is_evident = is_bare | pl.nth(0).str.contains(_SUBTOTAL)
        self._all, self._marked = _Gaps(), _Gaps()
        self._samples: pl.DataFrame | None = None
        """Of the marked rows that have the same gaps, the first."""

    def count(self, block: RawChunk) -> None:
        self._all.add(len(block.lines), map(pl.Series, block.columns))

    def look_at(self, block: pl.DataFrame) -> None:
        if (is_marked := _marked(block)).any():
            rows = block.filter(is_marked)
            self._marked.add(rows.height, rows.get_columns()[:-1])
            kind = pl.struct(pl.exclude(LINE).is_null(), evident=self._is_evident)
            seen = rows if self._samples is None else pl.concat([self._samples, rows])
            self._samples = seen.filter(kind.is_first_distinct())

    def finding(self, blocks: ChunkReader) -> Finding | None:
        """Rows that lack what just most others have are totals if all of them add up in one column."""
        if self._samples is None:
            return None
        others, marked = self._all.rows - self._marked.rows, self._marked
        gaps = {n: count - marked.columns[n] for n, count in self._all.columns.items() if others}
        always = [n for n in gaps if gaps[n] <= (others // 10 if marked.columns[n] == marked.rows else 0)]
        found = self._samples.filter(_lacks_any(always) | self._is_evident)
        if found.height and _amounts(found):
            return _finding(found)
        is_doubtful = _lacks_any([n for n in gaps if 2 * gaps[n] < others])
        if (found := self._samples.filter(is_doubtful)).is_empty() or not (amounts := _amounts(found)):
            return None
        sums = _sums_at_marks(blocks, amounts, is_doubtful).filter("is_doubtful")
        return _finding(found) if any(sums.select(map(_adds_up, amounts)).row(0)) else None


@dataclass
class _Gaps:
    rows: int = 0
    columns: Counter[int] = field(default_factory=Counter)

    def add(self, rows: int, columns: Iterable[pl.Series]) -> None:
        self.rows += rows
        self.columns.update(dict(enumerate(column.null_count() for column in columns)))


def _sums_at_marks(blocks: ChunkReader, columns: list[int], is_doubtful: pl.Expr) -> pl.DataFrame:
    """For each marked row its own figures, and the sums and number of the rows since the marked row before it."""
    figures = {str(n): approximate_number(pl.nth(n)) for n in columns}
    parts, marks_before = [], 0
    for block in map(chunk_frame, map(RawChunk.as_text, blocks())):
        is_marked = _marked(block)
        group = is_marked.cum_sum() - is_marked + marks_before
        rows = block.select(**figures, group=group, is_marked=is_marked, is_doubtful=is_doubtful & is_marked)
        parts.append(
            rows.group_by("group").agg(
                pl.col("is_doubtful").sum(),
                (~pl.col("is_marked")).sum().alias("rows"),
                pl.col(*figures).filter("is_marked").sum().name.prefix("own "),
                pl.col(*figures).filter(~pl.col("is_marked")).sum().name.prefix("since "),
            )
        )
        marks_before += int(is_marked.sum())
    sums = pl.concat(parts).group_by("group").sum().sort("group").cast({"is_doubtful": pl.Boolean})
    return sums.with_columns(pl.col(f"since {n}").cum_sum().alias(f"all {n}") for n in columns)


def _adds_up(column: int) -> pl.Expr:
    """Ranks and quantities add up by chance, as 1 and 2 do to 3."""
    own = pl.col(f"own {column}")
    is_sum = pl.any_horizontal((own - pl.col(f"{rows} {column}")).abs() < 0.005 for rows in ("since", "all"))
    is_telling = (pl.col("rows") > 1) & ((own.abs() >= 100) | (own != own.round()))
    return (is_sum.all() & is_telling.any()).alias(str(column))


def _marked(block: pl.DataFrame) -> pl.Series:
    labels = label_columns(block.get_columns()[:-1])
    return reduce(or_, (column.str.contains(TOTAL_LABEL).fill_null(False) for column in labels))


def _lacks_any(columns: list[int]) -> pl.Expr:
    return pl.any_horizontal(False, *(pl.nth(n).is_null() for n in columns))


def _amounts(rows: pl.DataFrame) -> list[int]:
    return [n for n, cell in enumerate(rows.row(0)[:-1]) if is_amount(cell or "")]


def _finding(rows: pl.DataFrame) -> Finding:
    fix = "Remove such rows, or state source.format.skip_footer: their number at the end, or 0 if they are data."
    cells = pl.Series(rows.row(0)[:-1], dtype=pl.String)
    return Finding("marks a totals row", rows[LINE][0], value=cells.filter(cells.str.contains(TOTAL_LABEL))[0], fix=fix)


def chunk_frame(block: RawChunk) -> pl.DataFrame:
    return pl.DataFrame({**{str(n): column for n, column in enumerate(block.columns)}, LINE: block.lines})


def label_columns(cells: list[pl.Series]) -> list[pl.Series]:
    return cells[:LABEL_COLUMNS] if any(column.null_count() for column in cells) else cells[:1]


def is_amount(cell: str) -> bool:
    return cell_kind(re.sub(_CURRENCY, "", cell).strip()) == "number"


def approximate_number(text: pl.Expr) -> pl.Expr:
    """A number near enough to add up, whichever its decimal sign: three digits after a sign are a group."""
    text = text.str.replace_all(_CURRENCY, "").str.strip_chars().str.replace(r"^\((.*)\)$|^(.*)-$", "-${1}${2}")
    as_written = text.cast(pl.Float64, strict=False)
    plain = text.str.replace_all(r"[.,](\d{3})\b", "${1}").str.replace_all(r"['\s]", "").str.replace(",", ".")
    return pl.when(text.str.contains(r"\.\d{4}")).then(as_written).otherwise(plain.cast(pl.Float64, strict=False))
