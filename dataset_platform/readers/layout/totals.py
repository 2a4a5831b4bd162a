"""Finds totals by arithmetic: rows that hold the sum of a run of rows above or below them, or of all other rows.

Rows that differ from the body in the same way, such as by an empty cell or a `*`, are judged together. The less they
differ, the greater the odds must be against their sums arising by chance.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import polars as pl

from dataset_platform.readers.layout.body import SAMPLE_ROWS, TOTAL_WORD, Body, SampleRow
from dataset_platform.readers.parsed_file import RawChunk
from dataset_platform.schema.columns import LINE

LABEL_COLUMNS = 6
"""Labels are looked for in so many columns from the left."""
MIN_ODDS_WITH_GAP = 10
MIN_ODDS_UNMARKED = 500
"""The odds against chance that the sums need, in rows that lack a label and in rows that look like any other."""
MIN_UNMARKED_UNITS = 10
"""Smaller counts, such as ratings, add up by chance all the time."""
_SCALE = 1_000
"""Amounts are compared as whole thousandths."""
_MARK = TOTAL_WORD + r"|^\*|\*$"
_ALL_WORD = r"(?i)^(?:alle?|overall|ensemble|tous|todos|ergebnis)$"
"""In the first column it counts as an empty cell. It is weaker than a word for total, since it may be a category."""
_DECIMAL_COMMA = re.compile(r",(?:\d\d?|\d{4,})\D*$|\.\d{3}[.,]\d")


class _Row(NamedTuple):
    """A row that may be a total, or a run of `size` rows that are not."""

    line: int
    size: int
    marks: str | None
    """For each label that differs from the body: `w` for a word or star, `g` for a gap, `c` for a conflict, and then
    its position. None for a row that is certainly data."""
    gaps: list[bool] | None
    """In a row with a word for total, which cells are empty."""
    amounts: Sequence[float]


def chunk_frame(chunk: RawChunk) -> pl.DataFrame:
    """The chunk's columns, named by position, and then LINE."""
    columns = {str(position): column for position, column in enumerate(chunk.columns)}
    return pl.DataFrame({**columns, LINE: chunk.lines.cast(pl.Int64)})


def rows_as_frame(rows: list[SampleRow], width: int) -> pl.DataFrame:
    columns = [pl.Series([row.cells[place] or None for row in rows], dtype=pl.String) for place in range(width)]
    return chunk_frame(RawChunk(columns, pl.Series([row.line for row in rows], dtype=pl.Int64)))


