"""Totals rows amid the rows of a table, and what marks such a row."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

import polars as pl

from dataset_platform.errors import Finding
from dataset_platform.readers.layout import Layout, shape
from dataset_platform.readers.reading import Block
from dataset_platform.schema.columns import LINE

TOTAL = (
    r"(?i)^\W*(?:(?:grand|overall|sub|sous)[ -]?)?"
    r"(?:totals?|totaux|totale|totali|totaal|totalt|sum|summe|somme|suma|summa|gesamt\w*|insgesamt|zwischensumme"
    r"|razem|итого|всего|合計|合计|总计)\b"
)
ONLY_TOTAL = TOTAL + r"(?: (?:général|general|geral|generale|amount|rows|records|ht|ttc))?\W*(?:\d[\d.,]*\W*)?$"
_SUBTOTAL = r"(?i)^(?:sub[ -]?total|sous-total|zwischensumme)\b"
MARK = TOTAL + r"|\s(?:sub)?total$"
_CURRENCY = "[$€£¥]"
LABEL_COLUMNS = 4
Blocks = Callable[[], Iterator[Block]]


@dataclass
class InnerTotals:
    """Statistics have Total as a category, with all of its cells filled. A totals row lacks what other rows have."""

    layout: Layout
    _found: Finding | None = None
    _doubtful: list[pl.Series] = field(default_factory=list)
    """The lines of marked rows that lack a cell which most other rows have."""
    _first_doubtful: pl.DataFrame | None = None

    def see(self, block: pl.DataFrame) -> None:
        cells = block.get_columns()[:-1]
        if self._found or not (is_marked := _marked(label_columns(cells))).any():
            return
        always = [n for n, column in enumerate(cells) if not is_marked.all() and _is_expected(column, is_marked)]
        mostly = [n for n, column in enumerate(cells) if column.filter(~is_marked).count() * 2 > (~is_marked).sum()]
        is_bare = pl.nth(0).str.contains(ONLY_TOTAL) & (0 in self.layout.figure_columns)
        marked = block.filter(is_marked)
        found = marked.filter(_lacks_any(always) | is_bare | pl.nth(0).str.contains(_SUBTOTAL))
        if found.height and _amounts(found):
            self._found = _finding(found)
        elif (doubtful := marked.filter(_lacks_any(mostly))).height:
            self._first_doubtful = doubtful.head(1) if self._first_doubtful is None else self._first_doubtful
            self._doubtful.append(doubtful[LINE])

    def finding(self, blocks: Blocks) -> Finding | None:
        """Doubtful rows are totals if all of them add up in one column."""
        if self._found or (first := self._first_doubtful) is None or not (amounts := _amounts(first)):
            return self._found
        sums = _sums_at_marks(blocks, amounts).filter(pl.col(LINE).is_in(pl.concat(self._doubtful).implode()))
        adds_up = sums.select(_adds_up(n).all() for n in amounts).row(0)
        return _finding(first) if any(adds_up) and (sums["rows"] > 1).any() else None


def _sums_at_marks(blocks: Blocks, columns: list[int]) -> pl.DataFrame:
    """For each marked row its own figures, and the sums and number of the rows since the marked row before it."""
    parts, marks_before = [], 0
    for block in map(frame_of, map(Block.as_text, blocks())):
        is_marked = _marked(label_columns(block.get_columns()[:-1]))
        figures = {str(n): as_figure(pl.nth(n)) for n in columns}
        group = is_marked.cum_sum() - is_marked + marks_before
        rows = block.select(LINE, **figures).with_columns(group=group, is_marked=is_marked)
        parts.append(
            rows.group_by("group").agg(
                pl.col(LINE).max(),
                (~pl.col("is_marked")).sum().alias("rows"),
                pl.col(*figures).filter("is_marked").sum().name.prefix("own "),
                pl.col(*figures).filter(~pl.col("is_marked")).sum().name.prefix("since "),
            )
        )
        marks_before += int(is_marked.sum())
    sums = pl.concat(parts).group_by("group").agg(pl.col(LINE).max(), pl.exclude(LINE).sum()).sort("group")
    return sums.with_columns(pl.col(f"since {n}").cum_sum().alias(f"all {n}") for n in columns)


def _adds_up(column: int) -> pl.Expr:
    own = pl.col(f"own {column}")
    return (own != 0) & pl.any_horizontal((own - pl.col(f"{rows} {column}")).abs() < 0.005 for rows in ("since", "all"))


def _marked(labels: list[pl.Series]) -> pl.Series:
    return reduce(or_, (column.str.contains(MARK).fill_null(False) for column in labels))


def _lacks_any(columns: list[int]) -> pl.Expr:
    return pl.any_horizontal(False, *(pl.nth(n).is_null() for n in columns))


def _amounts(rows: pl.DataFrame) -> list[int]:
    return [n for n, cell in enumerate(rows.row(0)[:-1]) if is_amount(cell or "")]


def _finding(rows: pl.DataFrame) -> Finding:
    fix = "Remove such rows, or state source.format.skip_footer: their number at the end, or 0 if they are data."
    return Finding("marks a totals row", rows[LINE][0], value=next(filter(None, rows.row(0))), fix=fix)


def frame_of(block: Block) -> pl.DataFrame:
    return pl.DataFrame({**{str(n): column for n, column in enumerate(block.columns)}, LINE: block.lines})


def label_columns(cells: list[pl.Series]) -> list[pl.Series]:
    return cells[:LABEL_COLUMNS] if any(column.null_count() for column in cells) else cells[:1]


def _is_expected(column: pl.Series, is_marked: pl.Series) -> bool:
    """Whether the other rows fill it: all of them or, if no marked row does, nine in ten."""
    others = column.filter(~is_marked)
    return others.null_count() <= (0 if column.filter(is_marked).count() else len(others) // 10)


def is_amount(cell: str) -> bool:
    return shape(re.sub(_CURRENCY, "", cell).strip()) == "number"


def as_figure(text: pl.Expr) -> pl.Expr:
    """A number near enough to add up, whichever its decimal sign: three digits after a sign are a group."""
    text = text.str.replace_all(_CURRENCY, "").str.strip_chars().str.replace(r"^\((.*)\)$|^(.*)-$", "-${1}${2}")
    as_written = text.cast(pl.Float64, strict=False)
    plain = text.str.replace_all(r"[.,](\d{3})\b", "${1}").str.replace_all(r"['\s]", "").str.replace(",", ".")
    return pl.when(text.str.contains(r"\.\d{4}")).then(as_written).otherwise(plain.cast(pl.Float64, strict=False))
