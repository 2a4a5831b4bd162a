"""The evidence of arithmetic: rows that hold the sum of a run of rows above or below them, or of all other rows.

Rows that differ from the body in the same cells are weighed together. A sum weighs more the less likely it is by
chance, so a row that looks like data needs large or repeated sums, and one with a hint needs hardly any.
"""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import permutations, product
from typing import NamedTuple

import polars as pl

from dataset_platform.readers.layout.body import DOUBT, HINT, STRONG, WEAK, Body, SampleRow
from dataset_platform.schema.columns import LINE

_GROUPING_POINT = re.compile(r",(?:\d\d?|\d{4,})(?![\d,])|\.\d{3}[.,]\d|^(?=.*\.)(?:-?(?:0|[1-9]\d*(?:\.\d{3})*);)+$")
"""Found in a column's values, each followed by `;`, if they have decimal commas or only points before three digits."""
_ROUND_UNITS = [step * 10**power for power in range(12) for step in (1, 5)]
_ROUNDING = 0.0002  # how far off a large sum of rounded numbers may be
_CERTAIN_ODDS = 200
"""Marked totals are left out without asking if chance would make them add up less than once in so many tables."""
Totals = dict[int, bool]
"""The lines of a table's totals, in order, and whether each is certain."""
_Marks = frozenset[int | str]
"""How a row differs from most: `hint`, and the positions of its odd or empty labels."""


class _Entry(NamedTuple):
    """A row that may be a total or, without `marks`, a run of `size` rows that are data."""

    line: int
    size: int
    amounts: list[float]
    marks: _Marks | None = None
    weight: float = 0
    is_marked: bool = False
    """Whether it has a label such as `Total`, or none at all."""
    label: str = ""


def find_totals(body: Body, frames: Iterable[pl.DataFrame], *, tries_all: bool, min_weight: int = DOUBT) -> Totals:
    """Unless it `tries_all` rows, a total without marks must be a peak or at a frame's edge."""
    entries = [entry for frame in frames for entry in _entries(body, frame, tries_all)]
    totals = {entry.line for entry in entries if "hint" in (entry.marks or ()) and entry.weight >= DOUBT}
    divisors = (math.gcd(*map(int, column)) for column in zip(*(entry.amounts for entry in entries), strict=True))
    units = [max(unit for unit in _ROUND_UNITS if divisor % unit == 0) for divisor in divisors]
    groups = sorted(dict.fromkeys(entry.marks for entry in entries if entry.marks), key=len)
    # Marked rows go again after any row has been tried, as a grand total adds up only without its subtotals.
    for marks, step in product([*groups, frozenset(), *groups] if entries else [], (1, -1)):
        for min_run in (1,) if marks else (1, 2, 3):  # a short sum by chance may be in the way of the real ones
            sums = _sums(entries[::step], marks, totals, units, min_run)
            lines, weight = _weigh([row for row in entries[::step] if row.line not in totals], marks, sums, units)
            if weight >= min_weight + (WEAK if step < 0 else 0):  # totals above their rows are less usual
                totals.update(lines)
            if not sums:
                break
    if not totals:
        return {entries[-1].line: False} if _ends_with_sum(entries) else {}
    # An odd row that is left may be a total of another kind, or a tax on one.
    are_marked = all(row.is_marked if row.line in totals else not (row.is_marked or row.weight) for row in entries)
    is_certain = are_marked and any(_add_up(entries, totals, position, unit) for position, unit in enumerate(units))
    return dict.fromkeys(sorted(totals), is_certain)


def has_hinted_row(body: Body, rows: pl.DataFrame) -> bool:
    """A test that is cheap enough for every chunk: a hint among numbers or dates, or in a row with an empty cell."""
    tests = [pl.nth(at).is_null() for at, rate in enumerate(body.empty_rates) if rate < 0.5 and rows[:, at].has_nulls()]
    if body.shapes.get(0) in ("number", "date") and rows.dtypes[0] == pl.String:
        tests.append(~pl.first().str.contains(r"^\d"))
    return bool(tests) and rows.lazy().filter(pl.any_horizontal(tests)).select(_has_hint(rows).any()).collect().item()