class TotalsFinder:
    """Searches the `chunk_frame`s of a table."""

    def __init__(self, body: Body) -> None:
        numbers = [place for place, kind in body.kinds.items() if kind == "number" and place not in body.identifiers]
        self._body = body
        self._numbers = sorted({*numbers[:4], *numbers[-4:]})
        self._labels = [place for place in range(body.width) if place not in numbers or place == 0][:LABEL_COLUMNS]
        self._starts_with_values = body.kinds.get(0) in ("number", "date")
        self._has_commas = any(_DECIMAL_COMMA.search(cell) for place in numbers for cell in body.column(place))

    def has_labelled_row(self, rows: pl.DataFrame) -> bool:
        """A test that is cheap enough for every chunk: a word for total, with a gap or among numbers or dates."""
        columns = rows.get_columns()
        gaps = [
            pl.nth(place).is_null()
            for place, rate in enumerate(self._body.fill_rates)
            if rate > 0.5 and columns[place].null_count()
        ]
        labels = [place for place in self._labels if columns[place].dtype == pl.String]
        if 0 in labels and self._starts_with_values and columns[0].str.contains(TOTAL_WORD).any():
            return True
        if not gaps or not labels:
            return False
        has_word = pl.any_horizontal(pl.nth(labels).str.contains(TOTAL_WORD)).any()
        return bool(rows.lazy().filter(pl.any_horizontal(gaps)).select(has_word).collect().item())

    def may_find(self, tail: pl.DataFrame, row_count: int) -> bool:
        """Whether the table's first and last rows make a search of all rows worth its cost."""
        if row_count <= SAMPLE_ROWS or not self._numbers:
            return bool(self._numbers)
        return self._sample_has_totals or any(map(self._may_start_with_total, (self._sample, tail.reverse())))

    def is_sum(self, row: pl.DataFrame, frames: Iterable[pl.DataFrame]) -> bool:
        """Whether a row without an id of its own holds the sum of two or more rows in some column."""
        if not self._numbers or row.select(self._marks()).item() is None:
            return False
        sums = [self._amounts(frame).select(pl.all().sum(), pl.len()) for frame in (row.clear(), *frames)]
        *totals, count = pl.concat(sums).sum().row(0)
        amounts = self._amounts(row).row(0)
        return count > 1 and any(total == amount != 0 for total, amount in zip(totals, amounts, strict=True))

    @cached_property
    def _sample(self) -> pl.DataFrame:
        return rows_as_frame(self._body.sample, self._body.width)

    @cached_property
    def _sample_has_totals(self) -> bool:
        return bool(self.find([self._sample], is_whole=False))

    def _may_start_with_total(self, edge: pl.DataFrame) -> bool:
        """Whether the first of these rows, from either end of a long table, may be a sum of the following ones."""
        marks = next(iter(edge.head(2).select(self._marks()).to_series()), None)
        if marks is None:
            return False
        first = pl.all().first().abs()
        others = pl.all().slice(1)
        is_large = (first > 2 * others.abs().max()) & (first >= others.sum().abs())
        is_sum = (others.cum_sum().abs() == first).slice(1).any() & (first >= (0 if marks else 100 * _SCALE))
        return bool(re.search("[wc]|g0", marks)) or any(self._amounts(edge).select(is_large | is_sum).row(0))

    def suspect_tables(self, rows: pl.DataFrame, tables: pl.Series) -> list[int]:
        """Of several whole tables in one frame, numbered by `tables`, those in which `find` may find a total."""
        if self._all_have_own_date(rows):
            return []
        texts = [place for place in self._labels if rows.to_series(place).dtype == pl.String]
        has_word = pl.any_horizontal(pl.lit(False), *(pl.nth(place).str.contains(_MARK) for place in texts))
        flags = rows.select(has_gap=pl.any_horizontal(pl.all().is_null()), has_word=has_word, table=tables)
        tests = [pl.col("has_word").any()]
        for amount in (pl.col(str(place)) for place in self._numbers):
            down = amount.cum_sum()
            up = amount.cum_sum(reverse=True)
            tests += [
                (down == 2 * amount).any() & (up == 2 * amount.last()).any(),
                (up == 2 * amount).any() & (down == 2 * amount.first()).any(),
                (((down == 2 * amount) | (up == 2 * amount)) & pl.col("has_gap") & (amount != 0)).any(),
                amount.sum() == 2 * amount.filter("has_gap").sum(),
            ]
        by_table = flags.hstack(self._amounts(rows)).group_by("table").agg(is_suspect=pl.any_horizontal(tests))
        return by_table.filter("is_suspect")["table"].to_list()

    def find(self, frames: Iterable[pl.DataFrame], *, is_whole: bool = True) -> list[int]:
        """The lines of the totals."""
        if not self._numbers:
            return []
        rows, usually_filled = self._candidates(frames)
        totals = {
            row.line
            for row in rows
            if row.gaps and row.marks
            if any(row.gaps[place] for place in usually_filled) or ("w0" in row.marks and self._starts_with_values)
        }
        columns = zip(*(row.amounts for row in rows[:SAMPLE_ROWS]), strict=True)
        units = [math.gcd(*map(int, column)) or 1 for column in columns]
        directions = [rows, rows[::-1]] if is_whole else [rows]
        if any(row.marks for row in rows):
            for ordered in directions * 2:
                totals |= _marked_totals(ordered, totals, units)
        for ordered in directions:
            totals |= _unmarked_totals(ordered, totals, units, is_whole)
        return sorted(totals)

    def _all_have_own_date(self, rows: pl.DataFrame) -> bool:
        """Whether a column that is already cast gives each row another date than its neighbors, which makes it data."""
        for place in self._body.identifiers:
            column = rows.to_series(place)
            is_cast_date = self._body.kinds[place] == "date" and column.dtype.is_temporal()
            if is_cast_date and not column.has_nulls() and column.ne_missing(column.shift()).all():
                return True
        return False

    def _amounts(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Whole thousandths in any locale, and 0 for any other cell."""
        numbers = []
        for place in self._numbers:
            cell = pl.nth(place)
            if rows.to_series(place).dtype == pl.String:
                cell = cell.str.replace(r"^\((.*)\)$|^(.*)-$|^−", "-${1}${2}")
                cell = cell.str.replace_all(r"[$€£¥%'*\s.]" if self._has_commas else r"[$€£¥%'*\s,]", "")
                cell = cell.str.replace(",", ".", literal=True)
            number = (cell.cast(pl.Float64, strict=False) * _SCALE).round()
            numbers.append(pl.when(number.is_finite()).then(number).otherwise(0.0).alias(str(place)))
        return rows.select(numbers)

    def _marks(self) -> pl.Expr:
        """`_Row.marks`. A row with a date or id that its neighbors lack is data."""
        marks = []
        for place in sorted({*self._labels, *self._numbers}):
            cell = pl.nth(place)
            tests = {
                "w": cell.str.contains(_MARK),
                "g": cell.is_null() & (self._body.fill_rates[place] > 0.4),
                "c": ~cell.str.contains(r"^\W*\d") & (self._body.kinds.get(place) in ("number", "date")),
            }
            if place == 0:
                tests["g"] |= cell.str.contains(_ALL_WORD)
            if place not in self._labels:
                tests = {"g": cell.is_null() & (self._body.fill_rates[place] > 0.6)}
            marks.append(pl.coalesce(*(pl.when(test).then(pl.lit(f"{mark}{place}")) for mark, test in tests.items())))
        is_new = [
            cell.str.contains(r"^[^\s*]*[\d@]") & ~cell.str.contains(_MARK) & _differs_from_neighbors(cell)
            for cell in map(pl.nth, self._body.identifiers)
        ]
        has_own_id = pl.any_horizontal(pl.col(LINE).is_null(), *is_new).fill_null(False)
        return pl.when(~has_own_id).then(pl.concat_str(pl.lit(""), *marks, ignore_nulls=True)).alias("marks")

    def _candidates(self, frames: Iterable[pl.DataFrame]) -> tuple[list[_Row], list[int]]:
        """The rows that have amounts, and the columns that nine in ten rows without a word for total fill."""
        rows: list[_Row] = []
        null_counts: Counter[int] = Counter()
        plain_count = 0
        for frame in frames:
            marks = frame.select(self._marks()).to_series()
            has_word = marks.str.contains("w", literal=True).fill_null(False)
            plain = frame.filter(~has_word)
            null_counts.update(dict(enumerate(plain.null_count().row(0))))
            plain_count += plain.height
            labelled = frame.filter(has_word & frame.select(self._has_word()).to_series())
            gaps = {line: [cell is None for cell in cells] for *cells, line in labelled.iter_rows()}

            has_amount = pl.any_horizontal(pl.col(str(place)).is_not_null() for place in self._numbers)
            amounts = self._amounts(frame)
            marks = marks.set(_continues_balance(amounts), None)
            part = amounts.with_columns(marks, frame[LINE]).filter(frame.select(has_amount).to_series())
            if len(rows) + part.height <= SAMPLE_ROWS or self._sample_has_totals:
                part = part.with_columns(size=1)
            else:
                part = _merge_plain_runs(part, SAMPLE_ROWS - len(rows))
            rows += [_Row(line, size, mark, gaps.get(line), cells) for *cells, mark, line, size in part.iter_rows()]
        return rows, [place for place in range(self._body.width) if plain_count > 10 * null_counts[place]]

    def _has_word(self) -> pl.Expr:
        return pl.any_horizontal(pl.col(LINE).is_null(), *(pl.nth(at).str.contains(TOTAL_WORD) for at in self._labels))


def _differs_from_neighbors(cell: pl.Expr) -> pl.Expr:
    return cell.ne_missing(cell.shift()) & cell.ne_missing(cell.shift(-1))


def _continues_balance(amounts: pl.DataFrame) -> pl.Series:
    """The rows of a ledger, in either order, whose amount moves its running balance. No total does that."""
    tests = [pl.first().is_null()]
    for name in amounts.columns if amounts.width > 1 and amounts.height > 3 else ():
        for step in (pl.col(name).diff(1).abs(), pl.col(name).diff(-1).abs()):
            is_entry = pl.any_horizontal(pl.exclude(name).abs() == step) & (step != 0)
            tests.append(is_entry & (is_entry.mean() > 0.7) & (pl.col(name) != 0))
    return amounts.select(pl.any_horizontal(tests).fill_null(False)).to_series()


def _merge_plain_runs(rows: pl.DataFrame, kept_head: int) -> pl.DataFrame:
    """Sum each run of unmarked rows into one, except for peaks, the last row and the first `kept_head`."""
    index = pl.int_range(pl.len())
    amount = pl.exclude("marks", LINE).abs()
    is_peak = pl.any_horizontal((amount > 5 * amount.shift()) & (amount > 5 * amount.shift(2)))
    is_kept = ((pl.col("marks") != "") | is_peak).fill_null(False) | (index < kept_head) | (index == pl.len() - 1)
    runs = rows.group_by(run=(is_kept | is_kept.shift(fill_value=True)).cum_sum(), maintain_order=True)
    marks = pl.when(pl.len() == 1).then(pl.col("marks").first())
    return runs.agg(pl.exclude("marks", LINE).sum(), marks, pl.col(LINE).first(), size=pl.len()).drop("run")


def _sums(
    rows: list[_Row], kinds: set[str] | None, totals: set[int], units: list[int], min_run: int = 1
) -> Iterator[tuple[_Row, float]]:
    """The rows that sum up the data since the start or an earlier total, each with the odds against that.

    Rows with one of the `kinds` of marks need a sum in one column. Without `kinds`, any row needs it in half of them.
    """
    running = [0.0] * len(units)
    count = 0
    starts = [{0.0: 0} for _ in units]  # per column, the running sums at which a run may start, with their row counts
    previous = running
    for row in rows:
        odds = []
        if row.marks is not None and (kinds is None or row.marks in kinds) and row.line not in totals:
            for amount, total, before, start, unit in zip(row.amounts, running, previous, starts, units, strict=True):
                run = count - start.get(total - amount, count)
                if not run and row.gaps and abs(amount) >= 100 * unit:  # published sums are rounded
                    run = 2 * any(math.isclose(amount, total - origin, rel_tol=0.005) for origin in (0, before))
                if amount and run >= min_run:
                    size = abs(amount) / unit
                    is_telling = run > 1 and (kinds is not None or size >= MIN_UNMARKED_UNITS)
                    odds.append(max(2, size * 2 ** min(run - 2, 10) / len(units)) if is_telling else 1)
        is_sum = bool(odds) and (kinds is not None or 2 * len(odds) >= sum(map(bool, row.amounts)))
        if is_sum:
            yield row, math.prod(odds)
        is_total = is_sum or row.line in totals
        if not is_total:
            running = [total + amount for total, amount in zip(running, row.amounts, strict=True)]
            count += row.size
        if is_total or (row.marks and count == 1):  # a first row may be a grand total that is not known yet
            previous = running
            for start, total in zip(starts, running, strict=True):
                start[total] = count


def _marked_totals(rows: list[_Row], totals: set[int], units: list[int]) -> set[int]:
    """Rows with the same marks are totals if most of them are sums, or if together they add up to the unmarked rows."""
    groups: defaultdict[str, list[_Row]] = defaultdict(list)
    for row in rows:
        if row.line not in totals:
            groups[row.marks or ""].append(row)
    plain = groups.pop("", [])
    kinds = set(groups)
    while True:  # a sum by chance must not stay in the way of the real ones
        sums: defaultdict[str, dict[int, float]] = defaultdict(dict)
        for row, odds in _sums(rows, kinds, totals, units):
            sums[row.marks or ""][row.line] = odds
        likely = {marks for marks, odds in sums.items() if _are_likely(list(odds.values()), groups[marks], rows[-1])}
        if likely == set(sums):
            break
        kinds -= set(sums) - likely
    found = {line for marks in likely for line in sums[marks]}
    plain_sums = _column_sums(plain)
    for marks in groups.keys() - likely if len(plain) > 2 else ():
        pairs = zip(_column_sums(groups[marks]), plain_sums, units, strict=True)
        min_odds = MIN_ODDS_WITH_GAP if "w" in marks else MIN_ODDS_UNMARKED
        if any(own == other and abs(own) >= min_odds * unit for own, other, unit in pairs):
            found.update(row.line for row in groups[marks])
    return found | {row.line for marks in likely if "w" in marks for row in groups[marks] if row.gaps}


def _are_likely(odds: list[float], group: list[_Row], last_row: _Row) -> bool:
    """A gap alone needs high odds, unless it is in the first cell of the table's last row."""
    stands_out = re.search("[wc]|g0" if group[-1] is last_row else "[wc]", group[0].marks or "")
    is_significant = max(odds) != 1 if stands_out else math.prod(odds) >= MIN_ODDS_WITH_GAP
    return is_significant and 2 * len(odds) > sum(any(row.amounts) for row in group)


def _unmarked_totals(rows: list[_Row], totals: set[int], units: list[int], is_whole: bool) -> set[int]:
    """Rows that look like any other are totals only if they divide the whole table into runs."""
    last_line = next((row.line for row in reversed(rows) if row.line not in totals), None)
    for min_run in (2, 1):
        odds = {row.line: odds for row, odds in _sums(rows, None, totals, units, min_run)}
        long_runs = sum(value != 1 for value in odds.values())
        reaches_end = last_line in odds if is_whole else long_runs > 1 or sum(odds.values()) > MIN_ODDS_UNMARKED**2
        if reaches_end and 2 * long_runs > len(odds) and math.prod(odds.values()) >= MIN_ODDS_UNMARKED:
            return set(odds)
    return set()


def _column_sums(rows: list[_Row]) -> list[float]:
    return list(map(sum, zip(*(row.amounts for row in rows), strict=True)))