def starts_with_total(body: Body, rows: pl.DataFrame) -> bool:
    """Whether the outermost of some rows from one end of a long table stands out, by its shapes or as a peak."""
    first = next(_entries(body, rows.head(2), tries_all=True), None)
    if not first or first.marks is None:
        return False
    if first.is_marked or first.weight >= STRONG:
        return True
    for amount, others in zip(first.amounts, rows.slice(1).select(**_amounts(body, rows)), strict=True):
        peak = max(others.abs(), default=0)
        # An empty cell is common in a wide table. With it, a sum still exceeds its parts, unless they cancel out.
        may_be_sum = abs(amount) > peak or ((others < 0).any() and (others > 0).any())
        if abs(amount) > 2 * peak or (first.weight and may_be_sum):
            return True
    return False


def suspect_tables(body: Body, rows: pl.DataFrame, tables: pl.Series) -> list[int]:
    """Of whole tables in one frame, numbered by `tables`, those with a hint or a row that sums up all before it."""
    amounts = _amounts(body, rows)
    tests = [pl.col("hint")]
    for amount, reverse in product(map(pl.col, amounts), (False, True)):
        is_far_in = (amount != 0) & (pl.col("gap") | (amount.cum_count(reverse=reverse) > 2))
        tests.append(is_far_in & amount.cum_sum(reverse=reverse).is_close(2 * amount, rel_tol=_ROUNDING))
        tests.append(pl.col("gap") & (amount.sum() == 2 * amount.filter("gap").sum()))
    rows = rows.with_columns(table=tables, kept=~_has_own_id(body, rows)).filter(pl.col("kept").any().over("table"))
    rows = rows.with_columns(**amounts, hint=_has_hint(rows), gap=pl.any_horizontal(pl.all().is_null()))
    by_table = rows.group_by("table").agg(is_suspect=(pl.any_horizontal(tests) & pl.col("kept")).any())
    return by_table.filter("is_suspect")["table"].to_list()


def _amounts(body: Body, rows: pl.DataFrame) -> dict[str, pl.Expr]:
    """The first and last columns of numbers as whole thousandths, in any locale. Any other cell is 0."""
    positions = [at for at, shape in body.shapes.items() if shape == "number" and at not in body.identifiers]
    amounts = {}
    for position in sorted({*positions[:4], *positions[-4:]}):
        cell = pl.nth(position)
        if rows.dtypes[position] == pl.String:
            group_mark = "." if _GROUPING_POINT.search(";".join([*body.column(position), ""])) else ","
            cell = cell.str.replace(r"^\((.*)\)$|^(.*)-$|^−", "-${1}${2}")
            cell = cell.str.replace_all(rf"\b\pL{{1,3}}\b|[$€£¥%'’*\s{group_mark}]", "").str.replace(",", ".")
        number = (cell.cast(pl.Float64, strict=False) * 1_000).round()
        amounts[f"amount_{position}"] = pl.when(number.abs() < 1e30).then(number).otherwise(0.0)
    return amounts


def _has_hint(rows: pl.DataFrame) -> pl.Expr:
    texts = [pl.col(name) for name, dtype in rows[:, :6].schema.items() if dtype == pl.String]
    return pl.any_horizontal(pl.col(LINE).is_null(), *(text.str.contains(f"^(?:{HINT})$") for text in texts))


def _has_own_id(body: Body, rows: pl.DataFrame) -> pl.Expr:
    """A row with a date or id that its neighbors lack is data, even if it equals a sum."""
    tests = [pl.col(LINE).is_null()]
    for position in body.identifiers:
        cell = pl.nth(position)
        is_id = cell.is_not_null()
        if rows.dtypes[position] == pl.String:  # neither `4000 Total` nor a year among dates is one
            label = r" (?:TOTAL|\pL\p{Ll}{2,})$" + (r"|^\d{4}$" if body.shapes.get(position) == "date" else "")
            is_id &= cell.str.contains(r"^(?:\w+ \d+,|[^\s*]*[\d@])") & ~cell.str.contains(label)
        tests.append(is_id & cell.ne_missing(cell.shift()) & cell.ne_missing(cell.shift(-1)))
    return pl.any_horizontal(tests)


def _entries(body: Body, rows: pl.DataFrame, tries_all: bool) -> Iterator[_Entry]:
    """The rows that have amounts. Polars sums up each run of those that cannot be totals."""
    amounts = _amounts(body, rows)
    numbers = [pl.col(name) for name in amounts]
    labels = [at for at in range(body.width) if body.empty_rates[at] < 0.6 and body.shapes.get(at) != "number"][:6]
    is_kept = ~_has_own_id(body, rows)
    if not amounts or (tries_all and not rows.select(is_kept.any()).item()):
        return
    if not tries_all:
        peaks = (cell.abs() > 5 * pl.max_horizontal(cell.shift().abs(), cell.shift(2).abs()) for cell in numbers)
        rare_gaps = (pl.nth(at).is_null() for at in {0, *labels} if body.empty_rates[at] <= 0.1)
        is_kept &= pl.any_horizontal(pl.row_index().is_in([0, rows.height - 1]), _has_hint(rows), *peaks, *rare_gaps)
    frame = rows.lazy().with_columns(**amounts).with_columns(kept=is_kept.fill_null(False))
    runs = frame.group_by(run=(pl.col("kept") | pl.col("kept").shift(fill_value=True)).cum_sum(), maintain_order=True)
    merged = runs.agg(pl.col(*rows.columns, "kept").first(), pl.len(), *(cell.sum() for cell in numbers))
    for _, *values in merged.collect().iter_rows():
        line, is_candidate, size, *sums = values[body.width :]
        row = SampleRow(line, line, [cell or "" for cell in values[: body.width]])
        if is_candidate and any(shape == "number" == body.shapes.get(at) for at, shape in enumerate(row.shapes)):
            matches, _, gaps, weight = body.compare(row)
            odd = [at for at in {0, *labels} if at not in matches and (at in body.shapes or not row.cells[at])]
            marks: _Marks = frozenset([*odd, *gaps, *{"hint"}.intersection(row.shapes)])
            weight = weight or (STRONG if "hint" in marks else 0) + (WEAK if gaps else 0)
            is_unlabelled = not row.cells[0] and set(row.shapes) == {"empty", "number"}
            is_starred_record = row.cells[0] == "*" and all(row.cells) and not body.recurs(row)
            is_marked = is_unlabelled or ("hint" in marks and not is_starred_record)
            yield _Entry(line, 1, sums, marks, weight, is_marked, label=row.cells[0])
        elif any(sums):
            yield _Entry(line, size, sums)


def _add_up(entries: list[_Entry], totals: set[int], position: int, unit: int) -> bool:
    """Whether in one column each total is exactly the sum of whole groups, and no row is outside all totals."""
    borders = [(0.0, 0)]  # the running sum and the number of records at the start, at each total, and at the end
    running = 0.0
    count = 0
    for entry in entries:
        if entry.line in totals:
            borders.append((running, count))
        else:
            running += entry.amounts[position]
            count += entry.size
    counts = dict([*borders, (running, count)])
    spans = []
    odds = 1.0
    amounts = (entry.amounts[position] for entry in entries if entry.line in totals)
    for amount, (so_far, index) in zip(amounts, borders[1:], strict=True):
        start = counts.get(so_far - amount, index)  # of the rows above it
        end = counts.get(so_far + amount, index)  # of the rows below it
        if start >= index >= end:
            return False
        spans.append((start, index) if start < index else (index, end))
        odds *= abs(amount) / unit if end - start > 1 else 1
    covered = 0
    for start, end in sorted(spans):
        covered = max(covered, end) if start <= covered else covered
    return covered == count and odds >= _CERTAIN_ODDS


def _ends_with_sum(entries: list[_Entry]) -> bool:
    """Whether the last row is the sum of all others in every column. However small, that leaves a doubt.

    Numbers that count up, such as 10, 20 and 30, and rows named `a`, `b` and `c`, have a simpler explanation.
    """
    size = sum(entry.size for entry in entries)
    if size < 3 or entries[-1].marks is None or re.fullmatch("[b-z]", entries[-1].label):
        return False
    columns = [list(column) for column in zip(*(entry.amounts for entry in entries), strict=True) if any(column)]
    counts_up = all(column == [column[0], 2 * column[0], 3 * column[0]] for column in columns)
    are_sums = all(column[-1] and 2 * column[-1] == sum(column) for column in columns)
    return bool(columns) and are_sums and (bool(entries[-1].marks) or not counts_up)


def _weigh(rows: list[_Entry], marks: _Marks, sums: dict[int, float], units: list[int]) -> tuple[list[int], float]:
    """The totals among the rows with these marks, or among all rows, and the weight of the evidence for them."""
    group = [row for row in rows if row.marks == marks]
    reaches_end = bool(sums) and rows[-1].line in sums
    if not marks or not group:  # rows that look like data must divide the whole table into runs, few of one row
        return list(sums), sum(weight or -STRONG for weight in sums.values()) - (0 if reaches_end else 2 * DOUBT)
    weight = sum(sums.values()) - STRONG * (len(group) - len(sums)) - (0 if reaches_end else WEAK - 1)
    are_all_totals = "hint" in marks and 2 * len(sums) > len(group)
    for position, unit in enumerate(units if len(group) + 2 < sum(row.size for row in rows) else []):
        amount = sum(row.amounts[position] for row in group)
        if amount and 2 * amount == sum(row.amounts[position] for row in rows):  # as the margin of a cross table
            weight = max(weight, 2 * math.log2(abs(amount) / unit) - (0 if "hint" in marks else DOUBT))
            are_all_totals = True
    return [row.line for row in group if are_all_totals or row.line in sums], weight + min(group[0].weight, STRONG)


def _sums(rows: list[_Entry], marks: _Marks, totals: set[int], units: list[int], min_run: int) -> dict[int, float]:
    """The lines that sum up the data since the start or an earlier total, each with twice the bits of that surprise."""
    sums = {}
    running = above = [0.0] * len(units)
    counts = [0] * len(units)
    starts = [{0.0: 0} for _ in units]  # per column, the running sums at which a run may start, with their counts
    for row in rows:
        weights = []
        is_candidate = row.marks is not None and row.line not in totals and (not marks or row.marks == marks)
        for at, amount in enumerate(row.amounts if is_candidate else ()):
            run = counts[at] - starts[at].get(running[at] - amount, counts[at])
            if amount and run >= min_run:
                size = run - 1 if amount == run * above[at] else abs(amount) / units[at]
                weights.append(2 * math.log2(size) + 2 * min(run, 6) - 1 if run > 1 else 0)
            elif amount and "hint" in marks and counts[at] > 1:  # a rounded sum or the mean will do
                near = (running[at], running[at] - next(reversed(starts[at])), running[at] / counts[at])
                if any(math.isclose(amount, value, rel_tol=0.005) for value in near):
                    weights.append(STRONG + 1)
            elif counts[at] > 2 and abs(running[at] - amount) < min(_ROUNDING * amount, counts[at] * units[at]):
                weights.append(DOUBT + WEAK)
        misses = 0 if "hint" in marks else len(units) - row.amounts.count(0) - len(weights)
        weight = sum(weights) - STRONG * misses
        is_sum = bool(weights) and (bool(marks) or len(weights) >= misses or weight >= DOUBT)
        if is_sum and not row.marks and len(weights) == 1:  # a payout equals the sales too, but it moves the balance
            columns = permutations(zip(row.amounts, above, strict=True), 2)
            is_sum = not any(abs(new - old) in map(abs, moves) for (new, old), moves in columns if new != old)
        if is_sum:
            sums[row.line] = max(0, weight)
        elif row.line not in totals:
            running = [total + amount for total, amount in zip(running, row.amounts, strict=True)]
            counts = [count + row.size * bool(amount) for count, amount in zip(counts, row.amounts, strict=True)]
            above = row.amounts
        if is_sum or row.line in totals or (row.marks and ("hint" in row.marks or (marks and row.marks >= marks))):
            for start, total, count in zip(starts, running, counts, strict=True):
                start[total] = count
    return sums
